//! One namespace's loop: plan, write, start tasks, and wait for a change.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use stockman_api::Kind;
use stockman_planner::{Attempt, Failure, GLOBAL, Plan, Task};
use tokio::sync::Notify;

use crate::{
    Fleet,
    act::{self, write::Written},
    observe::workload::Observer,
};

const WHILE_WAITING: Duration = Duration::from_millis(250);
const WHILE_IDLE: Duration = Duration::from_secs(10);
const AFTER_A_FAILED_WRITE: Duration = Duration::from_secs(1);
const WRITES_AT_ONCE: usize = 32;
/// Longer than any back-off, so only failures that nothing asks about any more are dropped.
const FORGET_FAILURES: SignedDuration = SignedDuration::from_mins(2);

pub async fn run(fleet: Arc<Fleet>, namespace: String, waker: Arc<Notify>) {
    let mut observer = Observer::default();
    loop {
        observer.follow(&fleet, &namespace);
        let Some(plan) = plan(&fleet, &namespace) else { return };
        for task in plan.tasks {
            tokio::spawn(attempt(fleet.clone(), namespace.clone(), task));
        }
        let summarised = |kind| plan.writes.keys().any(|key| key.kind == kind);
        if !plan.observing && !summarised(Kind::Cluster) && !summarised(Kind::NodePool) {
            fleet.state().stale.remove(&namespace);
        }
        let writes: Vec<_> =
            plan.writes.into_values().map(|write| act::write::write(&fleet, write)).collect();
        let results: Vec<Written> =
            stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;

        if results.contains(&Written::Failed) {
            tokio::time::sleep(AFTER_A_FAILED_WRITE).await;
        } else if !results.contains(&Written::Done) {
            let soon = plan.look_again || plan.observing || !results.is_empty();
            tokio::time::timeout(if soon { WHILE_WAITING } else { WHILE_IDLE }, waker.notified())
                .await
                .ok();
        }
    }
}

/// Marks the plan's tasks as running under the same lock. `None` once the namespace is empty.
fn plan(fleet: &Fleet, namespace: &str) -> Option<Plan> {
    let (mut state, now) = (fleet.state(), Timestamp::now());
    if namespace != GLOBAL && state.scope(namespace).is_empty() {
        state.snapshot.scopes.remove(namespace);
        state.stale.remove(namespace);
        state.wakers.as_mut()?.remove(namespace);
        return None;
    }
    let plan = stockman_planner::plan(&state.snapshot, namespace, now);
    let attempts = &mut state.scope(namespace).attempts;
    for task in &plan.tasks {
        let before = attempts.remove(&task.subject()).filter(|before| before.step == task.step());
        let failure = before.and_then(|before| before.failure);
        attempts.insert(task.subject(), Attempt { step: task.step(), running: true, failure });
    }
    let recent = |failure: &Failure| now.duration_since(failure.at) < FORGET_FAILURES;
    attempts.retain(|_, attempt| attempt.running || attempt.failure.as_ref().is_some_and(recent));
    Some(plan)
}

async fn attempt(fleet: Arc<Fleet>, namespace: String, task: Task) {
    let (subject, step) = (task.subject(), task.step());
    let about = task.machine().map_or(namespace.clone(), ToString::to_string);
    let routine = matches!(task, Task::ListPods { .. } | Task::LookUpInstance { .. });
    let result = act::perform(&fleet, &namespace, task).await;
    {
        let mut state = fleet.state();
        let attempts = &mut state.scope(&namespace).attempts;
        let before = attempts.remove(&subject).and_then(|attempt| attempt.failure);
        match result {
            Ok(()) if routine => {}
            Ok(()) => tracing::info!("{about}: {step}"),
            Err(fault) => {
                if before.as_ref().is_none_or(|before| before.fault != fault) {
                    tracing::warn!("{about}: {step}: {fault}");
                }
                let count = before.map_or(1, |before| before.count.saturating_add(1));
                let failure = Some(Failure { fault, at: Timestamp::now(), count });
                attempts.insert(subject, Attempt { step, running: false, failure });
            }
        }
    }
    fleet.wake(&namespace);
}
