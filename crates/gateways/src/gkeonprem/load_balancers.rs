//! MetalLB's address pools and the ingress address, as the Cluster's own.

use serde::Deserialize;
use serde_json::Value;
use stockman_api::{AddressPool, AddressRange, Cluster, Site, validation};

use super::{
    effects::is_set,
    schema::{get, part},
};
use crate::{
    failure::{Cause, Result},
    model::Offer,
};

pub const POOLS: &str = "loadBalancer.metalLbConfig.addressPools";
pub const INGRESS: &str = "loadBalancer.vipConfig.ingressVip";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    pool: String,
    addresses: Vec<String>,
    manual_assign: bool,
    avoid_buggy_ips: bool,
}

/// Load balancers have only IPv4 addresses, so a dual-stack pool's others are passed over.
fn pools_in(message: &Value) -> Result<Vec<AddressPool>> {
    let mut pools = Vec::new();
    for (index, given) in part::<Vec<Pool>>(message, POOLS).into_iter().enumerate() {
        let ipv4 = given.addresses.iter().enumerate().filter(|(_, range)| !range.contains(':'));
        let parsed = ipv4.map(|(at, range)| {
            let field = format!("{POOLS}[{index}].addresses[{at}]");
            range
                .parse::<AddressRange>()
                .map_err(|error| Cause::Invalid.at(field, error.to_string()))
        });
        pools.push(AddressPool {
            addresses: parsed.collect::<Result<_>>()?,
            name: given.pool,
            manual_assign: given.manual_assign,
            avoid_buggy_ips: given.avoid_buggy_ips,
        });
    }
    pools.retain(|pool| !pool.addresses.is_empty());
    Ok(pools)
}

/// Returns why the pools are not used on that Site, if they are not.
fn why_unused(pools: &[AddressPool], site: &Site) -> Option<&'static str> {
    let capabilities = site.capabilities();
    let is_near =
        |range: &AddressRange| site.spec.subnets().any(|subnet| range.lies_in(*subnet.cidr));
    let is_foreign = !pools.iter().flat_map(|pool| &pool.addresses).any(is_near);
    if !capabilities.has_layer_2_network {
        Some(
            "no node can answer for an address in this location, so MetalLB's pools have no effect",
        )
    } else if is_foreign && !capabilities.is_remote {
        Some(
            "MetalLB's pools are of another network, so Services get this location's own addresses",
        )
    } else {
        None
    }
}

pub fn apply(cluster: &mut Cluster, message: &Value, offer: &Offer) -> Result<()> {
    let mut pools = pools_in(message)?;
    if why_unused(&pools, offer.site(&cluster.spec.site)?).is_some() {
        pools.clear();
    }
    // With any other kind of load balancer, the ingress address is on that one.
    let ingress =
        get(message, INGRESS).as_str().filter(|address| !address.is_empty() && !pools.is_empty());
    let ingress = ingress.map(str::parse).transpose();
    cluster.spec.ingress_address =
        ingress.map_err(|_| Cause::Invalid.at(INGRESS, "write an IPv4 address"))?;
    cluster.spec.address_pools = pools;
    Ok(validation::address_pools(cluster, &offer.sites, [])?)
}

/// Returns what a condition says of pools that were accepted, and are not used.
pub fn notice(cluster: &Cluster, shown: &Value, offer: &Offer) -> Option<&'static str> {
    let site = offer.sites.get(&cluster.spec.site).filter(|_| is_set(shown, POOLS))?;
    why_unused(&pools_in(shown).ok()?, site)
}
