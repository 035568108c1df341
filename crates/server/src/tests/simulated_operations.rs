//! Stands in for the controllers. Most operations fail, and say what they were asked.

use async_trait::async_trait;
use stockman_api::{
    AddonObject, BackupName, BackupPolicy, BackupRef, Fault, Instance, Machine, Version,
    agent::{Identity, LogChunk, LogRequest},
};
use stockman_state::{
    AddonDryRun, ClusterDraft, ClusterOperations, Finding, NewCluster, Operations, VolumeNote,
    VolumeQuery,
};

pub struct SimulatedOperations;

#[async_trait]
impl ClusterOperations for SimulatedOperations {
    async fn console_log(&self, _: &str, _: &Instance, _: &LogRequest) -> Result<LogChunk, Fault> {
        Ok(LogChunk { text: "from the console".into(), end: 0 })
    }

    async fn back_up(
        &self,
        _: &BackupPolicy,
        _: String,
        namespace: Option<&str>,
    ) -> Result<BackupName, Fault> {
        Err(Fault::transient(format!("back up {namespace:?}")))
    }

    async fn check_restore(&self, namespace: &str, _: &BackupRef) -> Result<Version, Fault> {
        Err(Fault::invalid(format!("check {namespace}")))
    }

    async fn volume_fates(&self, _: &VolumeQuery) -> Result<Vec<VolumeNote>, Fault> {
        Err(Fault::invalid("volumes"))
    }

    async fn draft_cluster(&self, _: &NewCluster) -> Result<ClusterDraft, Fault> {
        Err(Fault::invalid("draft"))
    }

    async fn create_from_backup(&self, _: &NewCluster) -> Result<(), Fault> {
        Err(Fault::invalid("create"))
    }
}

#[async_trait]
impl Operations for SimulatedOperations {
    async fn instances(&self) -> Result<Vec<Instance>, Fault> {
        Err(Fault::transient("instances"))
    }

    async fn check_site(&self, name: &str) -> Result<Vec<Finding>, Fault> {
        Err(Fault::transient(format!("check {name}")))
    }

    async fn check_adoption(&self, _: &Machine) -> Finding {
        Finding { subject: "adoption".into(), ok: false, message: "simulated".into() }
    }

    async fn render_addon(&self, _: AddonDryRun) -> Result<Vec<AddonObject>, Fault> {
        Err(Fault::invalid("render"))
    }

    async fn pods_asking_to_stay(
        &self,
        _: &str,
    ) -> Result<std::collections::BTreeMap<String, Vec<stockman_planner::Pod>>, Fault> {
        Ok(Default::default())
    }

    async fn survey_upgrade(
        &self,
        _: &str,
        _: &stockman_planner::UpgradeQuery,
    ) -> Result<stockman_planner::UpgradeFindings, Fault> {
        Err(Fault::transient("it is simulated"))
    }

    async fn list_backups(&self, _: &BackupPolicy) -> Result<Vec<BackupName>, Fault> {
        Err(Fault::transient("list"))
    }

    async fn verify_backup(&self, _: &BackupRef) -> Result<usize, Fault> {
        Err(Fault::invalid("verify"))
    }

    async fn cluster_in_backup(&self, _: &BackupRef) -> Result<Option<String>, Fault> {
        Err(Fault::invalid("owner"))
    }

    async fn confirm_takeover(&self) -> Result<(), Fault> {
        Err(Fault::transient("confirm"))
    }

    async fn claim_all_instances(&self) -> Result<(), Fault> {
        Err(Fault::transient("claim"))
    }

    async fn sign_in_cluster(&self, _: &str, _: Identity, _: &str) -> Result<String, Fault> {
        Ok("signed by the cluster".into())
    }

    fn metrics(&self) -> Result<String, Fault> {
        Ok("simulated metrics".into())
    }
}
