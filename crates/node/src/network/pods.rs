//! The built-in pod network. It follows the cluster's Nodes, and needs no manager.

use std::{
    collections::BTreeMap, convert::Infallible, io, net::Ipv4Addr, path::Path, pin::pin,
    time::Duration,
};

use anyhow::Context;
use futures::TryStreamExt;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    config::Kubeconfig,
    runtime::watcher::{self, Event},
};
use serde_json::json;
use stockman_api::keys;

use super::routes::{Peer, Routes};

const CNI_FILE: &str = "/etc/cni/net.d/10-stockman.conflist";

/// Runs until something fails.
pub async fn follow(
    kubeconfig: &Path,
    name: &str,
    address: Ipv4Addr,
) -> anyhow::Result<Infallible> {
    let mut config = kube::Config::from_custom_kubeconfig(
        Kubeconfig::read_from(kubeconfig)?,
        &Default::default(),
    )
    .await?;
    config.proxy_url = None;
    config.connect_timeout = Some(Duration::from_secs(2));
    let nodes = Api::<Node>::all(config.try_into()?);
    let real = watcher::Config::default().labels(&format!("!{}", keys::SIMULATED_LABEL));
    let routes = Routes::open(address).await?;

    let mut events = pin!(watcher::watcher(nodes, real));
    let (mut peers, mut listing, mut applied) = (BTreeMap::new(), false, None);
    loop {
        match events.try_next().await?.context("the watch of Nodes ended")? {
            Event::Init => (peers, listing) = (BTreeMap::new(), true),
            Event::InitDone => listing = false,
            Event::InitApply(node) | Event::Apply(node) => {
                peers.extend(peer(&node).map(|peer| (node.name_any(), peer)));
            }
            Event::Delete(node) => drop(peers.remove(&node.name_any())),
        }
        if !listing && applied.as_ref() != Some(&peers) {
            routes.set(&peers.values().copied().collect::<Vec<_>>()).await?;
            // Last, since this file is what makes the Node Ready.
            if let Some(own) = peers.get(name) {
                write_cni_file(own.pods, routes.pod_mtu())?;
            }
            applied = Some(peers.clone());
        }
    }
}

fn peer(node: &Node) -> Option<Peer> {
    let addresses = node.status.as_ref()?.addresses.as_ref()?;
    let internal = addresses.iter().find(|address| address.type_ == "InternalIP")?;
    let pods = node.spec.as_ref()?.pod_cidr.as_ref()?.parse().ok()?;
    Some(Peer { address: internal.address.parse().ok()?, pods })
}

fn write_cni_file(pods: Ipv4Net, mtu: u32) -> io::Result<()> {
    // ptp routes every packet, so Services work without the host's br_netfilter module.
    // The leases are in /run, so a reboot frees the addresses of the pods that it ended.
    let ipam = json!({
        "type": "host-local",
        "dataDir": "/run/cni-leases",
        "ranges": [[{ "subnet": pods }]],
        "routes": [{ "dst": "0.0.0.0/0" }],
    });
    let plugins = json!([
        { "type": "ptp", "mtu": mtu, "ipam": ipam },
        { "type": "portmap", "capabilities": { "portMappings": true } },
    ]);
    let content =
        json!({ "cniVersion": "1.0.0", "name": "stockman", "plugins": plugins }).to_string();
    if fs_err::read_to_string(CNI_FILE).is_ok_and(|old| old == content) {
        return Ok(());
    }
    // In place: containerd notices a write, and misses a file that is moved in.
    fs_err::write(CNI_FILE, content)
}
