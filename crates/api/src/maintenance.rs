//! When a cluster may change by itself, and when it sleeps.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Window, schema};

/// When the cluster may change with no edit of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Maintenance {
    /// When patches, a template's changes and replacements for `maxAge` may begin. Default: at any
    /// time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// Upgrades it to the catalogue's newest patch of its minor version.
    #[serde(skip_serializing_if = "schema::is_default")]
    pub auto_patch: bool,
    /// Days on which no machine is replaced, restarted or drained, except to repair it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub freezes: Vec<Freeze>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Freeze {
    /// Its first day, like `"2030-12-20"`.
    pub from: String,
    /// Its last day. Default: the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Like `Europe/Berlin`. Default: UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

/// A hibernated cluster runs no machine, and keeps its data, addresses and credentials.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Hibernation {
    /// It sleeps for as long as this is true. `stockman hibernate` and `wake` set it.
    #[serde(skip_serializing_if = "schema::is_default")]
    pub hibernated: bool,
    /// The weekly times in which it sleeps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub schedule: Vec<Window>,
}

/// Absent while the cluster is awake.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HibernationStatus {
    pub stage: HibernationStage,
    /// When it began to go to sleep, or to wake.
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum HibernationStage {
    StoppingWorkers,
    StoppingControlPlane,
    Asleep,
    Waking,
}
