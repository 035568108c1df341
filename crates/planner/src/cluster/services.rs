//! What a cloud would give a cluster on `local`: volumes for its claims, and addresses for its Services.

use std::{collections::BTreeSet, net::Ipv4Addr};

use stockman_api::{Balancer, Cluster, ClusterStatus, Machine};

use super::foundation::{free_address, taken_addresses};
use crate::{Contents, Task, facts, pass::Pass};

/// A cluster gets at most this many addresses, so that it cannot take all of a Site's.
const MAX_BALANCERS: usize = 32;
const VOLUMES_AT_ONCE: usize = 16;

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) {
    let Some(contents) = pass.scope.contents.as_ref().filter(|_| pass.snapshot.is_local(cluster))
    else {
        return;
    };
    let lacking = contents
        .claims
        .values()
        .filter(|claim| !contents.volumes.contains_key(&claim.volume_name()));
    let spent = contents.volumes.iter().filter(|(_, volume)| volume.is_to_be_deleted());
    let tasks = lacking
        .cloned()
        .map(Task::ProvideVolume)
        .chain(spent.map(|(name, _)| Task::DeleteVolume(name.clone())));
    let before = pass.plan.tasks.len();
    for task in tasks {
        if pass.plan.tasks.len() < before + VOLUMES_AT_ONCE {
            pass.start(task);
        }
    }
    balance(pass, cluster, contents, status);
}

/// An address is published only once it is stored and no other cluster has it, since namespaces are
/// planned side by side.
fn balance(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    contents: &Contents,
    status: &mut ClusterStatus,
) {
    let stored = std::mem::take(&mut status.load_balancers);
    if contents.services.is_empty() {
        return;
    }
    let others = taken_addresses(pass, cluster);
    let mut taken: BTreeSet<Ipv4Addr> =
        others.iter().copied().chain(cluster.virtual_addresses()).collect();
    // A node answers for it, so it has to lie in a subnet that has one.
    let workers = pass.scope.machines.values().filter(|machine| !facts::is_control_plane(machine));
    let nodes: Vec<Ipv4Addr> = workers.filter_map(Machine::internal_address).collect();
    let subnets = pass
        .snapshot
        .sites
        .get(&cluster.spec.site)
        .into_iter()
        .flat_map(|site| site.spec.subnets());
    let subnets: Vec<_> =
        subnets.filter(|subnet| nodes.iter().any(|node| subnet.cidr.contains(node))).collect();
    let mut room = MAX_BALANCERS.saturating_sub(stored.len());

    for ((namespace, name), service) in &contents.services {
        let kept = stored
            .iter()
            .find(|balancer| balancer.namespace == *namespace && balancer.name == *name);
        let is_good =
            |address: &Ipv4Addr| service.published == Some(*address) || !others.contains(address);
        let address = match kept.map(|balancer| balancer.address).filter(is_good) {
            Some(address) if service.published != Some(address) => {
                pass.start(Task::PublishAddress {
                    namespace: namespace.clone(),
                    name: name.clone(),
                    address,
                });
                address
            }
            Some(address) => address,
            None if room == 0 => continue,
            None => {
                let seed = format!("{:?}/{namespace}/{name}", cluster.metadata.uid);
                let Some(free) =
                    subnets.iter().find_map(|subnet| free_address(subnet, &seed, &taken))
                else {
                    continue;
                };
                room -= 1;
                taken.insert(free);
                free
            }
        };
        let namespace = namespace.clone();
        let name = name.clone();
        status.load_balancers.push(Balancer {
            namespace,
            name,
            address,
            keeps_to_its_nodes: service.keeps_to_its_nodes,
        });
    }
}
