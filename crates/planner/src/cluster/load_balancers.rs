//! Gives each Service of type LoadBalancer an address, or an Event that says why it has none.
//!
//! An address is published only once it is stored and no other cluster has it, since namespaces are
//! planned side by side.

use std::{collections::BTreeSet, net::Ipv4Addr};

use jiff::SignedDuration;
use kube::ResourceExt;
use stockman_api::{
    AddressPool, AddressRange, Balancer, Cluster, ClusterStatus, Machine, Site, Subnet,
    validation::{self, MOST_SITE_ADDRESSES},
};

use super::foundation::{can_be_held, pick};
use crate::{Outcome, Service, Task, facts, pass::Pass};

/// Each is in the Cluster's status, and in every worker's configuration.
const MOST_BALANCERS: usize = 256;
/// A worker that is on its way, or a controller of the user's own, has this long to come first.
const WARN_AFTER: SignedDuration = SignedDuration::from_secs(10);
/// An API server keeps an Event for an hour.
const WARN_EVERY: SignedDuration = SignedDuration::from_mins(30);
/// A flood of Services is answered a few at a time.
const AT_ONCE: usize = 32;

/// Why a Service does not get an address, or not the one that it asks for.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "the cluster has no addresses for Services; set the Cluster's addressPools, or the loadBalancers of its Site's subnet"
    )]
    NoPools,
    #[error("the Cluster's {0}")]
    InvalidPools(String),
    #[error("load balancers have IPv4 addresses; add IPv4 to ipFamilies")]
    LacksIpv4,
    #[error("{0:?} is no IPv4 address; correct it")]
    NoAddress(String),
    #[error("{0} is in none of the cluster's address pools; ask for one that is")]
    Foreign(Ipv4Addr),
    #[error("{0} is in use; ask for another")]
    InUse(Ipv4Addr),
    #[error("the cluster has no address pool {0:?}; name one that it has")]
    UnknownPool(String),
    #[error(
        "each of the cluster's address pools has manualAssign; name one in the annotation metallb.io/address-pool"
    )]
    OnlyManual,
    #[error("no worker is in the subnet of an address that it could have; add one there")]
    NoWorker,
    #[error("no address is free; delete another load balancer, or widen the pool")]
    Exhausted,
    #[error("the cluster has reached the limit of {0} load balancers; delete one")]
    Limit(usize),
}

struct Addresses<'a> {
    cluster: &'a Cluster,
    site: &'a Site,
    /// The Site's own addresses, as one pool.
    shared: AddressPool,
    /// A node answers for an address, so that has to lie in a subnet which has one.
    subnets: Vec<&'a Subnet>,
    of_other_clusters: BTreeSet<Ipv4Addr>,
    /// Those that no further Service can have.
    taken: BTreeSet<Ipv4Addr>,
    /// The pools and ingress addresses of other clusters.
    reserved: Vec<AddressRange>,
    given: usize,
}

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) -> Outcome {
    let snapshot = pass.snapshot;
    let others = snapshot.scopes.values().filter_map(|scope| scope.cluster());
    let validity = validation::address_pools(cluster, &snapshot.sites, others);
    let site = snapshot.sites.get(&cluster.spec.site).filter(|_| snapshot.can_balance(cluster));
    let Some((contents, site)) = pass.scope.contents.as_ref().zip(site) else {
        return Ok(validity?);
    };
    let stored = std::mem::take(&mut status.load_balancers);
    if contents.services.is_empty() {
        return Ok(validity?);
    }
    let mut addresses = Addresses::new(pass, cluster, site, stored.len());
    let most_tasks = pass.plan.tasks.len() + AT_ONCE;
    for ((namespace, name), service) in &contents.services {
        let is_its =
            |balancer: &&Balancer| balancer.namespace == *namespace && balancer.name == *name;
        let had = stored.iter().find(is_its).map(|balancer| balancer.address);
        if had.is_none() && addresses.is_another_controllers(service) {
            continue;
        }
        let (address, refusal) = match &validity {
            // A mistake in the spec takes no address away.
            Err(problem) => {
                (had, had.is_none().then(|| Refusal::InvalidPools(problem.to_string())))
            }
            Ok(()) => addresses.choose(pass, &format!("{namespace}/{name}"), service, had),
        };
        let (namespace, name) = (namespace.clone(), name.clone());
        let published = service.published_address();
        // An address that is going stays stored, and so is nobody else's, until it is withdrawn.
        let is_withdrawn = address.is_none() && had.is_some() && published == had;
        if let Some(address) = address.or(had.filter(|_| is_withdrawn)) {
            let keeps_to_its_nodes = service.keeps_to_its_nodes;
            let (namespace, name) = (namespace.clone(), name.clone());
            status.load_balancers.push(Balancer { namespace, name, address, keeps_to_its_nodes });
        }
        let task = if is_withdrawn || address.is_some() && address == had && address != published {
            Some(Task::PublishAddress { namespace, name, address })
        } else {
            let message = refusal.and_then(|refusal| warning(pass, service, &refusal));
            message.map(|message| Task::WarnService {
                namespace,
                name,
                uid: service.uid.clone(),
                message,
            })
        };
        if let Some(task) = task.filter(|_| pass.plan.tasks.len() < most_tasks) {
            pass.start(task);
        }
    }
    Ok(validity?)
}

