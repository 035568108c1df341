//! etcd's members follow the Machines, one change at a time.
//!
//! A new member joins as a learner and is promoted. An old one gives up leadership, stops its API
//! server, and is removed. A dead one goes first, since etcd takes no member while a voter is down.

use jiff::SignedDuration;
use kube::ResourceExt;
use stockman_api::{
    Machine, Phase,
    etcd::{Member, MemberChange, Roster},
    keys,
};

use super::{
    quorum::{self, member_of, voters},
    slots::{Occupant, Slot},
};
use crate::{Outcome, Task, Waiting, objects::Managed, pass::Pass};

const WHILE_CHANGING: SignedDuration = SignedDuration::from_millis(500);
const AT_REST: SignedDuration = SignedDuration::from_secs(30);
/// A smaller database is not worth a pause.
const WORTH_DEFRAGMENTING: u64 = 64 << 20;

struct Council<'a, 's> {
    roster: &'a Roster,
    slots: &'s [Slot<'s>],
}

/// `settled` says that every Machine is ready and as it should be.
pub fn plan(pass: &mut Pass<'_>, slots: &[Slot<'_>], settled: bool) -> Outcome {
    let roster = match quorum::consult(pass, if settled { AT_REST } else { WHILE_CHANGING }) {
        Err(_) if settled => return Ok(()),
        roster => roster?,
    };
    // Its reboot was allowed for the members as they are now.
    let mut machines = slots.iter().flat_map(|slot| &slot.members);
    if machines.any(|occupant| pass.is_rebooting(occupant.machine)) {
        return Err(Waiting::Rebooting);
    }
    let council = Council { roster, slots };
    let Some(change) = council.next_change(pass)? else { return Ok(()) };
    let (step, meanwhile) = match change {
        MemberChange::AddLearner(_) => ("add an etcd member", "adding a learner"),
        MemberChange::Promote(_) => ("promote an etcd learner", "promoting a learner"),
        MemberChange::MoveLeader(_) => ("move etcd's leadership", "moving leadership"),
        MemberChange::Remove(_) => ("remove an etcd member", "removing a member"),
        MemberChange::Defragment(_) => ("defragment etcd", "defragmenting"),
    };
    let task =
        Task::ChangeMembers { via: quorum::contacts(pass), expected: roster.clone(), change };
    match pass.wait_for(task, step, Waiting::ChangingEtcd(meanwhile)) {
        Waiting::ChangingEtcd(_) if settled => Ok(()),
        waiting => Err(waiting),
    }
}

impl<'a, 's> Council<'a, 's> {
    fn occupants(&self) -> impl Iterator<Item = (Occupant<'s>, Option<&'a Member>)> + Clone {
        let all = self.slots.iter().flat_map(|slot| slot.members.iter().copied());
        all.map(|occupant| (occupant, member_of(self.roster, occupant.machine)))
    }

