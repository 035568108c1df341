//! BackupPolicy: where backups of the store and of clusters go, how often, and how many stay.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BackupName, Conditions, Digest, Period, StoreIdentity, StringMap, schema};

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
    /// An absolute path on the manager's host. Set one of this, `s3` and `home`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directory: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3Bucket>,
    /// The home's own folder. Stockman makes the policy that has this, and makes it again if it is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<HomeFolder>,
    /// `"0"` takes backups only on demand.
    #[serde(default = "six_hours")]
    pub every: Period,
    /// How many of the newest backups stay, of the store and of each cluster.
    #[serde(default = "a_week_of_them")]
    #[schemars(range(min = 1, max = 10_000))]
    pub keep: u32,
    /// Besides those, one backup of each period of `every` stays for this long. Default: `every`
    /// times `keep`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_for: Option<Period>,
    /// How often the newest backups are verified. `"0"` verifies only on demand. Default: `24h`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify_every: Option<Period>,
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
pub struct HomeFolder {
    /// The share of the home's disk that its backups may take.
    #[serde(default = "a_fifth")]
    #[schemars(range(min = 1, max = 90))]
    pub max_disk_percent: u32,
}

fn a_fifth() -> u32 {
    20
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
    /// What verifying has found in each folder.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub verified: BTreeMap<String, Verification>,
    /// Its destination has been reached, and is not on the home's disk.
    #[serde(skip_serializing_if = "schema::is_default")]
    pub off_disk: bool,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Verification {
    /// The newest backup that has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// When it last passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Time>,
    /// The backups that have failed, each with the cause.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub damaged: StringMap,
}

impl Verification {
    pub fn passed(&self) -> Option<BackupName> {
        self.name.as_ref()?.parse().ok()
    }
}

/// One backup, and where it lies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackupRef {
    pub policy: String,
    pub backup: String,
}

impl BackupRef {
    pub fn new(policy: &str, backup: &BackupName) -> Self {
        Self { policy: policy.to_owned(), backup: backup.to_string() }
    }
}

impl BackupPolicy {
    /// The names that the home's own policy may get, in order. A user's policy may have the first.
    pub const HOME_NAMES: [&str; 2] = ["built-in", "stockman-built-in"];
    /// The condition that says whether its backups have lately been verified.
    pub const VERIFIED: &str = "Verified";
    /// What `status`, `doctor` and the console say while no policy is [`Self::is_off_disk`].
    pub const SAME_DISK: &str = "Backups lie only on this host's own disk, and do not survive its loss. To add a copy elsewhere, apply a BackupPolicy like examples/backups.yaml, and keep the output of `stockman backup key` away from this host.";

    pub fn of_home(name: &str) -> Self {
        let spec = BackupPolicySpec {
            directory: None,
            s3: None,
            home: Some(HomeFolder { max_disk_percent: a_fifth() }),
            every: six_hours(),
            keep: a_week_of_them(),
            keep_for: None,
            verify_every: None,
            namespaces: Vec::new(),
        };
        Self::new(name, spec)
    }

    pub fn is_homes(&self) -> bool {
        self.spec.home.is_some()
    }

    pub fn is_off_disk(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.off_disk)
    }

    pub fn covers(&self, namespace: &str) -> bool {
        let named = &self.spec.namespaces;
        named.is_empty() || named.iter().any(|name| name == namespace)
    }

    /// It changes when the policy's backups go to another place.
    pub fn destination(&self) -> Digest {
        Digest::of_json(&(&self.spec.directory, &self.spec.s3))
    }
}

pub(crate) fn folder(name: &str, id: &str) -> String {
    format!("{name}.{}", id.get(..8).unwrap_or(id))
}

impl StoreIdentity {
    /// No namespace can be named like this.
    pub const BACKUP_PREFIX: &str = "_store";

    pub fn backup_folder(&self) -> String {
        folder(Self::BACKUP_PREFIX, self.id.as_str())
    }
}
