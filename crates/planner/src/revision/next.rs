//! Which machine takes the next step: the control plane's one by one, and then the workers.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{Kind, Phase, Role, StepStage, agent::Health, etcd::MemberChange, validation};

use super::{
    candidate::{Candidate, newly_reported},
    holds, rejections,
    step::{self, SETTLE},
    turns,
};
use crate::{
    Outcome, RevisionStanding, Subject, Task, TaskKind, Verb, Waiting,
    facts::{self, quorum},
    machine::Progress,
    objects::{Managed, count},
    pass::Pass,
};

/// Until new programs have worked on a machine of this cluster, a fault in them may cost one
/// worker.
const CONCURRENT_UNPROVEN_WORKERS: u32 = 1;

/// A machine has to fail for this long before it is given new programs out of turn. That is longer
/// than the supervisor needs to get over a single crash.
const RESCUE_AFTER: SignedDuration = SignedDuration::from_secs(45);

pub struct Context<'c, 'a> {
    pub all: &'c [Candidate<'a>],
    pub progress: &'c Progress,
    pub control_plane_rests: bool,
}

pub fn begin(
    pass: &mut Pass<'_>,
    context: &Context<'_, '_>,
    standing: &mut RevisionStanding,
) -> Outcome {
    let waits_for_a_step = |candidate: &&Candidate<'_>| {
        candidate.is_outdated()
            && facts::revision_step(candidate.machine).is_none()
            && (standing.unconfirmed.iter()).all(|(name, _)| *name == candidate.machine.name_any())
    };
    let mut queue: Vec<&Candidate<'_>> = context.all.iter().filter(waits_for_a_step).collect();
    queue.sort_by_key(|candidate| candidate.resolved_spec.role != Role::ControlPlane);
    if queue.is_empty() {
        return Ok(());
    }
    if rejections::is_retry_asked(context.all) {
        return Err(Waiting::UpdatePostponed);
    }
    // A reboot is a restart too, and a person has asked for it.
    let awaits_reboot = pass.scope.machines.values().any(facts::is_to_reboot);
    let stepping: Vec<&Candidate<'_>> =
        context.all.iter().filter(|other| facts::revision_step(other.machine).is_some()).collect();
    let mut waits = Vec::new();
    for candidate in queue {
        // No reboot, and no worker's step, can end while the control plane is down.
        let skips_the_queue = candidate.resolved_spec.role == Role::ControlPlane
            && stepping.iter().all(|other| other.resolved_spec.role == Role::Worker)
            && needs_rescue(pass, context, candidate);
        if !skips_the_queue && awaits_reboot {
            waits = vec![Waiting::UpdatePostponed];
            continue;
        }
        if !skips_the_queue && !has_room(pass, &stepping, candidate, standing) {
            continue;
        }
        match first_stage(pass, context, candidate) {
            Ok(stage) => {
                step::begin(pass, candidate, stage);
                let name = candidate.machine.name_any();
                standing.unconfirmed = Some((name.clone(), candidate.machine.resource_version()));
                return Err(Waiting::Updating.on_machine(&name));
            }
            // It holds for all the rest too.
            Err(waiting @ (Waiting::OthersUpdateFirst | Waiting::RevisionRejected { .. })) => {
                return Err(waiting);
            }
            Err(waiting) => waits.push(waiting.on_machine(&candidate.machine.name_any())),
        }
    }
    Waiting::most_telling(waits)
}

/// A Machine whose step may have begun unseen holds up all others. If it is no longer the one to go
/// next, any write to it ends that doubt, since the store takes only one of the two.
pub fn resolve_unconfirmed_step(pass: &mut Pass<'_>, standing: &RevisionStanding) {
    let doubted = standing.unconfirmed.as_ref().and_then(|(name, _)| pass.scope.machines.get(name));
    if let Some(machine) = doubted.filter(|machine| !pass.is_writing(Kind::Machine, *machine)) {
        let mut touched = machine.clone();
        touched.status.get_or_insert_default().last_updated = Some(Time(pass.now));
        pass.write(Verb::UpdateStatus, touched);
    }
}

