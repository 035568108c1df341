//! BackupPolicy: where backups of the store and of clusters go, how often, and how many stay.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cluster, Conditions, Period, StoreIdentity};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "stockman.dev", version = "v1alpha1", kind = "BackupPolicy", category = "stockman")]
#[kube(status = "BackupPolicyStatus", derive = "PartialEq")]
#[kube(doc = "Encrypted backups of the store and of clusters, to a directory or to S3.")]
#[kube(
    printcolumn(name = "Every", type_ = "string", json_path = ".spec.every"),
    printcolumn(name = "Keep", type_ = "integer", json_path = ".spec.keep"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct BackupPolicySpec {
    /// An absolute path on the manager's host. Set this or `s3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directory: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3Bucket>,
    /// `"0"` takes backups only on demand.
    #[serde(default = "six_hours")]
    pub every: Period,
    /// How many backups stay, of the store and of each cluster.
    #[serde(default = "a_week_of_them")]
    #[schemars(range(min = 1, max = 10_000))]
    pub keep: u32,
    /// The namespaces whose clusters are backed up. Default: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
}

fn six_hours() -> Period {
    "6h".into()
}

fn a_week_of_them() -> u32 {
    28
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3Bucket {
    /// Like `https://s3.eu-west-1.amazonaws.com`. The bucket is addressed by path.
    pub endpoint: String,
    pub bucket: String,
    /// Default: `us-east-1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// A folder within the bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// A Secret in `stockman-system` with `accessKeyId`, `secretAccessKey` and, optionally, `ca.crt`.
    pub secret: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupPolicyStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The latest scheduled backup in each folder.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub latest: BTreeMap<String, LatestBackup>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LatestBackup {
    pub name: String,
    pub at: Time,
    /// When this no longer matches the fleet and the policy, the next backup is due at once.
    pub fingerprint: String,
}

fn folder(name: &str, id: &str) -> String {
    format!("{name}.{}", id.get(..8).unwrap_or(id))
}

impl StoreIdentity {
    /// No namespace can be named like this.
    pub const BACKUP_PREFIX: &str = "_store";

    pub fn backup_folder(&self) -> String {
        folder(Self::BACKUP_PREFIX, self.id.as_str())
    }
}

impl Cluster {
    pub fn backup_folder(&self) -> String {
        let meta = &self.metadata;
        folder(meta.namespace.as_deref().unwrap_or_default(), self.cluster_uid().as_str())
    }
}
