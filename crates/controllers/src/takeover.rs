//! A restored store takes over the machines of the one that it is a copy of.

use std::sync::Arc;

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use stockman_api::{Fault, Site, keys};

use crate::{Fleet, fault, store};

impl Fleet {
    pub async fn confirm_takeover(self: &Arc<Self>) -> Result<(), Fault> {
        store::unpause(&self.store).await.map_err(Fault::transient)?;
        self.state().snapshot.paused = false;
        self.node_configs.send_replace(());
        self.wake_all();
        Ok(())
    }

    /// For `down` and `--delete-unknown`, by which a person asks for every instance that has no
    /// Machine to be destroyed, whatever it holds. Those of an earlier epoch are brought into this one.
    pub async fn claim_all_instances(&self) -> Result<(), Fault> {
        let snapshot = self.state().snapshot.clone();
        snapshot.hold().map_or(Ok(()), |hold| Err(Fault::transient(hold)))?;
        for (name, inventory) in &snapshot.inventories {
            let mut unclaimed = Vec::new();
            let instances = inventory.instances.values().flatten();
            for instance in instances.filter(|found| found.owner.store.id == snapshot.store.id) {
                if snapshot.store.succeeds(&instance.owner.store) {
                    let (site, provider) = self.provider(name)?;
                    provider.retag(&site, instance, snapshot.store.clone()).await?;
                }
                let id = &instance.owner.machine;
                let scope = snapshot.scopes.get(&id.namespace);
                if scope
                    .and_then(|scope| scope.machines.get(&id.name))
                    .is_none_or(|own| own.id() != *id)
                {
                    unclaimed.push(id.uid.as_str());
                }
            }
            if !unclaimed.is_empty() {
                let asked = json!({ "metadata": { "annotations": { keys::DISCARD_INSTANCES: unclaimed.join(",") } } });
                let sites = Api::<Site>::all(self.store.clone());
                sites
                    .patch(name, &PatchParams::default(), &Patch::Merge(asked))
                    .await
                    .map_err(fault)?;
            }
        }
        Ok(())
    }
}
