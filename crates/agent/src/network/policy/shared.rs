//! What the jobs have in common.

use std::{io, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::watch, task::spawn_blocking};

use super::{
    endpoints::Endpoints,
    enforcer::{Enforcer, Refusal},
    sandboxes::{self, Sandbox},
    view::View,
};
use crate::background::JobInputs;

pub struct Shared {
    pub kubeconfig: PathBuf,
    /// `None` until the cluster has been listed. It then stays, however long the API server is away.
    pub view: watch::Sender<Option<View>>,
    pub refusals: watch::Sender<Vec<Refusal>>,
    enforcer: Mutex<Enforcer>,
}

/// How far the rules in the kernel follow the view.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Programmed {
    /// The cluster has not been listed, so the rules of the agent before this one stay.
    NotYet,
    /// The new sandbox is closed, since another pod's status still names its address.
    AddressContested,
    Fully,
}

impl Shared {
    pub fn new(kubeconfig: PathBuf) -> Self {
        Self {
            kubeconfig,
            view: watch::Sender::new(None),
            refusals: watch::Sender::new(Vec::new()),
            enforcer: Mutex::default(),
        }
    }

    /// Writes the rules for the latest view, and for a sandbox that is about to start.
    pub async fn program(
        self: &Arc<Self>,
        inputs: &JobInputs,
        new: Option<Sandbox>,
    ) -> io::Result<Programmed> {
        let (shared, inputs) = (self.clone(), inputs.clone());
        // The agent has one thread for its tasks, and the API proxy must not wait for nft.
        spawn_blocking(move || shared.program_now(&inputs, new.as_ref())).await?
    }

    pub async fn check_table(self: &Arc<Self>, inputs: &JobInputs) -> io::Result<()> {
        let (shared, layout) = (self.clone(), inputs.layout.clone());
        Ok(spawn_blocking(move || shared.enforcer.lock().check_table(&layout)).await?)
    }

    fn program_now(&self, inputs: &JobInputs, new: Option<&Sandbox>) -> io::Result<Programmed> {
        // All is read under the lock, so older rules never replace newer ones.
        let mut enforcer = self.enforcer.lock();
        let leases = sandboxes::leases(&inputs.layout, new)?;
        let Some(view) = self.view.borrow().clone() else { return Ok(Programmed::NotYet) };
        let peers = match inputs.peers.borrow().clone() {
            Some(peers) => peers,
            None if view.policies.is_empty() => Default::default(),
            None => return Ok(Programmed::NotYet),
        };
        let node_config = inputs.node_config.borrow().clone();
        let endpoints = Endpoints::new(&view, &peers, &node_config.name, &leases);
        let pod_ranges = node_config.cluster.pod_ranges();
        let outcome = enforcer.enforce(&inputs.layout, &view, &endpoints, &pod_ranges);
        if *self.refusals.borrow() != outcome.refusals {
            self.refusals.send_replace(outcome.refusals);
        }
        outcome.written?;

        let mut new_addresses = leases.iter().filter(|(_, held)| held.as_ref() == new);
        let is_contested = new.is_some()
            && !view.policies.is_empty()
            && new_addresses.any(|(address, _)| endpoints.is_contested(address));
        Ok(if is_contested { Programmed::AddressContested } else { Programmed::Fully })
    }
}
