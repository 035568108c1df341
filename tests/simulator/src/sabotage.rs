//! Deliberately broken planners and controllers, to show that the checker can fail: one for each
//! invariant, and one for each fault that the product once had.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{
    Amount, Condition, MachineUid, Object, ScopeKey, StepStage, agent::Health, keys,
};
use stockman_planner::{NodeHealth, Plan, Snapshot, Task, Verb, Workload, Write};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    KeepsDuplicates,
    IgnoresOwnerTags,
    IgnoresHooks,
    IgnoresTheBudget,
    ForgetsThatEtcdHoldsData,
    TakesSilenceForFailure,
    NamesMachinesAtRandom,
    AlwaysWritesStatus,
    /// The autoscaler oscillates.
    OverlooksRunningPods,
    BelievesAbsenceAtOnce,
    SweepsEveryOrphan,
    PrunesAddonsData,
    RepairsControlPlanesAtOnce,
    RestartsEveryMemberAtOnce,
    NeverRollsBack,
    IgnoresEtcdAlarms,
    StopsForOneUnreadableObject,
    StoresLongText,
    RestoresToTheSameRevision,
    DeletesWithNoBackup,
    /// Its last backup lacks what was written while the workers went.
    KeepsThePreliminaryBackup,
    RestoresWithNoWayBack,
    TrustsUnverifiedBackups,
    ForgetsLoadBalancers,
    /// These two need a fleet, so they are not among [`Sabotage::ALL`].
    SkipsTheSoakTime,
    ChangesAWholeWaveAtOnce,
}

impl Sabotage {
    /// Each with the invariant that it breaks.
    pub const ALL: [(Sabotage, u8); 24] = {
        use Sabotage::*;
        [
            (KeepsDuplicates, 1),
            (IgnoresOwnerTags, 2),
            (IgnoresHooks, 3),
            (IgnoresTheBudget, 4),
            (ForgetsThatEtcdHoldsData, 5),
            (TakesSilenceForFailure, 6),
            (NamesMachinesAtRandom, 7),
            (AlwaysWritesStatus, 8),
            (OverlooksRunningPods, 8),
            (BelievesAbsenceAtOnce, 6),
            (SweepsEveryOrphan, 9),
            (PrunesAddonsData, 9),
            (RepairsControlPlanesAtOnce, 6),
            (RestartsEveryMemberAtOnce, 5),
            (NeverRollsBack, 10),
            (IgnoresEtcdAlarms, 11),
            (StopsForOneUnreadableObject, 10),
            (StoresLongText, 10),
            (RestoresToTheSameRevision, 11),
            (DeletesWithNoBackup, 12),
            (KeepsThePreliminaryBackup, 12),
            (RestoresWithNoWayBack, 12),
            (TrustsUnverifiedBackups, 12),
            (ForgetsLoadBalancers, 13),
        ]
    };

