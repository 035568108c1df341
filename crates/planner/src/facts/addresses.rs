//! Which virtual addresses are in use, or are held for a cluster that may come back.

use std::{collections::BTreeSet, net::Ipv4Addr};

use stockman_api::{AddressRange, Cluster, Site};

use crate::Snapshot;

/// The virtual addresses of every other cluster, detached ones included.
pub fn taken_addresses(snapshot: &Snapshot, cluster: &Cluster) -> BTreeSet<Ipv4Addr> {
    let all = snapshot.scopes.values().flat_map(|scope| scope.clusters.values());
    let others = all.filter(|other| other.cluster_uid() != cluster.cluster_uid());
    let detached = snapshot.sites.values().flat_map(Site::detached_addresses);
    others.flat_map(Cluster::virtual_addresses).chain(detached).collect()
}

pub fn addresses_of_deleted(snapshot: &Snapshot) -> BTreeSet<Ipv4Addr> {
    let restorable = snapshot.deleted.values().filter(|record| record.is_restorable());
    restorable.flat_map(|record| record.spec.addresses.iter().copied()).collect()
}

/// The ranges that clusters keep for their own Services.
pub fn reserved_ranges(snapshot: &Snapshot) -> Vec<AddressRange> {
    let clusters = snapshot.scopes.values().filter_map(|scope| scope.cluster());
    clusters.flat_map(Cluster::reserved_ranges).collect()
}
