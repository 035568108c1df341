//! Deliberately broken planners and controllers: one for each invariant, to show that the checker
//! can fail.

use jiff::Timestamp;
use stockman_api::{Amount, Object};
use stockman_planner::{NodeHealth, Plan, Snapshot, Task, Verb, Workload, Write};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    KeepsDuplicates = 1,
    IgnoresOwnerTags,
    IgnoresHooks,
    IgnoresTheBudget,
    ForgetsThatEtcdHoldsData,
    TakesSilenceForFailure,
    NamesMachinesAtRandom,
    AlwaysWritesStatus,
    /// The autoscaler oscillates, which breaks the last invariant too.
    OverlooksRunningPods,
}

impl Sabotage {
    pub const ALL: [Sabotage; 9] = {
        use Sabotage::*;
        [
            KeepsDuplicates,
            IgnoresOwnerTags,
            IgnoresHooks,
            IgnoresTheBudget,
            ForgetsThatEtcdHoldsData,
            TakesSilenceForFailure,
            NamesMachinesAtRandom,
            AlwaysWritesStatus,
            OverlooksRunningPods,
        ]
    };

    pub fn invariant(self) -> u8 {
        (self as u8).min(8)
    }

    /// The real planner, blinded to something or with its plan bent.
    pub fn plan(self, snapshot: &Snapshot, namespace: &str, now: Timestamp, nonce: u64) -> Plan {
        let mut blinded = snapshot.clone();
        self.blind(&mut blinded, namespace);
        if self == Sabotage::OverlooksRunningPods {
            let demands = blinded.scopes.values_mut().filter_map(|scope| scope.demand.as_mut());
            demands.for_each(|demand| demand.pods.retain(|_, pod| pod.node.is_none()));
        }
        let mut plan = stockman_planner::plan(&blinded, namespace, now);
        // It misreads these objects, and does not also write its mistake back.
        if matches!(
            self,
            Sabotage::IgnoresHooks
                | Sabotage::IgnoresTheBudget
                | Sabotage::ForgetsThatEtcdHoldsData
        ) {
            for write in plan.writes.values_mut() {
                let real = snapshot.get(&write.object.key());
                match (&mut write.object, real) {
                    (Object::Machine(seen), Some(Object::Machine(real))) => {
                        seen.spec.lifecycle_hooks = real.spec.lifecycle_hooks;
                        if let (Some(seen), Some(real)) = (&mut seen.status, real.status) {
                            seen.provider_status =
                                real.provider_status.or(seen.provider_status.take());
                        }
                    }
                    (Object::NodePool(seen), Some(Object::NodePool(real))) => seen.spec = real.spec,
                    _ => {}
                }
            }
        }
        self.bend(&mut plan, snapshot, namespace, nonce);
        plan
    }

    fn blind(self, snapshot: &mut Snapshot, namespace: &str) {
        let store = snapshot.store.clone();
        let instances =
            snapshot.inventories.values_mut().flat_map(|i| i.instances.values_mut().flatten());
        instances
            .filter(|_| self == Sabotage::IgnoresOwnerTags)
            .for_each(|i| i.owner.store = store.clone());
        let scope = snapshot.scope(namespace);
        match (self, &mut scope.workload) {
            (Sabotage::IgnoresHooks, _) => {
                scope.machines.values_mut().for_each(|m| m.spec.lifecycle_hooks = None)
            }
            (Sabotage::IgnoresTheBudget, _) => {
                scope
                    .pools
                    .values_mut()
                    .for_each(|pool| pool.spec.rollout.max_unavailable = Amount::Number(9));
            }
            (Sabotage::ForgetsThatEtcdHoldsData, _) => {
                let leaving = scope.machines.iter_mut().filter(|(name, m)| {
                    name.contains("master") && m.metadata.deletion_timestamp.is_some()
                });
                for admission in leaving.filter_map(|(_, machine)| machine.admission_mut()) {
                    admission.agent_key = None;
                }
            }
            (Sabotage::TakesSilenceForFailure, Workload::Seen(nodes)) => {
                let silent =
                    nodes.values_mut().filter(|node| node.health == NodeHealth::Unreachable);
                silent.for_each(|node| node.health = NodeHealth::NotReady(String::new()));
            }
            _ => {}
        }
    }

    fn bend(self, plan: &mut Plan, snapshot: &Snapshot, namespace: &str, nonce: u64) {
        let scope = &snapshot.scopes[namespace];
        match self {
            Sabotage::KeepsDuplicates => plan.tasks.retain(|task| match task {
                Task::DeleteInstance { instance, .. } => scope.machines
                    [&instance.owner.machine.name]
                    .metadata
                    .deletion_timestamp
                    .is_some(),
                _ => true,
            }),
            // A sweep would read the tags again, and stop.
            Sabotage::IgnoresOwnerTags => {
                for task in &mut plan.tasks {
                    if let Task::SweepInstance { site, instance } = task.clone() {
                        *task = Task::DeleteInstance { site, instance };
                    }
                }
            }
            Sabotage::NamesMachinesAtRandom => {
                for write in plan.writes.values_mut().filter(|write| write.verb == Verb::Create) {
                    if let Object::Machine(machine) = &mut write.object {
                        machine
                            .metadata
                            .name
                            .iter_mut()
                            .for_each(|name| name.push_str(&nonce.to_string()));
                    }
                }
            }
            Sabotage::AlwaysWritesStatus => {
                for mut site in snapshot
                    .sites
                    .values()
                    .filter(|site| namespace.is_empty() && site.status.is_some())
                    .cloned()
                {
                    site.status.as_mut().unwrap().observed_generation = Some(nonce.cast_signed());
                    let object = Object::from(site);
                    plan.writes.insert(object.key(), Write { verb: Verb::UpdateStatus, object });
                }
            }
            _ => {}
        }
    }
}
