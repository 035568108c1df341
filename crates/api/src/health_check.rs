//! MachineHealthCheck: when to repair which Machines, in OpenShift's wire format.

use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, Time},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amount, Conditions, MachineUid, Period,
    schema::{self, is_default},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "machine.openshift.io", version = "v1beta1", kind = "MachineHealthCheck")]
#[kube(namespaced, status = "MachineHealthCheckStatus", derive = "PartialEq")]
#[kube(category = "stockman", shortname = "mhc", shortname = "mhcs")]
#[kube(doc = "Reboots, and then replaces, Machines that stay unhealthy.")]
#[kube(
    printcolumn(name = "MaxUnhealthy", type_ = "string", json_path = ".spec.maxUnhealthy"),
    printcolumn(
        name = "ExpectedMachines",
        type_ = "integer",
        json_path = ".status.expectedMachines"
    ),
    printcolumn(name = "CurrentHealthy", type_ = "integer", json_path = ".status.currentHealthy"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct MachineHealthCheckSpec {
    /// Picks the Machines. An empty one covers the namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "schema::label_selector")]
    pub selector: LabelSelector,
    /// A Machine is unhealthy once its Node has shown one of these for long enough.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1))]
    pub unhealthy_conditions: Vec<UnhealthyCondition>,
    /// With more unhealthy Machines than this, none is repaired. A percentage rounds down.
    #[serde(default = "schema::all")]
    pub max_unhealthy: Amount,
    /// How long a new Machine may go without a Node. `"0"` means for ever.
    #[serde(default = "schema::ten_minutes")]
    pub node_startup_timeout: Period,
    /// Hands unhealthy Machines to another controller, as objects made from this template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remediation_template: Option<ObjectReference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnhealthyCondition {
    #[serde(rename = "type")]
    #[schemars(length(min = 1))]
    pub type_: String,
    #[schemars(length(min = 1))]
    pub status: String,
    pub timeout: Period,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineHealthCheckStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub expected_machines: u32,
    pub current_healthy: u32,
    pub remediations_allowed: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_starts: Option<FailedStarts>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// Machines that were replaced without ever having joined, since a new one last did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailedStarts {
    pub count: u32,
    /// The uid of the latest, stored before it is deleted.
    pub latest: MachineUid,
    pub at: Time,
}
