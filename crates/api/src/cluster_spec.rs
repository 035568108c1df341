//! What a user asks of a cluster: a Kubernetes version, its networks and its control plane.

use std::net::Ipv4Addr;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Addon, AddressPool, Certificates, ClusterStatus, ControlPlaneSettings, Exposure, Hibernation,
    Maintenance, Oidc, Period, Range, schema,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "stockman.dev", version = "v1alpha1", kind = "Cluster", category = "stockman")]
#[kube(root = "StoredCluster")]
#[kube(namespaced, status = "ClusterStatus", derive = "PartialEq")]
#[kube(doc = "A Kubernetes cluster. A namespace holds at most one.")]
#[kube(
    printcolumn(name = "Site", type_ = "string", json_path = ".status.site"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.foundation.version"),
    printcolumn(name = "Endpoint", type_ = "string", json_path = ".status.endpoint"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.readyNodes"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(
        name = "Outdated",
        type_ = "integer",
        json_path = ".status.revision.outdated",
        priority = "1"
    ),
    printcolumn(name = "Template", type_ = "string", json_path = ".spec.template", priority = "1"),
    printcolumn(name = "Cost", type_ = "integer", json_path = ".status.cost", priority = "1"),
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
    "rule": "has(self.template) || has(self.site) && has(self.version)",
    "message": "give site and version, or a template that has them",
}, {
    "rule": "has(self.kubeconfigSecret) == has(oldSelf.kubeconfigSecret)",
    "message": "whether Stockman runs the control plane is fixed when a cluster is created",
}, {
    "rule": "(has(self.externalCloudProvider) && self.externalCloudProvider) == (has(oldSelf.externalCloudProvider) && oldSelf.externalCloudProvider)",
    "message": "whether a cloud controller initialises the Nodes is fixed when a cluster is created",
}]))]
pub struct ClusterSpec {
    /// A ClusterTemplate to take settings and pools from. What is written here wins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub template: Option<String>,
    /// The Site that the machines come from. It is required, here or in the template.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf", "message": "the site is fixed when a cluster is created"
    }]))]
    pub site: String,
    /// A release in the catalogue: `"1.34"` for its newest patch, or `"1.34.3"`. Changing it
    /// upgrades the control plane and then the pools. It is required, here or in the template.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    #[serde(default)]
    pub control_plane: ControlPlane,
    #[serde(default)]
    pub certificates: Certificates,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oidc: Option<Oidc>,
    /// Users who are bound to `cluster-admin`, under these names and under those that `oidc` gives
    /// them. A name may not start with `system:` or `stockman:`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub admin_users: Vec<String>,
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf", "message": "the network is fixed when a cluster is created"
    }]))]
    pub network: ClusterNetwork,
    /// For Services of type LoadBalancer. Default: the `loadBalancers` of the Site's subnets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub address_pools: Vec<AddressPool>,
    /// One of those addresses, which is kept for the Service of the cluster's ingress controller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 15))]
    pub ingress_address: Option<Ipv4Addr>,
    /// Adds pools to a cluster that exists already: a Secret in this namespace, with that cluster's
    /// kubeconfig under the key `kubeconfig`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubeconfig_secret: Option<String>,
    /// Starts each kubelet with `--cloud-provider=external`. A new Node then takes no ordinary pod
    /// until the cloud controller that you install has initialised it.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub external_cloud_provider: bool,
    /// Manifests and Helm charts to keep installed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub addons: Vec<Addon>,
    /// Objects to delete, with their data, once no add-on has them: `Kind/name` or
    /// `Kind/namespace/name`. Otherwise those that can hold data stay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(regex(pattern = "^[A-Z][^/]*(/[^/]+){1,2}$")))]
    pub discard_addon_objects: Vec<String>,
    /// While this is true, the store refuses to delete the Cluster or its namespace.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub deletion_protection: bool,
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub maintenance: Maintenance,
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub hibernation: Hibernation,
}

