//! Reaches a cluster's etcd through the agent of one of its control-plane machines.

use std::time::Duration;

use stockman_api::{
    Fault, MachineId,
    agent::AgentCommand,
    etcd::{MemberChange, MemberList},
};

use crate::Fleet;

const READING: Duration = Duration::from_secs(6);

/// Whatever etcd refuses now, it may allow in a moment.
fn passing(fault: Fault) -> Fault {
    Fault::transient(fault.message)
}

impl Fleet {
    pub(crate) async fn ask_member_list(&self, via: &MachineId) -> Result<MemberList, Fault> {
        self.commands.ask(via, AgentCommand::ReadMemberList, None, READING).await.map_err(passing)
    }

    pub(crate) async fn ask_change(
        &self,
        via: &MachineId,
        expected: MemberList,
        change: MemberChange,
    ) -> Result<(), Fault> {
        self.settings.leadership.check()?;
        let is_slow = matches!(change, MemberChange::Defragment(_) | MemberChange::Compact(_));
        let timeout = READING * if is_slow { 60 } else { 3 };
        self.commands
            .ask(via, AgentCommand::ChangeMembers { expected, change }, None, timeout)
            .await
            .map_err(passing)
    }
}
