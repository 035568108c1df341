//! One planning pass: the snapshot that it reads and the plan that it builds.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{
    Cluster, Condition, Conditions, Fault, FaultKind, Instance, Kind, Object, ObjectKey, Role,
};

use crate::{
    Failure, Inventory, Outcome, Plan, Scope, Snapshot, Subject, Task, Verb, Waiting, Workload,
    Write, objects::Managed, waiting,
};

/// How long a new manager gives running agents and clusters to show themselves.
const FIRST_LOOK: SignedDuration = SignedDuration::from_secs(5);

pub struct Pass<'a> {
    pub snapshot: &'a Snapshot,
    pub scope: &'a Scope,
    pub cluster: Option<&'a Cluster>,
    pub now: Timestamp,
    pub plan: Plan,
}

impl<'a> Pass<'a> {
    pub fn new(snapshot: &'a Snapshot, namespace: &str, now: Timestamp) -> Option<Self> {
        let scope = snapshot.scopes.get(namespace).filter(|scope| scope.unreadable.is_empty())?;
        Some(Self { snapshot, scope, cluster: scope.cluster(), now, plan: Plan::default() })
    }

    /// Until then, a restarted manager would report a healthy cluster as down.
    pub fn has_observed(&self) -> bool {
        if self.now.duration_since(self.snapshot.started) > FIRST_LOOK {
            return true;
        }
        let untried = self.scope.workload == Workload::NotTried;
        let answers = matches!(self.scope.workload, Workload::Seen(_));
        let unheard = |machine: &stockman_api::Machine| {
            machine.admission().is_some_and(|admission| {
                let awaited = answers && admission.role == Role::ControlPlane;
                !self.snapshot.inventories.contains_key(&admission.site)
                    || awaited && !self.scope.agents.contains_key(machine.uid_str())
            })
        };
        !(untried && self.cluster.is_some_and(Cluster::is_initialized)
            || self.scope.machines.values().any(unheard))
    }

    pub fn live_cluster(&self) -> Option<&'a Cluster> {
        self.cluster.filter(|cluster| !cluster.is_deleting())
    }

    pub fn inventory(&self, site: &str) -> Result<&'a Inventory, Waiting> {
        let unreachable = |cause: &str| Waiting::SiteUnreachable {
            site: site.to_owned(),
            cause: cause.to_owned(),
        };
        match self.snapshot.inventories.get(site) {
            None => Err(unreachable("it has not been listed yet")),
            Some(Inventory { error: Some(cause), .. }) => Err(unreachable(cause)),
            Some(inventory) => Ok(inventory),
        }
    }

    pub fn owns(&self, instance: &Instance) -> bool {
        instance.owner.store == self.snapshot.store
    }

    pub fn write(&mut self, verb: Verb, object: impl Into<Object>) {
        let object = object.into();
        let key = object.key();
        if self.plan.writes.get(&key).is_none_or(|planned| planned.verb < verb) {
            self.plan.writes.insert(key, Write { verb, object });
        }
    }

    pub fn delete<K: Managed + Into<Object>>(&mut self, object: &K) {
        if !object.is_deleting() {
            self.write(Verb::Delete, object.clone());
        }
    }

    /// Sets the Ready condition, and notes the wait in the plan.
    pub fn conclude(
        &mut self,
        kind: Kind,
        object: &impl Managed,
        conditions: &mut Conditions,
        outcome: &Outcome,
    ) {
        conditions.set(waiting::condition(Condition::READY, outcome, self.now));
        if let Err(waiting) = outcome {
            let namespace = object.namespace().unwrap_or_default();
            let key = ObjectKey { kind, namespace, name: object.name_any() };
            self.plan.waiting.insert(key, waiting.clone());
            self.plan.look_again = true;
        }
    }

    pub fn is_busy(&self, subject: &Subject) -> bool {
        self.scope.attempts.get(subject).is_some_and(|attempt| attempt.running)
    }

    /// Asks for a task, unless its subject is busy or it is backing off.
    /// Returns how it has been failing, once that is more than a passing fault.
    pub fn start(&mut self, task: Task) -> Option<&'a Fault> {
        let attempt = self.scope.attempts.get(&task.subject());
        let failure = attempt.filter(|a| a.step == task.step()).and_then(|a| a.failure.as_ref());
        let rested = failure.is_none_or(|failure| self.now >= retry_at(failure));
        if rested && !self.is_busy(&task.subject()) {
            self.plan.tasks.push(task);
        }
        self.plan.look_again = true;
        let lasting =
            |failure: &&Failure| failure.fault.kind != FaultKind::Transient || failure.count >= 3;
        failure.filter(lasting).map(|failure| &failure.fault)
    }

    /// [`Pass::start`], as something to wait for. `step` completes "cannot …".
    pub fn wait_for(&mut self, task: Task, step: &'static str, meanwhile: Waiting) -> Waiting {
        self.start(task)
            .map_or(meanwhile, |fault| Waiting::StepFailed { step, fault: fault.clone() })
    }
}

fn retry_at(failure: &Failure) -> Timestamp {
    let longest = if failure.fault.kind == FaultKind::Throttled { 3_000 } else { 10_000 };
    let pause = SignedDuration::from_millis((50_i64 << failure.count.min(10)).min(longest));
    failure.at.saturating_add(pause).unwrap_or(failure.at)
}
