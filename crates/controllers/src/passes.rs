//! One namespace's loop: plan, write, start tasks, and wait for a change.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use stockman_api::{Kind, ObjectKey};
use stockman_planner::{GLOBAL, Plan, Task, Write};
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    Fleet,
    observe::{sources, workload::Observer},
    steps::{self, Written},
    traffic::LANES,
};

const AFTER_A_FAILED_WRITE: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(16);
/// Planning holds the snapshot, so a large namespace gets only one part in this many of the time.
const TURN_TO_PLANNING: u32 = 6;
/// With more Machines than this, a pool that has the right of way is planned by itself.
const LARGE_NAMESPACE: usize = 256;
/// For the brief tasks of a large plan.
const CLUSTER_LANES: usize = 8;

struct Pass {
    plan: Plan,
    /// Without the wait for the snapshot.
    cost: Duration,
    is_whole: bool,
}

pub async fn run(fleet: Arc<Fleet>, namespace: String, waker: Arc<Notify>) {
    let (mut observer, mut sources) = (Observer::default(), sources::Observer::default());
    let (lanes, mut back_off) = (Arc::new(Semaphore::new(CLUSTER_LANES)), AFTER_A_FAILED_WRITE);
    loop {
        observer.follow(&fleet, &namespace);
        sources.follow(&fleet, &namespace);
        let first = fleet.traffic.first_in(&namespace);
        let Some(Pass { plan, cost, is_whole }) = plan(&fleet, &namespace, first.as_ref()) else {
            return;
        };
        let rested = Instant::now() + cost * (TURN_TO_PLANNING - 1);
        let Plan { writes, tasks, waiting, observing, look_again, .. } = plan;
        let is_large = is_whole && writes.len().max(tasks.len()) > LANES;
        if let Some(pool) = &first
            && (is_large || !waiting.contains_key(pool) && !writes.contains_key(pool))
        {
            fleet.traffic.give_back(pool);
        }
        drop(waiting);
        for task in tasks {
            let lanes = (is_large && task.is_brief()).then(|| lanes.clone());
            tokio::spawn(perform(fleet.clone(), namespace.clone(), task, lanes));
        }
        let summarised = |kind| writes.keys().any(|key| key.kind == kind);
        if is_whole && !observing && !summarised(Kind::Cluster) && !summarised(Kind::NodePool) {
            fleet.state().stale.remove(&namespace);
        }
        let results = write(&fleet, &namespace, writes, is_large).await;
        if results.contains(&Written::Throttled) {
            sleep(back_off).await;
            back_off = LONGEST_BACK_OFF.min(back_off * 2);
            continue;
        }
        back_off = AFTER_A_FAILED_WRITE;
        tokio::select! {
            () = sleep_until(rested) => {}
            () = fleet.traffic.until_first_in(&namespace) => {}
        }
        if results.contains(&Written::Failed) {
            sleep(AFTER_A_FAILED_WRITE).await;
        } else if !results.contains(&Written::Done) {
            let soon = look_again || observing || !results.is_empty() || !is_whole;
            timeout(idle_time(cost, soon), waker.notified()).await.ok();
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

async fn perform(fleet: Arc<Fleet>, namespace: String, task: Task, lanes: Option<Arc<Semaphore>>) {
    let mut lane = None;
    if let Some(lanes) = lanes {
        lane = lanes.acquire_owned().await.ok();
        fleet.traffic.until_clear().await;
    }
    let (step, subject) = (task.step(), task.subject());
    // Boxed, so that a task which waits for a lane is small.
    let attempt = Box::pin(steps::attempt(&fleet, &namespace, task));
    let worked = stockman_tasks::catch(attempt).await.unwrap_or_else(|| {
        // Or its subject would count as busy for ever.
        fleet.state().finish(&namespace, subject, &Err(crate::panicked()), Timestamp::now());
        false
    });
    drop(lane);
    fleet.metrics.attempted(step, worked);
    fleet.wake(&namespace);
}

/// Once the store has said that it is too busy, the rest is left for a later pass.
async fn write(
    fleet: &Arc<Fleet>,
    namespace: &str,
    writes: BTreeMap<ObjectKey, Write>,
    is_large: bool,
) -> Vec<Written> {
    let is_throttled = &AtomicBool::new(false);
    let send = |write: Write| async move {
        let lane =
            if is_large { fleet.traffic.lane(namespace).await.map(Some) } else { Some(None) };
        if lane.is_none() || is_throttled.load(Relaxed) {
            return Written::Overtaken;
        }
        let verb = write.verb;
        let written = steps::write(fleet, write).await;
        is_throttled.fetch_or(written == Written::Throttled, Relaxed);
        fleet.metrics.wrote(verb, written);
        written
    };
    // Machines first, so that their pool does not say Ready long before they do.
    let writes: Vec<Write> = writes.into_values().rev().collect();
    stream::iter(writes).map(send).buffer_unordered(LANES).collect().await
}

/// `None` once the namespace is empty.
fn plan(fleet: &Fleet, namespace: &str, first: Option<&ObjectKey>) -> Option<Pass> {
    let (mut state, now, began) = (fleet.state(), Timestamp::now(), Instant::now());
    if namespace != GLOBAL && state.scope(namespace).is_empty() {
        state.snapshot.scopes.remove(namespace);
        state.stale.remove(namespace);
        fleet.journal.forget(namespace);
        state.wakers.as_mut()?.remove(namespace);
        return None;
    }
    // Once restored, the snapshot is only a plain copy of the cluster's data.
    let scope = state.scope(namespace);
    let first = first.filter(|_| scope.machines.len() > LARGE_NAMESPACE);
    let restored =
        scope.cluster().and_then(|cluster| cluster.restore()).filter(|restore| restore.done);
    if scope.staged.is_none() || scope.staged == restored.map(|restore| restore.request()) {
        scope.staged = None;
        state.staged.remove(namespace);
    }
    let snapshot = AssertUnwindSafe(&state.snapshot);
    let plan_pool =
        |pool| catch_unwind(|| stockman_planner::plan_pool(*snapshot, pool, now)).ok()?;
    let part = first.and_then(plan_pool);
    first.filter(|_| part.is_none()).into_iter().for_each(|pool| fleet.traffic.give_back(pool));
    let is_whole = part.is_none();
    let plan = part
        .or_else(|| catch_unwind(|| stockman_planner::plan(*snapshot, namespace, now)).ok())
        .unwrap_or_else(|| stockman_planner::plan_after_panic(*snapshot, namespace, now));
    state.begin(namespace, &plan, now);
    fleet.metrics.planned(began.elapsed());
    Some(Pass { plan, cost: began.elapsed(), is_whole })
}
