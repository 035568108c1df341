//! ResourceClass and its parameters. Kubernetes has removed `resource.k8s.io/v1alpha2`, and no CRD
//! can take that group, so they are stored in Stockman's own, with their fields under `spec`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Conditions, NodeSelector, schema};

pub const OLD_DEVICE_API: &str = "resource.k8s.io/v1alpha2";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "stockman.dev",
    version = "v1alpha1",
    kind = "ResourceClass",
    plural = "resourceclasses"
)]
#[kube(namespaced, status = "Standing", derive = "PartialEq", category = "stockman")]
#[kube(doc = "A class of devices. The Cluster in its namespace gets the matching DeviceClass.")]
#[kube(
    printcolumn(name = "Driver", type_ = "string", json_path = ".spec.driverName"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ResourceClassSpec {
    pub driver_name: String,
    /// A ResourceClassParameters, or what one was generated from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters_ref: Option<ParametersRef>,
    /// The only Nodes whose devices it gives out. Default: all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suitable_nodes: Option<NodeSelector>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub structured_parameters: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParametersRef {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub api_group: String,
    pub kind: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
}

/// The status of a kind that has only conditions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Standing {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "stockman.dev",
    version = "v1alpha1",
    kind = "ResourceClassParameters",
    plural = "resourceclassparameters"
)]
#[kube(namespaced, status = "Standing", derive = "PartialEq", category = "stockman")]
#[kube(doc = "Filters and vendor configuration for the ResourceClasses that refer to it.")]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceClassParametersSpec {
    /// The namespace that it had inside the cluster. A reference that names another misses it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generated_from: Option<ParametersRef>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub vendor_parameters: Vec<VendorParameters>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<DeviceFilter>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VendorParameters {
    pub driver_name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub parameters: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceFilter {
    pub driver_name: String,
    pub named_resources: NamedResources,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamedResources {
    /// CEL, as v1alpha2 wrote it.
    pub selector: String,
}

impl ParametersRef {
    /// Intel's classes put a version after it.
    pub fn group(&self) -> &str {
        self.api_group.split('/').next().unwrap_or_default()
    }

    pub fn leads_to(&self, parameters: &ResourceClassParameters) -> bool {
        let is_in = |namespace: &String| {
            self.namespace.is_empty() || namespace.is_empty() || self.namespace == *namespace
        };
        if self.kind == "ResourceClassParameters"
            && ["resource.k8s.io", "stockman.dev"].contains(&self.group())
        {
            return parameters.metadata.name.as_ref() == Some(&self.name)
                && is_in(&parameters.spec.namespace);
        }
        let source = parameters.spec.generated_from.as_ref();
        source.is_some_and(|own| {
            (own.group(), &own.kind, &own.name) == (self.group(), &self.kind, &self.name)
                && is_in(&own.namespace)
        })
    }
}
