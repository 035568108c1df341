//! Makes, edits and removes one resource. SECA has no operations to follow: a write is accepted at
//! once, and the resource's `status.state` tells the rest.

use std::time::Duration;

use stockman_api::Fault;

use super::{
    api::{Api, Written},
    messages::{Document, Resource, State},
    paths::Kind,
    refusals,
};
use crate::{Result, cloud::wait};

/// A cloud tries again by itself after a passing error, so one counts only if it lasts this long.
pub const CLOUD_RETRIES_FOR: Duration = Duration::from_secs(20);

impl Api {
    pub async fn find(&self, kind: Kind, name: &str) -> Result<Option<Resource>> {
        self.get(&self.path(kind, name)).await
    }

    /// Fails if it is absent, or is being deleted.
    pub async fn existing(&self, kind: Kind, name: &str) -> Result<Resource> {
        let found = self.find(kind, name).await?.filter(|found| !found.is_deleting());
        found.ok_or_else(|| Fault::transient(format!("{kind} {name} has been deleted")))
    }

    /// Waits until the cloud has done its work on it, well or badly.
    pub async fn settled(&self, kind: Kind, name: &str) -> Result<Resource> {
        wait(|| async { Ok(Some(self.existing(kind, name).await?).filter(|now| !now.is_busy())) })
            .await
    }

    pub async fn active(&self, kind: Kind, name: &str) -> Result<Resource> {
        let mut resource = self.settled(kind, name).await?;
        if resource.status.state == State::Error {
            tokio::time::sleep(CLOUD_RETRIES_FOR).await;
            resource = self.settled(kind, name).await?;
        }
        match resource.status.state {
            State::Error => Err(refusals::of_state(kind, &resource)),
            _ => Ok(resource),
        }
    }

    /// SECA has no write that fails if the name is taken, so the caller must have found it free.
    pub async fn make(&self, kind: Kind, name: &str, document: &Document) -> Result<()> {
        match self.put(&self.path(kind, name), document, None).await? {
            Written::Conflict(fault) => Err(fault),
            Written::Accepted | Written::Outdated => Ok(()),
        }
    }

    /// Writes back what `change` makes of the resource, unless that is what it holds already. If
    /// somebody else writes meanwhile, it starts again, so `change` must give the same result twice.
    pub async fn edit(
        &self,
        kind: Kind,
        name: &str,
        change: impl Fn(&Resource) -> Result<Document>,
    ) -> Result<()> {
        wait(|| async {
            let present = self.existing(kind, name).await?;
            let wanted = change(&present)?;
            if wanted == present.document {
                return Ok(Some(()));
            }
            let version = present.metadata.resource_version;
            match self.put(&self.path(kind, name), &wanted, version).await? {
                Written::Accepted => Ok(Some(())),
                Written::Conflict(fault) if !present.is_busy() => Err(fault),
                Written::Conflict(_) | Written::Outdated => Ok(None),
            }
        })
        .await
    }

    /// Returns once it is gone, or once `may_delete` says that it is not the caller's. The deletion
    /// holds only for the version that `may_delete` saw.
    pub async fn remove(
        &self,
        kind: Kind,
        name: &str,
        may_delete: impl Fn(&Resource) -> Result<bool>,
    ) -> Result<()> {
        wait(|| async {
            let Some(present) = self.find(kind, name).await? else { return Ok(Some(())) };
            if !may_delete(&present)? {
                return Ok(Some(()));
            }
            if present.is_deleting() {
                return Ok(None);
            }
            match self.delete(&self.path(kind, name), present.metadata.resource_version).await? {
                Written::Conflict(fault) if !present.is_busy() => Err(fault),
                _ => Ok(None),
            }
        })
        .await
    }
}