    /// The real planner, blinded to something or with its plan bent.
    pub fn plan(self, snapshot: &Snapshot, key: &ScopeKey, now: Timestamp, nonce: u64) -> Plan {
        let mut blinded = snapshot.clone();
        self.blind(&mut blinded, key);
        self.mislead(&mut blinded, key);
        if self == Sabotage::OverlooksRunningPods {
            let demands = blinded.scopes.values_mut().filter_map(|scope| scope.demand.as_mut());
            demands.for_each(|demand| demand.pods.retain(|_, pod| pod.node.is_none()));
            // Its last look at a Node that it has chosen would find them.
            for scope in blinded.scopes.values_mut() {
                let staying = scope
                    .machines
                    .values()
                    .filter(|machine| machine.metadata.deletion_timestamp.is_none());
                for machine in staying {
                    scope
                        .pods
                        .get_mut(machine.machine_uid())
                        .into_iter()
                        .for_each(|listing| listing.pods.clear());
                }
            }
        }
        let mut plan = stockman_planner::plan(&blinded, key, now);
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
                        if let Some((seen, real)) =
                            seen.resolved_spec_mut().zip(real.resolved_spec())
                        {
                            seen.agent_key = real.agent_key;
                        }
                        seen.spec.lifecycle_hooks = real.spec.lifecycle_hooks;
                    }
                    (Object::NodePool(seen), Some(Object::NodePool(real))) => seen.spec = real.spec,
                    _ => {}
                }
            }
        }
        self.bend(&mut plan, snapshot, key, nonce);
        plan
    }

    fn blind(self, snapshot: &mut Snapshot, key: &ScopeKey) {
        let store = snapshot.store.clone();
        if self == Sabotage::TrustsUnverifiedBackups {
            snapshot.policies.values_mut().for_each(|own| own.spec.verify_every = Some("0".into()));
        }
        let templates = snapshot.templates.values_mut();
        for wave in templates.flat_map(|template| &mut template.spec.waves) {
            match self {
                Sabotage::SkipsTheSoakTime => wave.soak = "0".into(),
                Sabotage::ChangesAWholeWaveAtOnce => wave.max_concurrent = u32::MAX,
                _ => {}
            }
        }
        let instances =
            snapshot.inventories.values_mut().flat_map(|i| i.instances.values_mut().flatten());
        instances
            .filter(|_| self == Sabotage::IgnoresOwnerTags)
            .for_each(|i| i.owner.store = store.clone());
        let scope = snapshot.scope_at_mut(key);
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
                for resolved_spec in leaving.filter_map(|(_, machine)| machine.resolved_spec_mut())
                {
                    resolved_spec.agent_key = None;
                }
            }
            (Sabotage::DeletesWithNoBackup, _) => {
                let going = scope
                    .clusters
                    .values_mut()
                    .filter(|own| own.metadata.deletion_timestamp.is_some());
                going.flat_map(|own| &mut own.status).for_each(|own| own.initialized = false);
            }
            (Sabotage::TakesSilenceForFailure, Workload::Seen(nodes)) => {
                let silent =
                    nodes.values_mut().filter(|node| node.health == NodeHealth::Unreachable);
                silent.for_each(|node| node.health = NodeHealth::not_ready(String::new()));
            }
            _ => {}
        }
    }

    /// Takes away what the mend of a fault relies on.
    fn mislead(self, snapshot: &mut Snapshot, key: &ScopeKey) {
        let Snapshot { global, scopes, inventories, sites, .. } = snapshot;
        let scope = match key {
            ScopeKey::Global => std::sync::Arc::make_mut(global),
            ScopeKey::Namespace(namespace) => scopes.get_mut(namespace).unwrap(),
        };
        let long_ago = Timestamp::UNIX_EPOCH;
        match self {
            Sabotage::BelievesAbsenceAtOnce => {
                for (uid, absence) in
                    inventories.values_mut().flat_map(|inventory| inventory.absent.iter_mut())
                {
                    (absence.since, absence.is_unexpected) =
                        (absence.confirmed - SignedDuration::from_hours(1), false);
                    scope.agents.remove(uid);
                    let machine = scope.machines.values().find(|own| own.machine_uid() == uid);
                    if let (Some(machine), Workload::Seen(nodes)) = (machine, &mut scope.workload)
                        && let Some(node) = nodes.get_mut(&machine.name_any())
                    {
                        node.health = NodeHealth::Unreachable;
                    }
                }
            }
            Sabotage::SweepsEveryOrphan => {
                let all: Vec<&str> = inventories
                    .values()
                    .flat_map(|own| own.instances.keys())
                    .map(MachineUid::as_str)
                    .collect();
                for site in std::sync::Arc::make_mut(sites)
                    .values_mut()
                    .filter(|site| !site.finalizers().is_empty())
                {
                    site.annotations_mut()
                        .insert(keys::DISCARD_INSTANCES.to_owned(), all.join(","));
                }
            }
            // It counts from the Ready condition's last change, even if that was to True.
            Sabotage::RepairsControlPlanesAtOnce => {
                for machine in
                    scope.machines.values_mut().filter(|own| own.etcd_membership().is_some())
                {
                    let heard =
                        scope.agents.get_mut(&machine.id().uid).filter(|own| !own.is_healthy());
                    let Some((heard, status)) = heard.zip(machine.status.as_mut()) else {
                        continue;
                    };
                    heard.health_since = long_ago;
                    let ready = status.conditions.get(Condition::READY).cloned();
                    ready.into_iter().for_each(|own| {
                        status.conditions.set(Condition { status: "False".to_owned(), ..own })
                    });
                }
            }
            Sabotage::IgnoresEtcdAlarms => {
                scope.agents.values_mut().for_each(|heard| heard.report.etcd_alarm = false);
                if let Some(read) = &mut scope.member_list {
                    (read.member_list.alarms, read.member_list.revision) = (Vec::new(), 0);
                }
            }
            _ => {}
        }
    }

    fn bend(self, plan: &mut Plan, snapshot: &Snapshot, key: &ScopeKey, nonce: u64) {
        let scope = snapshot.scope_at(key).unwrap();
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
            Sabotage::ForgetsLoadBalancers => {
                for task in &mut plan.tasks {
                    if let Task::DeleteInfrastructure { site, cluster } = task.clone() {
                        *task = Task::ReleaseInfrastructure { site, cluster };
                    }
                }
            }
            Sabotage::PrunesAddonsData => {
                for task in &mut plan.tasks {
                    if let Task::KeepAddon { spare, .. } | Task::RemoveAddon { spare, .. } = task {
                        spare.clear();
                    }
                }
            }
            Sabotage::RestartsEveryMemberAtOnce => {
                for mut machine in scope.machines.values().cloned() {
                    let Some(resolved_spec) = machine.resolved_spec_mut() else { continue };
                    let release = resolved_spec.version.and_then(|own| snapshot.fetched.get(&own));
                    let wanted =
                        release.map(|release| Box::new(release.of(resolved_spec.role).clone()));
                    if wanted.is_some()
                        && resolved_spec.revision.is_some()
                        && resolved_spec.revision != wanted
                    {
                        resolved_spec.revision = wanted;
                        let object = Object::from(machine);
                        plan.writes
                            .insert(object.key(), Write { verb: Verb::UpdateStatus, object });
                    }
                }
            }
            Sabotage::NeverRollsBack => plan.writes.retain(|_, write| {
                let Object::Machine(machine) = &write.object else { return true };
                let step = machine.resolved_spec().and_then(|own| own.revision_step.as_ref());
                step.is_none_or(|step| step.stage != StepStage::RollingBack)
            }),
            Sabotage::StopsForOneUnreadableObject if !scope.unreadable.is_empty() => {
                *plan = Plan::default()
            }
            Sabotage::StoresLongText => {
                for write in plan.writes.values_mut() {
                    let Object::Machine(machine) = &mut write.object else { continue };
                    let health = scope.agents.get(&machine.id().uid).map(|own| &own.report.health);
                    let Some((Health::Failing(cause), status)) =
                        health.zip(machine.status.as_mut())
                    else {
                        continue;
                    };
                    // The text that was cut short, at its full length again.
                    let message =
                        if cause.ends_with('…') { cause.repeat(5) } else { cause.clone() };
                    let ready = status.conditions.get(Condition::READY).cloned();
                    ready.into_iter().for_each(|own| {
                        status.conditions.set(Condition { message: message.clone(), ..own })
                    });
                }
            }
            Sabotage::RestoresToTheSameRevision => {
                for write in plan.writes.values_mut() {
                    if let Object::Cluster(cluster) = &mut write.object {
                        let restores = cluster.status.iter_mut().flat_map(|own| &mut own.restore);
                        restores.for_each(|restore| restore.etcd_revision = 0);
                    }
                }
            }
            Sabotage::KeepsThePreliminaryBackup => {
                for write in plan.writes.values_mut() {
                    if let Object::DeletedCluster(record) = &mut write.object {
                        record.spec.preliminary = false;
                    }
                }
            }
            Sabotage::RestoresWithNoWayBack => {
                for write in plan.writes.values_mut() {
                    if let Object::Cluster(cluster) = &mut write.object {
                        let restores = cluster.status.iter_mut().flat_map(|own| &mut own.restore);
                        restores.for_each(|restore| restore.undo = None);
                    }
                }
            }
            Sabotage::AlwaysWritesStatus => {
                for mut site in snapshot
                    .sites
                    .values()
                    .filter(|site| *key == ScopeKey::Global && site.status.is_some())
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
