//! How a cluster's own components are set up. A change replaces its machines, one at a time.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{StringMap, schema};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ControlPlaneSettings {
    #[serde(skip_serializing_if = "schema::is_default")]
    pub extra_args: ExtraArgs,
    /// For the API server, the controller manager and the scheduler.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub feature_gates: BTreeMap<String, bool>,
    /// Further names and addresses in the API server's certificate.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub certificate_names: Vec<String>,
    /// A Policy of `audit.k8s.io/v1`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub audit_policy: Option<Value>,
    /// An AdmissionConfiguration of `apiserver.config.k8s.io/v1`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub admission_configuration: Option<Value>,
}

/// Flags by their names, without the dashes in front.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ExtraArgs {
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    pub api_server: StringMap,
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    pub controller_manager: StringMap,
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    pub scheduler: StringMap,
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    pub etcd: StringMap,
}
