//! The built-in pod network.

use std::{convert::Infallible, io};

use serde_json::json;
use stockman_api::agent::NodeConfig;
use tokio::sync::watch;

use super::{
    nodes::{Peer, Peers},
    routes::Routes,
};

const CNI_FILE: &str = "/etc/cni/net.d/10-stockman.conflist";

/// Runs until something fails.
pub async fn connect(
    mut known: watch::Receiver<Peers>,
    machine: &NodeConfig,
    always_tunnels: bool,
) -> anyhow::Result<Infallible> {
    let routes = Routes::open(machine.address, always_tunnels).await?;
    loop {
        let peers = known.borrow_and_update().clone();
        if let Some(peers) = peers {
            routes
                .set(&peers.values().copied().collect::<Vec<_>>(), &machine.cluster.more_services)
                .await?;
            // Last, since this file is what makes the Node Ready.
            if let Some(own) = peers.get(&machine.name) {
                write_cni_file(own, routes.pod_mtu())?;
            }
        }
        known.changed().await?;
    }
}

fn write_cni_file(own: &Peer, mtu: u32) -> io::Result<()> {
    let ipv6 = own.ipv6_pods.map(|pods| (pods.to_string(), "::/0"));
    let families = [(own.pods.to_string(), "0.0.0.0/0")].into_iter().chain(ipv6);
    let (ranges, routes): (Vec<_>, Vec<_>) =
        families.map(|(pods, all)| (json!([{ "subnet": pods }]), json!({ "dst": all }))).unzip();
    // ptp routes every packet, so Services work without the host's br_netfilter module.
    // The leases are in /run, so a reboot frees the addresses of the pods that it ended.
    let ipam = json!({
        "type": "host-local",
        "dataDir": "/run/cni-leases",
        "ranges": ranges,
        "routes": routes,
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
