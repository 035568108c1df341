//! What etcd's members are, and which of them it can do without.

use std::cmp::Reverse;

use jiff::SignedDuration;
use kube::ResourceExt;
use stockman_api::{
    Machine, MachineId,
    etcd::{Member, MemberId, MemberList},
};

use super::{health::is_serving, machine::control_plane_machines, revision::revision_step};
use crate::{Outcome, Task, Waiting, objects::count, pass::Pass};

/// How old a member list may be for a step that does not check it again. Reading it takes two seconds
/// when a member is silent.
pub const FRESH: SignedDuration = SignedDuration::from_secs(5);

/// Only an agent that has enrolled is ever told to run etcd.
pub fn may_hold_data(machine: &Machine) -> bool {
    machine.resolved_spec().is_some_and(|resolved_spec| resolved_spec.agent_key.is_some())
}

pub fn member_list<'a>(pass: &Pass<'a>) -> Option<&'a MemberList> {
    let read = pass.scope.member_list.as_ref()?;
    (read.restore_generation == pass.cluster?.restore_generation()).then_some(&read.member_list)
}

/// Returns true if etcd was last seen with an alarm, under which it takes no write.
pub fn has_alarm(pass: &Pass<'_>) -> bool {
    member_list(pass).is_some_and(|list| !list.alarms.is_empty())
}

fn is_within(pass: &Pass<'_>, age: SignedDuration) -> bool {
    let recent = |at| pass.now.duration_since(at).abs() < age;
    member_list(pass).is_some()
        && pass.scope.member_list.as_ref().is_some_and(|read| recent(read.at))
}

/// The Machines of the present etcd. Those from before the latest restore are no part of it.
pub fn current_machines<'a>(pass: &Pass<'a>) -> impl Iterator<Item = &'a Machine> + use<'a> {
    let restore_generation = pass.cluster.map(|cluster| cluster.restore_generation());
    control_plane_machines(pass).filter(move |machine| {
        machine.etcd_membership().map(|membership| membership.restore_generation)
            == restore_generation
    })
}

/// The agents to ask about etcd, the likeliest to answer first.
pub fn contacts(pass: &Pass<'_>) -> Vec<MachineId> {
    let heard = current_machines(pass).filter_map(|machine| {
        let heard = pass.scope.agents.get(machine.machine_uid())?;
        heard.is_recent(pass.now).then_some((machine, heard.at))
    });
    let mut contacts: Vec<(&Machine, _)> = heard.collect();
    contacts.sort_by_key(|(machine, at)| Reverse((is_serving(pass, machine), *at)));
    contacts.into_iter().map(|(machine, _)| machine.id()).collect()
}

/// Returns the member list, and asks for it to be read again once it is that old.
pub fn refreshed_member_list<'a>(
    pass: &mut Pass<'a>,
    age: SignedDuration,
) -> Result<&'a MemberList, Waiting> {
    let mut failure = None;
    if !is_within(pass, age) {
        let restore_generation = pass.cluster.map_or(0, |cluster| cluster.restore_generation());
        failure = pass.start(Task::ReadMemberList { via: contacts(pass), restore_generation });
    }
    member_list(pass).ok_or_else(|| {
        failure.map_or(Waiting::AskingEtcd, |fault| Waiting::NoQuorum(fault.message.clone()))
    })
}

/// Finds the Machine's member by name. One that has not started has no name, and is found by
/// address.
pub fn member_of<'r>(member_list: &'r MemberList, machine: &Machine) -> Option<&'r Member> {
    let name = machine.id().member_name();
    let at_its_address = |member: &Member| Some(member.address) == machine.internal_address();
    member_list
        .members
        .iter()
        .find(|member| member.name == name || !member.has_started() && at_its_address(member))
}

pub fn voters(member_list: &MemberList) -> impl Iterator<Item = &Member> + Clone {
    member_list.members.iter().filter(|member| !member.learner)
}

fn keeps_quorum(member_list: &MemberList, without: MemberId, voters_then: u32) -> Outcome {
    let healthy =
        count(voters(member_list).filter(|member| member.healthy && member.id != without));
    let needed = voters_then / 2 + 1;
    if healthy < needed { Err(Waiting::Quorum { healthy, needed }) } else { Ok(()) }
}

/// A voter may leave only while the rest can form a quorum of their own.
pub fn allows_removal(member_list: &MemberList, leaving: MemberId) -> Outcome {
    keeps_quorum(member_list, leaving, count(voters(member_list)).saturating_sub(1))
}

/// The Machines whose members may go down at any moment, for a change of revision.
pub fn restarting<'a>(pass: &Pass<'a>) -> impl Iterator<Item = &'a Machine> + use<'a> {
    control_plane_machines(pass).filter(|machine| revision_step(machine).is_some())
}

/// A voter may go down only while the rest keep the present quorum. An only member has none to keep.
pub fn allows_reboot(pass: &mut Pass<'_>, machine: &Machine) -> Outcome {
    if control_plane_machines(pass).count() == 1 {
        return Ok(());
    }
    if let Some(other) = restarting(pass).find(|other| other.machine_uid() != machine.machine_uid())
    {
        return Err(Waiting::Updating.on_machine(&other.name_any()));
    }
    let member_list = refreshed_member_list(pass, FRESH)?;
    if !is_within(pass, FRESH) {
        return Err(Waiting::AskingEtcd);
    }
    match member_of(member_list, machine).filter(|member| !member.learner) {
        Some(voter) => keeps_quorum(member_list, voter.id, count(voters(member_list))),
        None => Ok(()),
    }
}
