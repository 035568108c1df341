//! Follows the cluster's Nodes, for their addresses and their pods' ranges. It needs no manager.

use std::{
    collections::BTreeMap, convert::Infallible, net::Ipv4Addr, path::Path, pin::pin, time::Duration,
};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::{Ipv4Net, Ipv6Net};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    config::Kubeconfig,
    runtime::watcher::{self, Event},
};
use stockman_api::keys;
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peer {
    pub address: Ipv4Addr,
    pub pods: Ipv4Net,
    pub ipv6_pods: Option<Ipv6Net>,
    pub is_ready: bool,
    pub is_cordoned: bool,
    pub created: Option<jiff::Timestamp>,
}

/// By name. `None` until they have been listed.
pub type Peers = Option<BTreeMap<String, Peer>>;

pub async fn connect(kubeconfig: &Path) -> Result<kube::Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.proxy_url = None;
    config.connect_timeout = Some(Duration::from_secs(2));
    Ok(config.try_into()?)
}

/// Runs until something fails.
pub async fn follow(kubeconfig: &Path, known: &watch::Sender<Peers>) -> Result<Infallible> {
    let real = watcher::Config::default().labels(&format!("!{}", keys::SIMULATED_LABEL));
    let mut events = pin!(watcher::watcher(Api::<Node>::all(connect(kubeconfig).await?), real));
    let (mut peers, mut listing) = (BTreeMap::new(), false);
    loop {
        match events.try_next().await?.context("the watch of Nodes ended")? {
            Event::Init => (peers, listing) = (BTreeMap::new(), true),
            Event::InitDone => listing = false,
            Event::InitApply(node) | Event::Apply(node) => {
                peers.extend(peer(&node).map(|peer| (node.name_any(), peer)));
            }
            Event::Delete(node) => drop(peers.remove(&node.name_any())),
        }
        if !listing && known.borrow().as_ref() != Some(&peers) {
            known.send_replace(Some(peers.clone()));
        }
    }
}

fn peer(node: &Node) -> Option<Peer> {
    let addresses = node.status.as_ref()?.addresses.as_ref()?;
    let internal = addresses.iter().find(|address| address.type_ == "InternalIP")?;
    let (spec, mut conditions) =
        (node.spec.as_ref()?, node.status.as_ref()?.conditions.iter().flatten());
    Some(Peer {
        address: internal.address.parse().ok()?,
        pods: spec.pod_cidr.as_ref()?.parse().ok()?,
        ipv6_pods: spec.pod_cidrs.iter().flatten().find_map(|own| own.parse().ok()),
        is_ready: conditions.any(|own| own.type_ == "Ready" && own.status == "True"),
        is_cordoned: spec.unschedulable.unwrap_or_default(),
        created: node.creation_timestamp().map(|time| time.0),
    })
}