/// Returns true if this machine may begin beside those that are being updated. A control-plane
/// machine goes alone: a restart takes away its vote, and a control plane of three can spare one.
fn has_room(
    pass: &Pass<'_>,
    stepping: &[&Candidate<'_>],
    candidate: &Candidate<'_>,
    standing: &RevisionStanding,
) -> bool {
    let is_worker = |candidate: &Candidate<'_>| candidate.resolved_spec.role == Role::Worker;
    stepping.is_empty()
        || is_worker(candidate)
            && stepping.iter().all(|other| is_worker(other))
            && count(stepping) < workers_at_once(pass, candidate, standing)
}

fn first_stage(
    pass: &mut Pass<'_>,
    context: &Context<'_, '_>,
    candidate: &Candidate<'_>,
) -> Result<StepStage, Waiting> {
    let machine = candidate.machine;
    let role = candidate.resolved_spec.role;
    // A pass can write each Machine only once.
    let drafted = pass.plan.writes.get(&machine.key(Kind::Machine));
    let is_taken = drafted.is_some_and(|write| write.verb != Verb::UpdateStatus);
    if is_taken || newly_reported(pass, candidate).is_some() {
        return Err(Waiting::UpdatePostponed);
    }
    holds::hold(pass, context.all, candidate)?;
    let stage = if needs_rescue(pass, context, candidate) {
        StepStage::Rescuing
    } else if !is_steady(pass, context.progress, candidate) {
        return Err(Waiting::UpdatePostponed);
    } else if role == Role::Worker {
        worker_may_begin(pass, context, candidate)?
    } else {
        control_plane_may_begin(pass, context, candidate)?;
        StepStage::Trying
    };
    turns::is_free(pass, candidate)?;
    if role == Role::ControlPlane {
        etcd_can_spare(pass, candidate, stage)?;
    }
    Ok(stage)
}

/// A pool's budget counts once the programs have worked on one of this cluster's machines.
fn workers_at_once(pass: &Pass<'_>, candidate: &Candidate<'_>, standing: &RevisionStanding) -> u32 {
    let budget = holds::pool_of(pass, candidate).and_then(|pool| validation::budget(pool).ok());
    let allowed = budget.map_or(0, |budget| budget.unavailable);
    if allowed > 1 && turns::has_proven(standing, candidate) {
        allowed
    } else {
        CONCURRENT_UNPROVEN_WORKERS
    }
}

/// Only a machine that is well can show whether a revision works.
fn is_steady(pass: &Pass<'_>, progress: &Progress, candidate: &Candidate<'_>) -> bool {
    let heard = pass.scope.agents.get(candidate.machine.machine_uid());
    progress.has_joined(candidate.machine)
        && heard.is_some_and(|heard| {
            heard.is_recent(pass.now)
                && heard.is_healthy()
                && pass.now.duration_since(heard.health_since) >= SETTLE
        })
}

/// Returns true if the machine keeps failing and its revision is the likely cause. Either that
/// never worked here, or one of its programs cannot start and it works nowhere.
fn needs_rescue(pass: &Pass<'_>, context: &Context<'_, '_>, candidate: &Candidate<'_>) -> bool {
    let keeps_failing =
        pass.scope.agents.get(candidate.machine.machine_uid()).is_some_and(|heard| {
            heard.is_recent(pass.now)
                && matches!(heard.report.health, Health::Failing(_))
                && pass.now.duration_since(heard.health_since) >= RESCUE_AFTER
        });
    let works_elsewhere = |other: &Candidate<'_>| {
        other.resolved_spec.role == candidate.resolved_spec.role
            && other.pinned() == candidate.pinned()
            && context.progress.has_joined(other.machine)
            && pass
                .scope
                .agents
                .get(other.machine.machine_uid())
                .is_some_and(|heard| heard.is_healthy())
    };
    let has_worked = candidate.machine.phase() == Some(Phase::Running);
    // Under an alarm every machine fails, on any revision.
    let has_alarm = quorum::has_alarm(pass);
    let crash_loops = pass
        .scope
        .agents
        .get(candidate.machine.machine_uid())
        .is_some_and(|heard| heard.report.crash_loop);
    let is_to_blame = !has_worked || crash_loops && !context.all.iter().any(works_elsewhere);
    keeps_failing && is_to_blame && !has_alarm
}

