//! Each Site's instances: one listing a Site.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use stockman_api::{Fault, Instance, Site};
use tokio_util::task::AbortOnDropHandle;

use crate::Fleet;

const ON_THIS_HOST: Duration = Duration::from_secs(2);
const PER_INSTANCE: Duration = Duration::from_millis(2);
const IN_A_CLOUD: Duration = Duration::from_secs(10);

/// Each Site has a loop of its own, so that a slow cloud holds up no other. An edit starts it afresh.
pub async fn follow(fleet: Arc<Fleet>) {
    let (mut changes, mut loops) = (fleet.sites_changed.subscribe(), BTreeMap::new());
    loop {
        // A Site is listed once some home has claimed it.
        let claimed = |(name, site): (&String, &Site)| {
            let every = if site.spec.provider.is_remote() { IN_A_CLOUD } else { ON_THIS_HOST };
            site.home().map(|_| {
                ((name.clone(), site.metadata.uid.clone(), site.metadata.generation), every)
            })
        };
        let wanted: BTreeMap<_, _> =
            fleet.state().snapshot.sites.iter().filter_map(claimed).collect();
        loops.retain(|key, _| wanted.contains_key(key));
        for (key, every) in wanted {
            let (fleet, site) = (fleet.clone(), key.0.clone());
            loops.entry(key).or_insert_with(|| {
                let start = move || keep_listing(fleet.clone(), site.clone(), every);
                AbortOnDropHandle::new(stockman_tasks::supervise("lists a Site", start))
            });
        }
        changes.changed().await.ok();
    }
}

async fn keep_listing(fleet: Arc<Fleet>, site: String, every: Duration) {
    loop {
        // A panic on what a provider answers must not leave the last listing to pass for the present.
        let listed = stockman_tasks::catch(list(&fleet, &site)).await;
        let (account, listing) = match listed.unwrap_or_else(|| Err(crate::panicked())) {
            Ok((account, instances)) => (account, Ok(instances)),
            Err(fault) => (None, Err(fault)),
        };
        // Thousands of instances are listed less often, so that a fleet at rest costs little.
        let size = listing.as_ref().map_or(0, Vec::len).try_into().unwrap_or(u32::MAX);
        let pause = (PER_INSTANCE * size).clamp(every, IN_A_CLOUD);
        let changed = {
            let mut state = fleet.state();
            let changed = state.listed(&site, listing);
            state
                .snapshot
                .inventories
                .get_mut(&site)
                .into_iter()
                .for_each(|own| own.account = account.clone());
            changed
        };
        changed.iter().for_each(|namespace| fleet.wake(namespace));
        tokio::time::sleep(pause).await;
    }
}

/// With the cloud account that they are in.
async fn list(fleet: &Fleet, site: &str) -> Result<(Option<String>, Vec<Instance>), Fault> {
    let (site, provider) = fleet.provider(site)?;
    Ok((provider.account(&site).await?, provider.list(&site).await?))
}

impl Fleet {
    /// This store's instances on every Site, from fresh listings.
    pub async fn instances(&self) -> Result<Vec<Instance>, Fault> {
        let (sites, store) = {
            let snapshot = &self.state().snapshot;
            snapshot.hold().map_or(Ok(()), |hold| Err(Fault::transient(hold)))?;
            let claimed = snapshot
                .sites
                .iter()
                .filter(|(_, site)| site.home().is_some() && !site.was_never_reached());
            (claimed.map(|(name, _)| name.clone()).collect::<Vec<_>>(), snapshot.store.id.clone())
        };
        let mut all = Vec::new();
        for site in sites {
            let unseen = |fault| Fault::transient(format!("cannot see Site {site}: {fault}"));
            all.extend(list(self, &site).await.map_err(unseen)?.1);
        }
        all.retain(|instance| instance.owner.store.id == store);
        Ok(all)
    }
}
