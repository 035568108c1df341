//! Reads and changes etcd's members.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use serde_json::{Value, json};
use stockman_api::etcd::{Member, MemberChange, MemberId, MemberList};

use super::{Etcd, PROMPTLY, number};

const OWN: Ipv4Addr = Ipv4Addr::LOCALHOST;
const CHANGE_LIMIT: Duration = Duration::from_secs(8);

fn listed(member: &Value) -> Option<Member> {
    let peer = reqwest::Url::parse(member["peerURLs"][0].as_str()?).ok()?;
    Some(Member {
        id: MemberId(number(&member["ID"])),
        name: member["name"].as_str().unwrap_or_default().to_owned(),
        address: peer.host_str()?.parse().ok()?,
        learner: member["isLearner"] == true,
        healthy: false,
        size: 0,
        used: 0,
    })
}

impl Etcd {
    /// Through a quorum, and without their health.
    pub async fn members(&self, asked: Ipv4Addr) -> Result<Vec<Member>> {
        let list = self
            .call(asked, "/v3/cluster/member/list", json!({ "linearizable": true }), PROMPTLY)
            .await?;
        let members: Option<Vec<Member>> =
            list["members"].as_array().into_iter().flatten().map(listed).collect();
        let mut members = members.context("a member has no IPv4 address")?;
        members.sort_by_key(|member| member.id);
        Ok(members)
    }

    pub async fn member_list(&self) -> Result<MemberList> {
        let members = join_all(self.members(OWN).await?.into_iter().map(|m| self.examine(m))).await;
        let status = self.status(OWN).await?;
        // Listing them is a write to etcd's log.
        let alarms = if status.has_alarm { self.alarms().await? } else { Vec::new() };
        let leader = status.leader.context("etcd has no leader")?;
        Ok(MemberList { leader, members, revision: status.revision, alarms })
    }

    async fn examine(&self, member: Member) -> Member {
        // A full database is a reason to defragment, and no member's own fault.
        let health = self.client.get(self.url(member.address, "/health?exclude=NOSPACE"));
        let (status, health) =
            tokio::join!(self.status(member.address), health.timeout(PROMPTLY).send());
        // Another machine may have been given a dead member's address.
        let Some(status) = status.ok().filter(|status| status.id == member.id) else {
            return member;
        };
        let healthy = member.learner || health.is_ok_and(|answer| answer.status().is_success());
        Member { healthy, size: status.size, used: status.used, ..member }
    }

    pub async fn change(&self, expected: &MemberList, change: MemberChange) -> Result<()> {
        ensure!(self.member_list().await?.is_like(expected), "the members have changed meanwhile");
        let address = |id| {
            expected
                .members
                .iter()
                .find(|m| m.id == id)
                .map(|m| m.address)
                .context("no such member")
        };
        let leader = address(expected.leader)?;
        let (path, body) = match change {
            MemberChange::AddLearner(new) => (
                "add",
                json!({ "peerURLs": [format!("https://{new}:{}", crate::PEER_PORT)], "isLearner": true }),
            ),
            MemberChange::Promote(id) => ("promote", json!({ "ID": id.0.to_string() })),
            MemberChange::Remove(id) => ("remove", json!({ "ID": id.0.to_string() })),
            MemberChange::MoveLeader(to) => return self.move_leader(leader, to).await,
            MemberChange::Defragment(id) => return self.defragment(address(id)?).await,
            MemberChange::Compact(revision) => return self.compact(expected, revision).await,
            MemberChange::Disarm => return self.disarm().await,
        };
        self.call(leader, &format!("/v3/cluster/member/{path}"), body, CHANGE_LIMIT).await.map(drop)
    }

    pub async fn move_leader(&self, leader: Ipv4Addr, to: MemberId) -> Result<()> {
        let body = json!({ "targetID": to.0.to_string() });
        self.call(leader, "/v3/maintenance/transfer-leadership", body, CHANGE_LIMIT).await.map(drop)
    }
}
