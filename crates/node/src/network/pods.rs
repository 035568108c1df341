//! The built-in pod network.

use std::{convert::Infallible, io, net::Ipv4Addr};

use ipnet::Ipv4Net;
use serde_json::json;
use tokio::sync::watch;

use super::{nodes::Peers, routes::Routes};

const CNI_FILE: &str = "/etc/cni/net.d/10-stockman.conflist";

/// Runs until something fails.
pub async fn connect(
    mut known: watch::Receiver<Peers>,
    name: &str,
    address: Ipv4Addr,
    always_tunnels: bool,
) -> anyhow::Result<Infallible> {
    let routes = Routes::open(address, always_tunnels).await?;
    loop {
        let peers = known.borrow_and_update().clone();
        if let Some(peers) = peers {
            routes.set(&peers.values().copied().collect::<Vec<_>>()).await?;
            // Last, since this file is what makes the Node Ready.
            if let Some(own) = peers.get(name) {
                write_cni_file(own.pods, routes.pod_mtu())?;
            }
        }
        known.changed().await?;
    }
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
