//! Settles a new Cluster's version, ranges and endpoint, once.

use std::{collections::BTreeSet, net::Ipv4Addr};

use kube::ResourceExt;
use stockman_api::{
    Cluster, ClusterStatus, Digest, Endpoint, Foundation, Site, Subnet,
    validation::{self, Problem},
};

use crate::{Waiting, pass::Pass, tenancy};

/// The stored foundation. When there is none, drafts one and waits for it to be stored.
pub fn stored_or_draft<'c>(
    pass: &Pass<'_>,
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
                .all(|address| !taken_addresses(pass, cluster).contains(&address)))
    {
        return Ok(foundation);
    }

    if cluster.foundation().is_none() {
        let all = pass.snapshot.scopes.values().filter_map(|scope| scope.cluster()?.foundation());
        validation::room_for_cluster(all.count())?;
        tenancy::may_be_founded(pass.snapshot, cluster)?;
    }
    let layout = validation::cluster(cluster, &pass.snapshot.sites, &pass.snapshot.releases)?;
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
        if let Some((host, port)) = layout.supplied_endpoint.clone() {
            return Ok(at(host, port, true));
        }
        let taken = taken_addresses(pass, cluster);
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
        let address =
            free_address(subnet, cluster.cluster_uid().as_str(), &taken).ok_or_else(|| {
                let message =
                    format!("Site {site} has no endpoint address left in subnet {}", subnet.name);
                Problem::new("spec.site", format!("{message}; widen its `endpoints`"))
            })?;
        Ok::<_, Problem>(at(address.to_string(), Endpoint::PORT, false))
    });
    let endpoint = endpoint.transpose()?;
    status.endpoint = endpoint.as_ref().map(Endpoint::url);
    status.foundation = Some(Foundation { endpoint, ..layout.foundation });
    Err(Waiting::Preparing)
}

/// The virtual addresses of every other cluster, detached ones included.
pub fn taken_addresses(pass: &Pass<'_>, cluster: &Cluster) -> BTreeSet<Ipv4Addr> {
    let all = pass.snapshot.scopes.values().flat_map(|scope| scope.clusters.values());
    let others = all.filter(|other| other.cluster_uid() != cluster.cluster_uid());
    let detached = pass.snapshot.sites.values().flat_map(Site::detached_addresses);
    others.flat_map(Cluster::virtual_addresses).chain(detached).collect()
}

pub fn free_address(subnet: &Subnet, seed: &str, taken: &BTreeSet<Ipv4Addr>) -> Option<Ipv4Addr> {
    let gateway = subnet.cidr.hosts().next();
    let reserved = [Some(subnet.cidr.network()), gateway, Some(subnet.cidr.broadcast())];
    let free = (subnet.endpoints?.hosts())
        .filter(|address| !taken.contains(address) && !reserved.contains(&Some(*address)));
    free.take(256).min_by_key(|address| Digest::of(format!("{seed}/{address}")))
}
