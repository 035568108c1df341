//! Reaches a cluster's etcd through the agent of one of its control-plane machines.

use std::time::Duration;

use stockman_api::{
    Fault, MachineId,
    agent::Errand,
    etcd::{MemberChange, Roster},
};

use crate::Fleet;

const READING: Duration = Duration::from_secs(6);

/// Whatever etcd refuses now, it may allow in a moment.
fn passing(fault: Fault) -> Fault {
    Fault::transient(fault.message)
}

impl Fleet {
    pub(crate) async fn ask_roster(&self, via: &MachineId) -> Result<Roster, Fault> {
        self.errands.ask(via, Errand::ReadRoster, None, READING).await.map_err(passing)
    }

    pub(crate) async fn ask_change(
        &self,
        via: &MachineId,
        expected: Roster,
        change: MemberChange,
    ) -> Result<(), Fault> {
        self.settings.tenure.check()?;
        let is_slow = matches!(change, MemberChange::Defragment(_) | MemberChange::Compact(_));
        let patience = READING * if is_slow { 60 } else { 3 };
        self.errands
            .ask(via, Errand::ChangeMembers { expected, change }, None, patience)
            .await
            .map_err(passing)
    }
}
