//! Holds the addresses of Services of type LoadBalancer. kube-proxy does the rest.
//!
//! Every agent sees the same Nodes, so each can tell by itself which of them is to answer.
//! Kubernetes takes most of a minute to call a Node unready, so the next few in line also ask those
//! before them whether they live.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    io::ErrorKind,
    net::Ipv4Addr,
    path::PathBuf,
    time::Duration,
};

use futures::future::join_all;
use ipnet::Ipv4Net;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client, api::ListParams};
use stockman_api::{Balancer, agent::RoleConfig};
use stockman_disk as disk;
use stockman_netlink::Netlink;
use tokio::{
    net::TcpStream,
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use super::virtual_address::{self, ANNOUNCE_EVERY};
use crate::{background::JobInputs, error::Result, kube_client, nodes::Peer};

/// It tells the next agent of this boot which addresses are on the link.
pub const HELD_FILE: &str = "/run/stockman-balancers.json";

const ROUND: Duration = Duration::from_secs(1);
/// A node that has missed this many rounds in a row is passed over.
const MOST_MISSES: u32 = 3;
/// Only this many of the first candidates ask and are asked, however large the cluster is.
const IN_LINE: usize = 4;
/// kube-proxy's health port, which a node's firewall opens to the cluster's machines.
const PROBED_PORT: u16 = 10256;

/// By Service, as namespace and name: the nodes that had a ready pod of it when that was last known.
type Backends = BTreeMap<(String, String), BTreeSet<String>>;

pub async fn hold_addresses(mut inputs: JobInputs, kubeconfig: PathBuf) -> Result<Infallible> {
    let client = kube_client::connect(&kubeconfig).await?;
    let netlink = Netlink::open()?;
    let record = inputs.layout.path(HELD_FILE);
    let mut held: Option<BTreeSet<Ipv4Addr>> = None;
    let mut backends = Backends::new();
    let mut misses = BTreeMap::new();
    let mut rounds = interval(ROUND);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut announced = Instant::now();
    loop {
        rounds.tick().await;
        let node_config = inputs.node_config.borrow().clone();
        let RoleConfig::Worker(role_config) = &node_config.role_config else { continue };
        let Some(peers) = inputs.peers.borrow_and_update().clone() else { continue };
        let (_, subnet) = netlink.holder(node_config.address).await?;
        let near =
            role_config.balancers.iter().filter(|balancer| subnet.contains(&balancer.address));
        let near: Vec<&Balancer> = near.collect();
        let own = node_config.address;
        let before: BTreeSet<Ipv4Addr> = disk::read_json(&record)?.unwrap_or_default();

        let lines = near.iter().filter_map(|balancer| line(balancer, subnet, &peers, &backends));
        let probed = lines.filter(|line| line.contains(&own)).flatten().collect();
        (misses, backends) = tokio::join!(
            probe(probed, &misses, role_config.runs_proxy),
            read_backends(&client, &near, &backends),
        );
        let is_to_hold = |balancer: &&&Balancer| match line(balancer, subnet, &peers, &backends) {
            Some(line) => holder(&line, &misses) == Some(own),
            None => before.contains(&balancer.address),
        };
        let wanted: BTreeSet<Ipv4Addr> =
            near.iter().filter(is_to_hold).map(|balancer| balancer.address).collect();

        let has_changed = held.as_ref() != Some(&wanted);
        if has_changed {
            for stale in before.difference(&wanted) {
                netlink.remove_address(*stale).await?;
            }
            inputs.layout.nft(&reject_script(&wanted))?;
            disk::write_json(&record, &wanted)?;
        }
        if has_changed || announced.elapsed() + ROUND / 2 >= ANNOUNCE_EVERY {
            for address in &wanted {
                virtual_address::hold(*address, own).await?;
            }
            announced = Instant::now();
        }
        held = Some(wanted);
    }
}

fn key(balancer: &Balancer) -> (String, String) {
    (balancer.namespace.clone(), balancer.name.clone())
}

/// The first candidates to hold the address, or `None` while it is unknown where its pods are.
fn line(
    balancer: &Balancer,
    subnet: Ipv4Net,
    peers: &BTreeMap<String, Peer>,
    backends: &Backends,
) -> Option<Vec<Ipv4Addr>> {
    let mut candidates: Vec<_> = peers.iter().collect();
    candidates.retain(|(_, peer)| peer.is_ready && subnet.contains(&peer.address));
    if balancer.keeps_to_its_nodes {
        let with_pods = backends.get(&key(balancer))?;
        candidates.retain(|(name, _)| with_pods.contains(*name));
    }
    // The oldest that is not being drained comes first, so that a new node moves no address.
    candidates.sort_by_key(|(name, peer)| (peer.is_cordoned, peer.created, *name));
    Some(candidates.iter().take(IN_LINE).map(|(_, peer)| peer.address).collect())
}

/// If none answers, the fault is likely to be in the asking.
fn holder(line: &[Ipv4Addr], misses: &BTreeMap<Ipv4Addr, u32>) -> Option<Ipv4Addr> {
    let lives = |node: &&Ipv4Addr| misses.get(node).is_none_or(|misses| *misses < MOST_MISSES);
    line.iter().find(lives).or(line.first()).copied()
}

/// Returns how many rounds in a row each has now missed. A node asks itself too, so that one whose
/// kube-proxy is down lets go of what the next one takes.
async fn probe(
    nodes: BTreeSet<Ipv4Addr>,
    misses: &BTreeMap<Ipv4Addr, u32>,
    runs_proxy: bool,
) -> BTreeMap<Ipv4Addr, u32> {
    let ask = |node: Ipv4Addr| async move {
        let lives = match timeout(ROUND, TcpStream::connect((node, PROBED_PORT))).await {
            Ok(Ok(_)) => true,
            Ok(Err(error)) => !runs_proxy && error.kind() == ErrorKind::ConnectionRefused,
            Err(_) => false,
        };
        (node, if lives { 0 } else { misses.get(&node).map_or(1, |count| count.saturating_add(1)) })
    };
    join_all(nodes.into_iter().map(ask)).await.into_iter().collect()
}

/// While the API servers are away, what was last known stands, and addresses still move.
async fn read_backends(client: &Client, balancers: &[&Balancer], known: &Backends) -> Backends {
    let local = balancers.iter().filter(|balancer| balancer.keeps_to_its_nodes);
    let read = local.map(|balancer| async {
        let found = timeout(ROUND, nodes_with_ready_pods(client, balancer)).await;
        let found = found.ok().and_then(Result::ok);
        Some((key(balancer), found.or_else(|| known.get(&key(balancer)).cloned())?))
    });
    join_all(read).await.into_iter().flatten().collect()
}

async fn nodes_with_ready_pods(client: &Client, balancer: &Balancer) -> Result<BTreeSet<String>> {
    let of_service =
        ListParams::default().labels(&format!("kubernetes.io/service-name={}", balancer.name));
    let api = Api::<EndpointSlice>::namespaced(client.clone(), &balancer.namespace);
    // From the API server's cache, since every worker asks each second.
    let slices = api.list(&of_service.match_any()).await?;
    let mut nodes = BTreeSet::new();
    for endpoint in slices.into_iter().flat_map(|slice| slice.endpoints) {
        // Kubernetes asks that an unknown readiness be taken for ready.
        let is_ready = endpoint.conditions.and_then(|conditions| conditions.ready).unwrap_or(true);
        if is_ready && let Some(node) = endpoint.node_name {
            nodes.insert(node);
        }
    }
    Ok(nodes)
}

/// Without these rules the node's own ports would answer at the addresses, past its security group.
fn reject_script(addresses: &BTreeSet<Ipv4Addr>) -> String {
    let table = "table ip stockman-balancers";
    let rules: String =
        addresses.iter().map(|address| format!(" ip daddr {address} reject\n")).collect();
    let chain = format!("chain others {{\n type filter hook input priority filter\n{rules}}}");
    format!("add {table}\ndelete {table}\n{table} {{\n{chain}\n}}\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{SimulatedMachine, peer};

    #[tokio::test]
    async fn one_node_holds_each_address_and_it_is_the_oldest_that_can() {
        let machine = SimulatedMachine::new();
        let endpoint = |node, ready: Option<bool>| json!({ "addresses": [], "nodeName": node, "conditions": { "ready": ready } });
        let endpoints = [endpoint("old", Some(false)), endpoint("new", None)];
        let slice = json!({ "metadata": {}, "addressType": "IPv4", "endpoints": endpoints });
        let list = json!({ "metadata": {}, "items": [slice] }).to_string();
        let api_server = machine.serve(move |_| Some((200, list.clone().into()))).await;
        let client = machine.kube_client(&api_server).await;
        let balancers = json!([
            { "namespace": "a", "name": "any", "address": "192.0.2.100" },
            { "namespace": "a", "name": "local", "address": "192.0.2.101", "keepsToItsNodes": true },
        ]);
        let balancers: Vec<Balancer> = serde_json::from_value(balancers).unwrap();

        let made_at = |second, address| Peer {
            created: jiff::Timestamp::from_second(second).ok(),
            ..peer(address, "10.1.0.0/24")
        };
        let peers = [
            ("far", made_at(1, "198.51.100.1")),
            ("unready", Peer { is_ready: false, ..made_at(2, "192.0.2.2") }),
            ("drained", Peer { is_cordoned: true, ..made_at(3, "192.0.2.3") }),
            ("old", made_at(4, "192.0.2.4")),
            ("new", made_at(5, "192.0.2.5")),
        ];
        let peers = BTreeMap::from(peers.map(|(name, peer)| (name.to_owned(), peer)));
        let subnet = "192.0.2.0/24".parse().unwrap();
        let backends =
            read_backends(&client, &[&balancers[0], &balancers[1]], &Backends::new()).await;
        let holders = |silent: &[u8]| {
            let misses =
                silent.iter().map(|host| (Ipv4Addr::new(192, 0, 2, *host), MOST_MISSES)).collect();
            let of = |balancer| {
                holder(&line(balancer, subnet, &peers, &backends).unwrap(), &misses)
                    .unwrap()
                    .octets()[3]
            };
            [of(&balancers[0]), of(&balancers[1])]
        };
        assert_eq!(holders(&[]), [4, 5]);
        assert_eq!(holders(&[4]), [5, 5]);
        assert_eq!(holders(&[4, 5]), [3, 5]);
        assert_eq!(holders(&[3, 4, 5]), [4, 5]);
        assert_eq!(line(&balancers[1], subnet, &peers, &Backends::new()), None);

        let away = machine.serve(|_| Some((503, "away".into()))).await;
        let client = machine.kube_client(&away).await;
        assert_eq!(read_backends(&client, &[&balancers[1]], &backends).await, backends);
    }

    #[test]
    fn the_nodes_own_ports_are_closed_at_a_held_address() {
        let script = reject_script(&[Ipv4Addr::new(192, 0, 2, 100)].into());
        assert!(script.contains("delete table ip stockman-balancers\n"));
        assert!(
            script.ends_with("hook input priority filter\n ip daddr 192.0.2.100 reject\n}\n}\n")
        );
    }
}
