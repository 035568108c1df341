//! One life of the manager, as one cluster sees it. The controllers' real loop runs on this.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ops::Deref,
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use stockman_api::{ObjectKey, ScopeKey};
use stockman_controllers::reconcile::{self, Runtime, Traffic};
use stockman_planner::{Plan, Scope, Snapshot, Task};
use stockman_state::State;
use tokio::sync::Semaphore;

use crate::{Sabotage, executor::Executor, facts::own_store, release::RELEASES, stage::Stage};

/// What the clusters of one manager share.
pub struct Shared {
    pub state: State,
    /// Each cluster has a reality of its own, which only its process reaches.
    pub processes: RefCell<BTreeMap<ScopeKey, Weak<Process>>>,
}

impl Shared {
    /// A manager that has just started, and knows nothing.
    pub fn new(now: Timestamp) -> Rc<Self> {
        let mut first = Snapshot::new(own_store(), "home".into(), now);
        first.releases = RELEASES.map(|release| release.parse().unwrap()).into();
        Rc::new(Self { state: State::new(first), processes: RefCell::default() })
    }

    fn process(&self, scope: &ScopeKey) -> Rc<Process> {
        self.processes.borrow()[scope].upgrade().unwrap()
    }

    pub fn start_new_loops(&self) {
        for scope in self.state.take_new_scopes() {
            let process = self.process(&scope);
            let runtime = process.clone();
            process.executor.spawn(async move { reconcile::run(&*runtime, &scope, || ()).await });
        }
    }
}

pub struct Process {
    pub stage: Rc<Stage>,
    pub shared: Rc<Shared>,
    pub executor: Executor,
    pub traffic: Traffic,
    pub sabotage: Option<Sabotage>,
    /// Set by each pass.
    pub has_planned: Cell<bool>,
}

impl Deref for Process {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.stage
    }
}

impl Process {
    pub fn update_scope(&self, edit: impl FnOnce(&mut Scope)) {
        self.shared.state.update_scope(&self.namespace, edit);
    }
}

impl Runtime for Process {
    /// However small its namespace, a pool that has the right of way is planned by itself.
    const LARGE_NAMESPACE: usize = 0;

    fn uptime(&self) -> Duration {
        self.reality.borrow().now.as_duration().unsigned_abs()
    }

    async fn sleep(&self, duration: Duration) {
        let end = self.uptime() + duration;
        self.executor.sleep_until(|| self.uptime() >= end).await;
    }

    fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    fn plan(&self, snapshot: &Snapshot, scope: &ScopeKey) -> Plan {
        let now = self.stage.now();
        match self.sabotage {
            None => stockman_planner::plan(snapshot, scope, now),
            Some(sabotage) => {
                let nonce = self.reality.borrow_mut().fresh_id();
                sabotage.plan(snapshot, scope, now, nonce)
            }
        }
    }

    fn plan_pool(&self, snapshot: &Snapshot, pool: &ObjectKey) -> Option<Plan> {
        stockman_planner::plan_pool(snapshot, pool, self.stage.now())
    }

    fn start_task(&self, scope: &ScopeKey, task: Task, lanes: Option<Arc<Semaphore>>) {
        // An orphan's sweep and a scheduled backup are planned for no namespace, and concern one.
        let concerned = task.machine().map(|id| ScopeKey::namespaced(&id.namespace));
        let concerned = match &task {
            Task::BackUp { namespace, .. } => namespace.as_deref().map(ScopeKey::namespaced),
            _ => concerned,
        };
        let process = self.shared.process(concerned.as_ref().unwrap_or(scope));
        let runtime = process.clone();
        let scope = scope.clone();
        process.executor.spawn(async move {
            let _lane = match lanes {
                Some(lanes) => runtime.traffic.cluster_lane(lanes).await,
                None => None,
            };
            reconcile::attempt(&*runtime, &scope, task).await;
        });
    }

    fn count_pass(&self, _: Duration) {
        self.has_planned.set(true);
    }
}
