//! Hands each operation to the code that carries it out.

use std::sync::Arc;

use async_trait::async_trait;
use stockman_api::{
    AddonObject, BackupPolicy, Fault, Instance, Machine, Restore,
    agent::{Identity, LogChunk, LogRequest},
};
use stockman_backups::BackupName;
use stockman_state::{AddonDryRun, Finding, Operations};

use super::{sites, takeover};
use crate::{
    act::{addons, backups},
    context::Context,
    external,
};

pub struct ControllerOperations(pub Arc<Context>);

#[async_trait]
impl Operations for ControllerOperations {
    async fn instances(&self) -> Result<Vec<Instance>, Fault> {
        takeover::own_instances(&self.0).await
    }

    async fn console_log(
        &self,
        site: &str,
        instance: &Instance,
        request: &LogRequest,
    ) -> Result<LogChunk, Fault> {
        let provider = self.0.provider(site).await?;
        provider.console(instance, request).await
    }

    async fn check_site(&self, name: &str) -> Result<Vec<Finding>, Fault> {
        sites::check(&self.0, name).await
    }

    async fn check_adoption(&self, machine: &Machine) -> Finding {
        sites::check_adoption(&self.0, machine).await
    }

    async fn render_addon(&self, dry_run: AddonDryRun) -> Result<Vec<AddonObject>, Fault> {
        addons::dry_run(&self.0, dry_run).await
    }

    async fn list_backups(&self, policy: &BackupPolicy) -> Result<Vec<BackupName>, Fault> {
        backups::list(&self.0, policy).await
    }

    async fn back_up(
        &self,
        policy: &BackupPolicy,
        folder: String,
        namespace: Option<&str>,
    ) -> Result<BackupName, Fault> {
        backups::take(&self.0, policy, folder, namespace).await
    }

    async fn stage_backup(&self, namespace: &str, restore: &Restore) -> Result<(), Fault> {
        backups::stage(&self.0, namespace, restore).await
    }

    async fn confirm_takeover(&self) -> Result<(), Fault> {
        takeover::confirm(&self.0).await
    }

    async fn claim_all_instances(&self) -> Result<(), Fault> {
        takeover::claim_all_instances(&self.0).await
    }

    async fn sign_in_cluster(
        &self,
        namespace: &str,
        identity: Identity,
        request: &str,
    ) -> Result<String, Fault> {
        external::sign_in_cluster(&self.0, namespace, identity, request).await
    }

    fn metrics(&self) -> Result<String, Fault> {
        self.0.metrics.encode(&self.0.state.snapshot())
    }
}
