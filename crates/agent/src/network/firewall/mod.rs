//! A machine's firewall. It keeps what belongs to the cluster from everyone else, whether or not the
//! user has asked for rules of their own.

mod control_plane;
mod known;
mod rules;
#[cfg(test)]
mod tests;
mod worker;

use std::{convert::Infallible, time::Duration};

use parking_lot::Mutex;
use stockman_api::agent::{NodeConfig, RoleConfig};
use stockman_disk as disk;
use stockman_netlink::Netlink;
use tokio::time::sleep;

use self::known::Known;
use crate::{background::JobInputs, error::Result, layout::Layout};

const TABLE: &str = "inet stockman-firewall";
/// Present once the machine has had a firewall.
const MARKER: &str = "firewall";
/// What the cluster last said of itself, for a start while it does not answer.
const KNOWN_FILE: &str = "firewall-known.json";
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// Held from reading [`KNOWN_FILE`] until nft has ended, so that older rules never replace newer.
static APPLYING: Mutex<()> = Mutex::new(());

/// Replaces the machine's rules, in one transaction.
pub async fn apply(layout: &Layout, node_config: &NodeConfig) -> Result<()> {
    let marker = layout.state_file(MARKER);
    if has_rules(node_config) {
        disk::write(&marker, "")?;
    }
    if !marker.exists() {
        return Ok(());
    }
    let (uplink, _) = Netlink::open()?.holder(node_config.address).await?;
    let _applying = APPLYING.lock();
    // A damaged file costs only what the cluster is about to say again.
    let known = disk::read_json(&layout.state_file(KNOWN_FILE)).ok().flatten().unwrap_or_default();
    Ok(layout.nft(&script(node_config, &known, uplink.index))?)
}

/// Lets in the Nodes and etcd members that join, with or without a manager.
pub async fn follow_cluster(mut inputs: JobInputs) -> Result<Infallible> {
    let mut applied = None;
    loop {
        let layout = &inputs.layout;
        let node_config = inputs.node_config.borrow_and_update().clone();
        let peers = inputs.peers.borrow_and_update().clone();
        let known = match node_config.role_config {
            RoleConfig::ControlPlane(_) => Known::from_etcd(layout).await,
            RoleConfig::Worker(_) => peers.map(|peers| Known::from_nodes(&node_config, &peers)),
        };
        if let Some(known) = known {
            let wanted = (known, node_config);
            if applied.as_ref() != Some(&wanted) && !inputs.node_config.has_changed()? {
                disk::write_json(&layout.state_file(KNOWN_FILE), &wanted.0)?;
                apply(layout, &wanted.1).await?;
                applied = Some(wanted);
            }
        }
        tokio::select! {
            changed = inputs.peers.changed() => changed?,
            changed = inputs.node_config.changed() => changed?,
            () = sleep(LOOK_EVERY) => {}
        }
    }
}

/// Nothing is closed unasked while the cluster's machines are not known, since that would shut
/// them out too.
fn has_rules(node_config: &NodeConfig) -> bool {
    node_config.firewall.is_some() || !node_config.machines.is_empty()
}

/// `uplink` is the index of the link that has the machine's address.
fn script(node_config: &NodeConfig, known: &Known, uplink: u32) -> String {
    let cleared = format!("add table {TABLE}\ndelete table {TABLE}\n");
    if !has_rules(node_config) {
        return cleared;
    }
    let chains = match &node_config.role_config {
        RoleConfig::ControlPlane(role_config) => {
            control_plane::chains(node_config, role_config, known)
        }
        RoleConfig::Worker(role_config) => worker::chains(node_config, role_config, known, uplink),
    };
    format!("{cleared}table {TABLE} {{\n{chains}}}\n")
}