/// The machines that run etcd and the API server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.endpoint) ? has(oldSelf.endpoint) && self.endpoint == oldSelf.endpoint : !has(oldSelf.endpoint)",
    "message": "the endpoint is fixed when a cluster is created",
}, {
    "rule": "has(self.virtualAddress) ? has(oldSelf.virtualAddress) && self.virtualAddress == oldSelf.virtualAddress : !has(oldSelf.virtualAddress)",
    "message": "the virtual address is fixed when a cluster is created",
}, {
    "rule": "has(self.loadBalancer) ? has(oldSelf.loadBalancer) && self.loadBalancer == oldSelf.loadBalancer : !has(oldSelf.loadBalancer)",
    "message": "the load balancer is fixed when a cluster is created",
}, {
    "rule": "(has(self.suppliedSet) && self.suppliedSet) == (has(oldSelf.suppliedSet) && oldSelf.suppliedSet)",
    "message": "who writes the ControlPlaneMachineSet is fixed when a cluster is created",
}, {
    "rule": "(has(self.dedicated) && self.dedicated) == (has(oldSelf.dedicated) && oldSelf.dedicated)",
    "message": "where the control plane runs is fixed when a cluster is created",
}]))]
pub struct ControlPlane {
    /// 1, 3 or 5.
    #[serde(default = "schema::one")]
    #[schemars(extend("enum" = [1, 3, 5]))]
    pub replicas: u32,
    /// Default: the smallest type with 2 CPUs and 2 GiB, or else the largest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_type: Option<String>,
    /// Your own load balancer for port 6443 of the machines, as `HOST` or `HOST:PORT`. Default: a
    /// virtual address that moves between them, or else a load balancer that Stockman makes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 259))]
    pub endpoint: Option<String>,
    /// One of a subnet's `endpoints`. Default: any that is free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 15))]
    pub virtual_address: Option<Ipv4Addr>,
    /// Has Stockman make a load balancer in the cloud. Default: `Internal`, if the cluster has no
    /// `endpoint` and the Site's subnets have no `endpoints`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_balancer: Option<Exposure>,
    /// On bare metal: the addresses of the hosts that it takes before any other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Ipv4Addr>,
    /// You write the ControlPlaneMachineSet, with the cloud's own `providerSpec` and failure domains.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub supplied_set: bool,
    /// Runs it on the Cluster's own Site, and not on that Site's `controlPlaneSite`. A simulated
    /// Site cannot do that.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub dedicated: bool,
    /// The only addresses and ranges, besides the cluster's own machines, that may reach the API
    /// servers. Default: all, but behind a firewall that Stockman makes, only private addresses unless
    /// the load balancer is public or your own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub allow_from: Vec<String>,
    /// How long a machine may be unhealthy before it is rebooted, and again before it is replaced.
    #[serde(default = "five_minutes")]
    pub unhealthy_after: Period,
    #[serde(flatten)]
    pub settings: ControlPlaneSettings,
}

fn five_minutes() -> Period {
    "5m".into()
}

/// The addresses of pods and Services.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterNetwork {
    /// The first is IPv4, and an IPv6 one makes the cluster dual-stack. Of IPv4, each node gets a
    /// /24, or a sixteenth if that is less. Default: 10.244.0.0/16, or 10.64.0.0/11 on `sim`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub pods: Vec<Range>,
    /// The first is IPv4. Default: 10.96.0.0/16.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub services: Vec<Range>,
    /// False leaves pod networking to a CNI plugin that you install. Default: true, except with
    /// `kubeconfigSecret`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_in: Option<bool>,
}

impl Default for ControlPlane {
    fn default() -> Self {
        Self {
            replicas: 1,
            machine_type: None,
            endpoint: None,
            virtual_address: None,
            load_balancer: None,
            hosts: Vec::new(),
            supplied_set: false,
            dedicated: false,
            allow_from: Vec::new(),
            unhealthy_after: five_minutes(),
            settings: ControlPlaneSettings::default(),
        }
    }
}
