//! A cluster's Nodes, as its API server shows them.

use jiff::Timestamp;
use stockman_api::{ProviderId, StringMap, Taint, quantity::Resources};

use super::ByName;

/// What the cluster's own API server shows.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Workload {
    #[default]
    NotTried,
    Unreachable(String),
    Seen(ByName<Node>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub uid: String,
    pub resource_version: String,
    pub provider_id: Option<ProviderId>,
    pub address: Option<String>,
    pub conditions: Vec<NodeCondition>,
    pub attached_volumes: usize,
    pub has_pod_range: bool,
    pub allocatable: Resources,
    pub health: NodeHealth,
    pub shape: ManagedNodeFields,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    pub type_: String,
    pub status: String,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeHealth {
    Ready {
        since: Timestamp,
        heartbeat: Timestamp,
    },
    NotReady {
        message: String,
        /// The kubelet is waiting for a CNI plugin.
        lacks_pod_network: bool,
    },
    /// The kubelet has gone silent.
    Unreachable,
}

impl NodeHealth {
    /// Reads the message of a Node's Ready condition. Kubernetes gives every cause the same reason,
    /// `KubeletNotReady`, so only the text can tell, and nothing after this looks at it.
    pub fn not_ready(message: String) -> Self {
        Self::NotReady { lacks_pod_network: message.contains("NetworkReady=false"), message }
    }

    pub fn lacks_pod_network(&self) -> bool {
        matches!(self, Self::NotReady { lacks_pod_network: true, .. })
    }
}

/// The parts of a Node that Stockman edits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ManagedNodeFields {
    pub labels: StringMap,
    pub annotations: StringMap,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
}
