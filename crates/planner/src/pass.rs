//! One planning pass: the snapshot that it reads and the plan that it builds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{
    Cluster, Condition, Conditions, Digest, Fault, FaultKind, Instance, Kind, Machine, Object,
    ResolvedSpec, Role, ScopeKey, Source,
};

use crate::{
    ByName, Failure, Inventory, Node, Outcome, Plan, Scope, Snapshot, Subject, Task, TaskKind,
    Verb, Waiting, Workload, Write, local_volumes::LocalVolumes, objects::Managed, quota::Quota,
    waiting,
};

/// How long a new manager gives running agents and clusters to show themselves.
const FIRST_LOOK: SignedDuration = SignedDuration::from_secs(5);

pub struct Pass<'a> {
    pub snapshot: &'a Snapshot,
    pub scope: &'a Scope,
    pub cluster: Option<&'a Cluster>,
    pub now: Timestamp,
    pub plan: Plan,
    pub local_volumes: LocalVolumes<'a>,
    started: BTreeSet<Subject>,
    quota: Quota,
    /// By their controller's uid.
    controlled: BTreeMap<&'a str, Vec<&'a Machine>>,
    uncontrolled: Vec<&'a Machine>,
}

impl<'a> Pass<'a> {
    pub fn new(snapshot: &'a Snapshot, key: &ScopeKey, now: Timestamp) -> Option<Self> {
        let scope = snapshot.scope_at(key)?;
        let mut controlled = BTreeMap::<_, Vec<_>>::new();
        let mut uncontrolled = Vec::new();
        for machine in scope.machines.values() {
            match machine.controller_uid() {
                Some(uid) => controlled.entry(uid).or_default().push(machine),
                None => uncontrolled.push(machine),
            }
        }
        Some(Self {
            snapshot,
            scope,
            cluster: scope.cluster(),
            now,
            plan: Plan::default(),
            started: BTreeSet::new(),
            quota: Quota::new(scope, now),
            local_volumes: LocalVolumes::new(scope),
            controlled,
            uncontrolled,
        })
    }

    /// Returns true once the first look at this namespace is complete. Before that, a restarted
    /// manager would report a healthy cluster as down.
    pub fn has_observed(&self) -> bool {
        if self.now.duration_since(self.snapshot.started).abs() > FIRST_LOOK {
            return true;
        }
        let untried = self.scope.workload == Workload::NotTried;
        let answers = matches!(self.scope.workload, Workload::Seen(_));
        let unheard = |machine: &Machine| {
            machine.resolved_spec().is_some_and(|resolved_spec| {
                let awaited = answers && resolved_spec.role == Role::ControlPlane;
                !self.snapshot.inventories.contains_key(&resolved_spec.site)
                    || awaited && !self.scope.agents.contains_key(machine.machine_uid())
            })
        };
        !(untried && self.cluster.is_some_and(Cluster::is_initialized)
            || self.scope.machines.values().any(unheard))
    }

