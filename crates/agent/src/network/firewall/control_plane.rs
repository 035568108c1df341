//! Who may reach a control-plane machine's etcd and API server, and what its components may dial.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::IpNet;
use stockman_api::{
    Endpoint,
    agent::{Admitted, ControlPlaneConfig, Firewall, NodeConfig},
};
use stockman_etcd::{CLIENT_PORT, PEER_PORT};

use super::{
    known::Known,
    rules::{base_chain, chain, for_each, set},
};
use crate::{layout::Layout, network::egress};

const INPUT: &str = "filter hook input priority filter";

pub fn chains(node_config: &NodeConfig, role_config: &ControlPlaneConfig, known: &Known) -> String {
    let mut chains = etcd(node_config, known);
    if let Some(Firewall { peers, admits: Admitted::ToApiServer { clients, managers } }) =
        &node_config.firewall
    {
        chains += &api_server(peers, clients, managers);
    }
    if role_config.dials_through_nodes {
        chains += &dials();
    }
    chains
}

/// The manager needs no rule, since it reaches etcd through the agents.
fn etcd(node_config: &NodeConfig, known: &Known) -> String {
    let listed = node_config.control_plane.iter().chain(&known.addresses);
    let members: BTreeSet<&Ipv4Addr> = listed.chain([&node_config.address]).collect();
    let rules = [
        "iif lo accept".to_owned(),
        format!("ip saddr {} accept", set(members)),
        // A new member that is a moment early is refused at once, and so tries again soon.
        format!("tcp dport {} reject with tcp reset", set([CLIENT_PORT, PEER_PORT])),
    ];
    base_chain("etcd", INPUT, &rules)
}

/// Open connections are judged too, so a client that is taken off the list is cut off.
fn api_server(peers: &[Ipv4Addr], clients: &[IpNet], managers: &[Ipv4Addr]) -> String {
    let host = |address: &Ipv4Addr| IpNet::from(IpAddr::V4(*address));
    let redirect = format!("tcp dport {} redirect to :{}", Endpoint::MANAGERS_PORT, Endpoint::PORT);
    let managers = for_each("saddr", managers.iter().map(host), &redirect);
    let mut admitted = vec!["iif lo accept".to_owned(), "ct status dnat accept".to_owned()];
    admitted.extend(for_each("saddr", peers.iter().map(host), "accept"));
    admitted.extend(for_each("saddr", clients.iter().copied(), "accept"));
    admitted.push("meta l4proto tcp reject with tcp reset".to_owned());
    base_chain("managers", "nat hook prerouting priority dstnat", &managers)
        + &base_chain("api", INPUT, &[format!("tcp dport {} jump clients", Endpoint::PORT)])
        + &chain("clients", &admitted)
}

/// Catches what no egress selection covers, such as the fetching of an OpenID provider's keys.
fn dials() -> String {
    let confined = format!("meta skgid {}", egress::GROUP);
    let tunnel_port = Layout::standard().tunnel_port;
    let divert = format!(
        "{confined} meta nfproto ipv4 meta l4proto tcp fib daddr type != local redirect to :{tunnel_port}"
    );
    // Only the operator's own host names are looked up here. A webhook's goes to the node as it is.
    let allowed = ["fib daddr type local accept", "udp dport 53 accept", "reject"];
    let judge = format!("{confined} ct state new jump confined");
    base_chain("divert", "nat hook output priority -100", &[divert])
        + &base_chain("dials", "filter hook output priority filter", &[judge])
        + &chain("confined", &allowed.map(String::from))
}
