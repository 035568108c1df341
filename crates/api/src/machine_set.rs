//! MachineSet: a number of Machines from one template, in OpenShift's wire format.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Conditions, MAX_REPLICAS, MachineSpec, TemplateMeta, keys,
    schema::{self, is_default},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "machine.openshift.io",
    version = "v1beta1",
    kind = "MachineSet",
    category = "stockman"
)]
#[kube(namespaced, status = "MachineSetStatus", derive = "PartialEq")]
#[kube(doc = "Keeps a number of Machines that are made from one template.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.labelSelector"
))]
#[kube(
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Current", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Available", type_ = "integer", json_path = ".status.availableReplicas"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct MachineSetSpec {
    #[serde(default = "schema::one")]
    #[schemars(range(max = MAX_REPLICAS))]
    pub replicas: u32,
    /// How long a Node must have been Ready to count as available.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_ready_seconds: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_policy: Option<DeletePolicy>,
    /// Picks the members. It must match the template's labels.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "schema::label_selector", extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf", "message": "selector is immutable",
    }]))]
    pub selector: LabelSelector,
    #[serde(default, skip_serializing_if = "is_default")]
    pub template: MachineTemplate,
}

/// Which Machines leave first, after the failed and the marked ones. Default: `Random`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletePolicy {
    Random,
    Newest,
    Oldest,
}

/// What new Machines are made from. Editing it leaves existing ones as they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MachineTemplate {
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    #[serde(skip_serializing_if = "is_default")]
    pub spec: MachineSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineSetStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Members, not counting those that are leaving.
    pub replicas: u32,
    /// Members that carry every label of the template.
    pub fully_labeled_replicas: u32,
    pub ready_replicas: u32,
    pub available_replicas: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<crate::Scaling>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl MachineSet {
    /// A pool's Machines are named after the pool, since its sets come and go.
    pub fn machine_name_prefix(&self) -> String {
        let pool = self.metadata.labels.as_ref().and_then(|labels| labels.get(keys::POOL_LABEL));
        pool.or(self.metadata.name.as_ref()).cloned().unwrap_or_default()
    }
}
