//! A stored object that does not parse stops itself, and only what cannot be decided without it.

use jiff::Timestamp;
use stockman_api::{Cluster, Condition, Kind, Machine, MachineSet, NodePool, ObjectKey, ScopeKey};

use crate::{
    Outcome, Plan, Snapshot, Task, Unreadable, Verb, Waiting, objects::Managed, pass::Pass, waiting,
};

fn naming((key, found): (&ObjectKey, &Unreadable)) -> Waiting {
    Waiting::Unreadable { object: key.to_string(), cause: found.cause.clone() }
}

/// Has each unreadable object say so in its Ready condition, in place of whatever that said before.
pub fn report(pass: &mut Pass<'_>) {
    for (key, found) in &pass.scope.unreadable {
        let outcome = Err(naming((key, found)));
        let condition = waiting::condition(Condition::READY, &outcome, pass.now);
        if found.says.as_ref() != Some(&condition.message) {
            pass.start(Task::MarkUnreadable { key: key.clone(), condition });
        }
        pass.plan.waiting.extend(outcome.err().map(|waiting| (key.clone(), waiting)));
    }
}

impl Pass<'_> {
    pub fn unreadable(&self, kind: Kind) -> Option<Waiting> {
        self.scope.unreadable.iter().find(|(key, _)| key.kind == kind).map(naming)
    }

    /// An owner that cannot count what it has would make or delete the wrong number.
    pub fn can_read_children(&self, owner: &impl Managed) -> Outcome {
        let is_child = |(key, found): &(&ObjectKey, &Unreadable)| {
            matches!(key.kind, Kind::Machine | Kind::MachineSet)
                && found.controller.as_deref() == Some(owner.uid_str())
        };
        self.scope.unreadable.iter().find(is_child).map(naming).map_or(Ok(()), Err)
    }

    pub fn can_size_set(&self, set: &MachineSet) -> Outcome {
        let is_autoscaled = set.status.iter().any(|status| status.autoscaling.is_some());
        let bounds = self.unreadable(Kind::MachineAutoscaler).filter(|_| is_autoscaled);
        bounds.map_or_else(|| self.can_read_children(set), Err)
    }

    pub fn can_size_pool(&self, pool: &NodePool) -> Outcome {
        self.can_read_children(pool)?;
        let mut sets = self.scope.sets.values().filter(|set| set.is_controlled_by(pool));
        sets.try_for_each(|set| self.can_read_children(set))
    }

    /// Returns true if the settings of the Machine's pool, and so its budget, are not known.
    pub fn has_unreadable_pool(&self, machine: &Machine) -> bool {
        self.scope.is_unreadable(Kind::NodePool, machine.pool_name())
    }
}

/// For a namespace whose planning has panicked: its Cluster must not go on saying that it is Ready.
pub fn plan_after_panic(snapshot: &Snapshot, key: &ScopeKey, now: Timestamp) -> Plan {
    let Some(mut pass) = Pass::new(snapshot, key, now) else { return Plan::default() };
    if let Some(cluster) = pass.cluster {
        let mut status = cluster.status.clone().unwrap_or_default();
        pass.conclude(Kind::Cluster, cluster, &mut status.conditions, &Err(Waiting::PlanningFails));
        if cluster.status.as_ref() != Some(&status) {
            pass.write(Verb::UpdateStatus, Cluster { status: Some(status), ..cluster.clone() });
        }
    }
    Plan { revisions: Some(Default::default()), look_again: false, ..pass.plan }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{TaskKind, fixtures::*};

    #[test]
    fn an_unreadable_site_is_marked_once() {
        let mut fleet = Fleet::new();
        let key = ObjectKey { kind: Kind::Site, scope: ScopeKey::Global, name: "odd".to_owned() };
        let mut marks = |says: Option<String>| {
            let found =
                Unreadable { cause: "spec.zones: invalid".to_owned(), says, controller: None };
            fleet.snapshot.scope_at_mut(&key.scope).unreadable.insert(key.clone(), found);
            let mut tasks = fleet.plan_global().tasks;
            tasks.retain(|task| task.step() == TaskKind::MarkUnreadable);
            tasks
        };
        let [Task::MarkUnreadable { condition, .. }] = &marks(None)[..] else { panic!("no mark") };
        assert!(condition.message.contains("spec.zones: invalid"));
        assert!(marks(Some(condition.message.clone())).is_empty());
    }
}
