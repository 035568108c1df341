//! The rules of a cluster's firewall in its cloud.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use stockman_api::{
    Cidr, Cluster, Endpoint, Exposure, FirewallRule, ManagedInfrastructure, Ports, Protocol, Role,
    Site, TrafficSource, client_range,
};

use crate::{Scope, Snapshot};

/// Kubernetes' own default.
const NODE_PORTS: (u16, u16) = (30_000, 32_767);

const ANYWHERE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0);
/// Those of RFC 1918, and the shared range that many VPNs use.
const PRIVATE: [Ipv4Net; 4] = [
    Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10),
    Ipv4Net::new_assert(Ipv4Addr::new(172, 16, 0, 0), 12),
    Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 0, 0), 16),
];

pub fn rules(
    snapshot: &Snapshot,
    scope: &Scope,
    cluster: &Cluster,
    site: &Site,
    managed: &ManagedInfrastructure,
) -> Vec<FirewallRule> {
    let within = |to| FirewallRule { to, from: TrafficSource::Cluster, ports: None };
    let mut rules = vec![within(Role::ControlPlane), within(Role::Worker)];
    let mut admit = |to: Role, ports: Ports, ranges: Vec<Cidr>| {
        for range in ranges {
            let rule = FirewallRule { to, from: TrafficSource::Range(range), ports: Some(ports) };
            if !rules.contains(&rule) {
                rules.push(rule);
            }
        }
    };

    let workers_site = snapshot.sites.get(&cluster.spec.site);
    let is_workers_site = cluster.spec.site == managed.site;
    let host = workers_site.map(|own| stockman_api::validation::control_plane_site(cluster, own));
    let host = cluster.endpoint().map(|endpoint| endpoint.site.as_str()).or(host);
    if host == Some(&managed.site) {
        let port = |number| Ports::tcp(number, number);
        admit(Role::ControlPlane, port(Endpoint::PORT), api_clients(site, cluster, managed));
        // The agent lets only managers through this port, wherever it finds that they call from.
        if cluster.allowed_clients().is_some() {
            admit(Role::ControlPlane, port(Endpoint::MANAGERS_PORT), insiders(site));
        }
        let elsewhere =
            workers_site.filter(|own| !is_workers_site && !own.capabilities().is_simulated);
        if let Some(other) = elsewhere {
            admit(
                Role::ControlPlane,
                Ports::tcp(Endpoint::PORT, Endpoint::TUNNEL_PORT),
                merged(networks(other)),
            );
        }
    }
    if is_workers_site {
        let (first, last) = NODE_PORTS;
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            admit(Role::Worker, Ports { protocol, first, last }, merged(networks(site)));
        }
        // Each worker's agent narrows this down to its own pool's group.
        let names = scope.pools.values().filter_map(|pool| pool.spec.security_group.as_ref());
        let groups = names.filter_map(|name| site.spec.security_group(name));
        for rule in groups.flat_map(|group| &group.ingress) {
            let last = rule.end_port.unwrap_or(rule.port);
            let given = rule.from.iter().map(|range| range.0);
            let from = merged(given.chain(rule.from.is_empty().then_some(ANYWHERE)));
            admit(Role::Worker, Ports { protocol: rule.protocol, first: rule.port, last }, from);
        }
    }
    rules
}

/// Who may reach the API servers, besides the cluster's own machines.
pub fn api_clients(site: &Site, cluster: &Cluster, managed: &ManagedInfrastructure) -> Vec<Cidr> {
    let asked = &cluster.spec.control_plane;
    if !asked.allow_from.is_empty() {
        let ipv4 = |text: &String| match client_range(text)? {
            IpNet::V4(range) => Some(range),
            IpNet::V6(_) => None,
        };
        return merged(asked.allow_from.iter().filter_map(ipv4).chain(manager(site)));
    }
    // The user's own load balancer may pass on the addresses of clients from anywhere.
    let is_open = asked.endpoint.is_some() || managed.load_balancer == Some(Exposure::Public);
    if is_open { merged([ANYWHERE]) } else { insiders(site) }
}

fn insiders(site: &Site) -> Vec<Cidr> {
    merged(PRIVATE.into_iter().chain(networks(site)).chain(manager(site)))
}

fn networks(site: &Site) -> impl Iterator<Item = Ipv4Net> {
    site.spec.networks.iter().map(|network| network.cidr.0)
}

fn manager(site: &Site) -> Option<Ipv4Net> {
    site.spec.manager_address()?.0.parse::<Ipv4Addr>().ok().map(Ipv4Net::from)
}

/// As few ranges as cover the same addresses, since a cloud allows only so many rules.
fn merged(ranges: impl IntoIterator<Item = Ipv4Net>) -> Vec<Cidr> {
    Ipv4Net::aggregate(&ranges.into_iter().collect()).into_iter().map(Cidr).collect()
}
