//! Keeps an etcd writable, a cluster's or the store's: compaction, defragmentation and alarms.
//!
//! The API server compacts every five minutes, and needs a write to do so. An etcd that fills up
//! sooner refuses writes, and would stay that way for good.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use stockman_api::etcd::{Alarm, Member, MemberChange, MemberId, MemberList};

use crate::{Outcome, Waiting};

/// etcd's own default, in bytes.
pub const DEFAULT_ETCD_QUOTA: u64 = 2 << 30;
/// A smaller database is not worth a pause, unless its quota is near.
const WORTH_DEFRAGMENTING: u64 = 64 << 20;
/// Each compaction makes clients that lag behind list again.
const COMPACT_EVERY: SignedDuration = SignedDuration::from_secs(60);
const COMPACT_UNDER_ALARM_EVERY: SignedDuration = SignedDuration::from_secs(10);

/// What has been done lately. Forgetting it costs only a repeat.
#[derive(Clone, Debug, Default)]
pub struct EtcdUpkeep {
    /// Up to which revision, and when.
    compacted: Option<(u64, Timestamp)>,
    /// Since that compaction.
    defragmented: BTreeSet<MemberId>,
}

impl EtcdUpkeep {
    pub fn note(&mut self, done: MemberChange, now: Timestamp) {
        match done {
            MemberChange::Compact(revision) => {
                *self = Self { compacted: Some((revision, now)), ..Self::default() };
            }
            MemberChange::Defragment(member) => drop(self.defragmented.insert(member)),
            // The next alarm is met with everything again, and at once.
            MemberChange::Disarm => *self = Self::default(),
            _ => {}
        }
    }

    fn may_compact(&self, member_list: &MemberList, every: SignedDuration, now: Timestamp) -> bool {
        let is_stale = |(revision, at)| {
            revision < member_list.revision && now.duration_since(at).abs() >= every
        };
        member_list.revision > 0 && self.compacted.is_none_or(is_stale)
    }
}

/// The members that can be worked on, with the leader last.
fn reachable(member_list: &MemberList) -> Vec<&Member> {
    let mut members: Vec<&Member> =
        member_list.members.iter().filter(|member| member.healthy).collect();
    members.sort_by_key(|member| member.id == member_list.leader);
    members
}

/// Returns the next step of upkeep, which is for one member at most.
pub fn next_upkeep(
    member_list: &MemberList,
    quota: u64,
    done: &EtcdUpkeep,
    now: Timestamp,
) -> Option<MemberChange> {
    if member_list.alarms.iter().any(|alarm| matches!(alarm, Alarm::Corrupt(_))) {
        return None;
    }
    if !member_list.alarms.is_empty() {
        return make_room(member_list, quota, done, now);
    }
    let members = reachable(member_list);
    let near_quota = quota / 4 * 3;
    if members.iter().any(|member| member.used > near_quota)
        && done.may_compact(member_list, COMPACT_EVERY, now)
    {
        return Some(MemberChange::Compact(member_list.revision));
    }
    let is_bloated = |member: &&Member| {
        let wasted = member.size.saturating_sub(member.used);
        member.size >= WORTH_DEFRAGMENTING && wasted > member.size / 2
            || member.size > near_quota && wasted > quota / 4
    };
    members.into_iter().find(is_bloated).map(|member| MemberChange::Defragment(member.id))
}

/// Were the alarm ended with less room than this, the next few writes would raise it again.
fn is_crowded(member: &Member, quota: u64) -> bool {
    member.size > quota / 10 * 9
}

fn make_room(
    member_list: &MemberList,
    quota: u64,
    done: &EtcdUpkeep,
    now: Timestamp,
) -> Option<MemberChange> {
    let members = reachable(member_list);
    // etcd counts freed pages only at its next write, so `used` says nothing here.
    let is_due =
        |member: &&&Member| member.size > quota / 2 && !done.defragmented.contains(&member.id);
    if let Some(member) = members.iter().find(is_due) {
        let has_compacted = done.compacted.is_some();
        let step = if has_compacted {
            MemberChange::Defragment(member.id)
        } else {
            MemberChange::Compact(member_list.revision)
        };
        return Some(step);
    }
    if !members.iter().any(|member| is_crowded(member, quota)) {
        return Some(MemberChange::Disarm);
    }
    // Deletions are still taken, and what they free is found by another round.
    done.may_compact(member_list, COMPACT_UNDER_ALARM_EVERY, now)
        .then_some(MemberChange::Compact(member_list.revision))
}

