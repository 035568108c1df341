//! Site: an infrastructure account and what it offers.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cidr, Conditions};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "stockman.dev", version = "v1alpha1", kind = "Site", category = "stockman")]
#[kube(status = "SiteStatus", derive = "PartialEq")]
#[kube(
    doc = "An infrastructure account, and the zones, machine types and networks that it offers."
)]
#[kube(
    printcolumn(name = "Provider", type_ = "string", json_path = ".spec.provider"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct SiteSpec {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf", "message": "the provider is fixed; make another Site"
    }]))]
    pub provider: ProviderKind,
    /// The Site that runs the control planes of this Site's clusters. Default: this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane_site: Option<String>,
    #[schemars(length(min = 1, max = 64))]
    pub zones: Vec<String>,
    #[schemars(length(min = 1))]
    pub machine_types: Vec<MachineType>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_types: Vec<VolumeType>,
    #[schemars(length(min = 1))]
    pub networks: Vec<Network>,
}

/// `local` runs machines in namespaces on the manager's host; `sim` simulates them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProviderKind {
    Local,
    Sim,
}

/// A size of machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MachineType {
    pub name: String,
    #[schemars(range(min = 1, max = 4096))]
    pub cpus: u32,
    #[serde(rename = "memoryMiB")]
    #[schemars(range(min = 256, max = 67_108_864))]
    pub memory_mib: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeType {
    pub name: String,
}

/// Subnets that can reach each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    pub name: String,
    /// Holds all of the subnets.
    pub cidr: Cidr,
    #[schemars(length(min = 1))]
    pub subnets: Vec<Subnet>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subnet {
    /// Unique in the Site.
    pub name: String,
    pub cidr: Cidr,
    /// The part of the subnet that is kept for clusters' endpoints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoints: Option<Cidr>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SiteStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The id of the home that holds this Site's machines. No other home acts on them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<String>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl SiteSpec {
    pub fn machine_type(&self, name: &str) -> Option<&MachineType> {
        self.machine_types.iter().find(|machine_type| machine_type.name == name)
    }

    pub fn subnets(&self) -> impl Iterator<Item = &Subnet> {
        self.networks.iter().flat_map(|network| &network.subnets)
    }

    /// The named subnet, or the first when none is named.
    pub fn subnet(&self, name: Option<&str>) -> Option<&Subnet> {
        self.subnets().find(|subnet| name.is_none_or(|name| subnet.name == name))
    }
}

impl Site {
    pub fn home(&self) -> Option<&str> {
        self.status.as_ref()?.home.as_deref()
    }
}
