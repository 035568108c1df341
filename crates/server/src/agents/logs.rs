//! Passes a request for logs to an agent through its open sync request, and the answer back.
//! The manager never dials a machine.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use axum::{
    Json,
    extract::{Path, State},
};
use parking_lot::Mutex;
use stockman_api::{
    MachineId,
    agent::{LogReply, LogRequest},
};
use tokio::sync::oneshot;

use super::Agent;
use crate::{Server, Shared};

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Exchange {
    next: AtomicU64,
    open: Mutex<BTreeMap<u64, Question>>,
}

struct Question {
    machine: MachineId,
    request: LogRequest,
    answer: oneshot::Sender<LogReply>,
}

impl Exchange {
    pub fn pending(&self, machine: &MachineId) -> Vec<(u64, LogRequest)> {
        let mut open = self.open.lock();
        open.retain(|_, question| !question.answer.is_closed());
        open.iter()
            .filter(|(_, q)| q.machine == *machine)
            .map(|(id, q)| (*id, q.request.clone()))
            .collect()
    }
}

/// `None` when the agent does not answer.
pub async fn ask(server: &Server, machine: MachineId, request: LogRequest) -> Option<LogReply> {
    let (answer, answered) = oneshot::channel();
    let id = server.logs.next.fetch_add(1, Ordering::Relaxed);
    server.logs.open.lock().insert(id, Question { machine, request, answer });
    server.fleet.assignments.send_replace(());
    tokio::time::timeout(PATIENCE, answered).await.ok()?.ok()
}

pub async fn answer(
    State(server): Shared,
    agent: Agent,
    Path(id): Path<u64>,
    Json(reply): Json<LogReply>,
) -> Json<()> {
    let mut open = server.logs.open.lock();
    if open.get(&id).is_some_and(|question| question.machine == agent.id) {
        open.remove(&id).map(|question| question.answer.send(reply));
    }
    Json(())
}
