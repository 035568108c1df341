//! The addresses for Services: each range lies in a subnet, and is nothing else's.

use kube::ResourceExt;

use super::{Problem, Sites, known_site, names};
use crate::{AddressRange, Cluster, Site, Subnet};

/// A cluster gets at most this many of its Site's addresses, so that it cannot take them all.
pub const MOST_SITE_ADDRESSES: usize = 32;

const POOLS: &str = "spec.addressPools";
const INGRESS: &str = "spec.ingressAddress";

/// Ranges that are spoken for, each with what a message calls it.
type Taken = Vec<(String, AddressRange)>;

fn apart(field: &str, range: AddressRange, taken: &Taken) -> Result<(), Problem> {
    if range.bounds().is_empty() {
        return Err(Problem::new(field, format!("{range} ends before it starts; swap its ends")));
    }
    match taken.iter().find(|(_, other)| other.overlaps(range)) {
        Some((what, _)) => {
            Err(Problem::new(field, format!("{range} overlaps {what}; choose other addresses")))
        }
        None => Ok(()),
    }
}

/// The addresses that the Site lists as its machines'.
fn of_machines(site: &Site) -> Taken {
    let hosts = site.spec.hosts.iter();
    let hosts =
        hosts.map(|host| (format!("a host, {}", host.address), AddressRange::One(host.address)));
    let ranges = site.spec.subnets().filter_map(|subnet| subnet.machines);
    let ranges =
        ranges.map(|range| (format!("the machines' range {range}"), AddressRange::Cidr(range)));
    hosts.chain(ranges).collect()
}

fn needs_layer_2(field: &str, site: &Site) -> Result<(), Problem> {
    if site.capabilities().has_layer_2_network {
        return Ok(());
    }
    let provider = site.spec.provider.name();
    let fix = "remove it, and install the cloud's controller as an add-on";
    Err(Problem::new(field, format!("on {provider} no node can answer for an address; {fix}")))
}

/// `at` is the subnet's own path.
pub(super) fn load_balancers(at: &str, subnet: &Subnet, site: &Site) -> Result<(), Problem> {
    let mut taken = of_machines(site);
    let endpoints = subnet.endpoints.map(AddressRange::Cidr);
    taken.extend(endpoints.map(|range| (format!("the endpoints' range {range}"), range)));
    for (index, &range) in subnet.load_balancers.iter().enumerate() {
        let field = format!("{at}.loadBalancers[{index}]");
        needs_layer_2(&field, site)?;
        if !range.lies_in(*subnet.cidr) {
            return Err(Problem::new(field, format!("write addresses in {}", subnet.cidr)));
        }
        apart(&field, range, &taken)?;
        taken.push((range.to_string(), range));
    }
    Ok(())
}

/// `others` are the fleet's Clusters, which may include this one as it is stored.
pub fn address_pools<'a>(
    cluster: &Cluster,
    sites: &Sites,
    others: impl IntoIterator<Item = &'a Cluster>,
) -> Result<(), Problem> {
    let pools = &cluster.spec.address_pools;
    if cluster.reserved_ranges().next().is_none() {
        return Ok(());
    }
    let site = known_site("spec.site", &cluster.spec.site, sites)?;
    let first_field = if pools.is_empty() { INGRESS } else { POOLS };
    needs_layer_2(first_field, site)?;
    if cluster.is_external() {
        let message = "someone else runs this cluster, and gives its Services their addresses";
        return Err(Problem::new(first_field, format!("{message}; remove it")));
    }
    names::distinct(POOLS, pools.iter().map(|pool| &pool.name))?;

    let mut taken = of_machines(site);
    taken.extend(of_clusters(cluster, others));
    if let Some(address) = cluster.spec.ingress_address {
        apart(INGRESS, AddressRange::One(address), &taken)?;
        let is_offered = pools.iter().any(|pool| pool.contains(address))
            || site.load_balancer_ranges().iter().any(|range| range.contains(address));
        if !is_offered {
            let fix = "write one of the cluster's address pools, or of its Site's loadBalancers";
            return Err(Problem::new(INGRESS, format!("{address} is in no pool; {fix}")));
        }
    }
    let shared = site.spec.subnets().flat_map(|subnet| &subnet.load_balancers);
    taken.extend(shared.map(|range| (format!("the Site's loadBalancers {range}"), *range)));
    for (pool_index, pool) in pools.iter().enumerate() {
        for (index, &range) in pool.addresses.iter().enumerate() {
            let field = format!("{POOLS}[{pool_index}].addresses[{index}]");
            apart(&field, range, &taken)?;
            lies_in_a_subnet(&field, range, site)?;
            taken.push((format!("pool {}", pool.name), range));
        }
    }
    leaves_endpoints_to_others(cluster, site)
}

/// A tenant may read this, so it names no other cluster.
fn of_clusters<'a>(cluster: &Cluster, others: impl IntoIterator<Item = &'a Cluster>) -> Taken {
    let asked = &cluster.spec.control_plane;
    let supplied = asked.endpoint.as_ref().and_then(|url| url.split(':').next()?.parse().ok());
    let settled = cluster.endpoint().and_then(|endpoint| endpoint.host.parse().ok());
    let own = [asked.virtual_address, supplied, settled].into_iter().flatten();
    let mut taken: Taken = own
        .map(|address| ("the cluster's endpoint".to_owned(), AddressRange::One(address)))
        .collect();
    for other in others {
        if other.namespace() != cluster.namespace() && other.uses_site(&cluster.spec.site) {
            let in_use = other.virtual_addresses().map(AddressRange::One);
            let ranges = other.reserved_ranges().chain(in_use);
            taken.extend(ranges.map(|range| ("another cluster's addresses".to_owned(), range)));
        }
    }
    taken
}

fn lies_in_a_subnet(field: &str, range: AddressRange, site: &Site) -> Result<(), Problem> {
    let Some(subnet) = site.spec.subnets().find(|subnet| range.lies_in(*subnet.cidr)) else {
        let known = super::suggest("", site.spec.subnets().map(|subnet| subnet.cidr));
        let message = format!("{range} lies in no subnet of Site {}; {known}", site.name_any());
        return Err(Problem::new(field, message));
    };
    let capabilities = site.capabilities();
    let machines_take_any =
        !capabilities.is_remote || capabilities.runs_on_hypervisors && subnet.machines.is_none();
    if machines_take_any && !subnet.endpoints.is_some_and(|kept| range.lies_in(*kept)) {
        let fix = match subnet.endpoints {
            Some(kept) => format!("choose addresses in {kept}"),
            None => "leave the pool out, so that the Site's addresses serve".to_owned(),
        };
        return Err(Problem::new(field, format!("{range} overlaps the machines' range; {fix}")));
    }
    Ok(())
}

fn leaves_endpoints_to_others(cluster: &Cluster, site: &Site) -> Result<(), Problem> {
    let kept = site.spec.subnets().filter_map(|subnet| subnet.endpoints);
    let pools = &cluster.spec.address_pools;
    let mut reserved = kept
        .flat_map(|range| AddressRange::Cidr(range).addresses())
        .filter(|address| pools.iter().any(|pool| pool.contains(*address)));
    if cluster.tenant_name().is_some() && reserved.nth(MOST_SITE_ADDRESSES).is_some() {
        let message = format!("they may take {MOST_SITE_ADDRESSES} of the Site's endpoints");
        return Err(Problem::new(POOLS, format!("{message}; list fewer")));
    }
    Ok(())
}
