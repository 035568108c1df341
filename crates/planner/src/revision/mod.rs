//! Brings each machine to the agent and the programs that this manager has for it.
//!
//! What a machine runs is pinned on its Machine, so a new release or a changed catalogue restarts
//! nothing by itself. `next` chooses whose pin moves, `step` sees one move through or takes it back,
//! `rejections` remembers what failed, and `turns` keeps the fleet to a few clusters at a time.

mod next;
mod rejections;
mod step;
mod turns;

use std::collections::BTreeSet;

use kube::ResourceExt;
use stockman_api::{
    ClusterStatus, Digest, Kind, Machine, Phase, Rejection, ResolvedSpec, Revision, RevisionStatus,
    RevisionStep, Role,
};

pub use turns::RevisionStanding;

use crate::{
    Outcome, Snapshot, Waiting,
    machine::{self, Progress},
    objects::{Managed, count},
    pass::Pass,
    waiting,
};

/// The Cluster's condition. Ready does not depend on it, since a cluster works on either revision.
const UP_TO_DATE: &str = "UpToDate";
/// Each pod runs under its own copy of this, so a new one is in use only once the pods are new.
const SHIM: &str = "containerd-shim-runc-v2";

/// A Machine that runs an agent, with what it should run.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub machine: &'a Machine,
    resolved_spec: &'a ResolvedSpec,
    wanted: &'a Revision,
}

impl<'a> Candidate<'a> {
    fn pinned(&self) -> Option<&'a Revision> {
        self.resolved_spec.revision.as_deref()
    }

    fn is_outdated(&self) -> bool {
        self.pinned() != Some(self.wanted)
    }

    /// The agent of a Machine with no pin does not say what is installed, so there would be nothing
    /// to go back to. It gets the new agent alone, which does say.
    fn target(&self) -> Revision {
        match self.pinned() {
            Some(_) => self.wanted.clone(),
            None => Revision { agent: self.wanted.agent, files: Default::default(), images: None },
        }
    }

    /// The names of the programs that its next step changes.
    pub fn changes(&self) -> Vec<String> {
        self.target().new_since(self.pinned()).map(|(name, _)| name.to_owned()).collect()
    }

    /// No other program's restart stops a pod.
    pub fn needs_drain(&self) -> bool {
        self.machine.node_name().is_some() && self.changes().iter().any(|name| name == SHIM)
    }

    fn own_rejection(&self) -> Option<&'a Rejection> {
        self.resolved_spec.rejected.as_deref().filter(|rejected| rejected.applies_to(self.wanted))
    }
}

fn wanted<'a>(pass: &Pass<'a>, resolved_spec: &ResolvedSpec) -> Option<&'a Revision> {
    let release = pass.snapshot.fetched.get(&resolved_spec.version?)?;
    resolved_spec.runs_an_agent().then(|| release.of(resolved_spec.role))
}

/// In the order of their names. A worker that is leaving stays as it is.
fn candidates<'a>(pass: &Pass<'a>) -> Vec<Candidate<'a>> {
    let candidate = |machine: &'a Machine| {
        let resolved_spec = machine.resolved_spec()?;
        let is_leaving = machine.is_deleting() || machine.phase() == Some(Phase::Failed);
        let counts = !is_leaving || step_of(machine).is_some();
        Some(Candidate {
            machine,
            resolved_spec,
            wanted: wanted(pass, resolved_spec).filter(|_| counts)?,
        })
    };
    pass.scope.machines.values().filter_map(candidate).collect()
}

/// A control-plane machine has a vote until it has gone, so its step counts until then.
pub fn step_of(machine: &Machine) -> Option<&RevisionStep> {
    let resolved_spec = machine.resolved_spec()?;
    let step = resolved_spec.revision_step.as_deref()?;
    (resolved_spec.role == Role::ControlPlane || !machine.is_deleting()).then_some(step)
}

