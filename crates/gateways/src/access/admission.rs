//! Admits a tenant to a Site, at the operator's word.

use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::{Site, Tenant};

use crate::{audit, failure::Result, gateway::Gateway};

#[derive(Serialize, Deserialize)]
pub struct Admission {
    pub tenant: String,
    pub site: String,
}

impl Gateway {
    /// A Site with no list of tenants gets none, since that would shut out all others.
    pub async fn admit(&self, Admission { tenant: name, site }: Admission) -> Result<()> {
        self.offer().site(&site)?;
        let _turn = self.turn(&name).await?;
        let sites = Api::<Site>::all(self.view.store.clone());
        let tenants = Api::<Tenant>::all(self.view.store.clone());
        let (site, tenant) = (sites.get(&site).await?, tenants.get(&name).await?);
        if site.admits(&name, Some(&tenant.spec)) {
            return Ok(());
        }
        let params = PatchParams::default();
        if let Some(listed) = &site.spec.tenants {
            let patch =
                patch_of(&site, json!({ "tenants": ([listed.clone(), vec![name]].concat()) }));
            let stored = sites.patch(&site.name_any(), &params, &patch).await?;
            audit::note(audit::Change::between(Some(&site), &stored));
            self.view.wrote(stored.into());
        } else {
            let named = [tenant.spec.sites.clone(), vec![site.name_any()]].concat();
            let patch = patch_of(&tenant, json!({ "sites": named }));
            let stored = tenants.patch(&name, &params, &patch).await?;
            audit::note(audit::Change::between(Some(&tenant), &stored));
            self.view.wrote(stored.into());
        }
        Ok(())
    }
}

/// It holds only if the object is still as it was read, so no other edit of the list is lost.
fn patch_of(object: &impl ResourceExt, spec: Value) -> Patch<Value> {
    let metadata = json!({ "resourceVersion": object.resource_version() });
    Patch::Merge(json!({ "metadata": metadata, "spec": spec }))
}
