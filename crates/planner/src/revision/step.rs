//! One machine's move to a new revision: drain if need be, try it, and keep it or go back.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{
    Rejection, Revision, RevisionStep, Role, StepStage,
    agent::{File, Health},
    text,
};

use super::{
    candidate::{Candidate, candidates, newly_reported, pin_installed},
    holds, turns,
};
use crate::{
    Heard, ManagedNodeFields, Node, Outcome, Task, Waiting, facts,
    machine::{self, Progress},
    pass::Pass,
};

/// A program that has run this long has read its configuration, and found what it needs.
pub const SETTLE: SignedDuration = SignedDuration::from_secs(10);
/// How long new programs get to become healthy, from when they were started.
const LONGEST_START: SignedDuration = SignedDuration::from_mins(2);
/// How long a whole trial may take, with the download of its programs.
const LONGEST_STAGE: SignedDuration = SignedDuration::from_mins(10);
const READ_LOG_EVERY: SignedDuration = SignedDuration::from_secs(5);

pub fn begin(pass: &mut Pass<'_>, candidate: &Candidate<'_>, stage: StepStage) {
    let is_cordoned = node(pass, candidate).is_some_and(|(_, node)| node.shape.cordoned);
    let cordons = stage == StepStage::Draining && !is_cordoned;
    enter(pass, candidate, stage, cordons);
}

/// The pin moves in the same write that records where it came from.
fn enter(pass: &mut Pass<'_>, candidate: &Candidate<'_>, stage: StepStage, cordons: bool) {
    let upgrade_to = candidate.upgrade_to.filter(|_| stage.restarts());
    let (from, from_version) =
        (candidate.pinned().cloned(), upgrade_to.and(candidate.resolved_spec.version));
    let step = RevisionStep { stage, since: pass.now, from, from_version, cordons };
    let target = candidate.target();
    pass.update_resolved_spec(candidate.machine, |resolved_spec| {
        if stage.restarts() {
            resolved_spec.revision = Some(Box::new(target));
            resolved_spec.version = upgrade_to.or(resolved_spec.version);
        }
        resolved_spec.revision_step = Some(Box::new(step));
    });
}

fn node<'a, 'c>(pass: &Pass<'a>, candidate: &Candidate<'c>) -> Option<(&'c str, &'a Node)> {
    let name = candidate.machine.node_name()?;
    Some((name, pass.nodes().ok()?.get(name)?))
}

pub fn advance(
    pass: &mut Pass<'_>,
    candidate: &Candidate<'_>,
    step: &RevisionStep,
    progress: &Progress,
) -> Outcome {
    pass.plan.look_again = true;
    // A changed pin has to settle, so it is completed now and not after the trial.
    if let Some(installed) = newly_reported(pass, candidate)
        && step.stage == StepStage::Trying
    {
        pin_installed(pass, candidate, installed);
        return Err(Waiting::Updating);
    }
    match step.stage {
        StepStage::Draining => drain(pass, candidate, step, progress)?,
        StepStage::Uncordoning => uncordon(pass, candidate)?,
        _ if works(pass, candidate, step, progress) => finish(pass, candidate, step),
        StepStage::Trying => {
            if let Some(cause) = failure(pass, candidate, step) {
                roll_back(pass, candidate, step, cause);
            }
        }
        // There is nothing better to go to, and its peers or its health check have to go on.
        StepStage::Rescuing | StepStage::RollingBack => {
            if watched_for(pass, step.since) > LONGEST_START {
                finish(pass, candidate, step);
            }
        }
    }
    match candidate.own_rejection() {
        Some(rejection) => Err(rejection.into()),
        None if step.stage == StepStage::RollingBack => Err(Waiting::RollingBack),
        None => Err(Waiting::Updating),
    }
}

/// Returns how much of the time since then this manager has been watching, since the rest says
/// nothing. A clock that was set back does not start the wait again.
fn watched_for(pass: &Pass<'_>, since: Timestamp) -> SignedDuration {
    let since_start = pass.now.duration_since(pass.snapshot.started).abs();
    pass.now.duration_since(since).abs().min(since_start)
}

fn drain(
    pass: &mut Pass<'_>,
    candidate: &Candidate<'_>,
    step: &RevisionStep,
    progress: &Progress,
) -> Outcome {
    pass.nodes()?;
    let goes_on = candidate.is_outdated()
        && holds::hold(pass, &candidates(pass), candidate).is_ok()
        && holds::pool_can_spare(pass, progress, candidate)
        && !pass.scope.machines.values().any(facts::is_to_reboot);
    let Some((name, node)) = node(pass, candidate).filter(|_| goes_on) else {
        finish(pass, candidate, step);
        return Ok(());
    };
    let limit = machine::drain_limit(candidate.machine)?;
    if limit.is_none_or(|limit| pass.now.duration_since(step.since) <= limit) {
        machine::drain(pass, candidate.machine, (name, node), step.since)?;
    }
    turns::is_free(pass, candidate)?;
    enter(pass, candidate, StepStage::Trying, step.cordons);
    Ok(())
}

fn finish(pass: &mut Pass<'_>, candidate: &Candidate<'_>, step: &RevisionStep) {
    let rest = step.cordons.then(|| {
        Box::new(RevisionStep {
            stage: StepStage::Uncordoning,
            from: None,
            from_version: None,
            ..step.clone()
        })
    });
    pass.update_resolved_spec(candidate.machine, |resolved| resolved.revision_step = rest);
}

