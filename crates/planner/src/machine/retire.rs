//! The order in which a deleted Machine goes: hooks, drain, hooks, instance, Node, finalizer.

use kube::ResourceExt;
use stockman_api::{Cluster, Phase, Power, Role, keys};

use super::{drain_limit, hooks, lifecycle::Lifecycle, volume_guard};
use crate::{
    Outcome, Subject, Task, Verb, Waiting,
    facts::{self, Teardown, absence, is_misconfigured_bootstrap_member, quorum, was_given_up},
    objects::Managed,
};

const DRAINED: &str = "Drained";

impl Lifecycle<'_, '_> {
    pub(super) fn retire(&mut self) -> Outcome {
        self.inherit()?;
        self.take_over()?;
        self.await_last_backup()?;
        if self.may_have_joined() && self.instances().is_ok_and(|instances| instances.is_empty()) {
            // A failure shows again where the answer is needed.
            absence::keep_looking(self.pass, self.machine, &self.resolved_spec.site).ok();
        }
        if self.resolved_spec.role == Role::ControlPlane {
            self.may_end_control_plane()?;
        }
        hooks::are_cleared("preDrain", self.machine.pre_drain_hooks())?;
        self.keep_its_volumes()?;
        self.drain_unless_waived()?;
        hooks::are_cleared("preTerminate", self.machine.pre_terminate_hooks())?;
        self.delete_instances()?;

        // A cluster that is not ours outlives its Cluster, and should not be left with dead Nodes.
        let outlived =
            self.pass.cluster.is_some_and(Cluster::is_external) && self.pass.nodes().is_ok();
        if self.may_have_node() || outlived {
            let release = Task::ReleaseWithNode { machine: self.machine.id() };
            return Err(self.pass.wait_for(release, "remove the node", Waiting::Terminating));
        }
        self.pass.write(Verb::Update, self.machine.without_finalizer(keys::MACHINE_FINALIZER));
        Err(Waiting::Terminating)
    }

    /// A Machine may be marked before its Cluster's backups are taken, as when its namespace is deleted.
    fn await_last_backup(&mut self) -> Outcome {
        let is_control_plane = self.resolved_spec.role == Role::ControlPlane;
        match facts::teardown_stage(self.pass) {
            Teardown::All => return Ok(()),
            Teardown::Workers if !is_control_plane => return Ok(()),
            Teardown::Workers | Teardown::Nothing => {}
        }
        if is_control_plane && self.may_have_joined() {
            // Its etcd is needed for them, even after a reboot of the host.
            self.launch().ok();
            self.status.phase = Some(Phase::Deleting);
        }
        let awaits_workers = is_control_plane && facts::has_workers(self.pass);
        Err(if awaits_workers { Waiting::WorkersFirst } else { Waiting::LastBackup })
    }

    /// Waits while a volume lives on the Machine's disk. Its instance is kept running meanwhile, so
    /// that the data can be moved.
    fn keep_its_volumes(&mut self) -> Outcome {
        let verdict = volume_guard::may_go(self.pass, self.machine);
        if let Err(Waiting::HoldsVolume { .. }) = verdict {
            self.launch().ok();
            self.status.phase = Some(Phase::Deleting);
        }
        verdict
    }

    fn may_end_control_plane(&mut self) -> Outcome {
        if let Some(cluster) = self.pass.live_cluster() {
            return self.has_left_etcd(cluster);
        }
        if facts::has_workers(self.pass) { Err(Waiting::WorkersFirst) } else { Ok(()) }
    }

    fn has_left_etcd(&mut self, cluster: &Cluster) -> Outcome {
        let superseded = self
            .resolved_spec
            .etcd_membership
            .is_some_and(|membership| membership.restore_generation < cluster.restore_generation());
        let member_list = quorum::member_list(self.pass);
        let has_left = member_list
            .is_some_and(|member_list| quorum::member_of(member_list, self.machine).is_none());
        // Until the API server has answered once, etcd holds nothing.
        let heard = self.pass.scope.agents.get(self.machine.machine_uid());
        let is_lost_bootstrap_member = !cluster.is_founded()
            && (absence::is_uncontradicted(self.pass, self.machine).is_ok()
                || heard.is_some_and(|heard| heard.report.crash_loop));
        if superseded
            || is_lost_bootstrap_member
            || has_left
            || is_misconfigured_bootstrap_member(self.pass, cluster, self.machine)
            || self.resolved_spec.agent_key.is_none()
        {
            return Ok(());
        }
        // Until then it is a member like any other, and is started again after a reboot.
        let launched = self.launch();
        self.status.phase = Some(Phase::Deleting);
        launched?;
        hooks::are_cleared("preDrain", self.machine.pre_drain_hooks())
            .and(Err(Waiting::StillAMember))
    }

