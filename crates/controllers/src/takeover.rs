//! A restored store takes over the machines of the one that it is a copy of.

use std::sync::Arc;

use stockman_api::Fault;

use crate::{Fleet, store};

impl Fleet {
    pub async fn confirm_takeover(self: &Arc<Self>) -> Result<(), Fault> {
        store::unpause(&self.store).await.map_err(Fault::transient)?;
        self.state().snapshot.paused = false;
        self.assignments.send_replace(());
        self.wake_all();
        Ok(())
    }

    /// Brings every instance of an earlier epoch into this one, so that those with no Machine are swept.
    pub async fn claim_all_instances(&self) -> Result<(), Fault> {
        let snapshot = self.state().snapshot.clone();
        snapshot.hold().map_or(Ok(()), |hold| Err(Fault::transient(hold)))?;
        for (site, inventory) in &snapshot.inventories {
            let instances = inventory.instances.values().flatten();
            for instance in instances.filter(|i| snapshot.store.succeeds(&i.owner.store)) {
                let (site, provider) = self.provider(site)?;
                provider.retag(&site, instance, snapshot.store.clone()).await?;
            }
        }
        Ok(())
    }
}
