//! What providers have said of each Site's instances.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use stockman_api::{Fault, Instance, MachineId, ScopeKey, StoreIdentity};
use stockman_planner::{Absence, ByMachine, Inventory};

use crate::state::State;

impl State {
    /// Takes in a listing with the cloud account that it is of, and wakes the namespaces for which
    /// anything has changed. A listing that failed leaves the last one in place, marked as unsure.
    pub fn listed(&self, site: &str, listing: Result<(Option<String>, Vec<Instance>), Fault>) {
        let listing = listing.map(|(account, instances)| (account, by_machine(instances)));
        let mut changed = BTreeSet::new();
        let concerns_all = self.update_unscoped(|fleet| {
            if !fleet.sites.contains_key(site) {
                return false;
            }
            let overall =
                |inventory: &Inventory| (inventory.error.clone(), inventory.has_later_epoch);
            let before = fleet.inventories.get(site).map(overall);
            let inventory = fleet.inventories.get_or_default(site.to_owned());
            inventory.error = listing.as_ref().err().map(ToString::to_string);
            inventory.account = None;
            if let Ok((account, instances)) = listing {
                changed = owners_of_differences(&inventory.instances, &instances);
                inventory.account = account;
                inventory.has_later_epoch =
                    has_later_epoch(instances.values().flatten(), &fleet.store);
                let shows_server =
                    |uid: &_| instances.get(uid).into_iter().flatten().any(Instance::has_server);
                inventory.absent.retain(|uid, _| !shows_server(uid));
                inventory.instances = instances;
            }
            before != Some(overall(inventory))
        });
        if concerns_all {
            self.wake_all_planners();
        }
        for scope in changed {
            self.wake_loop(&scope);
        }
    }

    /// Takes in what a Site's machines share with the manager's host.
    pub fn saw_shared_host(&self, site: &str, host: Option<stockman_api::SharedHost>) {
        let is_known = |inventory: &Inventory| inventory.shared_host == host;
        if self.unscoped().inventories.get(site).is_none_or(is_known) {
            return;
        }
        self.update_unscoped(|fleet| {
            if let Some(inventory) = fleet.inventories.get_mut(site) {
                inventory.shared_host = host;
            }
        });
        self.wake_all_planners();
    }

    /// Takes in a direct look-up, which is the only way in which an instance comes to count as absent.
    pub fn looked_up(&self, site: &str, machine: &MachineId, found: Vec<Instance>, now: Timestamp) {
        // The Machine is read under the same lock, so that no absence outlives its removal.
        let fleet = &mut *self.fleet.write();
        let cell = fleet.clusters.get_mut(&machine.namespace);
        let stored = cell.and_then(|cell| cell.state.get_mut().scope.machine(machine));
        let store = &fleet.unscoped.store;
        let Some(inventory) = fleet.unscoped.inventories.get_mut(site) else { return };
        let is_absent = !found
            .iter()
            .any(|instance| instance.owner.store.id == store.id && instance.has_server());
        if let Some(stored) = stored.filter(|_| is_absent) {
            let before = inventory.absent.get(&machine.uid);
            let absence = Absence {
                since: before.map_or(now, |before| before.since.min(now)),
                confirmed: now,
                // A cloud may take away every spot machine at once.
                is_unexpected: stored.spec.provider_id.is_some()
                    && stored.resolved_spec().is_none_or(|resolved| !resolved.spot)
                    && stored.metadata.deletion_timestamp.is_none(),
                follows_deletion: before.is_some_and(|before| before.follows_deletion),
            };
            inventory.absent.insert(machine.uid.clone(), absence);
        } else {
            inventory.absent.remove(&machine.uid);
        }
        inventory.has_later_epoch |= has_later_epoch(&found, store);
        if found.is_empty() {
            inventory.instances.remove(&machine.uid);
        } else {
            inventory.instances.insert(machine.uid.clone(), found);
        }
    }

    /// Notes that the provider has confirmed the deletion of an instance of that Machine.
    pub fn deleted(&self, site: &str, machine: &MachineId) {
        self.update_unscoped(|fleet| {
            let inventory = fleet.inventories.get_mut(site);
            if let Some(absence) = inventory.and_then(|found| found.absent.get_mut(&machine.uid)) {
                absence.follows_deletion = true;
            }
        });
    }
}

fn by_machine(listed: Vec<Instance>) -> ByMachine<Vec<Instance>> {
    let mut instances = BTreeMap::new();
    for instance in listed {
        let uid = instance.owner.machine.uid.clone();
        instances.entry(uid).or_insert_with(|| Vec::with_capacity(1)).push(instance);
    }
    instances.into_iter().collect()
}

/// With the global scope, which looks for instances that have no Machine.
fn owners_of_differences(
    old: &ByMachine<Vec<Instance>>,
    new: &ByMachine<Vec<Instance>>,
) -> BTreeSet<ScopeKey> {
    if old == new {
        return BTreeSet::new();
    }
    let mut scopes = BTreeSet::from([ScopeKey::Global]);
    for (one, other) in [(old, new), (new, old)] {
        for (uid, instances) in one {
            if other.get(uid) != Some(instances) {
                let owners = instances.iter().map(|instance| &instance.owner.machine);
                scopes.extend(owners.map(|machine| ScopeKey::namespaced(&machine.namespace)));
            }
        }
    }
    scopes
}

fn has_later_epoch<'a>(
    instances: impl IntoIterator<Item = &'a Instance>,
    store: &StoreIdentity,
) -> bool {
    instances.into_iter().any(|instance| instance.owner.store.succeeds(store))
}