/// What a new Machine starts with: what its peers run, until the newest has worked on one of them.
pub fn first<'a>(pass: &Pass<'a>, resolved_spec: &ResolvedSpec) -> Option<&'a Revision> {
    let wanted = wanted(pass, resolved_spec)?;
    let is_at_hand = |revision: &Revision| {
        !revision.files.is_empty()
            && revision.programs().all(|(_, file)| pass.snapshot.programs.contains(&file.sha256))
    };
    let mut fallback = None;
    for peer in pass.scope.machines.values() {
        let Some(theirs) = peer.resolved_spec() else { continue };
        let has_worked = matches!(peer.phase(), Some(Phase::Running | Phase::Deleting));
        if !has_worked
            || (theirs.role, theirs.version) != (resolved_spec.role, resolved_spec.version)
        {
            continue;
        }
        let settled = last_settled(theirs);
        if settled == Some(wanted) {
            return Some(wanted);
        }
        fallback = fallback.or_else(|| settled.filter(|revision| is_at_hand(revision)));
    }
    let remembered =
        pass.scope.revisions.last_control_plane.as_ref().filter(|(version, revision)| {
            (resolved_spec.role, resolved_spec.version) == (Role::ControlPlane, Some(*version))
                && is_at_hand(revision)
        });
    fallback.or(remembered.map(|(_, revision)| revision)).or(Some(wanted))
}

/// Its pin, or the one before while that is on trial.
fn last_settled(resolved_spec: &ResolvedSpec) -> Option<&Revision> {
    match &resolved_spec.revision_step {
        Some(step) if step.stage.restarts() => step.from.as_ref(),
        _ => resolved_spec.revision.as_deref(),
    }
}

/// Every program that a Machine runs or may go back to. `None` while that is not known of them all.
pub fn programs_in_use(snapshot: &Snapshot) -> Option<BTreeSet<Digest>> {
    let mut in_use = BTreeSet::new();
    for scope in snapshot.scopes.values() {
        scope.unreadable.is_empty().then_some(())?;
        let resolved_specs = scope.machines.values().filter_map(Machine::resolved_spec);
        for resolved_spec in resolved_specs.filter(|resolved_spec| resolved_spec.runs_an_agent()) {
            snapshot.fetched.get(&resolved_spec.version?)?;
            let pinned =
                resolved_spec.revision.as_deref().filter(|pinned| !pinned.files.is_empty())?;
            let before = resolved_spec.revision_step.as_ref().and_then(|step| step.from.as_ref());
            let programs = [pinned].into_iter().chain(before).flat_map(Revision::programs);
            in_use.extend(programs.map(|(_, file)| file.sha256));
        }
    }
    Some(in_use)
}

/// The machines that are still to be updated, each with what holds it back, for `plan`.
pub fn pending<'a>(pass: &Pass<'a>) -> Vec<(Candidate<'a>, Option<Waiting>)> {
    let all = candidates(pass);
    let outdated = all.iter().filter(|candidate| candidate.is_outdated());
    outdated.map(|candidate| (*candidate, next::hold(pass, &all, candidate).err())).collect()
}

/// `control_plane_rests` says that nothing else is changing the control plane.
pub fn plan(
    pass: &mut Pass<'_>,
    progress: &Progress,
    control_plane_rests: bool,
    status: &mut ClusterStatus,
) {
    let all = candidates(pass);
    let has_programs = |machine: &Machine| {
        let version = machine.resolved_spec().and_then(|resolved_spec| resolved_spec.version);
        version.is_none_or(|version| pass.snapshot.fetched.contains_key(&version))
    };
    let knows_all = pass.scope.machines.values().all(has_programs);
    let mut standing = RevisionStanding::of(pass, &all);
    let mut waits = Vec::new();
    for candidate in &all {
        let outcome = match step_of(candidate.machine) {
            Some(step) => step::advance(pass, candidate, step, progress),
            None => keep_records(pass, &all, candidate),
        };
        if let Err(waiting) = outcome {
            pass.plan
                .waiting
                .entry(candidate.machine.key(Kind::Machine))
                .or_insert(waiting.clone());
            waits.push(waiting.on_machine(&candidate.machine.name_any()));
        }
    }
    if knows_all {
        let context = next::Context { all: &all, progress, control_plane_rests };
        waits.extend(next::begin(pass, &context, &mut standing).err());
        next::settle_doubt(pass, &standing);
        report(pass, &all, &Waiting::most_telling(waits), status);
    }
    standing.holds_turn = turns::holds_turn(pass, &all);
    pass.plan.revisions = Some(standing);
}

