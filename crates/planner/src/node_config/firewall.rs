//! A machine's firewall, from its Cluster's `allowFrom` or its pool's security group.

use std::net::{Ipv4Addr, SocketAddrV4};

use stockman_api::{
    Machine, Site,
    agent::{Admitted, Firewall},
};

use crate::{Scope, Snapshot};

/// Returns `None` if the user has asked for no firewall.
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
