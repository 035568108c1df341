//! An etcd whose members are always healthy, for a forecast.

use std::net::Ipv4Addr;

use stockman_api::{
    Machine,
    etcd::{Member, MemberChange, MemberId, MemberList},
};

use crate::Scope;

fn member(machine: &Machine, id: u64) -> Option<Member> {
    let name = machine.id().member_name();
    let address = machine.internal_address()?;
    Some(Member {
        id: MemberId(id),
        name,
        address,
        learner: false,
        healthy: true,
        size: 0,
        used: 0,
    })
}

fn etcd_members(scope: &Scope) -> impl Iterator<Item = &Machine> {
    scope.machines.values().filter(|machine| machine.etcd_membership().is_some())
}

/// Every control-plane machine that there is now counts as a member.
pub fn first_member_list(scope: &Scope) -> MemberList {
    let members = etcd_members(scope).zip(0..).filter_map(|(machine, id)| member(machine, id));
    MemberList { leader: MemberId(0), members: members.collect(), revision: 0, alarms: Vec::new() }
}

pub fn change(scope: &Scope, member_list: &mut MemberList, change: MemberChange) {
    let at = |address: Ipv4Addr| {
        etcd_members(scope).find(|machine| machine.internal_address() == Some(address))
    };
    match change {
        MemberChange::AddLearner(address) => {
            let id = member_list.members.iter().map(|member| member.id.0 + 1).max().unwrap_or(0);
            member_list.members.extend(at(address).and_then(|machine| member(machine, id)));
        }
        MemberChange::MoveLeader(id) => member_list.leader = id,
        MemberChange::Remove(id) => member_list.members.retain(|member| member.id != id),
        MemberChange::Promote(_)
        | MemberChange::Defragment(_)
        | MemberChange::Compact(_)
        | MemberChange::Disarm => {}
    }
}