/// Returns why etcd takes no write, or `Ok` if it does take them.
pub fn write_obstacle(member_list: &MemberList, quota: u64, done: &EtcdUpkeep) -> Outcome {
    for alarm in &member_list.alarms {
        if let Alarm::Corrupt(id) = alarm {
            let member = member_list.members.iter().find(|member| member.id == *id);
            // etcd 3.5 sees only that the members differ, and raises the alarm under the id 0.
            return Err(Waiting::EtcdCorrupt(
                member.map_or("some member".to_owned(), |member| format!("member {}", member.name)),
            ));
        }
    }
    if member_list.alarms.is_empty() {
        return Ok(());
    }
    let stays_full = |member: &Member| {
        is_crowded(member, quota)
            && done.defragmented.contains(&member.id)
            && done.compacted.is_some_and(|(revision, _)| revision >= member_list.revision)
    };
    let is_full = member_list.members.iter().any(stays_full);
    Err(if is_full { Waiting::EtcdFull(quota >> 20) } else { Waiting::EtcdAlarm })
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use MemberChange::*;

    use super::*;

    const QUOTA: u64 = 100 << 20;

    fn member_list(mib: u64, used_mib: u64, alarms: &[Alarm]) -> MemberList {
        let member = |id| Member {
            id: MemberId(id),
            name: format!("m{id}"),
            address: Ipv4Addr::LOCALHOST,
            learner: false,
            healthy: true,
            size: mib << 20,
            used: used_mib << 20,
        };
        let members = [1, 2, 3].map(member).into();
        MemberList { leader: MemberId(1), members, revision: 7, alarms: alarms.to_vec() }
    }

    /// Every step until none is left, on an etcd with that much live data.
    fn steps(
        member_list: &mut MemberList,
        done: &mut EtcdUpkeep,
        live_mib: u64,
        second: i64,
    ) -> Vec<MemberChange> {
        let now = Timestamp::from_second(second).unwrap();
        let next = || {
            let step = next_upkeep(member_list, QUOTA, done, now)?;
            done.note(step, now);
            for member in
                member_list.members.iter_mut().filter(|member| step == Defragment(member.id))
            {
                member.size = live_mib << 20;
                member.used = live_mib << 20;
            }
            member_list.alarms.retain(|_| step != Disarm);
            Some(step)
        };
        std::iter::from_fn(next).take(20).collect()
    }

    #[test]
    fn an_alarm_is_met_by_compacting_defragmenting_the_leader_last_and_disarming() {
        let mut full = member_list(100, 100, &[Alarm::NoSpace(MemberId(2))]);
        assert_eq!(write_obstacle(&full, QUOTA, &EtcdUpkeep::default()), Err(Waiting::EtcdAlarm));
        let [first, second, third] = [2, 3, 1].map(|id| Defragment(MemberId(id)));
        assert_eq!(
            steps(&mut full, &mut EtcdUpkeep::default(), 2, 0),
            [Compact(7), first, second, third, Disarm]
        );
    }

    #[test]
    fn live_data_that_fills_it_is_named_and_deleting_some_ends_the_alarm() {
        let mut full = member_list(100, 100, &[Alarm::NoSpace(MemberId(1))]);
        let mut done = Default::default();
        assert!(!steps(&mut full, &mut done, 99, 0).contains(&Disarm));
        assert_eq!(write_obstacle(&full, QUOTA, &done), Err(Waiting::EtcdFull(100)));
        assert_eq!(steps(&mut full, &mut done, 99, 600), []);
        full.revision += 1;
        assert_eq!(steps(&mut full, &mut done, 30, 600).last(), Some(&Disarm));
    }

    #[test]
    fn history_is_dropped_before_the_quota_is_reached() {
        assert_eq!(
            steps(&mut member_list(80, 80, &[]), &mut Default::default(), 2, 0),
            [Compact(7)]
        );
        assert_eq!(steps(&mut member_list(50, 10, &[]), &mut Default::default(), 10, 0), []);
    }

    #[test]
    fn corruption_is_named_and_left_to_a_person() {
        let mut corrupt =
            member_list(100, 1, &[Alarm::NoSpace(MemberId(1)), Alarm::Corrupt(MemberId(3))]);
        assert_eq!(steps(&mut corrupt, &mut Default::default(), 1, 0), []);
        let obstacle = write_obstacle(&corrupt, QUOTA, &Default::default());
        assert_eq!(obstacle, Err(Waiting::EtcdCorrupt("member m3".to_owned())));
        let unnamed = member_list(100, 1, &[Alarm::Corrupt(MemberId(0))]);
        let obstacle = write_obstacle(&unnamed, QUOTA, &Default::default());
        assert_eq!(obstacle, Err(Waiting::EtcdCorrupt("some member".to_owned())));
    }
}
