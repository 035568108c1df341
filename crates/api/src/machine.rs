//! Machine: one server, in the OpenShift Machine API's wire format.

use std::net::Ipv4Addr;

use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Time},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Conditions, EtcdMembership, ProviderId, ProviderSpec, ResolvedSpec, StringMap, Taint,
    schema::{self, is_default},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "machine.openshift.io",
    version = "v1beta1",
    kind = "Machine",
    category = "stockman"
)]
#[kube(namespaced, status = "MachineStatus", derive = "PartialEq")]
#[kube(doc = "One server. Deleting it drains its Node and then destroys the server.")]
#[kube(
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Type",
        type_ = "string",
        json_path = r".metadata.labels['machine\.openshift\.io/instance-type']"
    ),
    printcolumn(
        name = "Region",
        type_ = "string",
        json_path = r".metadata.labels['machine\.openshift\.io/region']"
    ),
    printcolumn(
        name = "Zone",
        type_ = "string",
        json_path = r".metadata.labels['machine\.openshift\.io/zone']"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Node",
        type_ = "string",
        json_path = ".status.nodeRef.name",
        priority = "1"
    ),
    printcolumn(
        name = "ProviderID",
        type_ = "string",
        json_path = ".spec.providerID",
        priority = "1"
    ),
    printcolumn(
        name = "State",
        type_ = "string",
        json_path = r".metadata.annotations['machine\.openshift\.io/instance-state']",
        priority = "1"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineSpec {
    /// Labels and annotations for the Node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMeta>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifecycle_hooks: Option<LifecycleHooks>,
    /// Taints for the Node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    #[serde(skip_serializing_if = "is_default")]
    pub provider_spec: ProviderSpec,
    /// The provider's name for the instance, set once it exists.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<ProviderId>,
}

/// Metadata for an object that is made from this one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TemplateMeta {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generate_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    pub labels: StringMap,
    #[serde(skip_serializing_if = "StringMap::is_empty")]
    pub annotations: StringMap,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<OwnerReference>,
}

/// Holds that others place on a Machine's deletion.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LifecycleHooks {
    /// While any is present, the Node is not drained.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub pre_drain: Vec<LifecycleHook>,
    /// While any is present, the instance is not deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub pre_terminate: Vec<LifecycleHook>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LifecycleHook {
    /// Spelled like a label's key.
    #[schemars(length(min = 3, max = 256), regex(pattern = schema::QUALIFIED_NAME))]
    pub name: String,
    /// Who removes the hook.
    #[schemars(length(min = 3, max = 512))]
    pub owner: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_ref: Option<ObjectReference>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Address>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_operation: Option<LastOperation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub provider_status: Option<ProviderStatus>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// Read once, since every pass asks each Machine for its resolved spec many times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ProviderStatus {
    Own(Box<ResolvedSpec>),
    Foreign(Value),
}

impl From<ResolvedSpec> for ProviderStatus {
    fn from(resolved_spec: ResolvedSpec) -> Self {
        Self::Own(Box::new(resolved_spec))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Provisioning,
    Provisioned,
    Running,
    Deleting,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    /// `InternalIP`, `ExternalIP`, `Hostname`, `InternalDNS` or `ExternalDNS`.
    #[serde(rename = "type")]
    pub type_: String,
    pub address: String,
}

/// Kept for outside controllers; Stockman reports through conditions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LastOperation {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<Time>,
}

impl Machine {
    pub fn phase(&self) -> Option<Phase> {
        self.status.as_ref()?.phase
    }

    pub fn resolved_spec(&self) -> Option<&ResolvedSpec> {
        match self.status.as_ref()?.provider_status.as_ref()? {
            ProviderStatus::Own(resolved_spec) => Some(resolved_spec),
            ProviderStatus::Foreign(_) => None,
        }
    }

    pub fn resolved_spec_mut(&mut self) -> Option<&mut ResolvedSpec> {
        match self.status.as_mut()?.provider_status.as_mut()? {
            ProviderStatus::Own(resolved_spec) => Some(resolved_spec),
            ProviderStatus::Foreign(_) => None,
        }
    }

    pub fn etcd_membership(&self) -> Option<EtcdMembership> {
        self.resolved_spec()?.etcd_membership
    }

    pub fn pool_name(&self) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(crate::keys::POOL_LABEL).map(String::as_str)
    }

    pub fn node_name(&self) -> Option<&str> {
        self.status.as_ref()?.node_ref.as_ref()?.name.as_deref()
    }

    pub fn internal_address(&self) -> Option<Ipv4Addr> {
        let addresses = &self.status.as_ref()?.addresses;
        addresses.iter().filter(|a| a.type_ == "InternalIP").find_map(|a| a.address.parse().ok())
    }

    pub fn pre_drain_hooks(&self) -> &[LifecycleHook] {
        self.spec.lifecycle_hooks.as_ref().map_or(&[], |hooks| &hooks.pre_drain)
    }

    pub fn pre_terminate_hooks(&self) -> &[LifecycleHook] {
        self.spec.lifecycle_hooks.as_ref().map_or(&[], |hooks| &hooks.pre_terminate)
    }
}
