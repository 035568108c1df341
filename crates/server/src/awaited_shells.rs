//! The connections that agents have been asked to dial for a shell.

use std::collections::BTreeMap;

use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;
use stockman_api::MachineId;
use tokio::sync::oneshot;

use crate::refusal::Refusal;

/// By their command's id.
#[derive(Default)]
pub struct AwaitedShells(Mutex<BTreeMap<u64, (MachineId, oneshot::Sender<OnUpgrade>)>>);

impl AwaitedShells {
    pub(crate) fn expect(&self, machine: MachineId, id: u64) -> oneshot::Receiver<OnUpgrade> {
        let (sender, receiver) = oneshot::channel();
        let mut all = self.0.lock();
        all.retain(|_, (_, sender)| !sender.is_closed());
        all.insert(id, (machine, sender));
        receiver
    }

    /// Takes the connection only from the machine that was asked.
    pub(crate) fn offer(
        &self,
        machine: &MachineId,
        id: u64,
        connection: OnUpgrade,
    ) -> Result<(), Refusal> {
        let mut all = self.0.lock();
        let is_awaited = all.get(&id).is_some_and(|(asked, _)| asked == machine);
        let taken = is_awaited
            .then(|| all.remove(&id))
            .flatten()
            .and_then(|(_, sender)| sender.send(connection).ok());
        taken.ok_or_else(|| Refusal::not_found("no such shell is awaited"))
    }
}
