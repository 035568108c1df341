//! What Stockman makes in a cloud for a whole cluster: its firewall, and its control plane's load
//! balancer.

use std::{fmt, net::Ipv4Addr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Cidr, ClusterUid, Protocol, ProviderId, Role, StoreId, schema};

/// One Cluster for all time: a name can be used again, a uid cannot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ClusterId {
    pub namespace: String,
    pub name: String,
    pub uid: ClusterUid,
}

/// Whom a firewall or a load balancer belongs to. Nothing with another owner is changed or deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InfrastructureOwner {
    pub store: StoreId,
    pub cluster: ClusterId,
}

/// Who can reach a load balancer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Exposure {
    Internal,
    Public,
}

/// Who makes the cloud's firewall rules for a Site's clusters.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum FirewallSource {
    Managed,
    Supplied,
}

/// What Stockman keeps for a cluster on one Site. It is settled when the cluster is created.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManagedInfrastructure {
    pub site: String,
    /// The Site's subnet that holds the load balancer. The firewall is in that subnet's network.
    pub subnet: String,
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub firewall: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_balancer: Option<Exposure>,
}

/// All that a cluster is to have on one Site. The planner decides it, and a provider makes it so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Infrastructure {
    /// The `providerSpec` that a machine in the subnet would have, once for each of the Site's
    /// zones. There is at least one. They name the network, the subnets and the user's own tags.
    pub provider_specs: Vec<Value>,
    /// What may come in. Everything may go out.
    pub firewall: Option<Vec<FirewallRule>>,
    pub load_balancer: Option<LoadBalancer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FirewallRule {
    pub to: Role,
    pub from: TrafficSource,
    /// `None` stands for every protocol and port.
    pub ports: Option<Ports>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TrafficSource {
    /// The machines that this firewall covers, in either role.
    Cluster,
    Range(Cidr),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ports {
    pub protocol: Protocol,
    pub first: u16,
    pub last: u16,
}

/// It passes TCP from its own port 6443 to that of each member whose `/readyz` answers over HTTPS.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadBalancer {
    pub exposure: Exposure,
    /// The address or DNS name that it was first given, which is in the cluster's certificates.
    pub host: Option<String>,
    /// Who may use it. The firewall's rules admit the same ranges, so this matters only where a load
    /// balancer has a filter of its own, or hides its clients' addresses from the members.
    pub clients: Vec<Cidr>,
    pub members: Vec<LoadBalancerMember>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadBalancerMember {
    pub provider_id: ProviderId,
    pub address: Ipv4Addr,
}

impl Ports {
    pub fn tcp(first: u16, last: u16) -> Self {
        Self { protocol: Protocol::Tcp, first, last }
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// As an operator would say it: `tcp 6443 from 10.0.0.0/8 to the control plane`.
impl fmt::Display for FirewallRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ports {
            None => f.write_str("everything")?,
            Some(Ports { protocol, first, last }) => {
                let protocol = if protocol == Protocol::Tcp { "tcp" } else { "udp" };
                write!(f, "{protocol} {first}")?;
                if last != first {
                    write!(f, "-{last}")?;
                }
            }
        }
        match self.from {
            TrafficSource::Cluster => f.write_str(" from the cluster's machines")?,
            TrafficSource::Range(range) => write!(f, " from {range}")?,
        }
        f.write_str(if self.to == Role::Worker {
            " to the workers"
        } else {
            " to the control plane"
        })
    }
}
