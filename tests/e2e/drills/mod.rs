//! Control planes through failures, upgrades and disasters. `cargo xtask drills` runs these.

mod access;
mod backups;
mod control_plane;
mod crashes;
mod deletion;
mod existing_cluster;
mod failures;
mod hibernation;
mod isolation;
mod keys;
mod managers;
mod restores;
mod revisions;
mod storage;
mod upgrades;
mod waves;

use crate::harness::*;

/// The longest that a planned change may keep a client from writing, in seconds.
const LONGEST_GAP: f64 = 5.0;

fn up_with_three(host: &Host, workers: u32) -> Cluster<'_> {
    host.up(&manifest("demo", "local", "1.34", workers, "controlPlane: {replicas: 3}"));
    host.cluster("demo")
}
