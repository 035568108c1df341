//! The lines of `stockman plan`.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub machines: Vec<Change>,
    pub infrastructure: Vec<InfrastructureChange>,
    pub costs: Vec<CostChange>,
    /// The clusters that are concerned and cannot be seen, each with the cause.
    pub unseen: Vec<(String, String)>,
}

/// Of a cluster whose machine types have prices.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct CostChange {
    pub namespace: String,
    pub tenant: Option<String>,
    pub before: u32,
    pub after: u32,
}

/// Of a cluster's firewall or load balancer.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct InfrastructureChange {
    pub namespace: String,
    pub site: String,
    pub action: Action,
    /// In words.
    pub what: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub namespace: String,
    pub action: Action,
    /// `None` for a Machine that does not exist yet, and so has no name.
    pub machine: Option<String>,
    /// What the Machine, or its replacement, will be.
    pub machine_type: String,
    pub zone: String,
    /// The object whose `fields` cause this.
    pub cause: String,
    pub fields: Vec<String>,
    /// What has to change before it happens.
    pub held: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Update,
    Replace,
    Delete,
}

/// In a field of a change in place, this says that the Node is drained for it.
pub(super) const AFTER_A_DRAIN: &str = ", after a drain";

impl Change {
    /// What happens to which machine, without what only decides when. A confirmation is held to this.
    pub fn substance(&self) -> impl Serialize + '_ {
        (&self.namespace, self.action, &self.machine, &self.machine_type, &self.zone, &self.fields)
    }

    /// Whether it is part of a rollout that empties the Machine's Node.
    pub fn drains(&self) -> bool {
        self.action == Action::Replace
            || self.fields.iter().any(|field| field.contains(AFTER_A_DRAIN))
    }
}
