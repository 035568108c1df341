//! What providers read from the store and keep in it.

use async_trait::async_trait;
use kube::{Api, Client, api::PostParams};
use stockman_api::{Fault, FaultKind, Site, SiteStatus, StringMap, keys};
use stockman_providers::SiteStore;
use stockman_store::{request_fault, secret_files, system_secrets};

pub struct StoredSites(pub Client);

#[async_trait]
impl SiteStore for StoredSites {
    async fn secret(&self, name: &str) -> Result<StringMap, Fault> {
        let secrets = system_secrets(&self.0);
        let absent =
            || format!("there is no Secret {name} in {}; create it", keys::SYSTEM_NAMESPACE);
        let found = secrets.get_opt(name).await.map_err(request_fault)?;
        found.as_ref().map(secret_files).ok_or_else(|| Fault::new(FaultKind::Denied, absent()))
    }

    async fn status(
        &self,
        site: &str,
        edit: &(dyn for<'s> Fn(&'s mut SiteStatus) + Sync),
    ) -> Result<SiteStatus, Fault> {
        let sites = Api::<Site>::all(self.0.clone());
        loop {
            let mut stored = sites.get(site).await.map_err(Fault::transient)?;
            let status = stored.status.get_or_insert_default();
            let before = status.clone();
            edit(status);
            let after = status.clone();
            if after == before {
                return Ok(after);
            }
            match sites.replace_status(site, &PostParams::default(), &stored).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                written => return written.map(|_| after).map_err(Fault::transient),
            }
        }
    }
}
