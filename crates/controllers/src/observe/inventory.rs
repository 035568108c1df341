//! Each Site's instances: one listing a Site.

use std::{sync::Arc, time::Duration};

use stockman_api::{Fault, Instance};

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
            let changed = fleet.state().listed(&site, listing);
            if changed {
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

impl Fleet {
    /// This store's instances on every Site, from fresh listings.
    pub async fn instances(&self) -> Result<Vec<Instance>, Fault> {
        let (sites, store) = {
            let snapshot = &self.state().snapshot;
            snapshot.hold().map_or(Ok(()), |hold| Err(Fault::transient(hold)))?;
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
