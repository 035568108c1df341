//! Advances the steps that are under way, begins the next, and reports in the Cluster's status.

use kube::ResourceExt;
use stockman_api::{ClusterStatus, Kind, Machine, RevisionStatus};

use super::{
    candidate::{Candidate, candidates, newly_reported, pin_installed},
    holds, next, rejections, step, turns,
};
use crate::{
    Outcome, Waiting, facts,
    machine::Progress,
    objects::{Managed, count},
    pass::Pass,
    waiting,
};

/// The Cluster's condition. Ready does not depend on it, since a cluster works on either revision.
const UP_TO_DATE: &str = "UpToDate";

/// The machines that are still to be updated, each with what holds it back, for `plan`.
pub fn pending<'a>(pass: &Pass<'a>) -> Vec<(Candidate<'a>, Option<Waiting>)> {
    let all = candidates(pass);
    let outdated = all.iter().filter(|candidate| candidate.is_outdated());
    outdated.map(|candidate| (*candidate, holds::hold(pass, &all, candidate).err())).collect()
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
        let version = machine.resolved_spec().and_then(|resolved| resolved.version);
        version.is_none_or(|version| pass.snapshot.fetched.contains_key(&version))
    };
    let knows_all = pass.scope.machines.values().all(has_programs);
    let mut standing = turns::standing(pass, &all);
    let mut waits = Vec::new();
    for candidate in &all {
        let outcome = match facts::revision_step(candidate.machine) {
            Some(step) => step::advance(pass, candidate, step, progress),
            None => update_records(pass, &all, candidate),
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
        next::resolve_unconfirmed_step(pass, &standing);
        report(pass, &all, &Waiting::most_telling(waits), status);
    }
    standing.holds_turn = turns::holds_turn(pass, &all);
    pass.plan.revisions = Some(standing);
}

/// Changes of the Machine's records that restart nothing.
fn update_records(
    pass: &mut Pass<'_>,
    all: &[Candidate<'_>],
    candidate: &Candidate<'_>,
) -> Outcome {
    let Candidate { machine, resolved_spec, .. } = *candidate;
    rejections::forget_if_due(pass, all, candidate);
    if candidate.pinned().is_none() && resolved_spec.agent_key.is_none() {
        // It has never been told to run anything.
        let first = facts::first_revision(pass, resolved_spec).cloned().map(Box::new);
        pass.update_resolved_spec(machine, |resolved| resolved.revision = first);
    } else if let Some(installed) = newly_reported(pass, candidate) {
        pin_installed(pass, candidate, installed);
    }
    candidate.own_rejection().map_or(Ok(()), |rejected| Err(rejected.into()))
}

fn report(
    pass: &mut Pass<'_>,
    all: &[Candidate<'_>],
    outcome: &Outcome,
    status: &mut ClusterStatus,
) {
    let is_done = |candidate: &&Candidate<'_>| {
        !candidate.is_outdated() && facts::revision_step(candidate.machine).is_none()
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
