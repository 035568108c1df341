//! How much of a Cluster that is being deleted may be destroyed by now.

use kube::ResourceExt;
use stockman_api::{Cluster, DeletedCluster, DeletionMode, Machine, keys};

use super::{
    health::is_serving,
    machine::{is_control_plane, is_ours},
};
use crate::{objects::Managed, pass::Pass};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Teardown {
    Nothing,
    Workers,
    All,
}

pub fn record_of<'a>(pass: &Pass<'a>, cluster: &Cluster) -> Option<&'a DeletedCluster> {
    pass.snapshot.deleted.get(&cluster.backup_folder()).filter(|record| record.is_of(cluster))
}

/// With no such Cluster, no last backup holds anything up.
pub fn teardown_stage(pass: &Pass<'_>) -> Teardown {
    let Some(cluster) = pass.cluster.filter(|cluster| cluster.is_deleting()) else {
        return Teardown::All;
    };
    let is_destroyed =
        pass.scope.machines.is_empty() && !pass.scope.credentials.contains(cluster.cluster_uid());
    let has_data = cluster.is_initialized() && !cluster.is_external() && !is_destroyed;
    match record_of(pass, cluster) {
        _ if !has_data || cluster.deletion_mode() == DeletionMode::NoBackup => Teardown::All,
        None => Teardown::Nothing,
        Some(record) if record.spec.preliminary && !record.spec.purge => Teardown::Workers,
        Some(_) => Teardown::All,
    }
}

pub fn has_workers(pass: &Pass<'_>) -> bool {
    pass.scope.machines.values().any(|machine| is_ours(machine) && !is_control_plane(machine))
}

/// Returns true if the machine's API server has been told to stop, and does not say that it serves.
pub fn has_stood_down(pass: &Pass<'_>, machine: &Machine) -> bool {
    machine.annotations().contains_key(keys::STANDING_DOWN) && !is_serving(pass, machine)
}
