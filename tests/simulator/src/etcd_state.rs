//! What a simulated etcd holds.

use std::net::Ipv4Addr;

use stockman_api::ProviderId;

use crate::Server;

#[derive(Default)]
pub struct Etcd {
    pub members: Vec<SimulatedMember>,
    pub leader: u64,
    /// How many restores it has come through.
    pub restore_generation: u32,
    pub revision: u64,
    /// Tells what its users have written from all that they had written at any other time.
    pub last_write: u64,
    pub has_alarm: bool,
    /// Until it is compacted, defragmenting frees nothing.
    pub has_history: bool,
}

pub struct SimulatedMember {
    pub id: u64,
    pub address: Ipv4Addr,
    /// The provider ID of the server that holds its data, once it has started.
    pub server: Option<ProviderId>,
    pub name: String,
    pub learner: bool,
}

impl SimulatedMember {
    pub fn is_on(&self, server: &Server) -> bool {
        self.server.as_ref() == Some(&server.instance.provider_id)
    }
}
