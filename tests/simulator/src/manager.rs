//! The manager's loop, one turn at a time: observe, plan, and let the steps run as far as they can.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Waker},
};

use jiff::Timestamp;
use stockman_api::{Fault, Instance, Kind, ObjectKey};
use stockman_controllers::steps::{self, Ledger, World};
use stockman_planner::{
    GLOBAL, Plan, Task, Unreadable, Workload, Write,
    scheduling::{Budget, Demand, Pod},
};

use crate::{Reality, Sabotage, facts::own_store, world::Stage};

pub const RELEASES: [&str; 3] = ["1.33.4", "1.34.3", "1.35.0"];

type Step = Pin<Box<dyn Future<Output = ()>>>;

/// Dropping it is a crash: every step ends where it stands, and all that it knew is lost.
pub struct Manager {
    stage: Rc<Stage>,
    sabotage: Option<Sabotage>,
    writes: Vec<Step>,
    tasks: Vec<Step>,
    last_listing: Vec<Instance>,
}

fn demand(reality: &Reality) -> Demand {
    let requests = [("cpu".to_owned(), 900), ("pods".to_owned(), 1000)];
    let plain = Pod { requests: requests.into(), ..Pod::default() };
    let mut demand = Demand::default();
    for own in &reality.pods {
        let pod = Pod {
            node: Some(own.node.clone()),
            is_leaving: own.deadline.is_some(),
            ..plain.clone()
        };
        demand.pods.insert(own.id.to_string(), pod);
    }
    for index in 0..reality.pending_pods() {
        demand
            .pods
            .insert(format!("pending-{index}"), Pod { is_unschedulable: true, ..plain.clone() });
    }
    let allows = reality.healthy_pods().saturating_sub(reality.keep_pods) as u64;
    demand.budgets.insert(
        "web".to_owned(),
        Budget { namespace: String::new(), pods: Default::default(), allows },
    );
    demand
}

pub fn empty_ledger(now: Timestamp) -> Ledger {
    let mut ledger = Ledger::new(own_store(), "home".to_owned(), now);
    ledger.snapshot.releases = RELEASES.map(|release| release.parse().unwrap()).into();
    ledger
}

impl Manager {
    pub fn start(stage: Rc<Stage>, sabotage: Option<Sabotage>) -> Self {
        *stage.ledger.borrow_mut() = empty_ledger(stage.now());
        Self::resume(stage, sabotage)
    }

    /// Adds its own part of the store to a ledger that has just been emptied.
    pub fn resume(stage: Rc<Stage>, sabotage: Option<Sabotage>) -> Self {
        {
            let (mut reality, mut ledger) = (stage.reality.borrow_mut(), stage.ledger.borrow_mut());
            reality.store.log.clear();
            for (key, object) in &reality.store.objects {
                let version = object.meta().resource_version.as_ref().unwrap().parse().unwrap();
                ledger.saw(key, version, Ok(object.clone()));
            }
            reality.show_credentials(ledger.scope(&stage.namespace));
        }
        Self { stage, sabotage, writes: Vec::new(), tasks: Vec::new(), last_listing: Vec::new() }
    }

    /// As the only cluster there is.
    pub fn turn(&mut self) {
        self.hear();
        let listing = self.list();
        let is_cut = self.stage.reality.borrow().faults.cut_provider;
        let listing = if is_cut { Err(Fault::transient("no connection")) } else { Ok(listing) };
        self.stage.ledger.borrow_mut().listed("site", listing);
        self.act(true);
    }

    pub fn act(&mut self, also_globally: bool) {
        let stage = self.stage.clone();
        self.advance();
        for round in 0..6 {
            self.watch();
            if round == 1 && stage.hurries && self.writes.is_empty() && self.pass_for_pool() {
                self.advance();
                self.watch();
            }
            // As in the real loop, every write ends before the next pass.
            let (busy, globally) = (!self.writes.is_empty(), also_globally && round == 0);
            if busy || !(self.pass(&stage.namespace) | (globally && self.pass(GLOBAL))) {
                return;
            }
            self.advance();
        }
    }

    fn advance(&mut self) {
        let mut context = Context::from_waker(Waker::noop());
        for steps in [&mut self.tasks, &mut self.writes] {
            self.stage.rng.borrow_mut().shuffle(steps);
            steps.retain_mut(|step| step.as_mut().poll(&mut context).is_pending());
        }
    }

    pub fn hear(&mut self) {
        let (now, reality) = (self.stage.now(), self.stage.reality.borrow());
        let mut ledger = self.stage.ledger.borrow_mut();
        for server in reality.servers.iter().filter(|server| server.enrolled) {
            let machine = &server.instance.owner.machine;
            let known = ledger
                .scope(&self.stage.namespace)
                .machines
                .get(&machine.name)
                .is_some_and(|own| own.id() == *machine);
            if known && reality.is_in_touch(server) {
                // Its calls between two turns were unbroken, if it was in touch at the last turn.
                let heard = ledger.scope(&self.stage.namespace).agents.get_mut(&machine.uid);
                heard.into_iter().filter(|_| server.was_in_touch).for_each(|heard| heard.at = now);
                ledger.heard(machine, reality.report_of(server), now);
            }
        }
    }

