//! What a cloud would give a cluster on `local`: volumes for its claims, and addresses for its Services.

use std::{collections::BTreeSet, net::Ipv4Addr};

use stockman_api::{Balancer, Cluster, ClusterStatus, Machine};

use super::foundation::free_address;
use crate::{Contents, Task, facts, pass::Pass};

/// A cluster gets at most this many addresses, so that it cannot take all of a Site's.
const MAX_BALANCERS: usize = 32;
const VOLUMES_AT_ONCE: usize = 16;

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) {
    let Some(contents) =
        pass.scope.contents.as_ref().filter(|_| pass.snapshot.stands_in_for_cloud(cluster))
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
    let others = facts::taken_addresses(pass.snapshot, cluster);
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
                    subnets.iter().find_map(|subnet| free_address(pass, subnet, &seed, &taken))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Claim, Service, Volume, fixtures::*};

    fn run(fleet: &Fleet) -> (Vec<Task>, Vec<Ipv4Addr>) {
        let mut pass = fleet.pass();
        let cluster = pass.cluster.unwrap();
        let mut status = cluster.status.clone().unwrap();
        plan(&mut pass, cluster, &mut status);
        (pass.plan.tasks, status.load_balancers.iter().map(|balancer| balancer.address).collect())
    }

    fn contents(fleet: &mut Fleet) -> &mut Contents {
        fleet.scope().contents.as_mut().unwrap()
    }

    fn add_service(fleet: &mut Fleet, name: &str, published: Option<Ipv4Addr>) {
        let service = Service { published, keeps_to_its_nodes: false };
        contents(fleet).services.insert(("shop".to_owned(), name.to_owned()), service);
    }

    fn add_claim(fleet: &mut Fleet, uid: &str) {
        let claim =
            Claim { namespace: "shop".to_owned(), name: uid.to_owned(), uid: uid.to_owned() };
        contents(fleet).claims.insert(uid.to_owned(), claim);
    }

    #[test]
    fn claims_get_volumes_and_released_volumes_go_on_a_local_site_only() {
        let mut fleet = Fleet::new();
        add_claim(&mut fleet, "new");
        add_claim(&mut fleet, "served");
        let provided =
            Volume { is_provided: true, is_deleted_with_claim: true, ..Volume::default() };
        contents(&mut fleet).volumes.insert("pvc-served".to_owned(), provided.clone());
        contents(&mut fleet)
            .volumes
            .insert("pvc-old".to_owned(), Volume { is_released: true, ..provided });
        let (tasks, _) = run(&fleet);
        let [Task::ProvideVolume(claim), Task::DeleteVolume(volume)] = &tasks[..] else {
            panic!("{tasks:?}")
        };
        assert_eq!([&claim.uid, volume], ["new", "pvc-old"]);

        fleet.add(site(json!({ "spec": { "provider": "openstack" } })));
        assert!(run(&fleet).0.is_empty());
    }

    #[test]
    fn a_flood_of_claims_is_served_a_few_at_a_time() {
        let mut fleet = Fleet::new();
        for index in 0..40 {
            add_claim(&mut fleet, &index.to_string());
        }
        assert_eq!(run(&fleet).0.len(), VOLUMES_AT_ONCE);
    }

    #[test]
    fn services_share_out_the_free_addresses_of_a_subnet_that_has_a_node() {
        let mut fleet = Fleet::new();
        for index in 0..10 {
            add_service(&mut fleet, &index.to_string(), None);
        }
        assert!(run(&fleet).1.is_empty());

        fleet.add(worker("w", 3, json!({})));
        let (tasks, mut addresses) = run(&fleet);
        assert!(tasks.is_empty(), "an address is stored before it is published");
        addresses.sort();
        // The range is 248 to 255 without its ends, and the endpoint has the first of the rest.
        assert_eq!(addresses, [250, 251, 252, 253, 254].map(|host| Ipv4Addr::new(10, 0, 1, host)));
    }

    #[test]
    fn an_address_that_another_cluster_took_is_given_up_unless_it_is_published() {
        let mut fleet = Fleet::new();
        let address = Ipv4Addr::new(10, 0, 1, 250);
        let holder = cluster(
            json!({ "status": { "loadBalancers": [{ "namespace": "shop", "name": "web", "address": address }] } }),
        );
        fleet.add(holder.clone());
        fleet.add(worker("w", 3, json!({})));
        add_service(&mut fleet, "web", None);
        assert!(
            matches!(run(&fleet).0[..], [Task::PublishAddress { address: given, .. }] if given == address)
        );

        fleet.add(patched::<Cluster>(
            holder,
            json!({ "metadata": { "namespace": "other", "uid": "other" } }),
        ));
        let (tasks, addresses) = run(&fleet);
        assert!(tasks.is_empty());
        assert_ne!(addresses[0], address);

        add_service(&mut fleet, "web", Some(address));
        assert_eq!(run(&fleet).1, [address]);
    }
}
