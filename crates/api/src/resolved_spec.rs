//! Stockman's own `providerStatus`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Digest, KeyStage, MachineType, Rejection, Revision, RevisionStep, RootVolume, Taint, Version,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    ControlPlane,
    Worker,
}

/// A Machine's spec with every name looked up: its `providerStatus`. It is stored before the instance is
/// created, so that no later edit of the spec or the Site can lose track of that instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind", rename = "Admission")]
pub struct ResolvedSpec {
    pub role: Role,
    pub site: String,
    /// The cloud's, where the Site names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    pub zone: String,
    pub subnet: String,
    pub machine_type: MachineType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_volume: Option<RootVolume>,
    /// On a cloud: OpenShift's `providerSpec` for it, in full.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Value>,
    /// Set as the spec is resolved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    #[serde(default, rename = "seat", skip_serializing_if = "Option::is_none")]
    pub etcd_membership: Option<EtcdMembership>,
    #[serde(default, skip_serializing_if = "crate::schema::is_default")]
    pub simulated: bool,
    /// Its cloud may take it away.
    #[serde(default, skip_serializing_if = "crate::schema::is_default")]
    pub spot: bool,
    /// Set if another controller made its server, which therefore runs no agent: its Node's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_node: Option<String>,
    /// The public key that enrolled. No other key can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_key: Option<Digest>,
    /// What its agent is told to run. A simulated or adopted Machine has none, and one that was made
    /// before revisions were pinned has none until its agent has said what is installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Box<Revision>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision_step: Option<Box<RevisionStep>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Box<Rejection>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_keys: Option<Box<NodeKeys>>,
    /// Its pool's, as they were when it was made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup_taints: Vec<Taint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet_restart: Option<Box<KubeletRestart>>,
}

/// The latest restart of a kubelet that went on showing an old certificate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KubeletRestart {
    /// The digest of that certificate.
    pub certificate: Digest,
    pub at: Timestamp,
}

/// What Stockman has put on a Node because its Machine asked, and so may take off again. It is kept
/// on the Machine, since a worker can write to its own Node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeKeys {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// Each is a taint's key and effect.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<String>,
}

impl ResolvedSpec {
    /// Returns true if Stockman installs its programs, so that it has a revision.
    pub fn runs_programs(&self) -> bool {
        !self.simulated && self.adopted_node.is_none()
    }

    /// Its programs may be restarting for a change of revision.
    pub fn is_restarting(&self) -> bool {
        self.revision_step.as_ref().is_some_and(|step| step.stage.restarts())
    }
}

/// A control-plane Machine's place in its cluster's etcd.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EtcdMembership {
    /// It starts etcd, empty or from a backup. Every other machine joins.
    #[serde(rename = "founder")]
    pub bootstrap_member: bool,
    #[serde(rename = "lineage")]
    pub restore_generation: u32,
    pub authority: u32,
    #[serde(default, rename = "keyStage", skip_serializing_if = "crate::schema::is_default")]
    pub key_stage: KeyStage,
}
