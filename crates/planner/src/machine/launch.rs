//! Gives a Machine whose spec is resolved exactly one running instance.

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{
    Address, Condition, FaultKind, Instance, Phase, Power, Role, agent::TOKEN_LIFETIME, keys,
};

use super::lifecycle::{Lifecycle, fail};
use crate::{
    Outcome, Task, Verb, Waiting,
    facts::{self, absence},
    objects::string_map,
};

impl<'a> Lifecycle<'a, '_> {
    /// Retags an instance that still carries the epoch from before the store was restored.
    pub(super) fn inherit(&mut self) -> Outcome {
        let site = &self.resolved_spec.site;
        let store = &self.pass.snapshot.store;
        let tagged = self
            .pass
            .inventory(site)
            .ok()
            .and_then(|inventory| inventory.instances.get(self.machine.machine_uid()));
        let is_inherited = |instance: &&Instance| store.succeeds(&instance.owner.store);
        tagged.into_iter().flatten().find(is_inherited).map_or(Ok(()), |instance| {
            let adopt = Task::AdoptInstance { site: site.clone(), instance: instance.clone() };
            Err(self.pass.wait_for(adopt, "take over the instance", Waiting::Adopting))
        })
    }

    /// Returns the running instance and when it booted. Until then, it creates or starts one.
    pub(super) fn launch(&mut self) -> Result<(&'a Instance, Timestamp), Waiting> {
        self.inherit()?;
        let instances =
            self.instances().inspect_err(|_| self.doubt_instance("ErrorCheckingProvider"))?;
        let recorded = self.machine.spec.provider_id.as_ref();
        let mut whole = instances.iter().filter(|instance| instance.power != Power::Unfinished);
        let chosen = match recorded {
            Some(id) => whole.clone().find(|instance| instance.provider_id == *id),
            None => whole.clone().min_by_key(|instance| (instance.created, &instance.provider_id)),
        };
        // A listing may show a duplicate and lag behind on the instance that runs the pods.
        if chosen.is_none() && whole.next().is_some() {
            return Err(Waiting::WrongInstance);
        }
        let Some(&instance) = chosen else {
            return Err(match (instances.first(), recorded) {
                (Some(&leaked), Some(id)) if leaked.provider_id != *id => self.clear(leaked),
                (Some(_), Some(_)) => Waiting::Provisioning,
                (Some(_), None) => self.create(),
                (None, None) if !self.may_have_joined() => self.create(),
                (None, _) => self.confirm_loss(),
            });
        };
        self.record(instance);
        let site = self.resolved_spec.site.clone();
        if let Some(duplicate) =
            instances.iter().find(|other| other.provider_id != instance.provider_id)
            && recorded.is_some()
        {
            self.pass
                .start(Task::DeleteInstance { site: site.clone(), instance: (*duplicate).clone() });
            return Err(Waiting::Provisioning);
        }
        self.give_up_on_expired_token(instance)?;
        match instance.power {
            Power::Running { since } => Ok((instance, since)),
            Power::Stopped | Power::Unfinished => {
                let start = Task::StartInstance { site, instance: instance.clone() };
                Err(self.pass.wait_for(start, "start the instance", Waiting::Stopped))
            }
        }
    }

    /// Returns true if the Machine has had a server that may have become a Node or an etcd member.
    pub(super) fn may_have_joined(&self) -> bool {
        self.resolved_spec.agent_key.is_some() || self.resolved_spec.adopted_node.is_some()
            // A store may hold simulated Machines that have a Node and have yet to enrol.
            || self.machine.node_name().is_some()
    }

    fn create(&mut self) -> Waiting {
        let Some(cluster) = self.pass.live_cluster() else { return Waiting::NoCluster };
        // A machine that is created now has to find all that it needs to join.
        let fetched = self
            .resolved_spec
            .version
            .is_some_and(|version| self.pass.snapshot.fetched.contains_key(&version));
        if !(fetched && self.pass.scope.credentials.contains(cluster.cluster_uid())) {
            return Waiting::Provisioning;
        }
        // The revision is stored first, so that the agent never finds its Machine without one.
        if self.resolved_spec.runs_programs() && self.resolved_spec.revision.is_none() {
            let first =
                facts::first_revision(self.pass, &self.resolved_spec).cloned().map(Box::new);
            self.resolved_spec.to_mut().revision = first;
            self.status.provider_status = Some(self.resolved_spec.clone().into_owned().into());
            return Waiting::Provisioning;
        }
        let resolved_spec = match self.with_candidates() {
            Ok(resolved_spec) => resolved_spec,
            Err(waiting) => return waiting,
        };
        let task = Task::CreateInstance {
            machine: self.machine.id(),
            cluster: cluster.name_any(),
            resolved_spec: Box::new(resolved_spec),
        };
        match self.pass.wait_for(task, "create the instance", Waiting::Provisioning) {
            Waiting::StepFailed { fault, .. } if fault.kind == FaultKind::Invalid => {
                fail(self.status, Some("InvalidConfiguration"), fault.message)
            }
            waiting => waiting,
        }
    }

    /// Deletes the disks and ports that a vanished instance left. A cloud's compute service can lose
    /// sight of a server while its storage answers, so they stay for as long as the Machine would.
    fn clear(&mut self, leaked: &Instance) -> Waiting {
        if !leaked.has_server()
            && self.may_have_joined()
            && let Err(doubt) = self.is_lost()
        {
            return doubt;
        }
        if let Some(doubt) = absence::sign_of_life(self.pass, self.machine) {
            return Waiting::InstanceMissing(doubt);
        }
        let task = Task::DeleteInstance {
            site: self.resolved_spec.site.clone(),
            instance: leaked.clone(),
        };
        self.pass.wait_for(task, "remove what is left of the instance", Waiting::Provisioning)
    }

    fn is_lost(&mut self) -> Outcome {
        absence::keep_looking(self.pass, self.machine, &self.resolved_spec.site)?;
        if absence::of(self.pass, self.machine).is_none() {
            return Err(Waiting::Provisioning);
        }
        absence::confirms_loss(self.pass, self.machine)
            .inspect_err(|_| self.doubt_instance("InstanceMissing"))
    }

    fn confirm_loss(&mut self) -> Waiting {
        if let Err(doubt) = self.is_lost() {
            return doubt;
        }
        self.note("InstanceExists", false, "InstanceMissing");
        fail(self.status, None, "the instance no longer exists; delete this Machine".to_owned())
    }

    fn doubt_instance(&mut self, reason: &str) {
        let unknown = Condition::new("InstanceExists", false, reason, String::new(), self.pass.now);
        self.status.conditions.set(Condition { status: "Unknown".to_owned(), ..unknown });
    }

    /// A Machine that was given up for lost is taken back if its instance returns. True if it has.
    pub(super) fn take_back(&mut self) -> Result<bool, Waiting> {
        // An agent can enrol before its instance has been recorded.
        let recorded = self.machine.spec.provider_id.as_ref();
        let is_back = |instance: &&Instance| {
            recorded.is_none_or(|id| *id == instance.provider_id)
                && instance.power != Power::Unfinished
        };
        if !self.instances()?.iter().any(is_back) {
            // Whatever deletes it needs a fresh look-up.
            absence::keep_looking(self.pass, self.machine, &self.resolved_spec.site)?;
            return Ok(false);
        }
        self.status.phase = Some(Phase::Provisioned);
        self.status.error_message = None;
        Ok(true)
    }

    fn record(&mut self, instance: &Instance) {
        self.note_host(instance);
        let address = |type_: &str, address: String| Address { type_: type_.to_owned(), address };
        self.status.addresses = vec![
            address("InternalIP", instance.address.to_string()),
            address("Hostname", self.machine.name_any()),
        ];
        if self.status.phase == Some(Phase::Provisioning) {
            self.status.phase = Some(Phase::Provisioned);
        }
        self.note("InstanceExists", true, "");

        let state = if instance.power == Power::Stopped { "stopped" } else { "running" };
        let labels = [
            (
                keys::REGION_LABEL,
                self.resolved_spec.region.as_ref().unwrap_or(&self.resolved_spec.site),
            ),
            (keys::ZONE_LABEL, &self.resolved_spec.zone),
            (keys::INSTANCE_TYPE_LABEL, &self.resolved_spec.machine_type.name),
        ];
        let machine = self.machine;
        if machine.spec.provider_id.is_none()
            || machine.annotations().get(keys::INSTANCE_STATE).is_none_or(|old| old != state)
            || labels.iter().any(|(key, value)| machine.labels().get(*key) != Some(value))
        {
            let mut updated = machine.clone();
            updated.spec.provider_id = Some(instance.provider_id.clone());
            updated.annotations_mut().extend(string_map([(keys::INSTANCE_STATE, state)]));
            updated.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value.clone())));
            self.pass.write(Verb::Update, updated);
        }
    }

    /// Gives up an instance whose token expired unused, since it can never join and holds nothing.
    /// A control-plane Machine is deleted here, because no health check would replace it.
    fn give_up_on_expired_token(&mut self, instance: &Instance) -> Result<(), Waiting> {
        let expired =
            instance.created.checked_add(TOKEN_LIFETIME).is_ok_and(|end| self.pass.now > end);
        if !expired || self.may_have_joined() {
            return Ok(());
        }
        if self.resolved_spec.role == Role::ControlPlane {
            self.pass.delete(self.machine);
            return Err(Waiting::Terminating);
        }
        let message = "the agent did not enrol before its token expired; see `stockman logs`";
        Err(fail(self.status, Some("JoinClusterTimeoutError"), message.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use stockman_api::{Instance, Phase, Power};

    use crate::{Absence, NodeHealth, TaskKind, fixtures::*};

    /// Returns whether anything is deleted when only the disks of those workers have shown for that
    /// many minutes. There are three workers.
    fn deletes_disks(missing: &[&str], minutes: i64) -> bool {
        let mut fleet = Fleet::new();
        for (name, host) in [("a", 3), ("b", 4), ("c", 5)] {
            fleet.add_running(worker(name, host, json!({})));
        }
        for name in missing {
            fleet.add_node(name).health = NodeHealth::Unreachable;
            fleet.scope().agents.remove(&machine_id(name).uid);
            let remains = fleet.add_instance(name);
            remains.provider_id = format!("{}{name}", Instance::REMAINS).into();
            remains.power = Power::Unfinished;
            let absence = Absence {
                since: minutes_ago(minutes),
                confirmed: now(),
                is_unexpected: true,
                follows_deletion: false,
            };
            let inventory = fleet.snapshot.inventories.get_or_default(SITE.to_owned());
            inventory.absent.insert(machine_id(name).uid, absence);
        }
        steps(&fleet.plan(NAMESPACE)).contains(&TaskKind::DeleteInstance)
    }

    #[test]
    fn a_vanished_servers_disks_go_only_once_it_is_given_up() {
        assert!(deletes_disks(&["a"], 2));
        assert!(!deletes_disks(&["a"], 0));
        assert!(!deletes_disks(&["a", "b"], 2));
    }

    #[test]
    fn a_machine_that_was_given_up_is_taken_back_though_its_instance_was_never_recorded() {
        let mut fleet = Fleet::new();
        let given_up = json!({
            "metadata": { "annotations": { stockman_api::keys::INSTANCE_STATE: "Unknown" } },
            "spec": { "providerID": null },
            "status": { "phase": "Failed", "errorMessage": "it is gone", "nodeRef": null },
        });
        fleet.add(worker("w", 3, given_up));
        let phase = |fleet: &Fleet| written(&fleet.plan(NAMESPACE), "w").unwrap().phase();
        assert_eq!(phase(&fleet), Some(Phase::Failed));
        fleet.add_instance("w");
        assert_eq!(phase(&fleet), Some(Phase::Provisioned));
    }
}
