//! Which Machine leaves first.

use kube::ResourceExt;
use stockman_api::{DeletePolicy, Machine, keys};

use crate::machine::Progress;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It has failed, a user has marked it for deletion, or the autoscaler has given it up.
    MarkedForDeletion,
    Nodeless,
    NotReady,
    Ready,
    /// A volume lives on its disk.
    HasLocalVolumes,
}

pub fn standing(machine: &Machine, progress: &Progress) -> Standing {
    let marked = [keys::DELETE_MACHINE, keys::LEGACY_DELETE_MACHINE, keys::REPLACE]
        .iter()
        .any(|key| machine.annotations().get(*key).is_some_and(|value| !value.is_empty()));
    let failed = (machine.status.as_ref())
        .is_some_and(|status| status.error_reason.is_some() || status.error_message.is_some());
    if marked || failed || progress.is_dismissed(machine) {
        Standing::MarkedForDeletion
    } else if progress.holds_a_volume(machine) {
        Standing::HasLocalVolumes
    } else if machine.node_name().is_none() {
        Standing::Nodeless
    } else if progress.is_ready(machine) {
        Standing::Ready
    } else {
        Standing::NotReady
    }
}

/// The order is total, so that a pass which follows a lost reply picks the same Machines again.
pub fn sort(machines: &mut [&Machine], policy: Option<DeletePolicy>, progress: &Progress) {
    machines.sort_by_cached_key(|&machine| {
        let standing = standing(machine, progress);
        let by_age_alone =
            if matches!(standing, Standing::MarkedForDeletion | Standing::HasLocalVolumes) {
                standing
            } else {
                Standing::Ready
            };
        let created = machine.creation_timestamp().map_or(0, |time| time.0.as_second());
        let rank = match policy {
            None | Some(DeletePolicy::Random) => (standing, -created),
            Some(DeletePolicy::Newest) => (by_age_alone, -created),
            Some(DeletePolicy::Oldest) => (by_age_alone, created),
        };
        (rank, &machine.metadata.name)
    });
}