    pub fn live_cluster(&self) -> Option<&'a Cluster> {
        self.cluster.filter(|cluster| !cluster.is_deleting())
    }

    pub fn controlled_by(&self, owner: &impl Managed) -> &[&'a Machine] {
        self.controlled.get(owner.uid_str()).map_or(&[], Vec::as_slice)
    }

    pub fn uncontrolled(&self) -> &[&'a Machine] {
        &self.uncontrolled
    }

    pub fn inventory(&self, site: &str) -> Result<&'a Inventory, Waiting> {
        self.snapshot.inventory(site)
    }

    pub fn nodes(&self) -> Result<&'a ByName<Node>, Waiting> {
        match &self.scope.workload {
            Workload::Seen(nodes) => Ok(nodes),
            Workload::Unreachable(cause) => Err(Waiting::ClusterUnreachable(cause.clone())),
            Workload::NotTried => Err(Waiting::ClusterUnreachable("not asked yet".to_owned())),
        }
    }

    /// The digest of a ConfigMap or a Secret that has those keys.
    pub fn source(&self, source: &Source, keys: &[&str]) -> Result<Digest, Waiting> {
        let found = self.scope.sources.get(source).ok_or(Waiting::Preparing)?.as_ref();
        let found = found.ok_or_else(|| Waiting::SourceMissing(format!("there is no {source}")))?;
        match keys.iter().find(|key| !found.keys.contains(**key)) {
            Some(key) => {
                Err(Waiting::SourceMissing(format!("there is no {source} with the key {key}")))
            }
            None => Ok(found.digest),
        }
    }

    /// Sets an annotation, or with `None` removes it.
    pub fn annotate(&mut self, machine: &Machine, key: &str, value: Option<&str>) {
        if machine.annotations().get(key).map(String::as_str) != value {
            let mut changed = machine.clone();
            match value {
                Some(value) => changed.annotations_mut().insert(key.to_owned(), value.to_owned()),
                None => changed.annotations_mut().remove(key),
            };
            self.write(Verb::Update, changed);
        }
    }

    pub fn owns(&self, instance: &Instance) -> bool {
        instance.owner.store == self.snapshot.store
    }

    pub fn write(&mut self, verb: Verb, object: impl Into<Object>) {
        let object = object.into();
        let key = object.key();
        let is_wanted = match (self.plan.writes.get(&key), &object) {
            _ if self.scope.unreadable.contains_key(&key) => false,
            (Some(planned), _) => planned.verb < verb,
            (None, Object::Machine(machine)) => self.quota.take_write(machine.controller_uid()),
            (None, _) => true,
        };
        if is_wanted {
            self.plan.writes.insert(key, Write { verb, object });
        }
    }

    /// Changes a Machine's resolved spec, on top of the status that this pass has drafted for it.
    pub fn update_resolved_spec(
        &mut self,
        machine: &Machine,
        edit: impl FnOnce(&mut ResolvedSpec),
    ) {
        self.write(Verb::UpdateStatus, machine.clone());
        let drafted = self.plan.writes.get_mut(&machine.key(Kind::Machine));
        if let Some(Write { verb: Verb::UpdateStatus, object: Object::Machine(drafted) }) = drafted
        {
            drafted.resolved_spec_mut().map(edit);
        }
    }

    pub fn is_writing(&self, kind: Kind, object: &impl Managed) -> bool {
        self.plan.writes.contains_key(&object.key(kind))
    }

    pub fn delete<K: Managed + Into<Object>>(&mut self, object: &K) {
        if !object.is_deleting() {
            self.write(Verb::Delete, object.clone());
        }
    }

    /// Sets Ready and the conditions that follow from it, and notes the wait in the plan.
    pub fn conclude(
        &mut self,
        kind: Kind,
        object: &impl Managed,
        conditions: &mut Conditions,
        outcome: &Outcome,
    ) {
        conditions.set(waiting::condition(Condition::READY, outcome, self.now));
        if let Some(stalled) = conditions.sum_up(self.now) {
            self.plan.stalled.push((object.key(kind), stalled.message.clone()));
        }
        if let Err(waiting) = outcome {
            self.plan.waiting.insert(object.key(kind), waiting.clone());
            self.plan.look_again = true;
        }
    }

    pub fn is_busy(&self, subject: &Subject) -> bool {
        self.scope.attempts.get(subject).is_some_and(|attempt| attempt.running)
    }

    pub fn is_rebooting(&self, machine: &Machine) -> bool {
        self.is_under_way(
            TaskKind::RebootInstance,
            &Subject::Machine(machine.machine_uid().clone()),
        )
    }

    /// Returns true if such a task is running, or if this pass has just asked for one.
    pub fn is_under_way(&self, step: TaskKind, subject: &Subject) -> bool {
        let attempt = self.scope.attempts.get(subject);
        attempt.is_some_and(|attempt| attempt.running && attempt.step == step)
            || self.plan.tasks.iter().any(|task| task.step() == step && task.subject() == *subject)
    }

    /// Asks for a task, unless its subject is busy or it is backing off.
    /// Returns how it has been failing, once that is more than a passing fault.
    pub fn start(&mut self, task: Task) -> Option<&'a Fault> {
        let subject = task.subject();
        let attempt = self.scope.attempts.get(&subject);
        let failure = attempt
            .filter(|attempt| attempt.step == task.step())
            .and_then(|attempt| attempt.failure.as_ref());
        let rested = failure
            .is_none_or(|failure| !(failure.at..retry_at(&subject, failure)).contains(&self.now));
        let is_free = !self.is_busy(&subject) && !self.started.contains(&subject);
        if rested && is_free && self.quota.take_task(task.step(), failure.is_some()) {
            self.started.insert(subject);
            self.plan.tasks.push(task);
        }
        self.plan.look_again = true;
        failure.filter(|failure| failure.is_lasting()).map(|failure| &failure.fault)
    }

    /// How the subject's latest task has failed, if it has.
    pub fn failure(&self, subject: &Subject) -> Option<&'a Failure> {
        self.scope.attempts.get(subject)?.failure.as_ref()
    }

    /// [`Pass::start`], as something to wait for. `step` completes "cannot …".
    pub fn wait_for(&mut self, task: Task, step: &'static str, meanwhile: Waiting) -> Waiting {
        self.start(task)
            .map_or(meanwhile, |fault| Waiting::StepFailed { step, fault: fault.clone() })
    }
}

