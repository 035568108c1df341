//! A few clusters at a time, and only one until new programs have worked somewhere.
//!
//! Clusters are planned side by side. So that two cannot both take the last place, the state drops a
//! plan that takes a turn if another cluster has taken one since its snapshot.

use kube::ResourceExt;
use stockman_api::{Object, Revision, Role};

use super::candidate::{Candidate, is_settled};
use crate::{Outcome, RevisionStanding, Scope, Waiting, facts, pass::Pass};

/// This many clusters are enough to get through a fleet in hours, and few enough to notice a fault
/// that trials miss.
const CLUSTERS_AT_ONCE: usize = 3;

pub(super) fn standing(pass: &Pass<'_>, all: &[Candidate<'_>]) -> RevisionStanding {
    let mut working: Vec<&Revision> = Vec::new();
    for candidate in all.iter().filter(|candidate| is_settled(candidate)) {
        if !working.iter().any(|known| std::ptr::eq(*known, candidate.wanted)) {
            working.push(candidate.wanted);
        }
    }
    let programs = working.into_iter().flat_map(Revision::programs);
    let is_unchanged = |(name, version): &(String, Option<String>)| {
        let mut same = all.iter().filter(|candidate| candidate.is_outdated());
        same.any(|candidate| {
            candidate.machine.name_any() == *name
                && candidate.machine.resource_version() == *version
        })
    };
    let has_run_well = |candidate: &Candidate<'_>| {
        let is_well = candidate.resolved_spec.role == Role::ControlPlane
            && facts::is_ready(candidate.machine);
        let revision = facts::last_settled_revision(candidate.resolved_spec).filter(|_| is_well)?;
        Some((candidate.resolved_spec.version?, revision.clone()))
    };
    let remembered = || pass.scope.revisions.last_control_plane.clone();
    RevisionStanding {
        last_control_plane: all.iter().find_map(has_run_well).or_else(remembered),
        proven: programs.map(|(_, file)| file.sha256).collect(),
        unconfirmed: pass.scope.revisions.unconfirmed.clone().filter(is_unchanged),
        // That depends on what the pass goes on to do.
        holds_turn: false,
    }
}

pub(super) fn has_proven(standing: &RevisionStanding, candidate: &Candidate<'_>) -> bool {
    let target = candidate.target();
    target.new_since(candidate.pinned()).all(|(_, file)| standing.proven.contains(&file.sha256))
}

/// Whether the cluster is restarting a machine, or has just asked to. A drain takes no turn, since it
/// can wait for days, and so can a worker's trial in a cluster that is out of sight.
pub(super) fn holds_turn(pass: &Pass<'_>, all: &[Candidate<'_>]) -> bool {
    let drafted = pass.plan.writes.values().filter_map(|write| match &write.object {
        Object::Machine(machine) => Some(&**machine),
        _ => None,
    });
    all.iter().map(|candidate| candidate.machine).chain(drafted).any(|machine| {
        facts::revision_step(machine).is_some_and(|step| step.stage.restarts())
            && (facts::is_control_plane(machine) || pass.nodes().is_ok())
    })
}

pub fn other_scopes<'a>(pass: &Pass<'a>) -> impl Iterator<Item = &'a Scope> + Clone + use<'a> {
    let this_scope = pass.scope;
    pass.snapshot.scopes.values().filter(move |scope| !std::ptr::eq(*scope, this_scope))
}

pub(super) fn is_free(pass: &Pass<'_>, candidate: &Candidate<'_>) -> Outcome {
    let mut standings = pass.snapshot.scopes.values().map(|scope| &scope.revisions);
    let busy = other_scopes(pass).filter(|scope| scope.revisions.holds_turn).count();
    let has_room = busy == 0
        || busy < CLUSTERS_AT_ONCE && standings.any(|standing| has_proven(standing, candidate));
    if has_room { Ok(()) } else { Err(Waiting::OthersUpdateFirst) }
}