/// Returns the message of the Event that is due, if one is.
fn warning(pass: &mut Pass<'_>, service: &Service, refusal: &Refusal) -> Option<String> {
    let message = refusal.to_string();
    let may_pass = matches!(refusal, Refusal::NoPools | Refusal::NoWorker);
    if may_pass && pass.now.duration_since(service.created).abs() < WARN_AFTER {
        pass.plan.look_again = true;
        return None;
    }
    let is_told = service.warned.as_ref().is_some_and(|(said, at)| {
        *said == message && pass.now.duration_since(*at).abs() < WARN_EVERY
    });
    (!is_told).then_some(message)
}

impl<'a> Addresses<'a> {
    fn new(pass: &Pass<'a>, cluster: &'a Cluster, site: &'a Site, given: usize) -> Self {
        let workers =
            pass.scope.machines.values().filter(|machine| !facts::is_control_plane(machine));
        let nodes: Vec<Ipv4Addr> = workers.filter_map(Machine::internal_address).collect();
        let has_worker = |subnet: &&Subnet| nodes.iter().any(|node| subnet.cidr.contains(node));
        let of_other_clusters = facts::taken_addresses(pass.snapshot, cluster);
        let mut taken = of_other_clusters.clone();
        taken.extend(cluster.virtual_addresses());
        // A DHCP server that was not kept out of a pool may have given a machine one of its addresses.
        if let Ok(inventory) = pass.inventory(&site.name_any()) {
            taken.extend(inventory.instances.values().flatten().map(|instance| instance.address));
        }
        let mut reserved = facts::reserved_ranges(pass.snapshot);
        reserved.retain(|range| cluster.reserved_ranges().all(|own| own != *range));
        let shared = AddressPool {
            name: String::new(),
            addresses: site.load_balancer_ranges(),
            manual_assign: false,
            avoid_buggy_ips: false,
        };
        let subnets = site.spec.subnets().filter(has_worker).collect();
        Self { cluster, site, shared, subnets, of_other_clusters, taken, reserved, given }
    }

    fn is_offered(&self, address: Ipv4Addr) -> bool {
        let mut pools = self.cluster.spec.address_pools.iter().chain([&self.shared]);
        pools.any(|pool| pool.contains(address))
    }

    /// A cluster on servers may run MetalLB or the like, whose work is left as it is.
    fn is_another_controllers(&self, service: &Service) -> bool {
        let is_ours = service.published_address().is_some_and(|address| self.is_offered(address));
        self.site.capabilities().is_remote && service.published.is_some() && !is_ours
    }

    /// A Service that asks for an address which it cannot have keeps the one that it has.
    fn choose(
        &mut self,
        pass: &Pass<'_>,
        key: &str,
        service: &Service,
        had: Option<Ipv4Addr>,
    ) -> (Option<Ipv4Addr>, Option<Refusal>) {
        let kept = had.filter(|address| {
            let is_contested = self.of_other_clusters.contains(address)
                && service.published_address() != Some(*address);
            self.is_offered(*address) && !is_contested
        });
        match self.find(pass, key, service, had, kept) {
            Ok(address) => {
                self.given += usize::from(had.is_none());
                self.taken.insert(address);
                (Some(address), None)
            }
            Err(refusal) => (kept, Some(refusal)),
        }
    }

