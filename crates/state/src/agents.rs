//! What a cluster says of itself: its agents' reports, and whether its API server answers.

use jiff::Timestamp;
use stockman_api::{
    MachineId,
    agent::{Health, Report},
};
use stockman_planner::{Heard, Workload};

use crate::state::State;

impl State {
    /// Takes in an agent's report, and wakes the planner unless it says what it has been saying.
    pub fn heard(&self, machine: &MachineId, report: Report, now: Timestamp) {
        let report = report.bounded();
        let is_news = self.update_scope(&machine.namespace, |scope| {
            // Its Machine may have gone since the agent was let in.
            if scope.machine(machine).is_none() {
                return false;
            }
            let last = scope.agents.get(&machine.uid);
            let unbroken = last.filter(|heard| heard.is_recent(now));
            let since = unbroken.map_or(now, |heard| heard.since);
            let is_news = unbroken.is_none_or(|heard| heard.report != report);
            // Silence ends a run of health, and not a run of failure.
            let is_healthy = report.health == Health::Healthy;
            let same_run = if is_healthy { unbroken } else { last }.filter(|last| {
                last.is_healthy() == is_healthy && last.report.revision == report.revision
            });
            let health_since = same_run.map_or(now, |last| last.health_since.min(now));
            scope
                .agents
                .insert(machine.uid.clone(), Heard { at: now, since, health_since, report });
            is_news
        });
        if is_news == Some(true) {
            self.wake_planner(&machine.namespace);
        }
    }

    /// Takes in a whole listing of the cluster's Nodes, or why there is none.
    pub fn observed(&self, namespace: &str, workload: Workload, now: Timestamp) {
        let is_seen = matches!(workload, Workload::Seen(_));
        self.update_scope(namespace, |scope| {
            if !matches!(scope.workload, Workload::Seen(_)) {
                scope.seen_since = now;
            }
            scope.workload = workload;
        });
        // The marks on a Node's devices follow its labels.
        if is_seen {
            self.wake_agents(namespace);
        }
        self.wake_planner(namespace);
    }
}