    pub fn list(&mut self) -> Vec<Instance> {
        let reality = self.stage.reality.borrow();
        let shown = reality.servers.iter().filter(|server| server.hidden.is_none());
        let present = shown.map(|server| server.instance.clone()).collect();
        let earlier = std::mem::replace(&mut self.last_listing, present);
        if reality.faults.lagging_listing { earlier } else { self.last_listing.clone() }
    }

    fn watch(&mut self) {
        let now = self.stage.now();
        let (mut reality, mut ledger) =
            (self.stage.reality.borrow_mut(), self.stage.ledger.borrow_mut());
        // Each kind has a watch of its own, so one can lag behind the others.
        let lags = |reality: &Reality| {
            reality.faults.stale_cache && self.stage.rng.borrow_mut().u8(..4) > 0
        };
        let (lagging, nodes_lag): (Vec<Kind>, bool) =
            (Kind::ALL.iter().copied().filter(|_| lags(&reality)).collect(), lags(&reality));
        for (key, version, object) in std::mem::take(&mut reality.store.log) {
            match object {
                object if lagging.contains(&key.kind) => {
                    reality.store.log.push_back((key, version, object))
                }
                Some(object) => _ = ledger.saw(&key, version, Ok(object)),
                None => ledger.saw_gone(&key, Some(version)),
            }
        }
        if reality.has_unreadable_pool {
            let (namespace, name) = (self.stage.namespace.clone(), "odd".to_owned());
            let found =
                Unreadable { cause: "spec.hosts[0]: invalid".to_owned(), ..Default::default() };
            ledger.saw(&ObjectKey { kind: Kind::NodePool, namespace, name }, 0, Err(found));
        }
        let workload = &ledger.scope(&self.stage.namespace).workload;
        if reality.faults.cut_cluster || !reality.cluster_runs() {
            ledger.observed(
                &self.stage.namespace,
                Workload::Unreachable("no connection".to_owned()),
                now,
            );
        } else if !matches!(workload, Workload::Seen(seen) if nodes_lag || *seen == reality.nodes) {
            ledger.observed(&self.stage.namespace, Workload::Seen(reality.nodes.clone()), now);
        }
        let scope = ledger.scope(&self.stage.namespace);
        scope.contents =
            matches!(scope.workload, Workload::Seen(_)).then(|| reality.contents.clone());
        if !stockman_planner::autoscales(scope) || !matches!(scope.workload, Workload::Seen(_)) {
            scope.demand = None;
        } else if !lags(&reality) {
            scope.demand = Some(demand(&reality));
        }
    }

    /// True when the plan asks for anything.
    fn pass(&mut self, namespace: &str) -> bool {
        let (now, ledger) = (self.stage.now(), self.stage.ledger.borrow());
        let plan = match self.sabotage {
            None => stockman_planner::plan(&ledger.snapshot, namespace, now),
            Some(sabotage) => sabotage.plan(
                &ledger.snapshot,
                namespace,
                now,
                self.stage.reality.borrow_mut().fresh_id(),
            ),
        };
        drop(ledger);
        self.carry_out(namespace, plan)
    }

    fn pass_for_pool(&mut self) -> bool {
        let (namespace, now) = (self.stage.namespace.clone(), self.stage.now());
        let pool = ObjectKey { kind: Kind::NodePool, namespace, name: "w".to_owned() };
        let plan = stockman_planner::plan_pool(&self.stage.ledger.borrow().snapshot, &pool, now);
        plan.is_some_and(|plan| self.carry_out(&pool.namespace, plan))
    }

    fn carry_out(&mut self, namespace: &str, plan: Plan) -> bool {
        let mut ledger = self.stage.ledger.borrow_mut();
        ledger.begin(namespace, &plan, self.stage.now());
        let asks = !plan.writes.is_empty() || !plan.tasks.is_empty();
        drop(ledger);
        plan.tasks.into_iter().for_each(|task| self.attempt(namespace, task));
        plan.writes.into_values().for_each(|write| self.write(write));
        asks
    }

    pub fn attempt(&mut self, namespace: &str, task: Task) {
        let (stage, namespace) = (self.stage.clone(), namespace.to_owned());
        self.tasks
            .push(Box::pin(async move { _ = steps::attempt(&*stage, &namespace, task).await }));
    }

    pub fn write(&mut self, write: Write) {
        let stage = self.stage.clone();
        self.writes.push(Box::pin(async move { _ = steps::write(&*stage, write).await }));
    }
}
