//! Holds the addresses of Services of type LoadBalancer. kube-proxy does the rest.
//!
//! Every agent sees the same Nodes, so each can tell by itself which of them is to answer.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::Ipv4Addr,
    path::PathBuf,
};

use ipnet::Ipv4Net;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client, api::ListParams};
use stockman_api::{Balancer, agent::RoleConfig};
use stockman_disk as disk;
use stockman_netlink::Netlink;
use tokio::time::timeout;

use super::virtual_address::{self, ANNOUNCE_EVERY};
use crate::{
    background::JobInputs,
    error::{Error, Result},
    kube_client,
    nodes::Peer,
};

/// It tells the next agent of this boot which addresses are on the link.
const HELD_FILE: &str = "/run/stockman-balancers.json";

pub async fn hold_addresses(mut inputs: JobInputs, kubeconfig: PathBuf) -> Result<Infallible> {
    let client = kube_client::connect(&kubeconfig).await?;
    let netlink = Netlink::open()?;
    let record = inputs.layout.path(HELD_FILE);
    let mut held = None;
    loop {
        if let Ok(changed) = timeout(ANNOUNCE_EVERY, inputs.peers.changed()).await {
            changed?;
        }
        let node_config = inputs.node_config.borrow().clone();
        let RoleConfig::Worker(role_config) = &node_config.role_config else { continue };
        let Some(peers) = inputs.peers.borrow_and_update().clone() else { continue };
        let (_, subnet) = netlink.holder(node_config.address).await?;
        let balancers = &role_config.balancers;
        let wanted = addresses_of(&node_config.name, subnet, balancers, &peers, &client).await?;
        if held.as_ref() != Some(&wanted) {
            inputs.layout.nft(&reject_script(&wanted))?;
            let before: BTreeSet<Ipv4Addr> = disk::read_json(&record)?.unwrap_or_default();
            for stale in before.difference(&wanted) {
                netlink.remove_address(*stale).await?;
            }
            disk::write_json(&record, &wanted)?;
        }
        for address in &wanted {
            virtual_address::hold(*address, node_config.address).await?;
        }
        held = Some(wanted);
    }
}

/// The addresses that `node` is to hold.
async fn addresses_of(
    node: &str,
    subnet: Ipv4Net,
    balancers: &[Balancer],
    peers: &BTreeMap<String, Peer>,
    client: &Client,
) -> Result<BTreeSet<Ipv4Addr>> {
    let mut addresses = BTreeSet::new();
    for balancer in balancers.iter().filter(|balancer| subnet.contains(&balancer.address)) {
        let mut candidates: Vec<_> = peers.iter().collect();
        candidates.retain(|(_, peer)| peer.is_ready && subnet.contains(&peer.address));
        if balancer.keeps_to_its_nodes {
            let with_pods = nodes_with_ready_pods(client, balancer).await?;
            candidates.retain(|(name, _)| with_pods.contains(*name));
        }
        // The oldest that is not being drained holds it, so that a new node moves no address.
        let holder = candidates
            .into_iter()
            .min_by_key(|(name, peer)| (peer.is_cordoned, peer.created, *name));
        if holder.is_some_and(|(name, _)| name == node) {
            addresses.insert(balancer.address);
        }
    }
    Ok(addresses)
}

async fn nodes_with_ready_pods(client: &Client, balancer: &Balancer) -> Result<BTreeSet<String>> {
    let of_service =
        ListParams::default().labels(&format!("kubernetes.io/service-name={}", balancer.name));
    let api = Api::<EndpointSlice>::namespaced(client.clone(), &balancer.namespace);
    let slices = timeout(ANNOUNCE_EVERY, api.list(&of_service)).await;
    let slices = slices.or(Err(Error::ListTimedOut("EndpointSlices")))??;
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
            { "namespace": "a", "name": "far", "address": "198.51.100.100" },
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
        let mut held = Vec::new();
        for node in peers.keys() {
            let addresses = addresses_of(node, subnet, &balancers, &peers, &client).await.unwrap();
            held.extend(addresses.iter().map(|address| format!("{node} {address}")));
        }
        assert_eq!(held, ["new 192.0.2.101", "old 192.0.2.100"]);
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
