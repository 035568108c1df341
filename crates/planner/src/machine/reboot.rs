//! A reboot that a user asked for: one machine at a time, and drained first.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{Condition, Instance, Machine, Role, keys};

use super::lifecycle::Lifecycle;
use crate::{
    ManagedNodeFields, Outcome, Task, Waiting,
    facts::{self, REBOOTING, is_rebooting, quorum},
    objects::Managed,
};

/// The next reboot waits this long for the last machine to be Ready again. Without a limit, one
/// machine that never returns would hold up all the others.
const RETURN_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

const WAS_CORDONED: &str = "WasCordoned";

impl Lifecycle<'_, '_> {
    pub(super) fn reboot_if_asked(&mut self, instance: &Instance, booted: Timestamp) -> Outcome {
        let asked = self.machine.annotations().contains_key(keys::REBOOT);
        let under_way =
            self.status.conditions.get(REBOOTING).filter(|condition| condition.holds()).cloned();
        if !asked && under_way.is_none() {
            return Ok(());
        }
        let node = if self.resolved_spec.role == Role::Worker { self.node()? } else { None };
        let Some(under_way) = under_way else {
            self.await_turn()?;
            let reason = if node.is_some_and(|node| node.shape.cordoned) {
                WAS_CORDONED
            } else {
                "Requested"
            };
            self.status.conditions.set(Condition::new(
                REBOOTING,
                true,
                reason,
                booted.to_string(),
                self.pass.now,
            ));
            return Err(Waiting::Rebooting);
        };

        if asked && under_way.message == booted.to_string() {
            node.map_or(Ok(()), |node| self.drain(node, under_way.last_transition_time.0))?;
            if self.resolved_spec.role == Role::ControlPlane {
                quorum::allows_reboot(self.pass, self.machine)?;
            }
            let reboot = Task::RebootInstance {
                site: self.resolved_spec.site.clone(),
                instance: instance.clone(),
            };
            return Err(self.pass.wait_for(reboot, "reboot the instance", Waiting::Rebooting));
        }
        // The reboot is over, or was called off.
        self.pass.annotate(self.machine, keys::REBOOT, None);
        let cordoned = under_way.reason == WAS_CORDONED;
        if node.is_none_or(|node| {
            self.update_node(node, ManagedNodeFields { cordoned, ..node.shape.clone() })
        }) && !asked
        {
            self.note(REBOOTING, false, "Done");
        }
        Err(Waiting::Rebooting)
    }

    /// Machines reboot in the order of their names, each once the one before is back in service.
    fn await_turn(&self) -> Outcome {
        let own_name = self.machine.name_any();
        // A change of revision is a restart too, and may have cordoned its Node.
        let mut machines = self.pass.scope.machines.iter();
        if let Some((name, _)) = machines.find(|(_, other)| facts::revision_step(other).is_some()) {
            return Err(Waiting::RebootQueued(name.clone()));
        }
        let ahead = |(name, other): &(&String, &Machine)| {
            let conditions = other.status.as_ref().map(|status| &status.conditions);
            let returning = conditions.is_some_and(|conditions| {
                let rebooted =
                    conditions.get(REBOOTING).map(|condition| condition.last_transition_time.0);
                !conditions.holds(Condition::READY)
                    && rebooted
                        .is_some_and(|at| self.pass.now.duration_since(at).abs() < RETURN_TIMEOUT)
            });
            let queued = **name < own_name && other.annotations().contains_key(keys::REBOOT);
            let can_reboot =
                !other.is_deleting() && other.phase() != Some(stockman_api::Phase::Failed);
            **name != own_name
                && can_reboot
                && (is_rebooting(other)
                    || queued
                    || returning && !other.annotations().contains_key(keys::REBOOT))
        };
        self.pass
            .scope
            .machines
            .iter()
            .find(ahead)
            .map_or(Ok(()), |(name, _)| Err(Waiting::RebootQueued(name.clone())))
    }
}
