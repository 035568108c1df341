//! A persistent volume that lives on a machine's disk keeps that machine, unless the user waives it.

use stockman_api::{Machine, MachineUid};

use crate::{
    Outcome, Waiting,
    facts::{self, absence},
    local_volumes::is_waived,
    objects::Managed,
    pass::Pass,
};

/// The Cluster's status lists this many lost Machines. Most never return, so the oldest make way.
const MAX_RECORDED: usize = 1000;

/// Returns `Ok` if the Machine can go without losing a volume. It is asked before a Machine is
/// deleted, since that cannot be taken back, and again before its instance is.
pub fn may_go(pass: &Pass<'_>, machine: &Machine) -> Outcome {
    let has_node = machine.resolved_spec().is_some() && machine.node_name().is_some();
    if !has_node || pass.live_cluster().is_none() || is_waived(pass.scope, machine) {
        return Ok(());
    }
    pass.nodes()?;
    pass.scope.contents.as_ref().ok_or(Waiting::ListingVolumes)?;
    // Its disk went with its instance, and is on record in case that returns.
    if is_lost(pass, machine) && is_on_record(pass, machine) {
        return Ok(());
    }
    pass.local_volumes.loses(machine).map_or(Ok(()), Err)
}

fn is_lost(pass: &Pass<'_>, machine: &Machine) -> bool {
    absence::is_uncontradicted(pass, machine).is_ok()
}

pub fn is_on_record(pass: &Pass<'_>, machine: &Machine) -> bool {
    let status = pass.cluster.and_then(|cluster| cluster.status.as_ref());
    status.is_some_and(|status| {
        status.lost_with_volumes.iter().any(|uid| uid == machine.machine_uid())
    })
}

/// Notes each Machine whose instance is missing with a volume on its disk. The volume's object may
/// be deleted before the instance returns, and the sweep would then know nothing of it.
pub fn record_losses(pass: &Pass<'_>, recorded: &mut Vec<MachineUid>) {
    for machine in pass.scope.machines.values() {
        let uid = machine.machine_uid();
        if absence::of(pass, machine).is_some() {
            if pass.local_volumes.loses(machine).is_some()
                && !recorded.iter().any(|known| known == uid)
            {
                recorded.push(uid.clone());
            }
        } else if !recorded.is_empty() && !machine.is_deleting() && facts::is_ready(machine) {
            recorded.retain(|known| known != uid);
        }
    }
    recorded.drain(..recorded.len().saturating_sub(MAX_RECORDED));
}
