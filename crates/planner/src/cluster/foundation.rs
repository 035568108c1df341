//! Settles a new Cluster's version, ranges and endpoint, once.

use std::{collections::BTreeSet, net::Ipv4Addr};

use kube::ResourceExt;
use stockman_api::{
    Cluster, ClusterStatus, Digest, Endpoint, Foundation, Subnet,
    validation::{self, Problem},
};

use super::infrastructure;
use crate::{Waiting, facts, pass::Pass, tenancy};

/// The stored foundation. When there is none, drafts one and waits for it to be stored.
pub fn stored_or_draft<'c>(
    pass: &mut Pass<'_>,
    cluster: &'c Cluster,
    status: &mut ClusterStatus,
) -> Result<&'c Foundation, Waiting> {
    // Namespaces are planned side by side, so two clusters can pick one address.
    // Whichever sees that before it has built anything picks again.
    let built = cluster.is_initialized() || !pass.scope.control_planes.is_empty();
    if let Some(foundation) = cluster.foundation()
        && (built
            || foundation
                .endpoint
                .iter()
                .filter_map(Endpoint::virtual_address)
                .all(|address| !facts::taken_addresses(pass.snapshot, cluster).contains(&address)))
    {
        return Ok(foundation);
    }

    let drafted = draft(pass, cluster, None, status)?;
    status.endpoint = drafted.endpoint.as_ref().map(Endpoint::url);
    status.foundation = Some(match cluster.foundation() {
        Some(settled) if cluster.restore().is_some() => {
            Foundation { endpoint: drafted.endpoint, ..settled.clone() }
        }
        _ => drafted,
    });
    Err(Waiting::Preparing)
}

/// The endpoint gets the `former` address if that is free, and one that the Site keeps for endpoints.
pub fn draft(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    former: Option<Ipv4Addr>,
    status: &mut ClusterStatus,
) -> Result<Foundation, Waiting> {
    if cluster.foundation().is_none() {
        let all = pass.snapshot.scopes.values().filter_map(|scope| scope.cluster()?.foundation());
        validation::room_for_cluster(all.count())?;
        tenancy::may_be_founded(pass.snapshot, cluster)?;
    }
    let snapshot = pass.snapshot;
    let layout = validation::cluster(cluster, &snapshot.sites, &snapshot.releases)?;
    let load_balancer = match cluster.foundation() {
        None => infrastructure::found(pass, cluster, &layout, status)?,
        Some(_) => None,
    };
    let site = layout.control_plane_site.name_any();
    let subnet = layout.control_plane_subnet;
    let endpoint = (!cluster.is_external()).then(|| {
        let at = |host, port, supplied| Endpoint {
            host,
            port,
            supplied,
            site: site.clone(),
            subnet: subnet.name.clone(),
        };
        let managed = load_balancer.map(|host| (host, Endpoint::PORT));
        if let Some((host, port)) = managed.or(layout.supplied_endpoint.clone()) {
            return Ok(at(host, port, true));
        }
        let taken = facts::taken_addresses(pass.snapshot, cluster);
        if let Some(wanted) = cluster.spec.control_plane.virtual_address {
            let clash = Problem::new(
                "spec.controlPlane.virtualAddress",
                "another cluster has it; choose another",
            );
            return if taken.contains(&wanted) {
                Err(clash)
            } else {
                Ok(at(wanted.to_string(), Endpoint::PORT, false))
            };
        }
        let is_usable = |address: &Ipv4Addr| {
            !taken.contains(address)
                && subnet.endpoints.is_some_and(|range| range.contains(address))
        };
        let any_free = || free_address(pass, subnet, cluster.cluster_uid().as_str(), &taken);
        let address = former.filter(is_usable).or_else(any_free).ok_or_else(|| {
            let message =
                format!("Site {site} has no endpoint address left in subnet {}", subnet.name);
            Problem::new("spec.site", format!("{message}; widen its `endpoints`"))
        })?;
        Ok::<_, Problem>(at(address.to_string(), Endpoint::PORT, false))
    });
    Ok(Foundation { endpoint: endpoint.transpose()?, ..layout.foundation })
}

fn free_address(
    pass: &Pass<'_>,
    subnet: &Subnet,
    seed: &str,
    taken: &BTreeSet<Ipv4Addr>,
) -> Option<Ipv4Addr> {
    let pools = facts::reserved_ranges(pass.snapshot);
    let free = (subnet.endpoints?.hosts()).filter(|address| {
        !taken.contains(address)
            && can_be_held(subnet, *address)
            && !pools.iter().any(|range| range.contains(*address))
    });
    pick(pass, free, seed)
}

/// False for the subnet's own addresses: its first, its last and its router's.
pub fn can_be_held(subnet: &Subnet, address: Ipv4Addr) -> bool {
    ![subnet.cidr.network(), subnet.router(), subnet.cidr.broadcast()].contains(&address)
}

/// Clusters that are planned side by side seldom pick alike. A deleted cluster's address is taken
/// only if no other is free.
pub fn pick(pass: &Pass<'_>, free: impl Iterator<Item = Ipv4Addr>, seed: &str) -> Option<Ipv4Addr> {
    let held = facts::addresses_of_deleted(pass.snapshot);
    let candidates = free.take(256 + held.len());
    candidates
        .min_by_key(|address| (held.contains(address), Digest::of(format!("{seed}/{address}"))))
}
