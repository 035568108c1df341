//! Who may reach a control-plane machine's API server, or anything on a worker.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use stockman_api::{
    Endpoint, IngressRule, Protocol,
    agent::{Admitted, NodeConfig},
};

const TABLE: &str = "inet stockman-firewall";

/// An nft script that replaces whatever rules there were.
pub fn script(node_config: &NodeConfig) -> String {
    let cleared = format!("add table {TABLE}\ndelete table {TABLE}\n");
    let Some(firewall) = &node_config.firewall else { return cleared };
    let peers = from(firewall.peers.iter().map(host), "accept");
    let chains = match &firewall.admits {
        // Open connections are judged too, so a client that is taken off the list is cut off.
        Admitted::ToApiServer { clients, managers } => {
            let (api, side) = (Endpoint::PORT, Endpoint::MANAGERS_PORT);
            let managers =
                from(managers.iter().map(host), &format!("tcp dport {side} redirect to :{api}"));
            let clients = from(clients.iter().copied(), "accept");
            format!(
                "chain managers {{\n type nat hook prerouting priority dstnat\n{managers}}}\n\
                 chain api {{\n type filter hook input priority filter\n tcp dport {api} jump clients\n}}\n\
                 chain clients {{\n iif lo accept\n ct status dnat accept\n{peers}{clients}\
                 meta l4proto tcp reject with tcp reset\n}}\n"
            )
        }
        // Before kube-proxy's translation, so that rules name NodePorts as clients do.
        Admitted::ToWorker(rules) => {
            let own = node_config.address;
            let mut pods =
                from(node_config.cluster.pod_ranges().into_iter().map(|own| own.0), "accept");
            if node_config.cluster.is_dual_stack() {
                pods += " icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept\n";
            }
            let rules: String = rules.iter().map(allow).collect();
            format!(
                "chain ingress {{\n type filter hook prerouting priority mangle\n\
                 ip daddr != {own} accept\n iif lo accept\n ct state established,related accept\n\
                 {pods}{peers}{rules} drop\n}}\n"
            )
        }
    };
    format!("{cleared}table {TABLE} {{\n{chains}}}\n")
}

fn host(address: &Ipv4Addr) -> IpNet {
    IpAddr::V4(*address).into()
}

/// A rule for each, since a set refuses ranges that overlap.
fn from(sources: impl Iterator<Item = IpNet>, then: &str) -> String {
    let family = |source: &IpNet| if source.addr().is_ipv4() { "ip" } else { "ip6" };
    sources.map(|source| format!(" {} saddr {source} {then}\n", family(&source))).collect()
}

fn allow(rule: &IngressRule) -> String {
    let protocol = match rule.protocol {
        Protocol::Tcp => "tcp",
        Protocol::Udp => "udp",
    };
    let last = rule.end_port.filter(|end| *end > rule.port);
    let last = last.map_or(String::new(), |end| format!("-{end}"));
    let then = format!("{protocol} dport {}{last} accept", rule.port);
    if rule.from.is_empty() {
        format!(" {then}\n")
    } else {
        from(rule.from.iter().map(|range| range.0.into()), &then)
    }
}
