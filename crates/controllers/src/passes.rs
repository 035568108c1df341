//! One namespace's loop: plan, write, start tasks, and wait for a change.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use stockman_api::Kind;
use stockman_planner::{GLOBAL, Plan};
use tokio::{sync::Notify, time::Instant};

use crate::{
    Fleet,
    observe::{sources, workload::Observer},
    steps::{self, Written},
};

const WHILE_WAITING: Duration = Duration::from_millis(250);
const WHILE_IDLE: Duration = Duration::from_secs(10);
const AFTER_A_FAILED_WRITE: Duration = Duration::from_secs(1);
const WRITES_AT_ONCE: usize = 32;
/// Planning holds the snapshot, so a large namespace gets only one part in this many of the time.
const TURN_TO_PLANNING: u32 = 6;

pub async fn run(fleet: Arc<Fleet>, namespace: String, waker: Arc<Notify>) {
    let (mut observer, mut sources) = (Observer::default(), sources::Observer::default());
    loop {
        observer.follow(&fleet, &namespace);
        sources.follow(&fleet, &namespace);
        let began = Instant::now();
        let Some(plan) = plan(&fleet, &namespace) else { return };
        let rested = began + began.elapsed() * TURN_TO_PLANNING;
        for task in plan.tasks {
            let (fleet, namespace) = (fleet.clone(), namespace.clone());
            tokio::spawn(async move {
                steps::attempt(&fleet, &namespace, task).await;
                fleet.wake(&namespace);
            });
        }
        let summarised = |kind| plan.writes.keys().any(|key| key.kind == kind);
        if !plan.observing && !summarised(Kind::Cluster) && !summarised(Kind::NodePool) {
            fleet.state().stale.remove(&namespace);
        }
        let writes: Vec<_> =
            plan.writes.into_values().map(|write| steps::write(&fleet, write)).collect();
        let results: Vec<Written> =
            stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
        tokio::time::sleep_until(rested).await;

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

/// `None` once the namespace is empty.
fn plan(fleet: &Fleet, namespace: &str) -> Option<Plan> {
    let (mut state, now) = (fleet.state(), Timestamp::now());
    if namespace != GLOBAL && state.scope(namespace).is_empty() {
        state.snapshot.scopes.remove(namespace);
        state.stale.remove(namespace);
        state.wakers.as_mut()?.remove(namespace);
        return None;
    }
    // Once restored, the snapshot is only a plain copy of the cluster's data.
    let scope = state.scope(namespace);
    let restored =
        scope.cluster().and_then(|cluster| cluster.restore()).filter(|restore| restore.done);
    if scope.staged.is_none() || scope.staged == restored.map(|restore| restore.request()) {
        scope.staged = None;
        state.staged.remove(namespace);
    }
    let plan = stockman_planner::plan(&state.snapshot, namespace, now);
    state.begin(namespace, &plan, now);
    Some(plan)
}
