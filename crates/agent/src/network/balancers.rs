//! Holds the addresses of Services of type LoadBalancer. kube-proxy does the rest.
//!
//! Every agent sees the same Nodes, so each can tell by itself which of them is to answer.

use std::{collections::BTreeSet, convert::Infallible, net::Ipv4Addr, path::Path, time::Duration};

use anyhow::Result;
use ipnet::Ipv4Net;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client, api::ListParams};
use stockman_api::{
    Balancer,
    agent::{NodeConfig, RoleConfig},
};
use stockman_disk as disk;
use tokio::{sync::watch, time::timeout};

use super::{
    Netlink, endpoint,
    nodes::{self, Peer, Peers},
};

/// For the next agent of this boot.
const HELD: &str = "/run/stockman-balancers.json";
const ANNOUNCE_EVERY: Duration = Duration::from_secs(2);

/// The oldest that is ready and not being drained, so that a new node moves no address.
fn holder<'a>(
    nodes: impl Iterator<Item = (&'a String, &'a Peer)>,
    subnet: Ipv4Net,
) -> Option<&'a String> {
    let near = nodes.filter(|(_, peer)| peer.is_ready && subnet.contains(&peer.address));
    near.min_by_key(|(name, peer)| (peer.is_cordoned, peer.created, *name)).map(|(name, _)| name)
}

async fn nodes_with_its_pods(client: &Client, balancer: &Balancer) -> Result<BTreeSet<String>> {
    let its =
        ListParams::default().labels(&format!("kubernetes.io/service-name={}", balancer.name));
    let slices = Api::<EndpointSlice>::namespaced(client.clone(), &balancer.namespace);
    let listed = serde_json::json!(timeout(ANNOUNCE_EVERY, slices.list(&its)).await??.items);
    let all = listed
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|slice| slice["endpoints"].as_array())
        .flatten();
    let ready = all.filter(|own| own["conditions"]["ready"] != false);
    Ok(ready.filter_map(|own| Some(own["nodeName"].as_str()?.to_owned())).collect())
}

pub async fn tend(
    programs: &Path,
    kubeconfig: &Path,
    assigned: watch::Receiver<NodeConfig>,
    mut known: watch::Receiver<Peers>,
) -> Result<Infallible> {
    let (client, netlink) = (nodes::connect(kubeconfig).await?, Netlink::open()?);
    let mut held: Option<BTreeSet<Ipv4Addr>> = None;
    loop {
        timeout(ANNOUNCE_EVERY, known.changed()).await.ok().transpose()?;
        let (node_config, peers) = (assigned.borrow().clone(), known.borrow_and_update().clone());
        let (RoleConfig::Worker(role_config), Some(peers)) = (&node_config.role_config, peers)
        else {
            continue;
        };
        let ((_, subnet), mut wanted) =
            (netlink.holder(node_config.address).await?, BTreeSet::new());
        for balancer in role_config.balancers.iter().filter(|own| subnet.contains(&own.address)) {
            let able = match balancer.keeps_to_its_nodes {
                true => Some(nodes_with_its_pods(&client, balancer).await?),
                false => None,
            };
            let able = peers
                .iter()
                .filter(|(name, _)| able.as_ref().is_none_or(|all| all.contains(*name)));
            wanted.extend(
                (holder(able, subnet) == Some(&node_config.name)).then_some(balancer.address),
            );
        }
        if held.as_ref() != Some(&wanted) {
            // Or the node's own ports would answer at these addresses, past its security group.
            let rules: String =
                wanted.iter().map(|own| format!(" ip daddr {own} reject\n")).collect();
            let table = "table ip stockman-balancers";
            let chain =
                format!("chain others {{\n type filter hook input priority filter\n{rules}}}");
            super::nft(
                programs,
                &format!("add {table}\ndelete {table}\n{table} {{\n{chain}\n}}\n"),
            )?;
            let before: BTreeSet<Ipv4Addr> = disk::read_json(Path::new(HELD))?.unwrap_or_default();
            for stale in before.difference(&wanted) {
                netlink.remove_address(*stale).await?;
            }
            disk::write_json(Path::new(HELD), &wanted)?;
        }
        for address in held.insert(wanted).iter() {
            endpoint::hold(*address, node_config.address).await?;
        }
    }
}