    fn find(
        &self,
        pass: &Pass<'_>,
        key: &str,
        service: &Service,
        had: Option<Ipv4Addr>,
        kept: Option<Ipv4Addr>,
    ) -> Result<Ipv4Addr, Refusal> {
        let own_pools = &self.cluster.spec.address_pools;
        if own_pools.is_empty() && self.shared.addresses.is_empty() {
            return Err(Refusal::NoPools);
        }
        if service.lacks_ipv4 {
            return Err(Refusal::LacksIpv4);
        }
        let limit = if own_pools.is_empty() { MOST_SITE_ADDRESSES } else { MOST_BALANCERS };
        if had.is_none() && self.given >= limit {
            return Err(Refusal::Limit(limit));
        }
        if let Some(address) = self.wanted_address(service)? {
            let is_of_site = !own_pools.iter().any(|pool| pool.contains(address));
            return match self.subnets.iter().find(|subnet| subnet.cidr.contains(&address)) {
                _ if kept == Some(address) => Ok(address),
                _ if is_of_site && had.is_none() && self.given >= MOST_SITE_ADDRESSES => {
                    Err(Refusal::Limit(MOST_SITE_ADDRESSES))
                }
                None => Err(Refusal::NoWorker),
                Some(subnet) if self.is_free(subnet, address) => Ok(address),
                Some(_) => Err(Refusal::InUse(address)),
            };
        }
        let ingress = self.cluster.spec.ingress_address;
        let named = self.wanted_pool(service)?;
        if let Some(address) = ingress.filter(|_| service.is_ingress_controller && named.is_none())
            && (kept == ingress || self.is_assignable(address))
        {
            return Ok(address);
        }
        if let Some(address) =
            kept.filter(|address| named.is_none_or(|pool| pool.contains(*address)))
        {
            return Ok(address);
        }
        let pools: Vec<&AddressPool> = match named {
            Some(pool) => vec![pool],
            None if own_pools.is_empty() => vec![&self.shared],
            None => own_pools.iter().filter(|pool| !pool.manual_assign).collect(),
        };
        let ranges =
            pools.iter().flat_map(|pool| pool.addresses.iter().map(move |range| (pool, range)));
        let near: Vec<_> = ranges
            .filter(|(_, range)| self.subnets.iter().any(|subnet| range.lies_in(*subnet.cidr)))
            .collect();
        let mut free = near
            .iter()
            .flat_map(|(pool, range)| range.addresses().filter(|address| pool.contains(*address)))
            .filter(|address| Some(*address) != ingress && self.is_assignable(*address));
        // Nobody else takes from a cluster's own pools, so those are used in order.
        let seed = format!("{}/{key}", self.cluster.cluster_uid());
        let found = if own_pools.is_empty() { pick(pass, free, &seed) } else { free.next() };
        found.ok_or(match (pools.is_empty(), near.is_empty()) {
            (true, _) => Refusal::OnlyManual,
            (false, true) => Refusal::NoWorker,
            (false, false) => Refusal::Exhausted,
        })
    }

    /// On the manager's own host, the Site's addresses serve in place of those that a manifest has
    /// for some real network.
    fn stands_in_for_foreign_pools(&self) -> bool {
        !self.site.capabilities().is_remote && self.cluster.spec.address_pools.is_empty()
    }

    fn wanted_address(&self, service: &Service) -> Result<Option<Ipv4Addr>, Refusal> {
        let Some(text) = &service.wanted_address else { return Ok(None) };
        // A dual-stack Service lists one of each family.
        let address = text.split(',').find_map(|part| part.trim().parse().ok());
        let address = address.ok_or_else(|| Refusal::NoAddress(text.clone()))?;
        let is_near = self.site.spec.subnets().any(|subnet| subnet.cidr.contains(&address));
        if self.is_offered(address) {
            Ok(Some(address))
        } else if self.stands_in_for_foreign_pools() && !is_near {
            Ok(None)
        } else {
            Err(Refusal::Foreign(address))
        }
    }

    fn wanted_pool(&self, service: &Service) -> Result<Option<&'a AddressPool>, Refusal> {
        let wanted = service.wanted_pool.as_ref().filter(|_| !self.stands_in_for_foreign_pools());
        let Some(name) = wanted else { return Ok(None) };
        let pool = self.cluster.spec.address_pools.iter().find(|pool| pool.name == *name);
        pool.map(Some).ok_or_else(|| Refusal::UnknownPool(name.clone()))
    }

    fn is_free(&self, subnet: &Subnet, address: Ipv4Addr) -> bool {
        can_be_held(subnet, address)
            && !self.taken.contains(&address)
            && !self.reserved.iter().any(|range| range.contains(address))
    }

    fn is_assignable(&self, address: Ipv4Addr) -> bool {
        let subnet = self.subnets.iter().find(|subnet| subnet.cidr.contains(&address));
        subnet.is_some_and(|subnet| self.is_free(subnet, address))
    }
}

#[cfg(test)]
mod tests;
