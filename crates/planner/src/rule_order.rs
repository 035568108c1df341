//! The order in which the rules run. A later rule sees what the earlier ones have put in the plan.

use jiff::Timestamp;
use stockman_api::{Kind, MachineSet, ObjectKey, ScopeKey};

use crate::{
    Plan, Snapshot, access, autoscaler, backups, cluster, control_plane, cost, detach,
    facts::quorum, machine, machine_set, objects::Managed, orphans, pass::Pass, pool, repair,
    resource_class, site, template, unreadable, waiting::*,
};

/// The next steps for one namespace, or for what lives in none.
pub fn plan(snapshot: &Snapshot, key: &ScopeKey, now: Timestamp) -> Plan {
    if snapshot.hold().is_some() {
        return Plan::default();
    }
    let Some(mut pass) = Pass::new(snapshot, key, now) else { return Plan::default() };
    unreadable::report(&mut pass);
    if *key == ScopeKey::Global {
        site::plan(&mut pass);
        orphans::plan(&mut pass);
        access::plan(&mut pass);
        backups::plan(&mut pass);
        template::plan(&mut pass);
        cost::report_tenants(&mut pass);
    } else if pass.unreadable(Kind::Cluster).is_some() {
        // Every decision in a namespace follows from its Cluster.
    } else if let Some(cluster) = pass.cluster.filter(|cluster| cluster.is_detaching()) {
        let unprotected = cluster::namespace::protect_as_asked(&mut pass, cluster);
        detach::plan(&mut pass, cluster, unprotected);
    } else if let Some(cluster) =
        pass.live_cluster().filter(|own| cluster::namespace::is_going(&pass, own))
    {
        cluster::namespace::delete_cluster_first(&mut pass, cluster);
    } else if let Some(cluster) = pass.live_cluster().filter(|cluster| cluster.awaits_template()) {
        template::take_first(&mut pass, cluster);
    } else if !pass.has_observed() {
        return Plan { observing: true, ..Plan::default() };
    } else if let Some(cluster) = pass.cluster.filter(|cluster| cluster.is_hibernating()) {
        let machines = pass.scope.machines.values();
        let progress = machine::plan(&mut pass, machines);
        cluster::hibernation::plan(&mut pass, cluster, &progress);
    } else {
        // Machines go first, since their owners' decisions rest on how they are doing.
        let scope = pass.scope;
        let progress = machine::plan(&mut pass, scope.machines.values());
        machine::kubelet_restart::plan(&mut pass);
        let decisions = autoscaler::plan(&mut pass, &progress);
        scope.pools.values().for_each(|pool| pool::plan(&mut pass, pool, &progress, &decisions));
        machine_set::plan(&mut pass, scope.sets.values(), &progress, &decisions);
        autoscaler::report(&mut pass);
        resource_class::plan(&mut pass);
        repair::plan(&mut pass);
        cluster::plan(&mut pass, &progress);
        control_plane::plan_others(&mut pass, &progress);
    }
    pass.plan
}

/// The part of [`plan`] that is about one pool and its Machines, so that a small pool need not wait
/// while thousands of other Machines are planned. `None` where that part cannot be told apart.
pub fn plan_pool(snapshot: &Snapshot, pool: &ObjectKey, now: Timestamp) -> Option<Plan> {
    let mut pass = Pass::new(snapshot, &pool.scope, now)?;
    let pool = pass.scope.pools.get(&pool.name).filter(|pool| pool.spec.autoscaling.is_none())?;
    let sets: Vec<_> = pass.scope.sets.values().filter(|set| set.is_controlled_by(pool)).collect();
    let is_autoscaled =
        |set: &&MachineSet| set.status.iter().any(|status| status.autoscaling.is_some());
    let is_held = snapshot.hold().is_some() || pass.live_cluster()?.is_detaching();
    let is_held = is_held || cluster::namespace::is_going(&pass, pass.cluster?);
    let is_held = is_held || pass.cluster?.awaits_template() || pass.cluster?.is_hibernating();
    let is_held = is_held || !pass.scope.unreadable.is_empty();
    if is_held || !pass.has_observed() || sets.iter().any(is_autoscaled) {
        return None;
    }
    // Its sets may adopt those that nothing controls.
    let members = sets.iter().flat_map(|set| pass.controlled_by(*set));
    let machines: Vec<_> = members.chain(pass.uncontrolled()).copied().collect();
    let progress = machine::plan(&mut pass, machines);
    let decisions = Default::default();
    pool::plan(&mut pass, pool, &progress, &decisions);
    machine_set::plan(&mut pass, sets, &progress, &decisions);
    Some(pass.plan)
}

/// Returns the resolved spec that another controller's Machine would get, or why it cannot be
/// adopted.
pub fn adoption(
    snapshot: &Snapshot,
    machine: &stockman_api::Machine,
    now: Timestamp,
) -> Result<stockman_api::ResolvedSpec, Waiting> {
    machine::resolve_for_adoption(
        &Pass::new(snapshot, &ScopeKey::of(&machine.metadata), now).ok_or(Waiting::NoCluster)?,
        machine,
    )
}

/// The agents that can reach a cluster's etcd, the likeliest to answer first.
pub fn etcd_contacts(
    snapshot: &Snapshot,
    namespace: &str,
    now: Timestamp,
) -> Vec<stockman_api::MachineId> {
    Pass::new(snapshot, &ScopeKey::namespaced(namespace), now)
        .map_or_else(Vec::new, |pass| quorum::contacts(&pass))
}