fn worker_may_begin(
    pass: &Pass<'_>,
    context: &Context<'_, '_>,
    candidate: &Candidate<'_>,
) -> Result<StepStage, Waiting> {
    let goes_first = |other: &Candidate<'_>| {
        other.resolved_spec.role == Role::ControlPlane && other.is_outdated()
    };
    // During a restore there is no member to go first, and none to show whether a worker works.
    let has_control_plane = context.control_plane_rests
        || context.all.iter().any(|other| other.resolved_spec.role == Role::ControlPlane);
    if context.all.iter().any(goes_first) || !has_control_plane {
        return Err(Waiting::ControlPlaneFirst);
    }
    if candidate.machine.node_name().is_none() {
        return Err(Waiting::UpdatePostponed);
    }
    if !candidate.needs_drain() {
        return Ok(StepStage::Trying);
    }
    if holds::pool_can_spare(pass, context.progress, candidate) {
        Ok(StepStage::Draining)
    } else {
        Err(Waiting::UpdatePostponed)
    }
}

fn control_plane_may_begin(
    pass: &Pass<'_>,
    context: &Context<'_, '_>,
    candidate: &Candidate<'_>,
) -> Outcome {
    let mut members =
        context.all.iter().filter(|other| other.resolved_spec.role == Role::ControlPlane);
    let all_steady = members.clone().all(|member| is_steady(pass, context.progress, member));
    // The order rests on nothing that changes, so a pass that repeats another chooses the same one.
    let is_first = members
        .find(|member| member.is_outdated())
        .is_some_and(|first| std::ptr::eq(first.machine, candidate.machine));
    if context.control_plane_rests && all_steady && is_first {
        Ok(())
    } else {
        Err(Waiting::UpdatePostponed)
    }
}

/// Returns `Ok` once etcd can do without this member. The leader holds the endpoint, so it hands on
/// its leadership before it restarts.
fn etcd_can_spare(pass: &mut Pass<'_>, candidate: &Candidate<'_>, stage: StepStage) -> Outcome {
    let machine = candidate.machine;
    if pass.is_under_way(TaskKind::ChangeMembers, &Subject::Etcd)
        || facts::control_plane_machines(pass).any(|member| pass.is_rebooting(member))
    {
        return Err(Waiting::UpdatePostponed);
    }
    let allowed = quorum::allows_reboot(pass, machine);
    if stage == StepStage::Rescuing {
        let has_quorum_to_lose = !matches!(allowed, Err(Waiting::NoQuorum(_)))
            && pass.cluster.is_some_and(|cluster| cluster.is_founded());
        return if has_quorum_to_lose { allowed } else { Ok(()) };
    }
    allowed?;
    let Some(member_list) = quorum::member_list(pass) else { return Err(Waiting::AskingEtcd) };
    if !member_list.members.iter().all(|member| member.healthy && !member.learner) {
        return Err(Waiting::UpdatePostponed);
    }
    let leads = quorum::member_of(member_list, machine)
        .is_some_and(|member| member.id == member_list.leader);
    // The first by name has been updated already, unless this is the first.
    let others = facts::control_plane_machines(pass)
        .filter(|other| other.machine_uid() != machine.machine_uid());
    match others.filter_map(|other| quorum::member_of(member_list, other)).next().filter(|_| leads)
    {
        Some(next_leader) => {
            let task = Task::ChangeMembers {
                via: quorum::contacts(pass),
                expected: member_list.clone(),
                change: MemberChange::MoveLeader(next_leader.id),
            };
            Err(pass.wait_for(
                task,
                "move etcd's leadership",
                Waiting::ChangingEtcd("moving leadership"),
            ))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn a_step_whose_write_was_lost_does_not_hold_up_the_others() {
        let mut fleet = Fleet::new();
        // Its agent is silent, so it cannot simply be asked to take the step again.
        fleet.add_running(worker(
            "w",
            3,
            json!({ "status": { "providerStatus": { "revision": revision("old") } } }),
        ));
        let settled = written(&fleet.plan(NAMESPACE), "w").unwrap().clone();
        fleet.add(settled.clone());
        assert!(written(&fleet.plan(NAMESPACE), "w").is_none());

        fleet.scope().revisions.unconfirmed = Some(("w".to_owned(), Some("1".to_owned())));
        let plan = fleet.plan(NAMESPACE);
        let touched = written(&plan, "w").expect("only a write can end the doubt");
        assert_ne!(touched.status, settled.status);
        assert!(plan.revisions.as_ref().unwrap().unconfirmed.is_some());

        fleet.add(patched::<stockman_api::Machine>(
            touched,
            json!({ "metadata": { "resourceVersion": "2" } }),
        ));
        assert_eq!(fleet.plan(NAMESPACE).revisions.unwrap().unconfirmed, None);
    }
}
