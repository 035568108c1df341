//! Reads and changes etcd's members.

use std::{net::Ipv4Addr, time::Duration};

use futures::future::join_all;
use stockman_api::etcd::{Member, MemberChange, MemberId, MemberList};

use crate::{
    client::{Etcd, LOCAL, PEER_PORT, READ_TIMEOUT},
    error::{Error, Result},
    messages::{self, MemberAddRequest, MemberListRequest, MemberListResponse, MemberRequest},
};

/// A little longer than the 7 seconds after which etcd gives up on a proposal and says why.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(8);

fn from_wire(member: messages::Member) -> Option<Member> {
    let peer_url: http::Uri = member.peer_urls.first()?.parse().ok()?;
    Some(Member {
        id: MemberId(member.id),
        name: member.name,
        address: peer_url.host()?.parse().ok()?,
        learner: member.is_learner,
        healthy: false,
        size: 0,
        used: 0,
    })
}

fn address_of(member_list: &MemberList, id: MemberId) -> Result<Ipv4Addr> {
    let member = member_list.members.iter().find(|member| member.id == id);
    Ok(member.ok_or(Error::NoSuchMember(id))?.address)
}

impl Etcd {
    /// Lists the members through a quorum, without their health and sizes.
    pub async fn members(&self, asked: Ipv4Addr) -> Result<Vec<Member>> {
        let request = MemberListRequest { linearizable: true };
        let response: MemberListResponse =
            self.call(asked, messages::MEMBER_LIST, request, READ_TIMEOUT).await?;
        let members: Option<Vec<Member>> = response.members.into_iter().map(from_wire).collect();
        let mut members = members.ok_or(Error::NoMemberAddress)?;
        members.sort_by_key(|member| member.id);
        Ok(members)
    }

    /// Lists the members through the local one, and asks each for its health.
    pub async fn member_list(&self) -> Result<MemberList> {
        let listed = self.members(LOCAL).await?;
        let members = join_all(listed.into_iter().map(|member| self.with_health(member))).await;
        let status = self.status(LOCAL).await?;
        // Listing the alarms is a write to etcd's log, so it is done only when there are some.
        let alarms = if status.has_alarm { self.alarms().await? } else { Vec::new() };
        let leader = status.leader.ok_or(Error::NoLeader)?;
        Ok(MemberList { leader, members, revision: status.revision, alarms })
    }

    async fn with_health(&self, member: Member) -> Member {
        let (status, is_healthy) =
            tokio::join!(self.status(member.address), self.is_healthy(member.address));
        // Another machine may have been given a dead member's address.
        let Some(status) = status.ok().filter(|status| status.id == member.id) else {
            return member;
        };
        // A learner refuses the read that the health check makes, so its answering has to suffice.
        let healthy = member.learner || is_healthy;
        Member { healthy, size: status.size, used: status.used, ..member }
    }

    /// Makes the change only if the members, their health and the leader are still as `expected`.
    pub async fn change(&self, expected: &MemberList, change: MemberChange) -> Result<()> {
        if !self.member_list().await?.is_like(expected) {
            return Err(Error::MembersChanged);
        }
        let leader = address_of(expected, expected.leader)?;
        match change {
            MemberChange::AddLearner(address) => {
                let peer_urls = vec![format!("https://{address}:{PEER_PORT}")];
                let request = MemberAddRequest { peer_urls, is_learner: true };
                self.call(leader, messages::MEMBER_ADD, request, CHANGE_TIMEOUT).await
            }
            MemberChange::Promote(id) => self.propose(leader, messages::MEMBER_PROMOTE, id).await,
            MemberChange::Remove(id) => self.propose(leader, messages::MEMBER_REMOVE, id).await,
            MemberChange::MoveLeader(to) => self.move_leader(leader, to).await,
            MemberChange::Defragment(id) => self.defragment(address_of(expected, id)?).await,
            MemberChange::Compact(revision) => self.compact(expected, revision).await,
            MemberChange::Disarm => self.disarm().await,
        }
    }

    pub async fn move_leader(&self, leader: Ipv4Addr, to: MemberId) -> Result<()> {
        self.propose(leader, messages::MOVE_LEADER, to).await
    }

    async fn propose(&self, leader: Ipv4Addr, method: &'static str, id: MemberId) -> Result<()> {
        self.call(leader, method, MemberRequest { id: id.0 }, CHANGE_TIMEOUT).await
    }
}

#[cfg(test)]
mod tests;
