//! Hands each operation to the code that carries it out.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use stockman_api::{
    AddonObject, BackupName, BackupPolicy, BackupRef, Fault, Instance, Machine, Version,
    agent::{Identity, LogChunk, LogRequest},
};
use stockman_planner::{Pod, UpgradeFindings, UpgradeQuery};
use stockman_state::{
    AddonDryRun, ClusterDraft, ClusterOperations, Finding, NewCluster, Operations, VolumeNote,
    VolumeQuery,
};

use super::{sites, takeover};
use crate::{
    act::{
        addon_trial,
        backups::{destinations, new_cluster, restore, take, verify, volume_fates},
        pods, upgrade_survey,
    },
    context::Context,
    external,
};

pub struct ControllerOperations(pub Arc<Context>);

#[async_trait]
impl ClusterOperations for ControllerOperations {
    async fn console_log(
        &self,
        site: &str,
        instance: &Instance,
        request: &LogRequest,
    ) -> Result<LogChunk, Fault> {
        let provider = self.0.provider(site).await?;
        provider.console(instance, request).await
    }

    async fn back_up(
        &self,
        policy: &BackupPolicy,
        folder: String,
        namespace: Option<&str>,
    ) -> Result<BackupName, Fault> {
        let namespace = namespace.map(str::to_owned);
        let order = take::Order { policy: policy.clone(), folder, namespace, before: None };
        Ok(take::take(&self.0, order).await?.0)
    }

    async fn check_restore(&self, namespace: &str, source: &BackupRef) -> Result<Version, Fault> {
        restore::check(&self.0, namespace, source).await
    }

    async fn volume_fates(&self, query: &VolumeQuery) -> Result<Vec<VolumeNote>, Fault> {
        volume_fates::list(&self.0, query).await
    }

    async fn draft_cluster(&self, asked: &NewCluster) -> Result<ClusterDraft, Fault> {
        new_cluster::draft(&self.0, asked).await
    }

    async fn create_from_backup(&self, asked: &NewCluster) -> Result<(), Fault> {
        new_cluster::create(&self.0, asked).await
    }
}

#[async_trait]
impl Operations for ControllerOperations {
    async fn instances(&self) -> Result<Vec<Instance>, Fault> {
        takeover::own_instances(&self.0).await
    }

    async fn check_site(&self, name: &str) -> Result<Vec<Finding>, Fault> {
        sites::check(&self.0, name).await
    }

    async fn check_adoption(&self, machine: &Machine) -> Finding {
        sites::check_adoption(&self.0, machine).await
    }

    async fn render_addon(&self, dry_run: AddonDryRun) -> Result<Vec<AddonObject>, Fault> {
        addon_trial::dry_run(&self.0, dry_run).await
    }

    async fn pods_asking_to_stay(
        &self,
        namespace: &str,
    ) -> Result<BTreeMap<String, Vec<Pod>>, Fault> {
        pods::asking_to_stay(&self.0.cluster_client(namespace)?).await
    }

    async fn survey_upgrade(
        &self,
        namespace: &str,
        query: &UpgradeQuery,
    ) -> Result<UpgradeFindings, Fault> {
        upgrade_survey::look(&self.0, namespace, query).await
    }

    async fn list_backups(&self, policy: &BackupPolicy) -> Result<Vec<BackupName>, Fault> {
        destinations::list(&self.0, policy).await
    }

    async fn verify_backup(&self, source: &BackupRef) -> Result<usize, Fault> {
        verify::verify(&self.0, source).await?.map_err(Fault::invalid)
    }

    async fn cluster_in_backup(&self, source: &BackupRef) -> Result<Option<String>, Fault> {
        restore::cluster_in(&self.0, source).await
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
