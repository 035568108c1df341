//! A server as its provider reports it.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{MachineUid, ProviderId, StoreId};

/// One Machine for all time: a name can be used again, a uid cannot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MachineId {
    pub namespace: String,
    pub name: String,
    pub uid: MachineUid,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreIdentity {
    pub id: StoreId,
    /// Tells a store from a restored copy of itself.
    pub epoch: u64,
}

impl StoreIdentity {
    /// In the tags of instances that no store owns any more.
    pub fn nobody() -> Self {
        Self { id: "detached".into(), epoch: 0 }
    }

    /// This is a restored copy of that one.
    pub fn succeeds(&self, other: &StoreIdentity) -> bool {
        self.epoch > other.epoch && self.id == other.id
    }
}

/// Who an instance belongs to. Nothing that carries another store's tags is ever deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnerTags {
    pub store: StoreIdentity,
    pub cluster: String,
    pub machine: MachineId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub provider_id: ProviderId,
    pub owner: OwnerTags,
    pub address: Ipv4Addr,
    pub created: Timestamp,
    pub power: Power,
}

impl Instance {
    /// The start of the provider ID that stands for the disks and ports of a Machine with no server.
    pub const REMAINS: &str = "stockman-remains:///";

    /// Returns false if it stands only for what a server has left behind.
    pub fn has_server(&self) -> bool {
        !self.provider_id.as_str().starts_with(Self::REMAINS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Power {
    /// Reports from before `since` describe an earlier boot.
    Running {
        since: Timestamp,
    },
    Stopped,
    /// It is still being made, or only parts of it are left, such as its ports. It has no address.
    Unfinished,
}

impl crate::Machine {
    pub fn machine_uid(&self) -> &MachineUid {
        MachineUid::of(&self.metadata)
    }

    pub fn id(&self) -> MachineId {
        let meta = &self.metadata;
        MachineId {
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
            uid: self.machine_uid().clone(),
        }
    }
}

impl std::fmt::Display for MachineId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
