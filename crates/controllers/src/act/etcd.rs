//! Reaches a cluster's etcd through the agent of one of its control-plane machines.

use std::time::Duration;

use stockman_api::{
    Fault, MachineId,
    agent::AgentCommand,
    etcd::{MemberChange, MemberList},
};

use crate::context::Context;

const READING_TIMEOUT: Duration = Duration::from_secs(6);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(18);
/// Compacting and defragmenting rewrite the whole database.
const UPKEEP_TIMEOUT: Duration = Duration::from_secs(6 * 60);

/// Whatever etcd refuses now, it may allow in a moment.
fn as_transient(fault: Fault) -> Fault {
    Fault::transient(fault.message)
}

pub async fn read_members(context: &Context, via: &MachineId) -> Result<MemberList, Fault> {
    let answer = context.commands.ask(via, AgentCommand::ReadMemberList, None, READING_TIMEOUT);
    answer.await.map_err(as_transient)
}

pub async fn change_members(
    context: &Context,
    via: &MachineId,
    expected: MemberList,
    change: MemberChange,
) -> Result<(), Fault> {
    context.settings.leadership.check()?;
    let timeout = match change {
        MemberChange::Defragment(_) | MemberChange::Compact(_) => UPKEEP_TIMEOUT,
        _ => CHANGE_TIMEOUT,
    };
    let command = AgentCommand::ChangeMembers { expected, change };
    context.commands.ask(via, command, None, timeout).await.map_err(as_transient)
}
