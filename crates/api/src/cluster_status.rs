//! What Stockman has settled and found out about a cluster.

use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AddonObject, AddonStatus, Ancestry, Cidr, Conditions, FollowedTemplate, HibernationStatus,
    KeyRotation, Leak, MachineUid, ManagedInfrastructure, NamespaceRestore, Range, Restore,
    RevisionStatus, Version, schema,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The Site in effect, which may be its template's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<FollowedTemplate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hibernation: Option<HibernationStatus>,
    /// The prices of its running machines, added up. Absent if none of their types has a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<u32>,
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

impl ClusterStatus {
    /// The newest release whose API server has served.
    pub fn newest_version(&self) -> Option<Version> {
        let founded = self.foundation.as_ref()?.version;
        Some(self.upgrade.as_ref().map_or(founded, |upgrade| upgrade.reached))
    }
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
