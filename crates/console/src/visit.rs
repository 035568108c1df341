//! One request from someone who is signed in, and what the console has to answer it with.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use stockman_api::{Fault, FaultKind};
use stockman_gateways::{Call, Cause, Failure};
use stockman_state::MachineLogs;
use tokio::time::Instant;

use crate::planning::PlannerQueue;

pub struct Visit {
    pub call: Call,
    pub shared: Arc<Shared>,
}

pub struct Shared {
    pub planner: PlannerQueue,
    pub logs: MachineLogs,
    /// By namespace: when a tenant last asked for a backup.
    pub backups_asked: Mutex<BTreeMap<String, Instant>>,
}

impl Visit {
    /// A cause may name the operator's paths and other tenants' clusters. `what` completes "it cannot be …".
    pub fn refusal(&self, what: &str, fault: Fault) -> Failure {
        if self.call.caller.is_operator() {
            return Cause::WrongState.with(fault.message);
        }
        tracing::warn!("a cluster of {} cannot be {what}: {fault}", self.call.caller.subject);
        match fault.kind {
            FaultKind::Transient => {
                Cause::Unavailable.with("it or its backups are out of reach; try again")
            }
            _ => {
                Cause::WrongState.with(format!("it cannot be {what}; the operator's log says why"))
            }
        }
    }
}
