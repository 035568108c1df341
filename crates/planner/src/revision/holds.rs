//! What keeps a machine from being updated: rejected programs, or its pool's settings and budget.

use stockman_api::{NodePool, Role, StepStage, validation};

use super::{candidate::Candidate, rejections};
use crate::{Outcome, Waiting, facts, machine::Progress, objects::Managed, pass::Pass, pool};

/// Returns a reason to wait that only a person, or a maintenance window, can lift.
pub fn hold(pass: &Pass<'_>, all: &[Candidate<'_>], candidate: &Candidate<'_>) -> Outcome {
    let mut rejections = rejections::in_force(pass, all).into_iter();
    let rejection = rejections
        .find(|rejection| rejection.applies_to(candidate.wanted))
        .or_else(|| rejections::rejected_elsewhere(pass, candidate.wanted));
    if let Some(rejection) = rejection {
        return Err(rejection.into());
    }
    if let Some(cluster) = pass.cluster {
        if facts::is_to_sleep(cluster, pass.now) {
            return Err(Waiting::Hibernating);
        }
        // A control plane that is down is repaired by its new programs, which no freeze forbids.
        let is_down = candidate.resolved_spec.role == Role::ControlPlane
            && !facts::is_serving(pass, candidate.machine);
        if !is_down {
            facts::is_unfrozen(cluster, pass.now)?;
        }
    }
    pool_allows(pass, candidate)
}

pub fn pool_of<'a>(pass: &Pass<'a>, candidate: &Candidate<'_>) -> Option<&'a NodePool> {
    pass.scope.pools.get(candidate.machine.pool_name()?)
}

fn pool_allows(pass: &Pass<'_>, candidate: &Candidate<'_>) -> Outcome {
    if pass.has_unreadable_pool(candidate.machine) {
        return Err(Waiting::UpdatePostponed);
    }
    let Some(pool) = pool_of(pass, candidate) else { return Ok(()) };
    let held = pool::hold_on_replacements(pass.cluster, pool, &validation::budget(pool)?, pass.now);
    // A step in place needs no surge, and takes one machine whatever the budget.
    held.filter(|held| *held != Waiting::NoBudget).map_or(Ok(()), Err)
}

/// A drain takes the machine out of service, so none of its pool may be missing, or about to go.
pub fn pool_can_spare(pass: &Pass<'_>, progress: &Progress, candidate: &Candidate<'_>) -> bool {
    let pool = candidate.machine.pool_name();
    let workers = pass.scope.machines.values().filter(|other| !facts::is_control_plane(other));
    let mut peers = workers.filter(|other| other.pool_name() == pool);
    peers.all(|peer| {
        let is_stepping =
            facts::revision_step(peer).is_some_and(|step| step.stage != StepStage::Draining);
        !peer.is_deleting()
            && !facts::is_to_reboot(peer)
            && (progress.has_joined(peer) || is_stepping)
    })
}
