//! Cluster: a Kubernetes version, its networks and its control plane.

use std::net::{Ipv4Addr, SocketAddrV4};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cidr, Conditions, Version, schema};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "stockman.dev", version = "v1alpha1", kind = "Cluster", category = "stockman")]
#[kube(namespaced, status = "ClusterStatus", derive = "PartialEq")]
#[kube(doc = "A Kubernetes cluster. A namespace holds at most one.")]
#[kube(
    printcolumn(name = "Site", type_ = "string", json_path = ".spec.site"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.foundation.version"),
    printcolumn(name = "Endpoint", type_ = "string", json_path = ".status.endpoint"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.readyNodes"),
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
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.kubeconfigSecret) == has(oldSelf.kubeconfigSecret)",
    "message": "whether Stockman runs the control plane is fixed when a cluster is created",
}]))]
pub struct ClusterSpec {
    /// The Site that the machines come from.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf", "message": "the site is fixed when a cluster is created"
    }]))]
    pub site: String,
    /// A release in the catalogue: `"1.34"` for its newest patch, or `"1.34.3"`.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf", "message": "the version is fixed when a cluster is created"
    }]))]
    pub version: String,
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf", "message": "the control plane is fixed when a cluster is created"
    }]))]
    pub control_plane: ControlPlane,
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf", "message": "the network is fixed when a cluster is created"
    }]))]
    pub network: ClusterNetwork,
    /// Adds pools to a cluster that exists already: a Secret in this namespace, with that cluster's
    /// kubeconfig under the key `kubeconfig`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubeconfig_secret: Option<String>,
}

/// The machines that run etcd and the API server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlane {
    /// Must be 1.
    #[serde(default = "schema::one")]
    pub replicas: u32,
    /// Default: the smallest type with 2 CPUs and 2 GiB, or else the largest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_type: Option<String>,
}

/// The addresses of pods and Services.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterNetwork {
    /// One range, of which each node gets a /24. Default: 10.244.0.0/16, or 10.64.0.0/11 on `sim`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1))]
    pub pods: Vec<Cidr>,
    /// One range. Default: 10.96.0.0/16.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1))]
    pub services: Vec<Cidr>,
    /// False leaves pod networking to a CNI plugin that you install. Default: true, except with
    /// `kubeconfigSecret`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_in: Option<bool>,
}

impl Default for ControlPlane {
    fn default() -> Self {
        Self { replicas: 1, machine_type: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The API server's URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foundation: Option<Foundation>,
    /// The API server has answered at least once, so etcd may hold data.
    pub initialized: bool,
    /// Worker machines, not counting those that are leaving.
    pub nodes: u32,
    pub ready_nodes: u32,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// What was settled when the cluster was created. Later changes to defaults do not move it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Foundation {
    pub version: Version,
    pub pods: Cidr,
    pub services: Cidr,
    /// Absent for a cluster that existed already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
}

/// The API server's virtual address, and where the machine that holds it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    pub address: Ipv4Addr,
    pub site: String,
    pub subnet: String,
}

impl Endpoint {
    pub const PORT: u16 = 6443;

    pub fn url(&self) -> String {
        format!("https://{}", SocketAddrV4::new(self.address, Self::PORT))
    }
}

impl Foundation {
    /// The address of the `kubernetes` Service.
    pub fn api_service(&self) -> Ipv4Addr {
        self.service_address(1)
    }

    pub fn dns_service(&self) -> Ipv4Addr {
        self.service_address(10)
    }

    fn service_address(&self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.services.network().to_bits() | offset)
    }
}

impl Cluster {
    pub fn foundation(&self) -> Option<&Foundation> {
        self.status.as_ref()?.foundation.as_ref()
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.foundation()?.endpoint.as_ref()
    }

    /// Someone else runs its control plane.
    pub fn is_external(&self) -> bool {
        self.spec.kubeconfig_secret.is_some()
    }

    pub fn has_built_in_network(&self) -> bool {
        self.spec.network.built_in.unwrap_or(!self.is_external())
    }

    pub fn is_initialized(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.initialized)
    }
}
