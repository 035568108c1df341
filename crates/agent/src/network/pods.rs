//! The built-in pod network.

use std::{
    collections::BTreeSet, convert::Infallible, fs::Permissions, io, os::unix::fs::PermissionsExt,
    time::Duration,
};

use serde_json::{Value, json};
use stockman_api::Range;
use tokio::time::timeout;

use super::{policy, routes::Routes};
use crate::{background::JobInputs, error::Result, layout::Layout, nodes::Peer};

pub const CNI_CONFIG_DIR: &str = "/etc/cni/net.d";
/// kube-proxy marks with this bit the packets whose source it is going to replace.
const MASQUERADE_MARK: u32 = 0x4000;
const CHECK_ROUTES_EVERY: Duration = Duration::from_secs(2);

/// An nft script under which a pod keeps its address when it calls a NodePort or a load balancer.
///
/// It would otherwise reach another node's pod under this node's address, which no policy's selector
/// matches. Its replies come back this way in any case. This holds even while there is no policy, or
/// the first one would cut open connections that it allows.
pub fn keep_addresses(pod_ranges: &[Range]) -> String {
    let table = "table inet stockman-pods";
    let links = policy::POD_LINKS;
    let rule = |range: &Range| {
        let ip = if range.is_ipv6() { "ip6" } else { "ip" };
        let unmark = format!("meta mark set meta mark & {:#x}", !MASQUERADE_MARK);
        format!(" iifname {links} oifname != {links} {ip} daddr {range} {unmark}\n")
    };
    let rules: String = pod_ranges.iter().map(rule).collect();
    let chain =
        format!("chain to-other-nodes {{\n type filter hook forward priority filter\n{rules}}}");
    format!("add {table}\nflush {table}\n{table} {{\n{chain}\n}}\n")
}

/// Keeps a route to every other node's pods. Runs until something fails.
pub async fn route(mut inputs: JobInputs, always_tunnels: bool) -> Result<Infallible> {
    let address = inputs.node_config.borrow().address;
    let routes = Routes::open(address, always_tunnels).await?;
    loop {
        let node_config = inputs.node_config.borrow().clone();
        let peers = inputs.peers.borrow_and_update().clone();
        let mut made = BTreeSet::new();
        if let Some(peers) = peers {
            let nodes: Vec<Peer> = peers.values().copied().collect();
            made = routes.set(&nodes, &node_config.cluster.more_services).await?;
            // This comes last, since the file is what makes the Node Ready.
            if let Some(this_node) = peers.get(&node_config.name) {
                write_cni_config(&inputs.layout, this_node, routes.pod_mtu())?;
            }
        }
        // A restart of systemd-networkd drops the routes that it did not make.
        loop {
            match timeout(CHECK_ROUTES_EVERY, inputs.peers.changed()).await {
                Ok(changed) => break changed?,
                Err(_) if routes.present().await?.is_superset(&made) => {}
                Err(_) => {
                    break tracing::info!("routes to pods have been removed, and are put back");
                }
            }
        }
    }
}

fn cni_config(node: &Peer, mtu: u32) -> Value {
    let mut ranges = vec![json!([{ "subnet": node.pods }])];
    let mut routes = vec![json!({ "dst": "0.0.0.0/0" })];
    if let Some(pods) = node.ipv6_pods {
        ranges.push(json!([{ "subnet": pods }]));
        routes.push(json!({ "dst": "::/0" }));
    }
    let ipam = json!({
        "type": "host-local",
        "dataDir": policy::LEASES_DIR,
        "ranges": ranges,
        "routes": routes,
    });
    // ptp routes every packet, so Services work without the host's br_netfilter module.
    let plugins = json!([
        { "type": "ptp", "mtu": mtu, "ipam": ipam },
        { "type": policy::plugin::NAME, "capabilities": { "portMappings": true } },
    ]);
    json!({ "cniVersion": "1.0.0", "name": policy::NETWORK_NAME, "plugins": plugins })
}

fn write_cni_config(layout: &Layout, node: &Peer, mtu: u32) -> io::Result<()> {
    let file = layout.path(CNI_CONFIG_DIR).join("10-stockman.conflist");
    let content = cni_config(node, mtu).to_string();
    if !fs_err::read_to_string(&file).is_ok_and(|old| old == content) {
        // It is written in place, since containerd notices a write and misses a file that is moved in.
        fs_err::write(&file, content)?;
    }
    fs_err::set_permissions(file, Permissions::from_mode(0o600))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{SimulatedMachine, peer};

    #[test]
    fn pods_get_an_address_and_a_default_route_in_each_family_of_their_node() {
        let machine = SimulatedMachine::new();
        fs_err::create_dir_all(machine.layout.path(CNI_CONFIG_DIR)).unwrap();
        let written = |node: &Peer| {
            write_cni_config(&machine.layout, node, 1450).unwrap();
            machine.read_json("/etc/cni/net.d/10-stockman.conflist")["plugins"][0].take()
        };
        let mut node = peer("192.0.2.1", "10.1.0.0/24");
        assert_eq!(written(&node)["ipam"]["ranges"], json!([[{ "subnet": "10.1.0.0/24" }]]));
        node.ipv6_pods = "fd00::/64".parse().ok();
        let plugin = written(&node);
        assert_eq!(plugin["mtu"], 1450);
        assert_eq!(plugin["ipam"]["ranges"][1], json!([{ "subnet": "fd00::/64" }]));
        assert_eq!(plugin["ipam"]["routes"], json!([{ "dst": "0.0.0.0/0" }, { "dst": "::/0" }]));
    }
}
