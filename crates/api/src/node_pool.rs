//! NodePool: a number of like worker machines.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, StringMap, Taint, schema};

pub const MAX_REPLICAS: u32 = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "stockman.dev", version = "v1alpha1", kind = "NodePool", category = "stockman")]
#[kube(namespaced, status = "NodePoolStatus", derive = "PartialEq", shortname = "pool")]
#[kube(doc = "A number of like worker machines for the Cluster in its namespace.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.labelSelector"
))]
#[kube(
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.machineType"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Current", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updatedReplicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolSpec {
    #[serde(default = "schema::one")]
    #[schemars(range(max = MAX_REPLICAS))]
    pub replicas: u32,
    /// One of the Site's machine types. Changing it replaces the machines.
    pub machine_type: String,
    /// The zones to spread over. Default: all of the Site's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<String>,
    /// Default: the Site's first subnet. Changing it replaces the machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subnet: Option<String>,
    /// Labels for the Nodes. They change in place.
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pub labels: StringMap,
    /// Taints for the Nodes. They change in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodePoolStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Machines, counting those that are still leaving.
    pub replicas: u32,
    /// Machines that match the spec.
    pub updated_replicas: u32,
    pub ready_replicas: u32,
    /// Selects the pool's Machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<String>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}
