//! Passes a command to an agent through its open sync request, and the answer back.
//! The manager never dials a machine.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stockman_api::{
    Fault, FaultKind, MachineId,
    agent::{AgentCommand, CommandReply},
};
use tokio::sync::{oneshot, watch};

#[derive(Default)]
pub struct AgentCommands {
    open: Mutex<BTreeMap<u64, PendingCommand>>,
    /// Ticks with each new one.
    pub posted: watch::Sender<()>,
}

struct PendingCommand {
    machine: MachineId,
    command: AgentCommand,
    upload: Option<PathBuf>,
    answer: oneshot::Sender<CommandReply>,
}

impl AgentCommands {
    /// A refusal by the agent is `Invalid`, and its silence `Transient`. `upload` is the file that
    /// the agent may fill.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        machine: &MachineId,
        command: AgentCommand,
        upload: Option<PathBuf>,
        timeout: Duration,
    ) -> Result<T, Fault> {
        self.ask_as(Self::new_id(), machine, command, upload, timeout).await
    }

    /// At random, since an agent may still be working for the manager before.
    pub fn new_id() -> u64 {
        uuid::Uuid::new_v4().as_u64_pair().1
    }

    /// Does what [`Self::ask`] does, for a caller that needs to know the command's id.
    pub async fn ask_as<T: DeserializeOwned>(
        &self,
        id: u64,
        machine: &MachineId,
        command: AgentCommand,
        upload: Option<PathBuf>,
        timeout: Duration,
    ) -> Result<T, Fault> {
        let (answer, answered) = oneshot::channel();
        self.open
            .lock()
            .insert(id, PendingCommand { machine: machine.clone(), command, upload, answer });
        self.posted.send_replace(());
        let reply = tokio::time::timeout(timeout, answered).await.ok().and_then(Result::ok);
        let reply = reply.ok_or_else(|| {
            Fault::transient(format!("the agent of {} does not answer", machine.name))
        })?;
        serde_json::from_value(reply.map_err(|cause| Fault::new(FaultKind::Invalid, cause))?)
            .map_err(Fault::transient)
    }

    pub fn pending(&self, machine: &MachineId, working_on: &[u64]) -> Vec<(u64, Value)> {
        let mut open = self.open.lock();
        open.retain(|_, pending| !pending.answer.is_closed());
        let new = open
            .iter()
            .filter(|(id, pending)| pending.machine == *machine && !working_on.contains(id));
        new.map(|(id, pending)| (*id, json!(pending.command))).collect()
    }

    pub fn upload_path(&self, machine: &MachineId, id: u64) -> Option<PathBuf> {
        self.open.lock().get(&id).filter(|pending| pending.machine == *machine)?.upload.clone()
    }

    pub fn answer(&self, machine: &MachineId, id: u64, reply: CommandReply) {
        let mut open = self.open.lock();
        if open.get(&id).is_some_and(|pending| pending.machine == *machine) {
            open.remove(&id).map(|pending| pending.answer.send(reply));
        }
    }
}
