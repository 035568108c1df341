//! What a cluster's calendar allows at present, and whether it is to sleep.

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{Cluster, HibernationStage, keys, validation};

use crate::{Outcome, Waiting, objects::Managed, pass::Pass};

/// A Machine's condition, which holds from before its drain until it has woken.
pub const HIBERNATING: &str = "Hibernating";

/// A calendar that cannot be read may have been meant as a freeze. A leak does not wait for one.
pub fn is_unfrozen(cluster: &Cluster, now: Timestamp) -> Outcome {
    if cluster.open_leak().is_some() {
        return Ok(());
    }
    let last_day = validation::maintenance(&cluster.spec)?.frozen_until(now);
    last_day.map_or(Ok(()), |day| Err(Waiting::Frozen(day)))
}

/// For a change that nobody has asked of this cluster in particular.
pub fn is_open_for_maintenance(cluster: &Cluster, now: Timestamp) -> Outcome {
    is_unfrozen(cluster, now)?;
    let is_open = validation::maintenance(&cluster.spec)?.windows.allow(now);
    if is_open { Ok(()) } else { Err(Waiting::OutsideMaintenance) }
}

pub fn is_to_sleep(cluster: &Cluster, now: Timestamp) -> bool {
    let is_scheduled = || {
        let schedule = validation::hibernation_schedule(&cluster.spec).ok();
        let woken = cluster.annotations().get(keys::WOKEN).and_then(|time| time.parse().ok());
        schedule.and_then(|schedule| schedule.opened_at(now)) > woken
            && (cluster.is_hibernating() || is_unfrozen(cluster, now).is_ok())
    };
    (cluster.spec.hibernation.hibernated || is_scheduled()) && !has_urgent_request(cluster)
}

/// These need its etcd, and cannot wait for the morning. It goes back to sleep afterwards.
fn has_urgent_request(cluster: &Cluster) -> bool {
    let has = |key| cluster.annotations().contains_key(key);
    let closed_leak = cluster.leak().filter(|leak| leak.closed).map(|leak| &leak.id);
    cluster.is_deleting()
        || has(keys::RESTORE)
        || has(keys::RESTORE_NAMESPACE)
        || has(keys::LEAK) && cluster.annotations().get(keys::LEAK) != closed_leak
}

/// `None` while the cluster is awake or waking.
pub fn sleep_stage(pass: &Pass<'_>) -> Option<HibernationStage> {
    pass.cluster.filter(|cluster| cluster.is_hibernating())?.hibernation_stage()
}
