//! What a cluster says of its own members. A manager may know less: it did not add them all, or it
//! is away, or its store was restored from a backup.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use stockman_api::agent::NodeConfig;

use crate::{layout::Layout, nodes::Peer};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Known {
    /// Of etcd's members on a control-plane machine, and of the Nodes on a worker.
    pub addresses: BTreeSet<Ipv4Addr>,
    /// The other Nodes' ranges. `None` until the Nodes have been listed.
    pub pods: Option<BTreeSet<Ipv4Net>>,
}

impl Known {
    /// `None` while etcd does not answer.
    pub async fn from_etcd(layout: &Layout) -> Option<Self> {
        let members = layout.open_etcd().ok()?.members(Ipv4Addr::LOCALHOST).await.ok()?;
        Some(Self { addresses: members.iter().map(|member| member.address).collect(), pods: None })
    }

    pub fn from_nodes(node_config: &NodeConfig, peers: &BTreeMap<String, Peer>) -> Self {
        let others = peers.values().filter(|peer| peer.address != node_config.address);
        Self {
            addresses: others.clone().map(|peer| peer.address).collect(),
            pods: Some(others.map(|peer| peer.pods).collect()),
        }
    }
}
