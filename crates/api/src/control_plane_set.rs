//! ControlPlaneMachineSet: a cluster's control-plane Machines, in OpenShift's wire format.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, FailureDomains, MachineSpec, StringMap, failure_domains, keys, schema};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "machine.openshift.io", version = "v1", kind = "ControlPlaneMachineSet")]
#[kube(
    namespaced,
    status = "ControlPlaneMachineSetStatus",
    derive = "PartialEq",
    category = "stockman"
)]
#[kube(doc = "Keeps a cluster's control-plane Machines, and replaces them one at a time.")]
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"))]
#[kube(
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Current", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updatedReplicas"),
    printcolumn(
        name = "Unavailable",
        type_ = "integer",
        json_path = ".status.unavailableReplicas"
    ),
    printcolumn(name = "State", type_ = "string", json_path = ".spec.state"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneMachineSetSpec {
    #[serde(default = "three")]
    #[schemars(extend("enum" = [1, 3, 5]))]
    pub replicas: u32,
    /// Replaces `<cluster>-master` in the names of new Machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 245), extend("x-kubernetes-validations" = [{
        "rule": "!format.dns1123Subdomain().validate(self).hasValue()", "message": SUBDOMAIN_RULE,
    }]))]
    pub machine_name_prefix: Option<String>,
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == 'Active' || oldSelf != 'Active'", "message": "state cannot be changed once Active",
    }]))]
    pub state: ControlPlaneState,
    #[serde(default)]
    pub strategy: ControlPlaneStrategy,
    /// Picks the members.
    #[schemars(schema_with = "schema::label_selector", extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf", "message": "selector is immutable",
    }]))]
    pub selector: LabelSelector,
    pub template: ControlPlaneTemplate,
}

/// Like the other rules' messages, this is upstream's, because clients' tests match on it.
const SUBDOMAIN_RULE: &str = "a lowercase RFC 1123 subdomain must consist of lowercase alphanumeric \
    characters, hyphens ('-'), and periods ('.'). Each block, separated by periods, must start and \
    end with an alphanumeric character. Hyphens are not allowed at the start or end of a block, and \
    consecutive periods are not permitted.";

fn label_rules() -> serde_json::Value {
    let present = |key: &str| (format!("'{key}' in self"), format!("label '{key}' is required"));
    let master = |key: &str| {
        let (rule, message) = present(key);
        (
            format!("{rule} && self['{key}'] == 'master'"),
            format!("{message}, and must have value 'master'"),
        )
    };
    let rules = [master(keys::ROLE_LABEL), master(keys::TYPE_LABEL), present(keys::CLUSTER_LABEL)];
    rules
        .into_iter()
        .map(|(rule, message)| serde_json::json!({ "rule": rule, "message": message }))
        .collect()
}

fn three() -> u32 {
    3
}

/// An `Inactive` set only reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ControlPlaneState {
    Active,
    #[default]
    Inactive,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ControlPlaneStrategy {
    #[serde(rename = "type", default)]
    pub type_: StrategyType,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum StrategyType {
    #[default]
    RollingUpdate,
    OnDelete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = failure_domains::template_union()))]
pub struct ControlPlaneTemplate {
    #[serde(rename = "machineType")]
    pub machine_type: TemplateKind,
    #[serde(rename = "machines_v1beta1_machine_openshift_io")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<ControlPlaneMachineTemplate>,
}

/// Names the field that holds the template.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TemplateKind {
    #[serde(rename = "machines_v1beta1_machine_openshift_io")]
    Machine,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneMachineTemplate {
    pub metadata: ControlPlaneMeta,
    pub spec: MachineSpec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure_domains: Option<FailureDomains>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ControlPlaneMeta {
    #[schemars(extend("x-kubernetes-validations" = label_rules()))]
    pub labels: StringMap,
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pub annotations: StringMap,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ControlPlaneMachineSetStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub replicas: u32,
    pub ready_replicas: u32,
    /// Ready Machines that match the template.
    pub updated_replicas: u32,
    pub unavailable_replicas: u32,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}
