//! The loop's real clock and tasks. A panic in here stops only what it happened in.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use stockman_api::{ObjectKey, ScopeKey};
use stockman_planner::{Plan, Snapshot, Task, Verb};
use tokio::sync::Semaphore;

use crate::{
    context::{Context, panicked},
    reconcile::{self, Runtime, Traffic, Written},
};

impl Runtime for Arc<Context> {
    fn uptime(&self) -> Duration {
        self.opened.elapsed()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    fn plan(&self, snapshot: &Snapshot, scope: &ScopeKey) -> Plan {
        let now = Timestamp::now();
        catch_unwind(AssertUnwindSafe(|| stockman_planner::plan(snapshot, scope, now)))
            .unwrap_or_else(|_| stockman_planner::plan_after_panic(snapshot, scope, now))
    }

    fn plan_pool(&self, snapshot: &Snapshot, pool: &ObjectKey) -> Option<Plan> {
        let plan = || stockman_planner::plan_pool(snapshot, pool, Timestamp::now());
        catch_unwind(AssertUnwindSafe(plan)).ok().flatten()
    }

    fn start_task(&self, scope: &ScopeKey, task: Task, lanes: Option<Arc<Semaphore>>) {
        tokio::spawn(perform(self.clone(), scope.clone(), task, lanes));
    }

    fn count_pass(&self, cost: Duration) {
        self.metrics.planned(cost);
    }

    fn count_write(&self, verb: Verb, written: Written) {
        self.metrics.wrote(verb, written);
    }
}

async fn perform(
    context: Arc<Context>,
    scope: ScopeKey,
    task: Task,
    lanes: Option<Arc<Semaphore>>,
) {
    let _lane = match lanes {
        Some(lanes) => context.traffic.cluster_lane(lanes).await,
        None => None,
    };
    let step = task.step();
    let subject = task.subject();
    // It is boxed, so that a task which waits for a lane is small.
    let attempt = Box::pin(reconcile::attempt(&context, &scope, task));
    let worked = stockman_tasks::catch(attempt).await.unwrap_or_else(|| {
        // Otherwise its subject would count as busy for ever.
        context.state.finish(&scope, subject, &Err(panicked()), Timestamp::now());
        false
    });
    context.metrics.attempted(step.into(), worked);
}
