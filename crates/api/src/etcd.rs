//! A cluster's etcd members, as one of its agents finds them, and the changes that it can make.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::MachineId;

/// Read through a quorum, so having one shows that etcd had a quorum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub leader: MemberId,
    /// In the order of their ids.
    pub members: Vec<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemberId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub id: MemberId,
    /// Empty until it has started.
    pub name: String,
    pub address: Ipv4Addr,
    pub learner: bool,
    pub healthy: bool,
    /// Its database file, and the part of it that holds data, in bytes.
    pub size: u64,
    pub used: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MemberChange {
    AddLearner(Ipv4Addr),
    Promote(MemberId),
    MoveLeader(MemberId),
    Remove(MemberId),
    Defragment(MemberId),
}

impl Roster {
    /// A change that was safe for one is safe for the other.
    pub fn is_like(&self, other: &Roster) -> bool {
        let standing = |member: &Member| (member.id, member.learner, member.healthy);
        self.leader == other.leader
            && self.members.iter().map(standing).eq(other.members.iter().map(standing))
    }
}

impl MachineId {
    /// With part of the uid, so that no later Machine of the same name is taken for this member.
    pub fn member_name(&self) -> String {
        format!("{}.{}", self.name, self.uid.get(..8).unwrap_or(&self.uid))
    }
}
