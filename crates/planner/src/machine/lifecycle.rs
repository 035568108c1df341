//! What every step of a Machine's life cycle works on.

use std::borrow::Cow;

use stockman_api::{Condition, Instance, Machine, MachineStatus, Phase, ResolvedSpec, keys};

use crate::{Waiting, facts::is_ours, objects::Managed, pass::Pass};

/// A Machine whose spec is resolved, and the status that this pass is drafting for it.
pub struct Lifecycle<'a, 'p> {
    pub pass: &'p mut Pass<'a>,
    pub machine: &'a Machine,
    pub resolved_spec: Cow<'a, ResolvedSpec>,
    pub status: &'p mut MachineStatus,
}

impl<'a> Lifecycle<'a, '_> {
    pub fn instances(&self) -> Result<Vec<&'a Instance>, Waiting> {
        let tagged = self
            .pass
            .inventory(&self.resolved_spec.site)?
            .instances
            .get(self.machine.machine_uid());
        Ok(tagged.into_iter().flatten().filter(|instance| self.pass.owns(instance)).collect())
    }

    pub fn note(&mut self, type_: &str, holds: bool, reason: &str) {
        self.status.conditions.set(Condition::new(
            type_,
            holds,
            reason,
            String::new(),
            self.pass.now,
        ));
    }
}

/// Marks the Machine as Failed. It leaves that phase only by deletion, or if its instance returns.
pub fn fail(status: &mut MachineStatus, reason: Option<&str>, message: String) -> Waiting {
    status.phase = Some(Phase::Failed);
    status.error_reason = reason.map(str::to_owned);
    let message = stockman_api::text::bounded(message);
    status.error_message = Some(message.clone());
    Waiting::Failed(message)
}

/// Gives a new Machine the finalizer, if it is Stockman's to run.
pub fn with_own_finalizer(machine: Machine) -> Machine {
    if is_ours(&machine) { machine.with_finalizer(keys::MACHINE_FINALIZER) } else { machine }
}
