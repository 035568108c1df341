//! What a store that was restored from a backup finds, before it is allowed to act.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockman_api::MachineId;

use crate::{Change, Snapshot, Waiting, facts, forecast};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Takeover {
    /// Machines whose instances run on.
    pub adopted: Vec<MachineId>,
    /// Machines whose instances have gone since the backup.
    pub missing: Vec<MachineId>,
    /// Instances that were made after the backup. They are left alone.
    pub unknown: Vec<MachineId>,
    /// What the restored objects still ask for.
    pub changes: Vec<Change>,
}

pub fn takeover(snapshot: &Snapshot, now: Timestamp) -> Result<Takeover, Waiting> {
    for site in snapshot.sites.keys() {
        snapshot.inventory(site)?;
    }
    let instances =
        snapshot.inventories.values().flat_map(|inventory| inventory.instances.values().flatten());
    let found: BTreeSet<&MachineId> = instances
        .filter(|instance| instance.owner.store.id == snapshot.store.id)
        .map(|instance| &instance.owner.machine)
        .collect();
    let machines = snapshot.scopes.values().flat_map(|scope| scope.machines.values());
    let made = machines
        .filter(|machine| facts::is_ours(machine))
        .filter(|machine| machine.spec.provider_id.is_some() || found.contains(&&machine.id()));
    let (adopted, missing): (Vec<_>, Vec<_>) =
        made.map(|machine| machine.id()).partition(|id| found.contains(&id));
    let unknown = found.difference(&adopted.iter().collect()).map(|id| (*id).clone()).collect();

    let mut changes = Vec::new();
    for cluster in snapshot.scopes.values().filter_map(|scope| scope.cluster()) {
        // Nothing happens in a cluster that cannot be seen.
        changes.extend(forecast(snapshot, vec![cluster.clone().into()], now).machines);
    }
    Ok(Takeover { adopted, missing, unknown, changes })
}