fn uncordon(pass: &mut Pass<'_>, candidate: &Candidate<'_>) -> Outcome {
    pass.nodes()?;
    let is_done = node(pass, candidate).is_none_or(|(name, node)| {
        let open = ManagedNodeFields { cordoned: false, ..node.shape.clone() };
        machine::update_node(pass, candidate.machine, name, node, open)
    });
    if is_done {
        pass.update_resolved_spec(candidate.machine, |resolved| resolved.revision_step = None);
    }
    Ok(())
}

/// The agent's latest report, if that is about the pinned revision.
fn report<'a>(pass: &Pass<'a>, candidate: &Candidate<'_>) -> Option<&'a Heard> {
    let heard = pass.scope.agents.get(candidate.machine.machine_uid())?;
    let is_current = heard.report.revision == candidate.pinned().map(Revision::id);
    (heard.is_recent(pass.now) && is_current).then_some(heard)
}

/// The programs that the step brought. For a Machine that had no pin, that is the agent alone.
fn on_trial<'a>(
    candidate: &Candidate<'a>,
    step: &'a RevisionStep,
) -> impl Iterator<Item = (&'a str, File)> {
    candidate.pinned().into_iter().flat_map(|pinned| {
        let new = pinned.new_since(step.from.as_ref());
        new.filter(|(_, file)| step.from.is_some() || *file == pinned.agent)
    })
}

fn works(
    pass: &Pass<'_>,
    candidate: &Candidate<'_>,
    step: &RevisionStep,
    progress: &Progress,
) -> bool {
    // An agent that never took up the new revision still says what it said before the rollback.
    let began = if step.stage == StepStage::RollingBack { step.since } else { Timestamp::MIN };
    let is_steady = report(pass, candidate).is_some_and(|heard| {
        heard.is_healthy()
            && heard.at.duration_since(heard.health_since) >= SETTLE
            && heard.at.duration_since(began).abs() >= SETTLE
    });
    if candidate.resolved_spec.role == Role::ControlPlane {
        return is_steady;
    }
    // A Node goes on saying for a while what the old kubelet said.
    let has_new_kubelet = on_trial(candidate, step).any(|(name, _)| name == "kubelet");
    let has_reported = node(pass, candidate)
        .is_some_and(|(_, node)| !has_new_kubelet || facts::is_ready_since(node, step.since));
    is_steady
        && progress.has_joined(candidate.machine)
        && (has_reported || progress.outcome(candidate.machine).is_err())
}

/// Returns why the new revision has failed, or `None` while it may still work.
fn failure(pass: &mut Pass<'_>, candidate: &Candidate<'_>, step: &RevisionStep) -> Option<String> {
    let is_worker = candidate.resolved_spec.role == Role::Worker;
    let Some(heard) = report(pass, candidate) else {
        let is_late = watched_for(pass, step.since) > LONGEST_STAGE;
        let heard = pass.scope.agents.get(candidate.machine.machine_uid());
        let cause = match heard.map(|heard| &heard.report.health) {
            Some(Health::Failing(cause)) => cause,
            _ => "its agent did not take them up",
        };
        let logged = step.from.is_none().then(|| logged_failure(pass, candidate, step)).flatten();
        return logged.or(is_late.then(|| cause.to_owned()));
    };
    // A worker is judged by its Node too, and nothing is known of that while the cluster is unseen.
    let seen_since = if is_worker {
        pass.nodes().map_or(pass.now, |_| pass.scope.seen_since)
    } else {
        Timestamp::MIN
    };
    // The longer limit is for programs that keep failing and recovering.
    let is_late = watched_for(pass, heard.health_since.max(seen_since)) > LONGEST_START
        || !heard.is_healthy() && watched_for(pass, step.since.max(seen_since)) > LONGEST_STAGE;
    match &heard.report.health {
        Health::Failing(cause) if heard.report.crash_loop || is_late => Some(cause.clone()),
        _ if is_late && heard.report.obstacle.is_some() => heard.report.obstacle.clone(),
        _ if is_late && is_worker => Some("its Node did not become Ready".to_owned()),
        Health::Starting if is_late => Some("its API server did not become ready".to_owned()),
        _ => None,
    }
}

/// The agent of a Machine that had no pin does not report a failed update, and only logs it.
fn logged_failure(
    pass: &mut Pass<'_>,
    candidate: &Candidate<'_>,
    step: &RevisionStep,
) -> Option<String> {
    let reading = pass.scope.agent_logs.get(candidate.machine.machine_uid());
    let reading = reading.filter(|reading| reading.at >= step.since);
    if reading.is_none_or(|reading| pass.now.duration_since(reading.at) >= READ_LOG_EVERY) {
        let offset = reading.map(|reading| reading.end);
        pass.start(Task::ReadAgentLog { machine: candidate.machine.id(), offset });
    }
    reading?.failure.clone()
}

fn roll_back(pass: &mut Pass<'_>, candidate: &Candidate<'_>, step: &RevisionStep, cause: String) {
    let rejection = Rejection {
        by: format!("machine {}", candidate.machine.name_any()),
        programs: on_trial(candidate, step).map(|(_, file)| file.sha256).collect(),
        cause: text::bounded(cause),
    };
    let back = RevisionStep { stage: StepStage::RollingBack, since: pass.now, ..step.clone() };
    pass.update_resolved_spec(candidate.machine, |resolved_spec| {
        resolved_spec.revision = step.from.clone().map(Box::new);
        resolved_spec.version = step.from_version.or(resolved_spec.version);
        resolved_spec.rejected = Some(Box::new(rejection));
        resolved_spec.revision_step = Some(Box::new(back));
    });
}
