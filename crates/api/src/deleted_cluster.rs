//! DeletedCluster: a cluster that is gone, for as long as it can be brought back.

use std::net::Ipv4Addr;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BackupRef, Cluster, ClusterSpec, ClusterUid, Standing, StringMap, keys, schema};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "stockman.dev", version = "v1alpha1", kind = "DeletedCluster")]
#[kube(status = "Standing", derive = "PartialEq")]
#[kube(
    doc = "A deleted cluster that can be brought back, named after the folder of its backups. Stockman writes these. Deleting one erases the home's own backups of that cluster."
)]
#[kube(
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.name"),
    printcolumn(name = "In", type_ = "string", json_path = ".spec.namespace"),
    printcolumn(name = "Until", type_ = "string", json_path = ".spec.until"),
    printcolumn(name = "Backup", type_ = "string", json_path = ".spec.backup.backup")
)]
#[serde(rename_all = "camelCase")]
pub struct DeletedClusterSpec {
    pub namespace: String,
    pub name: String,
    pub site: String,
    /// Every uid that the Cluster has had, with the latest last.
    pub uids: Vec<ClusterUid>,
    /// Stockman's own labels and annotations on the Cluster, which say whose it was.
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pub labels: StringMap,
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pub annotations: StringMap,
    /// Its virtual addresses. Another cluster gets one only if it asks for it, or no other is free.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Ipv4Addr>,
    /// The backup that it comes back from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupRef>,
    /// That backup was taken while its workloads still ran, and a last one follows.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub preliminary: bool,
    /// The size of its backups under that policy.
    #[serde(default, rename = "sizeMiB")]
    #[schemars(range(max = i32::MAX))]
    pub size_mib: u32,
    pub until: Time,
    /// Its backups are to be erased now, under every policy.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub purge: bool,
}

impl DeletedCluster {
    /// How long a deletion, an upgrade, a rotation or a restore can be undone.
    pub const UNDO_PERIOD: SignedDuration = SignedDuration::from_hours(7 * 24);

    /// With no backup yet.
    pub fn of(cluster: &Cluster, folder: &str, until: Time) -> Self {
        // What a tenant sent is kept in an annotation too, and would make the record large.
        let own = |all: &StringMap| {
            let mut own = all.clone();
            own.retain(|key, value| key.starts_with("stockman.dev/") && value.len() <= 1024);
            own
        };
        let spec = DeletedClusterSpec {
            namespace: cluster.namespace().unwrap_or_default(),
            name: cluster.name_any(),
            site: cluster.spec.site.clone(),
            uids: cluster.uids().cloned().collect(),
            labels: own(cluster.labels()),
            annotations: own(cluster.annotations()),
            addresses: cluster.virtual_addresses().collect(),
            backup: None,
            preliminary: false,
            size_mib: 0,
            until,
            purge: false,
        };
        let mut record = Self::new(folder, spec);
        record.finalizers_mut().push(keys::FINALIZER.to_owned());
        record
    }

    pub fn folder(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn is_of(&self, cluster: &Cluster) -> bool {
        self.spec.uids.last() == Some(cluster.cluster_uid())
    }

    pub fn is_restorable(&self) -> bool {
        !self.spec.purge && self.metadata.deletion_timestamp.is_none() && self.spec.backup.is_some()
    }

    /// Enough of the Cluster to tell its name and its owner.
    pub fn outline(&self) -> Cluster {
        let spec = ClusterSpec { site: self.spec.site.clone(), ..ClusterSpec::default() };
        let mut cluster = Cluster::new(&self.spec.name, spec);
        cluster.metadata.namespace = Some(self.spec.namespace.clone());
        cluster.metadata.labels = Some(self.spec.labels.clone());
        cluster.metadata.annotations = Some(self.spec.annotations.clone());
        cluster
    }
}

/// What a Cluster's annotation `stockman.dev/deletion` says is to stay of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeletionMode {
    LastBackup,
    /// The latest backup that exists takes the place of a last one.
    LatestBackup,
    /// No backup is taken, and none is erased.
    NoBackup,
    /// No backup is taken, and all are erased.
    Purge,
}

impl Cluster {
    /// A value that is misspelled counts as none, which loses nothing.
    pub fn deletion_mode(&self) -> DeletionMode {
        let asked = self.annotations().get(keys::DELETION);
        let parsed = asked.and_then(|text| serde_json::from_value(text.as_str().into()).ok());
        parsed.unwrap_or(DeletionMode::LastBackup)
    }
}
