//! A simulated server, and what can be wrong with it.

use jiff::Timestamp;
use stockman_api::{Digest, Instance, Revision, Role, Version};

/// Of a server's kubelet. Its agent goes on calling.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KubeletFault {
    /// A reboot cures it.
    Hung,
    Broken,
}

/// What a server does while its provider cannot see it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hiding {
    /// It runs on.
    Running,
    /// It stands still, as when its storage is away.
    Frozen,
}

pub struct Server {
    pub instance: Instance,
    pub role: Role,
    pub zone: String,
    pub enrolled: bool,
    pub was_in_touch: bool,
    pub kubelet_fault: Option<KubeletFault>,
    pub last_heartbeat: Timestamp,
    pub version: Option<Version>,
    pub has_etcd_data: bool,
    pub wasted_bytes: u64,
    /// From its provider.
    pub hidden: Option<Hiding>,
    pub has_volume: bool,
    /// Set once its cloud has given notice.
    pub taken_away_at: Option<Timestamp>,
    pub programs: Option<Revision>,
    /// What its agent was last told to run.
    pub pin: Option<Revision>,
    pub revision_id: Option<Digest>,
    pub is_restarting: bool,
    /// A component is down until the end of the next turn.
    pub blinks: bool,
    /// The generation of the authorities that signed its certificates.
    pub authority: Option<u32>,
    /// The same for the certificate that its kubelet started with, and still shows.
    pub kubelets_authority: Option<u32>,
    pub kubelet_restart: Option<Digest>,
}

impl Server {
    pub fn stale_certificate(&self) -> Option<Digest> {
        let is_stale = self.role == Role::Worker && self.kubelets_authority != self.authority;
        is_stale.then(|| Digest::of_json(&self.kubelets_authority))
    }

    pub fn new(instance: Instance, role: Role, zone: String) -> Self {
        let last_heartbeat = instance.created;
        Self {
            instance,
            role,
            zone,
            enrolled: false,
            was_in_touch: false,
            kubelet_fault: None,
            last_heartbeat,
            version: None,
            has_etcd_data: false,
            wasted_bytes: 0,
            hidden: None,
            has_volume: false,
            taken_away_at: None,
            programs: None,
            pin: None,
            revision_id: None,
            is_restarting: false,
            blinks: false,
            authority: None,
            kubelets_authority: None,
            kubelet_restart: None,
        }
    }
}
