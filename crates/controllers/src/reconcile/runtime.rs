//! Time, background tasks and the planner, as a namespace's loop gets them.

use std::{sync::Arc, time::Duration};

use stockman_api::{ObjectKey, ScopeKey};
use stockman_planner::{Plan, Snapshot, Task, Verb};
use tokio::sync::Semaphore;

use super::{traffic::Traffic, world::World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Written {
    Done,
    /// The object changed first, and the watch is about to say how.
    Overtaken,
    Failed,
    /// The store is too busy, or too slow.
    Throttled,
}

pub trait Runtime: World {
    /// With more Machines than this, a pool that has the right of way is planned by itself.
    const LARGE_NAMESPACE: usize = 256;

    /// A clock that only goes forward, unlike [`World::now`].
    fn uptime(&self) -> Duration;

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()>;

    fn traffic(&self) -> &Traffic;

    /// Calls [`stockman_planner::plan`].
    fn plan(&self, snapshot: &Snapshot, scope: &ScopeKey) -> Plan;

    /// Calls [`stockman_planner::plan_pool`].
    fn plan_pool(&self, snapshot: &Snapshot, pool: &ObjectKey) -> Option<Plan>;

    /// Runs the task's attempt in the background, once one of `lanes` is free.
    fn start_task(&self, scope: &ScopeKey, task: Task, lanes: Option<Arc<Semaphore>>);

    fn count_pass(&self, _cost: Duration) {}

    fn count_write(&self, _: Verb, _: Written) {}
}