    /// Returns false also when the cluster is being deleted, since its Nodes go with it.
    fn may_have_node(&self) -> bool {
        self.resolved_spec.role == Role::Worker
            && self.may_have_joined()
            && self.pass.live_cluster().is_some()
    }

    fn drain_unless_waived(&mut self) -> Outcome {
        let waived = self.machine.annotations().contains_key(keys::EXCLUDE_DRAINING);
        if waived || !self.may_have_node() || self.status.conditions.holds(DRAINED) {
            return Ok(());
        }
        let Some(node) = self.node()? else { return Ok(()) };
        // Its pods ended with its instance.
        if absence::is_uncontradicted(self.pass, self.machine).is_ok() {
            return Ok(());
        }
        // The drain's timeout counts from its start, so that time spent on a hook does not use it up.
        let drained = self.status.conditions.get(DRAINED);
        let began = drained.map_or(self.pass.now, |drained| drained.last_transition_time.0);
        let taken = self.pass.now.duration_since(began);
        let reason = match self.drain(node, began) {
            Ok(()) => "",
            Err(_) if drain_limit(self.machine)?.is_some_and(|limit| taken > limit) => {
                "DeadlinePassed"
            }
            Err(waiting) => {
                self.note(DRAINED, false, "Draining");
                return Err(waiting);
            }
        };
        // The instance goes in a later pass, once this is stored.
        self.note(DRAINED, true, reason);
        Err(Waiting::Terminating)
    }

    fn delete_instances(&mut self) -> Outcome {
        let site = self.resolved_spec.site.clone();
        if let Some(&instance) = self.instances()?.first() {
            // A server that has lost one of its tags can look unfinished, though it has run.
            let may_hold_data = instance.power != Power::Unfinished
                || self.machine.spec.provider_id.as_ref() == Some(&instance.provider_id);
            if self.has_returned_with_data() && may_hold_data {
                // Without a Machine it is an orphan, and the sweep leaves it to a person.
                return Ok(());
            }
            if self.is_disk_kept() && may_hold_data {
                if self.pass.scope.stopped.contains(self.machine.machine_uid()) {
                    return Ok(());
                }
                // It would otherwise hold on to the endpoint, and serve the old data.
                let stop = Task::StopInstance { site, instance: instance.clone() };
                return Err(self.pass.wait_for(stop, "stop the instance", Waiting::Terminating));
            }
            let delete = Task::DeleteInstance { site, instance: instance.clone() };
            return Err(self.pass.wait_for(delete, "delete the instance", Waiting::Terminating));
        }
        // A creation that is still under way could land after the look-up.
        let busy = self.pass.is_busy(&Subject::Machine(self.machine.machine_uid().clone()));
        let Some(absence) = absence::of(self.pass, self.machine).filter(|_| !busy) else {
            let look_up = Task::LookUpInstance { machine: self.machine.id(), site };
            return Err(self.pass.wait_for(look_up, "look up the instance", Waiting::Terminating));
        };
        // Letting go of an instance that is only out of sight would leave it running.
        if absence.follows_deletion || !self.may_have_joined() {
            return Ok(());
        }
        absence::is_uncontradicted(self.pass, self.machine).map_err(Waiting::InstanceMissing)
    }

    fn is_disk_kept(&self) -> bool {
        let status = self.pass.live_cluster().and_then(|cluster| cluster.status.as_ref());
        status.is_some_and(|status| status.kept_disks.contains(self.machine.machine_uid()))
    }

    /// Returns true if the Machine held data and was deleted only because it seemed lost. No person
    /// has then asked for that data to go.
    fn has_returned_with_data(&self) -> bool {
        let held_etcd = self.resolved_spec.role == Role::ControlPlane && self.may_have_joined();
        let held_data = held_etcd || volume_guard::is_on_record(self.pass, self.machine);
        held_data && was_given_up(self.machine) && self.pass.live_cluster().is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stockman_api::{Instance, Power, keys};

    use crate::{TaskKind, fixtures::*};

    #[test]
    fn a_kept_disk_is_kept_though_its_server_looks_unfinished() {
        let mut fleet = Fleet::new();
        fleet.add(cluster(json!({ "status": { "keptDisks": ["w-uid"] } })));
        let metadata = json!({
            "deletionTimestamp": now(),
            "annotations": { keys::EXCLUDE_DRAINING: "" },
        });
        fleet.add_running(worker("w", 3, json!({ "metadata": metadata })));
        let is_deleted =
            |fleet: &Fleet| steps(&fleet.plan(NAMESPACE)).contains(&TaskKind::DeleteInstance);
        fleet.add_instance("w").power = Power::Unfinished;
        assert!(!is_deleted(&fleet));

        let remains = fleet.add_instance("w");
        remains.power = Power::Unfinished;
        remains.provider_id = format!("{}w", Instance::REMAINS).into();
        assert!(is_deleted(&fleet));
    }
}
