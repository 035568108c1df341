//! A cluster's etcd members, as one of its agents finds them, and the changes that it can make.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::MachineId;

/// Read through a quorum, so having one shows that etcd had a quorum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemberList {
    pub leader: MemberId,
    /// In the order of their ids.
    pub members: Vec<Member>,
    /// The latest revision of the data.
    #[serde(default)]
    pub revision: u64,
    /// While there is any, etcd takes no write.
    #[serde(default)]
    pub alarms: Vec<Alarm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Alarm {
    /// That member's database has reached its quota.
    NoSpace(MemberId),
    /// That member's data differs from the others'.
    Corrupt(MemberId),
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

impl Member {
    /// etcd tells that only by the name, which a member announces as it first starts.
    pub fn has_started(&self) -> bool {
        !self.name.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MemberChange {
    AddLearner(Ipv4Addr),
    Promote(MemberId),
    MoveLeader(MemberId),
    Remove(MemberId),
    Defragment(MemberId),
    /// Drops the history before that revision.
    Compact(u64),
    /// Ends every [`Alarm::NoSpace`].
    Disarm,
}

/// The revision from which a restored etcd counts on.
///
/// Clients have seen revisions that the snapshot lacks, and perhaps those of earlier restores. No
/// etcd takes a write each microsecond, so the clock is ahead of them all. `last` is where the
/// restore before began, in case the clock has been set back since.
pub fn first_revision_after_restore(now: Timestamp, last: u64) -> u64 {
    const MORE_WRITES_THAN_ANY_CLUSTER_TAKES: u64 = 10_000_000_000;
    let clock = u64::try_from(now.as_microsecond()).unwrap_or(0);
    clock.max(last.saturating_add(MORE_WRITES_THAN_ANY_CLUSTER_TAKES))
}

impl MemberList {
    /// Far more than a control plane has, with a replacement for each.
    const MOST_MEMBERS: usize = 32;

    /// It comes from an agent, so nothing in it may be large.
    pub fn bounded(mut self) -> Self {
        self.members.truncate(Self::MOST_MEMBERS);
        self.alarms.truncate(Self::MOST_MEMBERS);
        for member in &mut self.members {
            member.name = crate::text::bounded(std::mem::take(&mut member.name));
        }
        self
    }

    /// A change that was safe for one is safe for the other.
    pub fn is_like(&self, other: &MemberList) -> bool {
        let standing = |member: &Member| (member.id, member.learner, member.healthy);
        self.leader == other.leader
            && self.members.iter().map(standing).eq(other.members.iter().map(standing))
    }
}

impl MachineId {
    /// With part of the uid, so that no later Machine of the same name is taken for this member.
    pub fn member_name(&self) -> String {
        let uid = self.uid.as_str();
        format!("{}.{}", self.name, uid.get(..8).unwrap_or(uid))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_restore_begins_beyond_the_last_even_if_the_clock_goes_back() {
        let now: Timestamp = "2026-01-01T00:00:00Z".parse().unwrap();
        let first = first_revision_after_restore(now, 0);
        let second = first_revision_after_restore(Timestamp::UNIX_EPOCH, first);
        assert!(first > 1_000_000_000_000_000 && second > first + 1_000_000_000);
    }
}
