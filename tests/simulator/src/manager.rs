//! The manager, one turn at a time: its observers report, and its loops run as far as they can.

use std::rc::Rc;

use stockman_api::{Fault, Instance, Kind, Machine, Object, ObjectKey, ScopeKey};
use stockman_controllers::reconcile::Traffic;
use stockman_planner::{
    Unreadable, Workload,
    scheduling::{Budget, Demand, Pod},
};
use stockman_state::State;

use crate::{
    Reality, Sabotage,
    executor::Executor,
    process::{Process, Shared},
    stage::Stage,
};

/// So many passes follow each other before time moves on.
const ROUNDS_IN_A_TURN: u32 = 6;

/// Dropping it is a crash: every step ends where it stands, and all that it knew is lost.
pub struct Manager {
    process: Rc<Process>,
    last_listing: Vec<Instance>,
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.process.executor.crash();
    }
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
        demand.pods.insert(format!("shop/web-{}", own.id), pod);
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
        let shared = Shared::new(stage.now());
        Self::join(stage, shared, sabotage)
    }

    /// Lists one cluster's part of the store into a manager that has just started.
    /// The first cluster to join holds the Site.
    pub fn join(stage: Rc<Stage>, shared: Rc<Shared>, sabotage: Option<Sabotage>) -> Self {
        let process = Rc::new(Process {
            stage,
            shared,
            executor: Executor::new(),
            traffic: Traffic::default(),
            sabotage,
            has_planned: false.into(),
        });
        for scope in [ScopeKey::Global, ScopeKey::namespaced(&process.namespace)] {
            let mut processes = process.shared.processes.borrow_mut();
            processes.entry(scope).or_insert_with(|| Rc::downgrade(&process));
        }
        let state = &process.shared.state;
        let mut reality = process.reality.borrow_mut();
        reality.store.log.clear();
        for (key, object) in &reality.store.objects {
            let version = object.meta().resource_version.as_ref().unwrap().parse().unwrap();
            state.saw(key, version, || Ok(object.clone()));
        }
        state.add_namespace(&process.namespace);
        state.update_unscoped(|fleet| fleet.set_namespace(&process.namespace, reality.namespace));
        process.update_scope(|scope| reality.show_credentials(scope));
        drop(reality);
        Self { process, last_listing: Vec::new() }
    }

    pub fn state(&self) -> &State {
        &self.process.shared.state
    }

    /// As the only cluster there is.
    pub fn turn(&mut self) {
        self.hear();
        let listing = self.list();
        let is_cut = self.process.reality.borrow().faults.cut_provider;
        let account = self.process.reality.borrow().cloud.as_ref().map(|_| "simulated".to_owned());
        let listing =
            if is_cut { Err(Fault::transient("no connection")) } else { Ok((account, listing)) };
        self.state().listed("site", listing);
        self.act();
    }

    pub fn act(&self) {
        let process = &self.process;
        let pool = ObjectKey {
            kind: Kind::NodePool,
            scope: ScopeKey::namespaced(&process.namespace),
            name: "w".to_owned(),
        };
        for round in 0..ROUNDS_IN_A_TURN + u32::from(process.hurries) {
            self.watch_store();
            self.watch_cluster(round == 0);
            process.shared.start_new_loops();
            let is_hurried = round == 1 && process.hurries;
            if is_hurried {
                process.traffic.give_way(pool.clone());
            }
            let has_called = process.executor.run_round(|waiting| {
                if process.reorders {
                    process.rng.borrow_mut().shuffle(waiting);
                }
            });
            if is_hurried {
                process.traffic.give_back(&pool);
                // The loop plans the rest a moment later, which here would be the next turn.
                self.state().wake_planner(&process.namespace);
            }
            if !(process.has_planned.take() || has_called) {
                return;
            }
        }
    }

    pub fn hear(&self) {
        let now = self.process.now();
        let reality = self.process.reality.borrow();
        let calling =
            reality.servers.iter().filter(|server| server.enrolled && reality.is_in_touch(server));
        for server in calling {
            let machine = &server.instance.owner.machine;
            // Its calls between two turns were unbroken, if it was in touch at the last turn.
            self.process.update_scope(|scope| {
                if server.was_in_touch
                    && let Some(heard) = scope.agents.get_mut(&machine.uid)
                {
                    heard.at = now;
                }
            });
            self.state().heard(machine, reality.report_of(server), now);
        }
    }

    pub fn list(&mut self) -> Vec<Instance> {
        let reality = self.process.reality.borrow();
        let shown = reality.servers.iter().filter(|server| server.hidden.is_none());
        let present = shown.map(|server| server.instance.clone()).collect();
        let earlier = std::mem::replace(&mut self.last_listing, present);
        if reality.faults.lagging_listing { earlier } else { self.last_listing.clone() }
    }

    /// Each kind has a watch of its own, so one can lag behind the others.
    fn lags(&self, reality: &Reality) -> bool {
        reality.faults.stale_cache && self.process.rng.borrow_mut().u8(..4) > 0
    }

    /// The manager enrols agents itself, so it knows of that however far its watch lags.
    fn note_enrolment(&self, object: &Object) {
        let Object::Machine(machine) = object else { return };
        let key = |machine: &Machine| machine.resolved_spec()?.agent_key;
        let scope = self.state().scope(&self.process.namespace);
        let held = scope.as_ref().and_then(|scope| scope.machine(&machine.id()));
        if key(machine).is_some() && held.is_some_and(|held| key(held).is_none()) {
            self.state().wrote(object.clone());
        }
    }

    fn watch_store(&self) {
        let mut reality = self.process.reality.borrow_mut();
        let lagging: Vec<Kind> =
            Kind::ALL.iter().copied().filter(|_| self.lags(&reality)).collect();
        for (key, version, object) in std::mem::take(&mut reality.store.log) {
            match object {
                object if lagging.contains(&key.kind) => {
                    object.iter().for_each(|object| self.note_enrolment(object));
                    reality.store.log.push_back((key, version, object))
                }
                Some(object) => self.state().saw(&key, version, || Ok(object)),
                None => self.state().saw_gone(&key, Some(version)),
            }
        }
        let namespace = self.process.namespace.clone();
        if self.state().unscoped().namespace(&namespace) != reality.namespace
            && !self.lags(&reality)
        {
            self.state()
                .update_unscoped(|fleet| fleet.set_namespace(&namespace, reality.namespace));
            self.state().wake_planner(&namespace);
        }
        let is_known =
            self.state().scope(&namespace).is_some_and(|scope| !scope.unreadable.is_empty());
        if reality.has_unreadable_pool && !is_known {
            let key = ObjectKey {
                kind: Kind::NodePool,
                scope: ScopeKey::Namespace(namespace),
                name: "odd".to_owned(),
            };
            let cause = "spec.hosts[0]: invalid".to_owned();
            self.state().saw(&key, 0, || Err(Unreadable { cause, ..Default::default() }));
        }
    }

    fn watch_cluster(&self, has_time_passed: bool) {
        let namespace = &self.process.namespace;
        let now = self.process.now();
        let reality = self.process.reality.borrow();
        let Some(seen) = self.state().scope(namespace).map(|scope| scope.workload.clone()) else {
            return;
        };
        let is_cut = reality.faults.cut_cluster || !reality.endpoint_answers();
        let workload = if is_cut {
            Workload::Unreachable("no connection".to_owned())
        } else if matches!(seen, Workload::Seen(_)) && self.lags(&reality) {
            seen.clone()
        } else {
            Workload::Seen(
                reality.nodes.iter().map(|(name, node)| (name.clone(), node.clone())).collect(),
            )
        };
        if workload != seen {
            self.state().observed(namespace, workload, now);
        }
        let mut watches_pods = false;
        self.process.update_scope(|scope| {
            scope.contents = (!is_cut).then(|| reality.contents.clone());
            watches_pods = !is_cut && stockman_planner::autoscales(scope);
            if !watches_pods {
                scope.demand = None;
            } else if !self.lags(&reality) {
                scope.demand = Some(demand(&reality));
            }
        });
        // Pods come and go only as time passes.
        if watches_pods && has_time_passed {
            self.state().wake_planner(namespace);
        }
    }
}
