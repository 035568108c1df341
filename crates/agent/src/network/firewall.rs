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
    let peers = for_sources(firewall.peers.iter().map(host), "accept");
    let chains = match &firewall.admits {
        // Open connections are judged too, so a client that is taken off the list is cut off.
        Admitted::ToApiServer { clients, managers } => {
            let api = Endpoint::PORT;
            let side = Endpoint::MANAGERS_PORT;
            let managers = for_sources(
                managers.iter().map(host),
                &format!("tcp dport {side} redirect to :{api}"),
            );
            let clients = for_sources(clients.iter().copied(), "accept");
            format!(
                "chain managers {{\n type nat hook prerouting priority dstnat\n{managers}}}\n\
                 chain api {{\n type filter hook input priority filter\n tcp dport {api} jump clients\n}}\n\
                 chain clients {{\n iif lo accept\n ct status dnat accept\n{peers}{clients}\
                 meta l4proto tcp reject with tcp reset\n}}\n"
            )
        }
        // This hook comes before kube-proxy's translation, so that rules name NodePorts as clients do.
        Admitted::ToWorker(rules) => {
            let address = node_config.address;
            let mut pods = for_sources(
                node_config.cluster.pod_ranges().into_iter().map(|range| range.0),
                "accept",
            );
            if node_config.cluster.is_dual_stack() {
                pods += " icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept\n";
            }
            let rules: String = rules.iter().map(ingress_rule).collect();
            format!(
                "chain ingress {{\n type filter hook prerouting priority mangle\n\
                 ip daddr != {address} accept\n iif lo accept\n ct state established,related accept\n\
                 {pods}{peers}{rules} drop\n}}\n"
            )
        }
    };
    format!("{cleared}table {TABLE} {{\n{chains}}}\n")
}

fn host(address: &Ipv4Addr) -> IpNet {
    IpAddr::V4(*address).into()
}

/// Writes a rule for each source, since a set refuses ranges that overlap.
fn for_sources(sources: impl Iterator<Item = IpNet>, then: &str) -> String {
    let family = |source: &IpNet| if source.addr().is_ipv4() { "ip" } else { "ip6" };
    sources.map(|source| format!(" {} saddr {source} {then}\n", family(&source))).collect()
}

fn ingress_rule(rule: &IngressRule) -> String {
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
        for_sources(rule.from.iter().map(|range| range.0.into()), &then)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::SimulatedMachine;

    /// The lines after those that clear the table.
    fn rules(admits: Value, more_pods: Value) -> Vec<String> {
        let mut node_config = SimulatedMachine::new().worker();
        assert_eq!(script(&node_config), format!("add table {TABLE}\ndelete table {TABLE}\n"));
        let firewall = json!({ "peers": ["192.0.2.1"], "admits": admits });
        node_config.firewall = serde_json::from_value(firewall).unwrap();
        node_config.cluster.more_pods = serde_json::from_value(more_pods).unwrap();
        script(&node_config).lines().skip(3).map(|line| line.trim().to_owned()).collect()
    }

    #[test]
    fn an_api_server_admits_its_peers_its_clients_and_its_managers_by_their_own_port() {
        let admitted = json!({ "clients": ["2001:db8::/32"], "managers": ["192.0.2.9"] });
        let expected = [
            "chain managers {",
            "type nat hook prerouting priority dstnat",
            "ip saddr 192.0.2.9/32 tcp dport 6446 redirect to :6443",
            "}",
            "chain api {",
            "type filter hook input priority filter",
            "tcp dport 6443 jump clients",
            "}",
            "chain clients {",
            "iif lo accept",
            "ct status dnat accept",
            "ip saddr 192.0.2.1/32 accept",
            "ip6 saddr 2001:db8::/32 accept",
            "meta l4proto tcp reject with tcp reset",
            "}",
            "}",
        ];
        assert_eq!(rules(json!({ "toApiServer": admitted }), json!([])), expected);
    }

    #[test]
    fn a_worker_admits_pods_peers_and_its_rules_and_drops_the_rest() {
        let admitted = json!([
            { "protocol": Protocol::Tcp, "port": 22, "endPort": 22, "from": ["198.51.100.0/24"] },
            { "protocol": Protocol::Udp, "port": 30000, "endPort": 30010 },
        ]);
        let expected = [
            "chain ingress {",
            "type filter hook prerouting priority mangle",
            "ip daddr != 127.0.0.1 accept",
            "iif lo accept",
            "ct state established,related accept",
            "ip saddr 10.1.0.0/16 accept",
            "ip6 saddr fd00::/56 accept",
            "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept",
            "ip saddr 192.0.2.1/32 accept",
            "ip saddr 198.51.100.0/24 tcp dport 22 accept",
            "udp dport 30000-30010 accept",
            "drop",
            "}",
            "}",
        ];
        assert_eq!(rules(json!({ "toWorker": admitted }), json!(["fd00::/56"])), expected);
    }
}
