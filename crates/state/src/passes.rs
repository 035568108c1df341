//! The record of which tasks run, and of how they have been failing.

use jiff::{SignedDuration, Timestamp};
use stockman_api::{Fault, ScopeKey};
use stockman_planner::{Attempt, Failure, Plan, Scope, Snapshot, Subject};

use crate::{cluster::ClusterState, state::State};

/// Longer than any back-off, so only failures that nothing asks about any more are dropped.
const FORGET_FAILURES: SignedDuration = SignedDuration::from_mins(2);

fn holds_turn(scope: Option<&Scope>) -> bool {
    scope.is_some_and(|scope| scope.revisions.holds_turn)
}

impl State {
    /// Marks a plan's tasks as running. Only the scope's own loop may call it.
    ///
    /// Returns false if the plan must be dropped, because it takes a turn at the fleet's rollout,
    /// and another cluster has taken one since `planned_from`.
    #[must_use]
    pub fn begin(
        &self,
        key: &ScopeKey,
        planned_from: &Snapshot,
        plan: &Plan,
        now: Timestamp,
    ) -> bool {
        let planned_scope = planned_from.scope_at(key);
        let begin = |cluster: &mut ClusterState| begin(cluster, planned_scope, plan, now);
        let wants_turn = plan.revisions.as_ref().is_some_and(|standing| standing.holds_turn);
        // A turn that it held in the snapshot may have been lost since, with its Cluster.
        let begin_unless_new_turn = |cluster: &mut ClusterState| {
            let takes_turn = wants_turn && !holds_turn(Some(&cluster.scope));
            if !takes_turn {
                begin(cluster);
            }
            !takes_turn
        };
        match self.with_scope(key, begin_unless_new_turn) {
            None => return false,
            Some(true) => return true,
            Some(false) => {}
        }
        let fleet = self.fleet.write();
        let is_overtaken = fleet.clusters.iter().any(|(other, cell)| {
            holds_turn(Some(&cell.state.lock().scope))
                && !holds_turn(planned_from.scopes.get(other))
        });
        let cell = fleet.cell(key).filter(|_| !is_overtaken);
        cell.map(|cell| begin(&mut cell.state.lock())).is_some()
    }

    /// Notes how a task ended, and wakes the planner. Returns false if it failed just as it did
    /// the last time, which nobody needs to be told again.
    pub fn finish(
        &self,
        key: &ScopeKey,
        subject: Subject,
        result: &Result<(), Fault>,
        now: Timestamp,
    ) -> bool {
        let is_news = self.update_scope_at(key, |scope| {
            let (Some(attempt), Err(fault)) = (scope.attempts.remove(&subject), result) else {
                return true;
            };
            let before = attempt.failure.as_ref();
            let count = before.map_or(1, |failure| failure.count.saturating_add(1));
            let failure = Some(Failure { fault: fault.clone(), at: now, count });
            scope.attempts.insert(subject, Attempt { step: attempt.step, running: false, failure });
            before.is_none_or(|failure| failure.fault != *fault)
        });
        self.wake_loop(key);
        is_news.unwrap_or(true)
    }
}

fn begin(cluster: &mut ClusterState, planned_scope: Option<&Scope>, plan: &Plan, now: Timestamp) {
    if (cluster.scope.staged.is_some() || cluster.secrets.staged_snapshot.is_some())
        && !cluster.scope.needs_staged_backup()
    {
        cluster.secrets_mut().staged_snapshot = None;
        cluster.scope_mut().staged = None;
    }
    let scope = cluster.scope_mut();
    // A Cluster that was deleted during the pass must leave nothing to the next of its name.
    let cluster_uid = |scope: &Scope| Some(scope.cluster()?.cluster_uid().clone());
    if let Some(standing) = &plan.revisions
        && cluster_uid(scope) == planned_scope.and_then(cluster_uid)
    {
        scope.revisions = standing.clone();
    }
    if !scope.discarded.is_empty() {
        let status = scope.cluster().and_then(|cluster| cluster.status.as_ref());
        let listed = status.map(|status| status.kept_objects.clone()).unwrap_or_default();
        scope.discarded.retain(|object| listed.contains(object));
    }
    for task in &plan.tasks {
        let subject = task.subject();
        let same_step = scope.attempts.get(&subject).filter(|before| before.step == task.step());
        let failure = same_step.and_then(|before| before.failure.clone());
        scope.attempts.insert(subject, Attempt { step: task.step(), running: true, failure });
    }
    let is_recent = |failure: &Failure| now.duration_since(failure.at).abs() < FORGET_FAILURES;
    scope
        .attempts
        .retain(|_, attempt| attempt.running || attempt.failure.as_ref().is_some_and(is_recent));
}
