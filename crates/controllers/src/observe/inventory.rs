//! Each Site's instances: one listing a Site, and a direct look-up after each change.

use std::{sync::Arc, time::Duration};

use stockman_api::{Fault, Instance, MachineId};
use stockman_planner::ByUid;

use crate::Fleet;

const EVERY: Duration = Duration::from_secs(2);

pub async fn follow(fleet: Arc<Fleet>) {
    loop {
        // A Site is listed once some home has claimed it.
        let claimed =
            |(name, site): (&String, &stockman_api::Site)| site.home().map(|_| name.clone());
        let sites: Vec<String> = fleet.state().snapshot.sites.iter().filter_map(claimed).collect();
        for site in sites {
            let listing = list(&fleet, &site).await;
            if record(&fleet, site, listing) {
                fleet.wake_all();
            }
        }
        tokio::time::timeout(EVERY, fleet.sites_changed.notified()).await.ok();
    }
}

async fn list(fleet: &Fleet, site: &str) -> Result<Vec<Instance>, Fault> {
    let (site, provider) = fleet.provider(site)?;
    provider.list(&site).await
}

/// True when anything changed.
fn record(fleet: &Fleet, site: String, listing: Result<Vec<Instance>, Fault>) -> bool {
    let snapshot = &mut fleet.state().snapshot;
    if !snapshot.sites.contains_key(&site) {
        return false;
    }
    let first = !snapshot.inventories.contains_key(&site);
    let inventory = snapshot.inventories.entry(site).or_default();
    let error = listing.as_ref().err().map(ToString::to_string);
    let mut changed = std::mem::replace(&mut inventory.error, error.clone()) != error;
    if let Ok(listed) = listing {
        let mut instances: ByUid<Vec<Instance>> = ByUid::new();
        for instance in listed {
            inventory.absent.remove(&instance.owner.machine.uid);
            instances.entry(instance.owner.machine.uid.clone()).or_default().push(instance);
        }
        changed |= inventory.instances != instances;
        inventory.instances = instances;
    }
    first || changed
}

/// The only way in which an instance comes to count as absent.
pub async fn look_up(fleet: &Fleet, site_name: &str, machine: &MachineId) -> Result<(), Fault> {
    let (site, provider) = fleet.provider(site_name)?;
    let found = provider.look_up(&site, machine).await?;
    let snapshot = &mut fleet.state().snapshot;
    let stored =
        snapshot.scopes.get(&machine.namespace).and_then(|scope| scope.machines.get(&machine.name));
    let asked_about = stored.is_some_and(|stored| stored.id() == *machine);
    let Some(inventory) = snapshot.inventories.get_mut(site_name) else { return Ok(()) };
    if asked_about && found.iter().all(|instance| instance.owner.store != snapshot.store) {
        inventory.absent.insert(machine.uid.clone());
    } else {
        inventory.absent.remove(&machine.uid);
    }
    if found.is_empty() {
        inventory.instances.remove(&machine.uid);
    } else {
        inventory.instances.insert(machine.uid.clone(), found);
    }
    Ok(())
}

impl Fleet {
    /// This store's instances on every Site, from fresh listings.
    pub async fn instances(&self) -> Result<Vec<Instance>, Fault> {
        let (sites, store) = {
            let snapshot = &self.state().snapshot;
            let claimed = snapshot.sites.iter().filter(|(_, site)| site.home().is_some());
            (claimed.map(|(name, _)| name.clone()).collect::<Vec<_>>(), snapshot.store.id.clone())
        };
        let mut all = Vec::new();
        for site in sites {
            let unseen = |fault| Fault::transient(format!("cannot see Site {site}: {fault}"));
            all.extend(list(self, &site).await.map_err(unseen)?);
        }
        all.retain(|instance| instance.owner.store.id == store);
        Ok(all)
    }
}
