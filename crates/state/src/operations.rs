//! What the server may ask of the controllers, which it does not link.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stockman_api::{
    Addon, AddonObject, BackupName, BackupPolicy, BackupRef, Fault, Instance, Machine, Source,
    SourceData, Version,
    agent::{Identity, LogChunk, LogRequest},
};
use stockman_planner::{Pod, UpgradeFindings, UpgradeQuery};

use crate::recovery::{ClusterDraft, NewCluster, VolumeNote, VolumeQuery};

/// One line of `site check`, or of the plan of `adopt`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub subject: String,
    pub ok: bool,
    pub message: String,
}

/// An add-on to try before it is applied.
#[derive(Serialize, Deserialize)]
pub struct AddonDryRun {
    pub namespace: String,
    pub version: Version,
    pub addon: Addon,
    /// The cluster's other add-ons, which may define APIs that this one needs.
    pub others: Vec<Addon>,
    /// Those that are applied with it. Any other is read from the store.
    pub sources: Vec<(Source, SourceData)>,
}

/// The operations that the console offers to tenants too.
#[async_trait]
pub trait ClusterOperations: Send + Sync {
    /// Asks the provider what a machine has logged, for when its agent cannot say.
    async fn console_log(
        &self,
        site: &str,
        instance: &Instance,
        request: &LogRequest,
    ) -> Result<LogChunk, Fault>;

    /// Backs up the namespace's cluster, or else the store.
    async fn back_up(
        &self,
        policy: &BackupPolicy,
        folder: String,
        namespace: Option<&str>,
    ) -> Result<BackupName, Fault>;

    /// Reads the whole backup, and refuses one that is damaged, does not fit, or is not that
    /// namespace's cluster's. Returns the release that it was taken at.
    async fn check_restore(&self, namespace: &str, source: &BackupRef) -> Result<Version, Fault>;

    /// Says what a restore would do with each volume.
    async fn volume_fates(&self, query: &VolumeQuery) -> Result<Vec<VolumeNote>, Fault>;

    /// Reads the whole backup, and refuses what could not come up. It changes nothing.
    async fn draft_cluster(&self, asked: &NewCluster) -> Result<ClusterDraft, Fault>;

    /// Stores the Cluster of that draft. The planner does the rest.
    async fn create_from_backup(&self, asked: &NewCluster) -> Result<(), Fault>;
}

/// Requests whose answer a person or an agent waits for, and that need more than the state.
#[async_trait]
pub trait Operations: ClusterOperations {
    /// Returns this store's instances on every Site, from fresh listings.
    async fn instances(&self) -> Result<Vec<Instance>, Fault>;

    /// Tries all that the Site offers, and makes nothing.
    async fn check_site(&self, name: &str) -> Result<Vec<Finding>, Fault>;

    /// Says what adopting the Machine would take over, and changes nothing.
    async fn check_adoption(&self, machine: &Machine) -> Finding;

    /// Renders an add-on against the APIs that its cluster will have, and returns its objects.
    async fn render_addon(&self, dry_run: AddonDryRun) -> Result<Vec<AddonObject>, Fault>;

    /// Returns the cluster's pods that ask not to be disrupted, by their Node's name.
    async fn pods_asking_to_stay(
        &self,
        namespace: &str,
    ) -> Result<BTreeMap<String, Vec<Pod>>, Fault>;

    /// Looks inside that namespace's cluster for what would be in the way of an upgrade.
    async fn survey_upgrade(
        &self,
        namespace: &str,
        query: &UpgradeQuery,
    ) -> Result<UpgradeFindings, Fault>;

    async fn list_backups(&self, policy: &BackupPolicy) -> Result<Vec<BackupName>, Fault>;

    /// Returns how many volumes it holds. Fails if it cannot be restored.
    async fn verify_backup(&self, source: &BackupRef) -> Result<usize, Fault>;

    /// Returns the name of the cluster that it was taken of, or `None` for the store's.
    async fn cluster_in_backup(&self, source: &BackupRef) -> Result<Option<String>, Fault>;

    /// Lets a restored store act.
    async fn confirm_takeover(&self) -> Result<(), Fault>;

    /// For `down` and `--delete-unknown`, by which a person asks for every instance that has no
    /// Machine to be destroyed, whatever it holds.
    async fn claim_all_instances(&self) -> Result<(), Fault>;

    /// Has a cluster that somebody else runs sign a request, which the caller has checked.
    async fn sign_in_cluster(
        &self,
        namespace: &str,
        identity: Identity,
        request: &str,
    ) -> Result<String, Fault>;

    /// In the OpenMetrics text format.
    fn metrics(&self) -> Result<String, Fault>;
}
