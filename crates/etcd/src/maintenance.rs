//! Compaction, defragmentation and alarms.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use stockman_api::etcd::{Alarm, MemberId, MemberList};

use super::{Etcd, PROMPTLY, Refusal, number};

const ALARM: &str = "/v3/maintenance/alarm";
const LONGEST: Duration = Duration::from_secs(300);
/// etcd's answer for a revision that has been compacted already.
const OUT_OF_RANGE: u64 = 11;

impl Etcd {
    pub(super) async fn alarms(&self) -> Result<Vec<Alarm>> {
        let listed =
            self.call(Ipv4Addr::LOCALHOST, ALARM, json!({ "action": "GET" }), PROMPTLY).await?;
        let alarm = |alarm: &Value| {
            let member = MemberId(number(&alarm["memberID"]));
            if alarm["alarm"] == "NOSPACE" {
                Alarm::NoSpace(member)
            } else {
                Alarm::Corrupt(member)
            }
        };
        Ok(listed["alarms"].as_array().into_iter().flatten().map(alarm).collect())
    }

    /// One call compacts every member, and waits only for the one that is asked. So each is asked,
    /// and none is then defragmented before it has finished.
    pub(super) async fn compact(&self, member_list: &MemberList, revision: u64) -> Result<()> {
        let request = json!({ "revision": revision.to_string(), "physical": true });
        for member in member_list.members.iter().filter(|member| member.healthy && !member.learner)
        {
            match self.call(member.address, "/v3/kv/compaction", request.clone(), LONGEST).await {
                Err(error)
                    if error
                        .downcast_ref()
                        .is_some_and(|own: &Refusal| own.code == OUT_OF_RANGE) => {}
                compacted => drop(compacted?),
            }
        }
        Ok(())
    }

    pub(super) async fn defragment(&self, member: Ipv4Addr) -> Result<()> {
        self.call(member, "/v3/maintenance/defragment", json!({}), LONGEST).await.map(drop)
    }

    pub(super) async fn disarm(&self) -> Result<()> {
        for alarm in self.alarms().await? {
            if let Alarm::NoSpace(member) = alarm {
                let request = json!({ "action": "DEACTIVATE", "alarm": "NOSPACE", "memberID": member.0.to_string() });
                self.call(Ipv4Addr::LOCALHOST, ALARM, request, PROMPTLY).await?;
            }
        }
        Ok(())
    }
}
