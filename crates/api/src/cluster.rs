//! Cluster: a Kubernetes version, its networks and its control plane.

use std::net::Ipv4Addr;

use ipnet::IpNet;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Addon, AddonObject, AddonStatus, AddressPool, AddressRange, Ancestry, Certificates, Cidr,
    ClusterUid, Conditions, ControlPlaneSettings, Exposure, KeyRotation, Leak, MachineUid,
    ManagedInfrastructure, NamespaceRestore, Oidc, Period, Range, Restore, RevisionStatus, Version,
    client_range, keys, schema,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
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
    printcolumn(
        name = "Outdated",
        type_ = "integer",
        json_path = ".status.revision.outdated",
        priority = "1"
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
}, {
    "rule": "(has(self.externalCloudProvider) && self.externalCloudProvider) == (has(oldSelf.externalCloudProvider) && oldSelf.externalCloudProvider)",
    "message": "whether a cloud controller initialises the Nodes is fixed when a cluster is created",
}]))]
pub struct ClusterSpec {
    /// The Site that the machines come from.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf", "message": "the site is fixed when a cluster is created"
    }]))]
    pub site: String,
    /// A release in the catalogue: `"1.34"` for its newest patch, or `"1.34.3"`. Changing it
    /// upgrades the control plane and then the pools.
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
    /// The firewalls and the load balancer that Stockman keeps for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub infrastructure: Vec<ManagedInfrastructure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Upgrade>,
    /// The generation of the authorities that are trusted. Absent until the first rotation ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<KeyRotation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leak: Option<Leak>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_restore: Option<NamespaceRestore>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ancestry: Option<Ancestry>,
    /// The uids of control-plane Machines whose data is in no backup. When one goes, its instance
    /// is stopped and kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept_disks: Vec<MachineUid>,
    /// The API server has answered at least once, so etcd may hold data.
    pub initialized: bool,
    /// It has been Ready at least once.
    #[serde(skip_serializing_if = "schema::is_default")]
    pub provisioned: bool,
    /// Worker machines, not counting those that are leaving.
    pub nodes: u32,
    pub ready_nodes: u32,
    /// The users that were last bound to `cluster-admin`. Absent until `spec.adminUsers` is first set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admin_users: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addons: Vec<AddonStatus>,
    /// Objects that left their add-on, and stay because they can hold data.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept_objects: Vec<AddonObject>,
    /// How far the machines are with this manager's agent and programs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<RevisionStatus>,
    /// The uids of Machines whose instances went missing while volumes lived on their disks. Should
    /// such an instance return, it is kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lost_with_volumes: Vec<MachineUid>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub load_balancers: Vec<Balancer>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// The address of a Service of type LoadBalancer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Balancer {
    pub namespace: String,
    pub name: String,
    pub address: Ipv4Addr,
    /// Only a node that runs one of its pods can answer for it.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub keeps_to_its_nodes: bool,
}

/// What was settled when the cluster was created. Later changes to defaults do not move it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Foundation {
    /// What every API server runs, and so what new nodes run. Only an upgrade moves it.
    pub version: Version,
    pub pods: Cidr,
    pub services: Cidr,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub more_pods: Vec<Range>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub more_services: Vec<Range>,
    /// Absent for a cluster that existed already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
}

/// An upgrade of the control plane that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Upgrade {
    pub to: Version,
    /// The newest API server that has served. It may have stored what an older one cannot read.
    pub reached: Version,
}

/// Where clients reach the API servers, and where those run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    /// It is a load balancer, the operator's or Stockman's. Otherwise it is an address that a
    /// control-plane machine holds.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub supplied: bool,
    pub site: String,
    pub subnet: String,
}

impl Endpoint {
    pub const PORT: u16 = 6443;
    /// Where nodes open their tunnels to a control-plane machine.
    pub const TUNNEL_PORT: u16 = 6444;
    /// Leads to the API server for the managers alone, while `allowFrom` is set.
    pub const MANAGERS_PORT: u16 = 6446;

    pub fn url(&self) -> String {
        format!("https://{}:{}", self.host, self.port)
    }

    pub fn virtual_address(&self) -> Option<Ipv4Addr> {
        self.host.parse().ok().filter(|_| !self.supplied)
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
    pub fn cluster_uid(&self) -> &ClusterUid {
        ClusterUid::of(&self.metadata)
    }

    pub fn foundation(&self) -> Option<&Foundation> {
        self.status.as_ref()?.foundation.as_ref()
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.foundation()?.endpoint.as_ref()
    }

    /// `None` while anyone may reach its API servers. An entry that does not parse allows nothing.
    pub fn allowed_clients(&self) -> Option<Vec<IpNet>> {
        let asked = &self.spec.control_plane.allow_from;
        let applies = !asked.is_empty() && self.endpoint().is_some_and(|own| !own.supplied);
        applies.then(|| asked.iter().filter_map(|text| client_range(text)).collect())
    }

    /// Its endpoint's, and its Services'.
    pub fn virtual_addresses(&self) -> impl Iterator<Item = Ipv4Addr> + Clone {
        let balancers = self.status.iter().flat_map(|status| &status.load_balancers);
        self.endpoint()
            .and_then(Endpoint::virtual_address)
            .into_iter()
            .chain(balancers.map(|own| own.address))
    }

    /// The addresses that its spec keeps for its own Services, whether or not they are in use.
    pub fn reserved_ranges(&self) -> impl Iterator<Item = AddressRange> {
        let pooled = self.spec.address_pools.iter().flat_map(|pool| &pool.addresses).copied();
        pooled.chain(self.spec.ingress_address.map(AddressRange::One))
    }

    /// It is being handed to its owner, and nothing of it may be destroyed any more.
    pub fn is_detaching(&self) -> bool {
        let asked = self.metadata.annotations.as_ref().and_then(|all| all.get(keys::DETACH));
        asked.is_some() && asked == self.metadata.uid.as_ref()
    }

    /// Someone else runs its control plane.
    pub fn is_external(&self) -> bool {
        self.spec.kubeconfig_secret.is_some()
    }

    pub fn has_built_in_network(&self) -> bool {
        self.spec.network.built_in.unwrap_or(!self.is_external())
    }

    pub fn upgrade(&self) -> Option<&Upgrade> {
        self.status.as_ref()?.upgrade.as_ref()
    }

    pub fn restore(&self) -> Option<&Restore> {
        self.status.as_ref()?.restore.as_ref()
    }

    /// How many restores have begun. Each starts a new etcd, which the old members are no part of.
    pub fn restore_generation(&self) -> u32 {
        self.restore().map_or(0, |restore| restore.number)
    }

    /// A restore has yet to put its volumes in place, and no API server may run until it has.
    pub fn awaits_volumes(&self) -> bool {
        self.restore().is_some_and(|restore| restore.awaits_volumes)
    }

    /// Its etcd exists, so a new machine must join it and never start one.
    pub fn is_founded(&self) -> bool {
        self.restore().map_or(self.is_initialized(), |restore| restore.done)
    }

    pub fn trusted_authority(&self) -> u32 {
        self.status.as_ref().and_then(|status| status.authority).unwrap_or(1)
    }

    /// Returns the name of the tenant that it belongs to, if any.
    pub fn tenant_name(&self) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(keys::TENANT_LABEL).map(String::as_str)
    }

    pub fn uses_site(&self, site: &str) -> bool {
        self.spec.site == site
            || self.endpoint().is_some_and(|endpoint| endpoint.site == site)
            || self.managed_infrastructure().iter().any(|own| own.site == site)
    }

    pub fn is_initialized(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.initialized)
    }
}