    fn machine_of(&self, member: &Member) -> Option<&'s Machine> {
        self.occupants().find(|(_, own)| *own == Some(member)).map(|(occupant, _)| occupant.machine)
    }

    /// The healthy voters whose API servers are ready.
    fn serving(&self) -> impl Iterator<Item = (&'s Machine, &'a Member)> + Clone {
        let serves = |(occupant, member): (Occupant<'s>, Option<&'a Member>)| {
            Some((occupant.machine, member.filter(|m| occupant.ready && m.healthy && !m.learner)?))
        };
        self.occupants().filter_map(serves)
    }

    fn next_change(&self, pass: &mut Pass<'_>) -> Result<Option<MemberChange>, Waiting> {
        let is_unwanted = |member: &Member| self.machine_of(member).is_none_or(is_released);
        let mut members = self.roster.members.iter();
        if let Some(idle) = members.find(|m| (m.learner || !m.healthy) && is_unwanted(m)) {
            if !idle.learner {
                quorum::allows_removal(self.roster, idle.id)?;
            }
            return Ok(Some(MemberChange::Remove(idle.id)));
        }
        self.recall_if_needed(pass);
        // Such as one that joined after the backup from which this store was restored.
        if let Some(stranger) = voters(self.roster).find(|member| self.machine_of(member).is_none())
        {
            return Err(Waiting::UnknownMember(stranger.name.clone()));
        }
        if let Some(down) = voters(self.roster).find(|member| !member.healthy) {
            let name = self.machine_of(down).map(ResourceExt::name_any).unwrap_or_default();
            return Err(Waiting::MemberDown(name));
        }
        if let Some((machine, member)) = self.next_to_leave() {
            return self.depart(pass, machine, member).map(Some);
        }
        if let Some(learner) = self.roster.members.iter().find(|member| member.learner) {
            let has_started = learner.healthy && !learner.name.is_empty();
            return Ok(has_started.then_some(MemberChange::Promote(learner.id)));
        }
        Ok(self.next_to_join(pass).or_else(|| self.upkeep()))
    }

    fn next_to_join(&self, pass: &Pass<'_>) -> Option<MemberChange> {
        let candidate = |(occupant, member): (Occupant<'s>, Option<&Member>)| {
            let machine = occupant.machine;
            let is_new = machine.phase() == Some(Phase::Provisioned) && !machine.is_deleting();
            let heard =
                pass.scope.agents.get(machine.uid_str()).is_some_and(|h| h.is_recent(pass.now));
            machine.internal_address().filter(|_| member.is_none() && is_new && heard)
        };
        self.occupants().find_map(candidate).map(MemberChange::AddLearner)
    }

    /// One that serves goes only once the set is at its size without it.
    fn next_to_leave(&self) -> Option<(&'s Machine, &'a Member)> {
        let replicas = self.slots.iter().filter(|slot| !slot.surplus).count();
        let can_be_spared = self.serving().count() > replicas;
        let leaving = |slot: &'s Slot<'s>| {
            let is_covered =
                slot.surplus || slot.members.iter().filter(|occupant| occupant.ready).count() > 1;
            let mut released = slot.members.iter().filter(|occupant| is_released(occupant.machine));
            released.find_map(|occupant| {
                let member = member_of(self.roster, occupant.machine)?;
                let may_go =
                    !occupant.ready && self.serving().count() > 0 || is_covered && can_be_spared;
                may_go.then_some((occupant.ready, occupant.machine, member))
            })
        };
        let next = self
            .slots
            .iter()
            .filter_map(leaving)
            .min_by_key(|(ready, machine, _)| (*ready, !is_standing_down(machine)));
        next.map(|(_, machine, member)| (machine, member))
    }

    fn depart(
        &self,
        pass: &mut Pass<'_>,
        machine: &Machine,
        member: &Member,
    ) -> Result<MemberChange, Waiting> {
        quorum::allows_removal(self.roster, member.id)?;
        if let Some(heir) = self.heir_of(member) {
            return Ok(heir);
        }
        // While it is a member, its API server can still take itself out of the `kubernetes` Service.
        if self.serving().any(|(_, serving)| serving == member) {
            pass.annotate(machine, keys::STANDING_DOWN, Some(""));
            return Err(Waiting::ChangingEtcd("stopping a leaving API server"));
        }
        Ok(MemberChange::Remove(member.id))
    }

    /// Leadership goes to the Machine that will stay longest.
    fn heir_of(&self, member: &Member) -> Option<MemberChange> {
        let others =
            self.serving().filter(|(_, other)| *other != member && member.id == self.roster.leader);
        let heir = others
            .max_by_key(|(machine, _)| (!machine.is_deleting(), machine.creation_timestamp()));
        heir.map(|(_, heir)| MemberChange::MoveLeader(heir.id))
    }

    fn recall_if_needed(&self, pass: &mut Pass<'_>) {
        if self.serving().count() == 0 {
            for (occupant, _) in self.occupants().filter(|(_, member)| member.is_some()) {
                pass.annotate(occupant.machine, keys::STANDING_DOWN, None);
            }
        }
    }

    /// Followers first, and only while every Machine serves, since a member stalls meanwhile.
    fn upkeep(&self) -> Option<MemberChange> {
        let all_serve = self.serving().count() == self.occupants().count();
        let is_bloated =
            |m: &&Member| all_serve && m.size >= WORTH_DEFRAGMENTING && m.used < m.size / 2;
        let bloated =
            voters(self.roster).filter(is_bloated).min_by_key(|m| m.id == self.roster.leader)?;
        Some(self.heir_of(bloated).unwrap_or(MemberChange::Defragment(bloated.id)))
    }
}

/// Leaving etcd is to these machines what a drain is to a worker, so the same hooks hold it.
fn is_released(machine: &Machine) -> bool {
    machine.is_deleting() && machine.pre_drain_hooks().is_empty()
}

fn is_standing_down(machine: &Machine) -> bool {
    machine.annotations().contains_key(keys::STANDING_DOWN)
}