fn retry_at(subject: &Subject, failure: &Failure) -> Timestamp {
    // These pauses are in milliseconds. A cloud's refusal lasts, and each try there makes and
    // removes things, so it is tried seldom.
    let (first, longest) = match failure.fault.kind {
        FaultKind::Throttled => (100_i64, 3_000),
        FaultKind::ZoneFull | FaultKind::Quota | FaultKind::Denied => (10_000, 90_000),
        FaultKind::Invalid | FaultKind::NoCapacity
            if matches!(subject, Subject::Infrastructure(..)) =>
        {
            (10_000, 90_000)
        }
        FaultKind::Invalid | FaultKind::NoCapacity | FaultKind::Transient => (100, 10_000),
    };
    let pause = SignedDuration::from_millis(
        (first << failure.count.saturating_sub(1).min(10)).min(longest),
    );
    failure.at.saturating_add(pause).unwrap_or(failure.at)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Attempt, fixtures::*};

    fn failed(step: TaskKind, count: u32, minutes: i64) -> Attempt {
        let failure =
            Failure { fault: Fault::transient("it timed out"), at: minutes_ago(minutes), count };
        Attempt { step, running: false, failure: Some(failure) }
    }

    /// Returns whether a look-up starts after that attempt, and whether a fault is reported.
    fn look_up_after(attempt: Attempt) -> (bool, bool) {
        let mut fleet = Fleet::new();
        let task = Task::LookUpInstance { machine: machine_id("w"), site: SITE.to_owned() };
        fleet.scope().attempts.insert(task.subject(), attempt);
        let mut pass = fleet.pass();
        let is_reported = pass.start(task).is_some();
        (!pass.plan.tasks.is_empty(), is_reported)
    }

    #[test]
    fn a_task_backs_off_after_its_own_failure_and_reports_the_third() {
        assert_eq!(look_up_after(failed(TaskKind::LookUpInstance, 2, 0)), (false, false));
        assert_eq!(look_up_after(failed(TaskKind::LookUpInstance, 3, 1)), (true, true));
        assert_eq!(look_up_after(failed(TaskKind::CreateInstance, 3, 0)), (true, false));
    }

    #[test]
    fn a_machine_is_rebooting_only_while_that_very_task_runs() {
        for (step, running, expected) in [
            (TaskKind::RebootInstance, true, true),
            (TaskKind::RebootInstance, false, false),
            (TaskKind::StartInstance, true, false),
        ] {
            let mut fleet = Fleet::new();
            fleet
                .scope()
                .attempts
                .insert(Subject::Machine("w-uid".into()), Attempt { step, running, failure: None });
            assert_eq!(fleet.pass().is_rebooting(&worker("w", 3, json!({}))), expected, "{step}");
            assert!(!fleet.pass().is_rebooting(&worker("other", 4, json!({}))));
        }
    }
}
