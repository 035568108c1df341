//! Which of a pool's MachineSets and Machines still match it.

use kube::ResourceExt;
use stockman_api::{Cluster, Machine, MachineSet, NodePool, Placement, validation};

use super::{group::is_marked, template};
use crate::{Scope, Snapshot, objects::Managed};

/// A set that has been upgraded in place keeps its name, so its template counts too.
pub fn stands_for(pool: &NodePool, set: &MachineSet, placement: &Placement) -> bool {
    if set.name_any() == template::set_name(pool, placement) {
        return true;
    }
    let Some(Ok(mut placed)) = Placement::parse(&set.spec.template.spec.provider_spec) else {
        return false;
    };
    if pool.spec.upgrades_in_place() {
        placed.version = placement.version;
    }
    placed == *placement
}

fn current_sets(scope: &Scope, pool: &NodePool, placements: &[Placement]) -> Vec<String> {
    let own = scope.sets.values().filter(|set| set.is_controlled_by(pool));
    let is_current =
        |set: &&MachineSet| placements.iter().any(|placement| stands_for(pool, set, placement));
    own.filter(is_current).map(ResourceExt::name_any).collect()
}

fn stays(machine: &Machine, sets: &[String]) -> bool {
    !is_marked(machine) && machine.controller().is_some_and(|set| sets.contains(&set.name))
}

/// Returns true if none of these members is to be replaced.
pub fn are_current(
    scope: &Scope,
    pool: &NodePool,
    placements: &[Placement],
    members: &[&Machine],
) -> bool {
    let sets = current_sets(scope, pool, placements);
    members.iter().all(|machine| stays(machine, &sets))
}

/// For each of a pool's Machines, whether it is to stay.
pub fn is_up_to_date(
    snapshot: &Snapshot,
    cluster: &Cluster,
    pool: &NodePool,
) -> impl Fn(&Machine) -> bool + use<> {
    let placements = validation::node_pool(pool, cluster, &snapshot.sites).ok();
    let scope = pool.namespace().and_then(|namespace| snapshot.scopes.get(&namespace));
    let sets = scope.zip(placements).map(|(scope, all)| current_sets(scope, pool, &all));
    move |machine| sets.as_ref().map_or(!is_marked(machine), |sets| stays(machine, sets))
}

pub fn is_on_unlisted_host(pool: &NodePool, machine: &Machine) -> bool {
    let listed = &pool.spec.hosts;
    !listed.is_empty()
        && machine.internal_address().is_some_and(|address| !listed.contains(&address))
}
