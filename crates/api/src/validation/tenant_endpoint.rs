//! The one address that a tenant chooses and the manager dials: its own load balancer's.

use std::net::Ipv4Addr;

use super::{Problem, access, plain_url};
use crate::{Cluster, Site};

/// Accepts only an address in the networks of the tenant's own nodes. A name is refused, since its
/// owner can make it lead anywhere. `site` is the Cluster's own.
pub fn tenant_endpoint(cluster: &Cluster, site: &Site) -> Result<(), Problem> {
    let is_tenants = cluster.tenant_name().is_some();
    let Some(given) = cluster.spec.control_plane.endpoint.as_ref().filter(|_| is_tenants) else {
        return Ok(());
    };
    let (host, _) = access::endpoint(given)?;
    let networks = site.spec.networks.iter().map(|network| network.cidr);
    let is_among_nodes = host.parse::<Ipv4Addr>().is_ok_and(|address| {
        let leaves_the_host = !address.is_loopback() && !address.is_link_local();
        leaves_the_host && networks.clone().any(|range| range.contains(&address))
    });
    let bmcs = site.spec.hosts.iter().filter_map(|host| Some(&host.bmc.as_ref()?.url));
    let is_operators = bmcs
        .chain(&site.spec.manager_url)
        .any(|url| plain_url(url).is_some_and(|url| url.host_str() == Some(&host)));
    if is_among_nodes && !is_operators {
        return Ok(());
    }
    let ranges: Vec<String> = networks.map(|range| range.to_string()).collect();
    let fix = format!("give a load balancer's address in {}", ranges.join(" or "));
    Err(Problem::new("spec.controlPlane.endpoint", format!("{host} is not open to tenants; {fix}")))
}
