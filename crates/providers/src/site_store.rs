//! What providers need of the store.

use async_trait::async_trait;
use stockman_api::{Claims, StringMap};

use crate::Result;

#[async_trait]
pub trait SiteStore: Send + Sync {
    /// The entries of a Secret in `stockman-system`. Fails with `Denied` if there is no such Secret.
    async fn secret(&self, name: &str) -> Result<StringMap>;

    /// Edits a Site's claims with a compare-and-swap, and returns them as they are afterwards.
    /// `edit` runs again after each conflict.
    async fn claims(
        &self,
        site: &str,
        edit: &(dyn for<'c> Fn(&'c mut Claims) + Sync),
    ) -> Result<Claims>;
}
