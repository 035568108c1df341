//! What a machine's firewall is made from: its cluster's machines, its Cluster's `allowFrom` and its
//! pool's security group.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddrV4},
};

use kube::ResourceExt;
use stockman_api::{
    Balancer, Cluster, Machine, ResolvedSpec, Site,
    agent::{Admitted, Firewall},
};

use crate::{Scope, Snapshot};

/// The machines that have an agent, at the addresses that their provider gives. A simulated machine
/// has no network, and is told of none.
pub fn machines(scope: &Scope, receiver: &ResolvedSpec) -> BTreeMap<String, Ipv4Addr> {
    if receiver.simulated {
        return BTreeMap::new();
    }
    let has_agent =
        |machine: &&Machine| machine.resolved_spec().is_some_and(ResolvedSpec::runs_programs);
    let entry = |machine: &Machine| Some((machine.name_any(), machine.internal_address()?));
    scope.machines.values().filter(has_agent).filter_map(entry).collect()
}

/// A hosted control plane sits in a network that its tenant was not given.
pub fn dials_through_nodes(cluster: &Cluster) -> bool {
    let is_hosted = cluster.endpoint().is_some_and(|endpoint| endpoint.site != cluster.spec.site);
    is_hosted && cluster.tenant_name().is_some()
}

/// The security group that applies to a load balancer is that of the node which holds its address.
/// So where pools differ in theirs, that has to be a node which runs the Service's pods.
pub fn balancers(scope: &Scope, cluster: &Cluster) -> Vec<Balancer> {
    let stored = cluster.status.as_ref().map(|status| status.load_balancers.clone());
    let mut balancers = stored.unwrap_or_default();
    if balancers.is_empty() {
        return balancers;
    }
    let workers = scope.machines.values().filter(|machine| machine.etcd_membership().is_none());
    let group_of =
        |machine: &Machine| scope.pools.get(machine.pool_name()?)?.spec.security_group.as_deref();
    let groups: BTreeSet<Option<&str>> = workers.map(group_of).collect();
    for balancer in &mut balancers {
        balancer.keeps_to_its_nodes |= groups.len() > 1;
    }
    balancers
}

/// The rules that the user has asked for, if any. An agent closes its cluster's own ports unasked.
pub fn of(snapshot: &Snapshot, scope: &Scope, machine: &Machine) -> Option<Firewall> {
    let resolved_spec = machine.resolved_spec()?;
    let site = snapshot.sites.get(&resolved_spec.site);
    let admits = if resolved_spec.etcd_membership.is_some() {
        let clients = scope.cluster()?.allowed_clients()?;
        Admitted::ToApiServer { clients, managers: manager_addresses(snapshot, site) }
    } else {
        let name = scope.pools.get(machine.pool_name()?)?.spec.security_group.as_ref()?;
        // A group that its Site has lost allows nothing.
        let group = site.and_then(|site| site.spec.security_group(name));
        Admitted::ToWorker(group.map(|group| group.ingress.clone()).unwrap_or_default())
    };
    let sends_packets = |peer: &&Machine| peer.resolved_spec().is_some_and(|spec| !spec.simulated);
    let peers = scope.machines.values().filter(sends_packets);
    Some(Firewall { peers: peers.filter_map(Machine::internal_address).collect(), admits })
}

fn manager_addresses(snapshot: &Snapshot, site: Option<&Site>) -> Vec<Ipv4Addr> {
    let address = |url: &String| {
        let socket: SocketAddrV4 = url.strip_prefix("https://")?.parse().ok()?;
        Some(*socket.ip())
    };
    let advertised = site.and_then(|site| site.spec.manager_address()?.0.parse().ok());
    snapshot.managers.iter().filter_map(address).chain(advertised).collect()
}
