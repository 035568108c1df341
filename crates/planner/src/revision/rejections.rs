//! Programs that were taken back are not tried again in that cluster until a person asks.
//!
//! The Machine that tried them records that with its rollback. The Cluster's status keeps a copy,
//! since that Machine may be replaced or scaled away.

use kube::ResourceExt;
use stockman_api::{Machine, Rejection, Revision, keys};

use super::{candidate::Candidate, turns};
use crate::{Scope, pass::Pass};

pub fn stored(scope: &Scope) -> Option<&Rejection> {
    scope.cluster()?.status.as_ref()?.revision.as_ref()?.rejected.as_ref()
}

fn asks_for_retry(machine: &Machine) -> bool {
    machine.annotations().contains_key(keys::RETRY_REVISION)
}

/// While a retry is asked for, no step may begin, or one request would be good for try after try.
pub fn is_retry_asked(all: &[Candidate<'_>]) -> bool {
    all.iter().any(|candidate| asks_for_retry(candidate.machine))
}

/// Returns the rejections that hold this cluster back, with those of its own Machines first.
pub fn in_force<'a>(pass: &Pass<'a>, all: &[Candidate<'a>]) -> Vec<&'a Rejection> {
    let still_matters = |rejection: &&Rejection| {
        // A restore leaves no control-plane Machine for a while, so both roles' programs count.
        let mut releases = all
            .iter()
            .filter_map(|candidate| pass.snapshot.fetched.get(&candidate.resolved_spec.version?));
        let is_wanted = all.is_empty()
            || all.iter().any(|candidate| rejection.applies_to(candidate.wanted))
            || releases.any(|release| {
                rejection.applies_to(&release.control_plane)
                    || rejection.applies_to(&release.worker)
            });
        is_wanted && !is_refuted(pass, rejection) && !is_retry_asked(all)
    };
    let of_machines = all.iter().filter_map(Candidate::own_rejection);
    of_machines.chain(stored(pass.scope).filter(still_matters)).collect()
}

/// The request to retry goes last, so that no record outlives it.
pub fn forget_if_due(pass: &mut Pass<'_>, all: &[Candidate<'_>], candidate: &Candidate<'_>) {
    let Candidate { machine, resolved_spec, .. } = *candidate;
    if resolved_spec.rejected.is_some() {
        if candidate.own_rejection().is_none() || is_retry_asked(all) {
            pass.update_resolved_spec(machine, |resolved| resolved.rejected = None);
        }
    } else if asks_for_retry(machine)
        && stored(pass.scope).is_none()
        && all.iter().all(|other| other.resolved_spec.rejected.is_none())
    {
        pass.annotate(machine, keys::RETRY_REVISION, None);
    }
}

/// Returns true if the same programs have worked somewhere, which shows that the fault lay
/// elsewhere.
pub(super) fn is_refuted(pass: &Pass<'_>, rejection: &Rejection) -> bool {
    let mut standings = pass.snapshot.scopes.values().map(|scope| &scope.revisions);
    standings
        .any(|standing| rejection.programs.iter().all(|program| standing.proven.contains(program)))
}

/// A failure in the store or in another cluster stops this one too.
pub(super) fn rejected_elsewhere<'a>(pass: &Pass<'a>, wanted: &Revision) -> Option<&'a Rejection> {
    let of_clusters = turns::other_scopes(pass).filter_map(stored);
    let mut all = pass.snapshot.store_rejection.iter().chain(of_clusters);
    all.find(|rejection| rejection.applies_to(wanted) && !is_refuted(pass, rejection))
}
