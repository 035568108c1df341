//! Which of a pool's Machines still match it.

use stockman_api::{Cluster, Machine, NodePool, Placement, validation};

use super::{group::is_marked, template};
use crate::{Snapshot, objects::Managed};

/// Returns true if none of these members is to be replaced.
pub fn are_current(pool: &NodePool, placements: &[Placement], members: &[&Machine]) -> bool {
    let sets: Vec<String> =
        placements.iter().map(|placement| template::set_name(pool, placement)).collect();
    members.iter().all(|machine| {
        !is_marked(machine) && machine.controller().is_some_and(|set| sets.contains(&set.name))
    })
}

/// For each of a pool's Machines, whether it is to stay as it is.
pub fn is_up_to_date(
    snapshot: &Snapshot,
    cluster: &Cluster,
    pool: &NodePool,
) -> impl Fn(&Machine) -> bool + use<> {
    let placements = validation::node_pool(pool, cluster, &snapshot.sites).ok();
    let sets: Option<Vec<String>> = placements
        .map(|all| all.iter().map(|placement| template::set_name(pool, placement)).collect());
    move |machine| {
        let is_in =
            |sets: &Vec<String>| machine.controller().is_some_and(|set| sets.contains(&set.name));
        !is_marked(machine) && sets.as_ref().is_none_or(is_in)
    }
}

pub fn is_on_unlisted_host(pool: &NodePool, machine: &Machine) -> bool {
    let listed = &pool.spec.hosts;
    !listed.is_empty()
        && machine.internal_address().is_some_and(|address| !listed.contains(&address))
}
