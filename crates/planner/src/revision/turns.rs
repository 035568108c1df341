//! A few clusters at a time, and only one until new programs have worked somewhere.
//!
//! Clusters are planned side by side. So that two cannot both take the last place, the state drops a
//! plan that takes a turn if another cluster has taken one since its snapshot.

use std::collections::BTreeSet;

use kube::ResourceExt;
use stockman_api::{Digest, Object, Rejection, Revision, Role, Version};

use super::{Candidate, is_settled, last_settled, rejections, step_of};
use crate::{Outcome, Scope, Waiting, machine, pass::Pass};

/// Enough to get through a fleet in hours, and few enough to notice a fault that trials miss.
const CLUSTERS_AT_ONCE: usize = 3;

/// A cluster's part in the fleet's rollout. Each of its passes works it out afresh.
#[derive(Clone, Debug, Default)]
pub struct RevisionStanding {
    pub holds_turn: bool,
    /// The programs that its ready machines run, of those that are up to date.
    proven: BTreeSet<Digest>,
    /// What its control plane last ran well. A restore deletes every Machine that could say so.
    pub(super) last_control_plane: Option<(Version, Revision)>,
    /// The Machine whose step was last asked for, and its version then. Until that version changes,
    /// the write may have landed unseen, and no other Machine may begin.
    pub(super) unconfirmed: Option<(String, Option<String>)>,
}

impl RevisionStanding {
    pub(super) fn of(pass: &Pass<'_>, all: &[Candidate<'_>]) -> Self {
        let mut working: Vec<&Revision> = Vec::new();
        for candidate in all.iter().filter(|candidate| is_settled(candidate)) {
            if !working.iter().any(|known| std::ptr::eq(*known, candidate.wanted)) {
                working.push(candidate.wanted);
            }
        }
        let programs = working.into_iter().flat_map(Revision::programs);
        let is_unchanged = |(name, version): &(String, Option<String>)| {
            let mut same = all.iter().filter(|candidate| candidate.is_outdated());
            same.any(|own| {
                own.machine.name_any() == *name && own.machine.resource_version() == *version
            })
        };
        let has_run_well = |candidate: &Candidate<'_>| {
            let is_well = candidate.resolved_spec.role == Role::ControlPlane
                && machine::is_ready(candidate.machine);
            let revision = last_settled(candidate.resolved_spec).filter(|_| is_well)?;
            Some((candidate.resolved_spec.version?, revision.clone()))
        };
        let remembered = || pass.scope.revisions.last_control_plane.clone();
        Self {
            last_control_plane: all.iter().find_map(has_run_well).or_else(remembered),
            proven: programs.map(|(_, file)| file.sha256).collect(),
            unconfirmed: pass.scope.revisions.unconfirmed.clone().filter(is_unchanged),
            // That depends on what the pass goes on to do.
            holds_turn: false,
        }
    }

    pub(super) fn has_proven(&self, candidate: &Candidate<'_>) -> bool {
        let target = candidate.target();
        target.new_since(candidate.pinned()).all(|(_, file)| self.proven.contains(&file.sha256))
    }
}

/// Whether the cluster is restarting a machine, or has just asked to. A drain takes no turn, since it
/// can wait for days, and so can a worker's trial in a cluster that is out of sight.
pub(super) fn holds_turn(pass: &Pass<'_>, all: &[Candidate<'_>]) -> bool {
    let drafted = pass.plan.writes.values().filter_map(|write| match &write.object {
        Object::Machine(machine) => Some(&**machine),
        _ => None,
    });
    all.iter().map(|candidate| candidate.machine).chain(drafted).any(|machine| {
        step_of(machine).is_some_and(|step| step.stage.restarts())
            && (machine::is_control_plane(machine) || pass.nodes().is_ok())
    })
}

fn others<'a>(pass: &Pass<'a>) -> impl Iterator<Item = &'a Scope> + Clone + use<'a> {
    let own = pass.scope;
    pass.snapshot.scopes.values().filter(move |scope| !std::ptr::eq(*scope, own))
}

pub(super) fn is_free(pass: &Pass<'_>, candidate: &Candidate<'_>) -> Outcome {
    let mut standings = pass.snapshot.scopes.values().map(|scope| &scope.revisions);
    let busy = others(pass).filter(|scope| scope.revisions.holds_turn).count();
    let has_room = busy == 0
        || busy < CLUSTERS_AT_ONCE && standings.any(|standing| standing.has_proven(candidate));
    if has_room { Ok(()) } else { Err(Waiting::OthersUpdateFirst) }
}

/// The same programs have worked somewhere, which shows that the fault lay elsewhere.
pub(super) fn is_refuted(pass: &Pass<'_>, rejection: &Rejection) -> bool {
    let mut standings = pass.snapshot.scopes.values().map(|scope| &scope.revisions);
    standings.any(|standing| rejection.programs.iter().all(|own| standing.proven.contains(own)))
}

/// A failure in the store or in another cluster stops this one too.
pub(super) fn rejected_elsewhere<'a>(pass: &Pass<'a>, wanted: &Revision) -> Option<&'a Rejection> {
    let of_clusters = others(pass).filter_map(rejections::stored);
    let mut all = pass.snapshot.store_rejection.iter().chain(of_clusters);
    all.find(|rejection| rejection.applies_to(wanted) && !is_refuted(pass, rejection))
}
