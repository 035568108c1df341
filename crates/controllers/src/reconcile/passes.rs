//! One namespace's loop: plan, start tasks, write, and wait for a change.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};
use stockman_state::Event;

use futures::{StreamExt, stream};
use stockman_api::{Condition, Kind, ObjectKey, ScopeKey};
use stockman_planner::{Plan, Write};
use tokio::sync::Semaphore;

use super::{
    runtime::{Runtime, Written},
    steps,
    traffic::LANES,
};

const AFTER_A_FAILED_WRITE: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(16);
/// A namespace that keeps changing gets only one part in this many of a core for its planning.
const SHARE_FOR_PLANNING: u32 = 6;
/// How many brief tasks of a large plan run at once, so that they do not swamp the cluster.
const CLUSTER_LANES: usize = 8;

struct Pass {
    plan: Plan,
    cost: Duration,
    /// False if only the pool that has the right of way was planned.
    is_whole: bool,
}

/// Returns once the namespace is empty. `before_pass` lets observers follow what it holds by then.
pub async fn run<R: Runtime>(runtime: &R, scope: &ScopeKey, mut before_pass: impl FnMut()) {
    let state = runtime.state();
    let Some(changes) = state.changes(scope) else { return };
    let cluster_lanes = Arc::new(Semaphore::new(CLUSTER_LANES));
    let mut back_off = AFTER_A_FAILED_WRITE;
    loop {
        before_pass();
        if state.remove_if_empty(scope) {
            return;
        }
        let priority_pool = runtime.traffic().priority_pool(scope);
        let Some(Pass { plan, cost, is_whole }) = plan(runtime, scope, priority_pool.as_ref())
        else {
            runtime.sleep(Duration::ZERO).await;
            continue;
        };
        let rested_at = runtime.uptime() + cost * (SHARE_FOR_PLANNING - 1);
        let Plan { writes, tasks, waiting, stalled, observing, look_again, .. } = plan;
        for (key, cause) in stalled {
            let (object, step) = (key.to_string(), Condition::STALLED.to_owned());
            runtime.report(scope, Event { at: runtime.now(), object, step, fault: Some(cause) });
        }
        let is_large = is_whole && writes.len().max(tasks.len()) > LANES;
        if let Some(pool) = &priority_pool
            && (is_large || !waiting.contains_key(pool) && !writes.contains_key(pool))
        {
            runtime.traffic().give_back(pool);
        }
        // With thousands of Machines it is large, and the writes below take a while.
        drop(waiting);

        for task in tasks {
            let lanes = (is_large && task.is_brief()).then(|| cluster_lanes.clone());
            runtime.start_task(scope, task, lanes);
        }
        let is_summary = |key: &ObjectKey| matches!(key.kind, Kind::Cluster | Kind::NodePool);
        if is_whole && !observing && !writes.keys().any(is_summary) {
            state.confirm_statuses(scope);
        }
        let results = write_all(runtime, scope, writes, is_large).await;
        if results.contains(&Written::Throttled) {
            runtime.sleep(back_off).await;
            back_off = LONGEST_BACK_OFF.min(back_off * 2);
            continue;
        }
        back_off = AFTER_A_FAILED_WRITE;

        tokio::select! {
            biased;
            () = runtime.sleep(rested_at.saturating_sub(runtime.uptime())) => {}
            () = runtime.traffic().until_priority_in(scope) => {}
        }
        if results.contains(&Written::Failed) {
            runtime.sleep(AFTER_A_FAILED_WRITE).await;
        } else if !results.contains(&Written::Done) {
            let soon = look_again || observing || !results.is_empty() || !is_whole;
            tokio::select! {
                biased;
                () = changes.until_worth_planning() => {}
                () = runtime.sleep(idle_time(cost, soon)) => {}
            }
        }
    }
}

/// How long to wait for a change before looking anyway. It grows with the cost of a look.
fn idle_time(cost: Duration, soon: bool) -> Duration {
    if soon {
        (cost * 40).clamp(Duration::from_millis(250), Duration::from_secs(5))
    } else {
        (cost * 1000).clamp(Duration::from_secs(10), Duration::from_secs(40))
    }
}

/// Plans from a snapshot, under no lock. Returns `None` if the state has refused the plan.
fn plan<R: Runtime>(
    runtime: &R,
    scope: &ScopeKey,
    priority_pool: Option<&ObjectKey>,
) -> Option<Pass> {
    let began = runtime.uptime();
    let snapshot = runtime.state().snapshot();
    let machines = snapshot.scope_at(scope).map_or(0, |held| held.machines.len());
    let mut plan_of_pool = None;
    if let Some(pool) = priority_pool.filter(|_| machines > R::LARGE_NAMESPACE) {
        plan_of_pool = runtime.plan_pool(&snapshot, pool);
        if plan_of_pool.is_none() {
            runtime.traffic().give_back(pool);
        }
    }
    let is_whole = plan_of_pool.is_none();
    let plan = plan_of_pool.unwrap_or_else(|| runtime.plan(&snapshot, scope));
    let has_begun = runtime.state().begin(scope, &snapshot, &plan, runtime.now());
    let cost = runtime.uptime().saturating_sub(began);
    runtime.count_pass(cost);
    has_begun.then_some(Pass { plan, cost, is_whole })
}

/// Once the store has said that it is too busy, the rest is left for a later pass.
async fn write_all(
    runtime: &impl Runtime,
    scope: &ScopeKey,
    writes: BTreeMap<ObjectKey, Write>,
    is_large: bool,
) -> Vec<Written> {
    let is_throttled = &AtomicBool::new(false);
    let send = |write: Write| async move {
        let _lane = if is_large {
            let Some(lane) = runtime.traffic().lane(scope).await else {
                return Written::Overtaken;
            };
            Some(lane)
        } else {
            None
        };
        if is_throttled.load(Ordering::Relaxed) {
            return Written::Overtaken;
        }
        let verb = write.verb;
        let written = steps::write(runtime, write).await;
        is_throttled.fetch_or(written == Written::Throttled, Ordering::Relaxed);
        runtime.count_write(verb, written);
        written
    };
    // Machines first, so that their pool does not say Ready long before they do.
    let writes: Vec<Write> = writes.into_values().rev().collect();
    stream::iter(writes).map(send).buffer_unordered(LANES).collect().await
}
