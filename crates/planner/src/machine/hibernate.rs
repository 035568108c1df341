//! A Machine of a hibernating cluster is drained, and then deleted or stopped.

use jiff::Timestamp;
use stockman_api::{HibernationStage, Machine, Power, Role};

use super::{drain::drain_limit, lifecycle::Lifecycle};
use crate::{
    ManagedNodeFields, Outcome, Subject, Task, Waiting,
    facts::{HIBERNATING, absence},
    objects::Managed,
};

const WAS_CORDONED: &str = "WasCordoned";

/// Returns true if a set makes another like it when the cluster wakes.
pub fn is_replaceable(machine: &Machine) -> bool {
    machine.controller().is_some_and(|owner| owner.kind == "MachineSet")
        && machine.resolved_spec().is_none_or(|resolved| resolved.adopted_node.is_none())
}

impl Lifecycle<'_, '_> {
    /// Returns `Ok` once its instance is stopped.
    pub(super) fn hibernate(&mut self, stage: HibernationStage) -> Outcome {
        self.inherit()?;
        if stage == HibernationStage::StoppingWorkers {
            if self.resolved_spec.role == Role::ControlPlane {
                // The drains need it, even after a reboot of the host.
                self.launch()?;
                return Err(Waiting::Hibernating);
            }
            self.empty_or_delete()?;
        }
        self.stop()
    }

    /// Whether it holds a volume is asked after the drain, when no pod can add one.
    fn empty_or_delete(&mut self) -> Outcome {
        let node = self.node()?;
        self.pass.scope.contents.as_ref().ok_or(Waiting::ListingVolumes)?;
        let holds_volume = self.pass.local_volumes.on_node(&self.node_name()).is_some();
        let is_to_go = is_replaceable(self.machine) && !holds_volume;
        // A hook's owner acts once the Machine is being deleted, and before its drain.
        let is_drained_later = is_to_go && !self.machine.pre_drain_hooks().is_empty();
        if let Some(node) = node.filter(|_| !is_drained_later) {
            let began = self.note_hibernation(node.shape.cordoned)?;
            let taken = self.pass.now.duration_since(began);
            if drain_limit(self.machine)?.is_none_or(|limit| taken <= limit) {
                self.drain(node, began)?;
            }
        }
        if is_to_go {
            self.pass.delete(self.machine);
            return Err(Waiting::Terminating);
        }
        Ok(())
    }

    /// The condition is stored before the cordon, so that waking can tell whose cordon it finds.
    fn note_hibernation(&mut self, is_cordoned: bool) -> Result<Timestamp, Waiting> {
        if let Some(noted) = self.status.conditions.get(HIBERNATING).filter(|noted| noted.holds()) {
            return Ok(noted.last_transition_time.0);
        }
        self.note(HIBERNATING, true, if is_cordoned { WAS_CORDONED } else { "Requested" });
        Err(Waiting::Hibernating)
    }

    fn stop(&mut self) -> Outcome {
        let instances = self.instances()?;
        if let Some(&running) =
            instances.iter().find(|own| matches!(own.power, Power::Running { .. }))
        {
            let site = self.resolved_spec.site.clone();
            let stop = Task::StopInstance { site, instance: running.clone() };
            return Err(self.pass.wait_for(stop, "stop the instance", Waiting::Hibernating));
        }
        // A start or a creation that is under way would leave it running.
        if self.pass.is_busy(&Subject::Machine(self.machine.machine_uid().clone())) {
            return Err(Waiting::Hibernating);
        }
        let doubt = absence::sign_of_life(self.pass, self.machine).filter(|_| instances.is_empty());
        doubt.map_or(Ok(()), |doubt| Err(Waiting::InstanceMissing(doubt)))
    }

    /// Undoes the cordon of a hibernation.
    pub(super) fn wake(&mut self) -> Outcome {
        let noted = self.status.conditions.get(HIBERNATING).filter(|noted| noted.holds());
        let Some(cordoned) = noted.map(|noted| noted.reason == WAS_CORDONED) else { return Ok(()) };
        let is_open = self.node()?.is_none_or(|node| {
            self.update_node(node, ManagedNodeFields { cordoned, ..node.shape.clone() })
        });
        // An update that is under way may still put the cordon on.
        if is_open && !self.may_miss_an_update() {
            self.note(HIBERNATING, false, "Awake");
        }
        Err(Waiting::Waking)
    }
}
