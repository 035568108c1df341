//! The manager's loop, one turn at a time: observe, plan, and let the steps run as far as they can.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Waker},
};

use stockman_api::{
    Fault, Instance, Kind,
    agent::{Health, Report},
};
use stockman_controllers::steps::{self, Ledger, World};
use stockman_planner::{
    GLOBAL, Verb, Waiting, Workload,
    scheduling::{Budget, Demand, Pod},
};

use crate::{NAMESPACE, Reality, Sabotage, world::Stage};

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

impl Manager {
    pub fn start(stage: Rc<Stage>, sabotage: Option<Sabotage>) -> Self {
        let store = stage.ledger.borrow().snapshot.store.clone();
        let mut ledger = Ledger::new(store, "home".to_owned(), stage.now());
        ledger.snapshot.releases = RELEASES.map(|release| release.parse().unwrap()).into();
        let mut reality = stage.reality.borrow_mut();
        reality.store.log.clear();
        for (key, object) in &reality.store.objects {
            ledger.saw(
                key,
                object.meta().resource_version.as_ref().unwrap().parse().unwrap(),
                Some(object.clone()),
            );
        }
        ledger.scope(NAMESPACE).credentials = reality.credentials.iter().cloned().collect();
        *stage.ledger.borrow_mut() = ledger;
        drop(reality);
        Self { stage, sabotage, writes: Vec::new(), tasks: Vec::new(), last_listing: Vec::new() }
    }

    pub fn turn(&mut self) {
        self.hear_and_list();
        self.advance();
        for round in 0..6 {
            self.watch();
            // As in the real loop, every write ends before the next pass.
            let busy = !self.writes.is_empty();
            if busy || !(self.pass(NAMESPACE) | (round == 0 && self.pass(GLOBAL))) {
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

    fn hear_and_list(&mut self) {
        let (now, reality) = (self.stage.now(), self.stage.reality.borrow());
        let mut ledger = self.stage.ledger.borrow_mut();
        for server in reality.servers.iter().filter(|server| server.enrolled) {
            let machine = &server.instance.owner.machine;
            let known = ledger
                .scope(NAMESPACE)
                .machines
                .get(&machine.name)
                .is_some_and(|own| own.id() == *machine);
            if known && reality.is_in_touch(server) {
                // Its calls between two turns were unbroken, if it was in touch at the last turn.
                let heard = ledger.scope(NAMESPACE).agents.get_mut(&machine.uid);
                heard.into_iter().filter(|_| server.was_in_touch).for_each(|heard| heard.at = now);
                let health =
                    if reality.serves(server) { Health::Healthy } else { Health::Starting };
                let detached = reality.store.cluster().is_some_and(|own| own.is_detaching());
                ledger.heard(machine, Report { health, detached, ..Report::default() }, now);
            }
        }
        let present = reality.servers.iter().map(|server| server.instance.clone()).collect();
        let earlier = std::mem::replace(&mut self.last_listing, present);
        let listing =
            if reality.faults.lagging_listing { earlier } else { self.last_listing.clone() };
        ledger.listed(
            "site",
            if reality.faults.cut_provider {
                Err(Fault::transient("no connection"))
            } else {
                Ok(listing)
            },
        );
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
                Some(object) => _ = ledger.saw(&key, version, Some(object)),
                None => ledger.saw_gone(&key, Some(version)),
            }
        }
        let workload = &ledger.scope(NAMESPACE).workload;
        if reality.faults.cut_cluster || !reality.cluster_runs() {
            ledger.observed(NAMESPACE, Workload::Unreachable("no connection".to_owned()), now);
        } else if !matches!(workload, Workload::Seen(seen) if nodes_lag || *seen == reality.nodes) {
            ledger.observed(NAMESPACE, Workload::Seen(reality.nodes.clone()), now);
        }
        let scope = ledger.scope(NAMESPACE);
        scope.contents =
            matches!(scope.workload, Workload::Seen(_)).then(|| reality.contents.clone());
        if !stockman_planner::autoscales(scope) || !matches!(scope.workload, Workload::Seen(_)) {
            scope.demand = None;
        } else if !lags(&reality) {
            scope.demand = Some(demand(&reality));
        }
    }

    /// True when the plan asks for anything.
    fn pass(&mut self, namespace: &'static str) -> bool {
        let (now, mut ledger) = (self.stage.now(), self.stage.ledger.borrow_mut());
        let plan = match self.sabotage {
            None => stockman_planner::plan(&ledger.snapshot, namespace, now),
            Some(sabotage) => sabotage.plan(
                &ledger.snapshot,
                namespace,
                now,
                self.stage.reality.borrow_mut().fresh_id(),
            ),
        };
        ledger.begin(namespace, &plan, now);
        let repairing = plan
            .repairs
            .iter()
            .filter(|(_, waiting)| **waiting == Waiting::Replacing)
            .map(|(key, _)| key);
        let deleted = |key: &&stockman_api::ObjectKey| {
            plan.writes.get(*key).is_some_and(|write| write.verb == Verb::Delete)
        };
        if namespace == NAMESPACE {
            *self.stage.repairs.borrow_mut() = repairing.filter(deleted).cloned().collect();
        }
        if plan.writes.values().any(|write| write.verb == Verb::Create) {
            *self.stage.sets.borrow_mut() =
                ledger.scope(NAMESPACE).sets.values().cloned().collect();
        }
        let asks = !plan.writes.is_empty() || !plan.tasks.is_empty();
        for task in plan.tasks {
            let stage = self.stage.clone();
            self.tasks
                .push(Box::pin(async move { steps::attempt(&*stage, namespace, task).await }));
        }
        for write in plan.writes.into_values() {
            let stage = self.stage.clone();
            self.writes.push(Box::pin(async move { _ = steps::write(&*stage, write).await }));
        }
        asks
    }
}