/// Changes of the Machine's records that restart nothing.
fn keep_records(pass: &mut Pass<'_>, all: &[Candidate<'_>], candidate: &Candidate<'_>) -> Outcome {
    let Candidate { machine, resolved_spec, .. } = *candidate;
    rejections::forget_if_due(pass, all, candidate);
    if candidate.pinned().is_none() && resolved_spec.agent_key.is_none() {
        // It has never been told to run anything.
        let first = first(pass, resolved_spec).cloned().map(Box::new);
        pass.update_resolved_spec(machine, |resolved_spec| resolved_spec.revision = first);
    } else if let Some(installed) = newly_reported(pass, candidate) {
        pin_installed(pass, candidate, installed);
    }
    candidate.own_rejection().map_or(Ok(()), |rejected| Err(rejected.into()))
}

fn pin_installed(pass: &mut Pass<'_>, candidate: &Candidate<'_>, installed: &Revision) {
    let mut pin = Revision { images: candidate.wanted.images, ..installed.clone() };
    pin.files.retain(|path, _| candidate.wanted.files.contains_key(path));
    pass.update_resolved_spec(candidate.machine, |resolved_spec| {
        resolved_spec.revision = Some(Box::new(pin))
    });
}

/// What its agent says is installed, while the pin does not say.
fn newly_reported<'a>(pass: &Pass<'a>, candidate: &Candidate<'_>) -> Option<&'a Revision> {
    let pinned = candidate.pinned();
    let report = &pass.scope.agents.get(candidate.machine.uid_str())?.report;
    let is_unknown = pinned.is_none_or(|pinned| pinned.files.is_empty());
    let installed = report.installed.as_ref().filter(|_| is_unknown)?;
    let is_usable = installed.files.keys().any(|path| candidate.wanted.files.contains_key(path));
    (is_usable && report.revision == pinned.map(Revision::id)).then_some(installed)
}

fn report(
    pass: &mut Pass<'_>,
    all: &[Candidate<'_>],
    outcome: &Outcome,
    status: &mut ClusterStatus,
) {
    let is_done = |candidate: &&Candidate<'_>| {
        !candidate.is_outdated() && step_of(candidate.machine).is_none()
    };
    let updated = count(all.iter().filter(is_done));
    let condition = waiting::condition(UP_TO_DATE, outcome, pass.now);
    status.revision = Some(RevisionStatus {
        updated,
        outdated: count(all) - updated,
        message: condition.message.clone(),
        rejected: rejections::in_force(pass, all).first().copied().cloned(),
    });
    status.conditions.set(condition);
    if let Some((cluster, waiting)) = pass.cluster.zip(outcome.clone().err()) {
        // For `why`. Whatever keeps the Cluster from being Ready takes its place.
        pass.plan.waiting.insert(cluster.key(Kind::Cluster), waiting);
        pass.plan.look_again |= !outcome.as_ref().is_err_and(Waiting::needs_attention);
    }
}

impl From<&Rejection> for Waiting {
    fn from(rejection: &Rejection) -> Self {
        Waiting::RevisionRejected { by: rejection.by.clone(), cause: rejection.cause.clone() }
    }
}

fn is_settled(candidate: &Candidate<'_>) -> bool {
    !candidate.is_outdated()
        && step_of(candidate.machine).is_none()
        && machine::is_ready(candidate.machine)
}
