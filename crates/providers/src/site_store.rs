//! What providers need of the store.

use async_trait::async_trait;
use stockman_api::{Claims, SiteStatus, StringMap};

use crate::Result;

#[async_trait]
pub trait SiteStore: Send + Sync {
    /// The entries of a Secret in `stockman-system`. Fails with `Denied` if there is no such Secret.
    async fn secret(&self, name: &str) -> Result<StringMap>;

    /// Edits a Site's status with a compare-and-swap, and returns it as it is afterwards. `edit`
    /// runs again after each conflict.
    async fn status(
        &self,
        site: &str,
        edit: &(dyn for<'s> Fn(&'s mut SiteStatus) + Sync),
    ) -> Result<SiteStatus>;

    /// Does the same for its claims alone.
    async fn claims(
        &self,
        site: &str,
        edit: &(dyn for<'c> Fn(&'c mut Claims) + Sync),
    ) -> Result<Claims> {
        Ok(self.status(site, &|status| edit(&mut status.claims)).await?.claims)
    }
}
