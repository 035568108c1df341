//! Every decision that Stockman makes, as a function of a snapshot and a time.
//!
//! There is no I/O, clock or async here. The controllers fill the snapshot and carry out the plan.

mod absence;
mod addon_objects;
mod autoscaler;
mod backups;
mod cluster;
mod contents;
mod control_plane;
mod departure;
mod detach;
pub mod enrolment;
mod etcd_upkeep;
mod explain;
mod forecast;
pub mod garbage;
mod machine;
mod machine_set;
pub mod node_config;
mod objects;
mod orphans;
mod pass;
mod plan;
mod pool;
mod quota;
mod repair;
mod resource_class;
mod revision;
pub mod scheduling;
mod site;
mod snapshot;
mod takeover;
mod unreadable;
mod waiting;

use jiff::Timestamp;
use stockman_api::{Kind, MachineSet, ObjectKey};

pub use addon_objects::{AddonChange, AddonRendering, Fate, forecast_addons};
pub use autoscaler::{explain_pod, is_in_use as autoscales};
pub use backups::{Unrestorable, check_restore, covered, expired as expired_backups};
pub use contents::*;
pub use control_plane::Degradation;
pub use etcd_upkeep::{DEFAULT_ETCD_QUOTA, EtcdUpkeep, next_upkeep, write_obstacle};
pub use explain::*;
pub use forecast::*;
pub use machine::first_taints;
use objects::Managed;
use pass::Pass;
pub use plan::*;
pub use pool::{is_small_change, is_up_to_date};
pub use resource_class::serves_devices;
pub use revision::{RevisionStanding, programs_in_use};
pub use snapshot::*;
pub use takeover::*;
pub use unreadable::plan_after_panic;
pub use waiting::*;

/// The next steps for one namespace, or for [`GLOBAL`].
pub fn plan(snapshot: &Snapshot, namespace: &str, now: Timestamp) -> Plan {
    if snapshot.hold().is_some() {
        return Plan::default();
    }
    let Some(mut pass) = Pass::new(snapshot, namespace, now) else { return Plan::default() };
    unreadable::report(&mut pass);
    if namespace == GLOBAL {
        site::plan(&mut pass);
        orphans::plan(&mut pass);
        backups::plan(&mut pass);
    } else if pass.unreadable(Kind::Cluster).is_some() {
        // Every decision in a namespace follows from its Cluster.
    } else if let Some(cluster) = pass.cluster.filter(|cluster| cluster.is_detaching()) {
        detach::plan(&mut pass, cluster);
    } else if pass.has_observed() {
        // Machines go first, since their owners' decisions rest on how they are doing.
        let scope = pass.scope;
        let progress = machine::plan(&mut pass, scope.machines.values());
        let decisions = autoscaler::plan(&pass, &progress);
        scope.pools.values().for_each(|own| pool::plan(&mut pass, own, &progress, &decisions));
        machine_set::plan(&mut pass, scope.sets.values(), &progress, &decisions);
        autoscaler::report(&mut pass);
        resource_class::plan(&mut pass);
        repair::plan(&mut pass);
        cluster::plan(&mut pass, &progress);
        control_plane::plan_others(&mut pass, &progress);
    } else {
        return Plan { observing: true, ..Plan::default() };
    }
    pass.plan
}

/// The part of [`plan`] that is about one pool and its Machines, so that a small pool need not wait
/// while thousands of other Machines are planned. `None` where that part cannot be told apart.
pub fn plan_pool(snapshot: &Snapshot, pool: &ObjectKey, now: Timestamp) -> Option<Plan> {
    let mut pass = Pass::new(snapshot, &pool.namespace, now)?;
    let pool = pass.scope.pools.get(&pool.name).filter(|pool| pool.spec.autoscaling.is_none())?;
    let sets: Vec<_> = pass.scope.sets.values().filter(|set| set.is_controlled_by(pool)).collect();
    let is_autoscaled = |set: &&MachineSet| set.status.iter().any(|own| own.autoscaling.is_some());
    let is_held = snapshot.hold().is_some() || pass.live_cluster()?.is_detaching();
    let is_held = is_held || !pass.scope.unreadable.is_empty();
    if is_held || !pass.has_observed() || sets.iter().any(is_autoscaled) {
        return None;
    }
    // Its sets may adopt those that nothing controls.
    let own = sets.iter().flat_map(|set| pass.controlled_by(*set));
    let machines: Vec<_> = own.chain(pass.uncontrolled()).copied().collect();
    let (progress, decisions) = (machine::plan(&mut pass, machines), Default::default());
    pool::plan(&mut pass, pool, &progress, &decisions);
    machine_set::plan(&mut pass, sets, &progress, &decisions);
    Some(pass.plan)
}

/// What a Machine of another controller's would be admitted as, or why it cannot be adopted.
pub fn adoption(
    snapshot: &Snapshot,
    machine: &stockman_api::Machine,
    now: Timestamp,
) -> Result<stockman_api::ResolvedSpec, Waiting> {
    let namespace = machine.metadata.namespace.as_deref().unwrap_or_default();
    machine::adopt::resolved_spec(
        &Pass::new(snapshot, namespace, now).ok_or(Waiting::NoCluster)?,
        machine,
    )
}

/// The agents that can reach a cluster's etcd, the likeliest to answer first.
pub fn etcd_contacts(
    snapshot: &Snapshot,
    namespace: &str,
    now: Timestamp,
) -> Vec<stockman_api::MachineId> {
    Pass::new(snapshot, namespace, now)
        .map_or_else(Vec::new, |pass| control_plane::quorum::contacts(&pass))
}
