//! Lifecycle hooks, with which other controllers hold up a Machine's deletion.

use stockman_api::{Condition, LifecycleHook, Machine, MachineStatus, keys};

use crate::{Outcome, Verb, Waiting, objects::Managed, pass::Pass};

pub fn are_cleared(stage: &'static str, hooks: &[LifecycleHook]) -> Outcome {
    hooks.first().map_or(Ok(()), |hook| {
        Err(Waiting::Hook { stage, name: hook.name.clone(), owner: hook.owner.clone() })
    })
}

/// Lets a deleted Machine go for which nothing was ever created, once its hooks are cleared.
pub fn release_unresolved(pass: &mut Pass<'_>, machine: &Machine) -> Outcome {
    are_cleared("preDrain", machine.pre_drain_hooks())?;
    are_cleared("preTerminate", machine.pre_terminate_hooks())?;
    pass.write(Verb::Update, machine.without_finalizer(keys::MACHINE_FINALIZER));
    Err(Waiting::Terminating)
}

pub fn note_hooks(
    pass: &Pass<'_>,
    status: &mut MachineStatus,
    type_: &str,
    hooks: &[LifecycleHook],
) {
    let held: Vec<String> =
        hooks.iter().map(|hook| format!("{} (owner {})", hook.name, hook.owner)).collect();
    status.conditions.set(if held.is_empty() {
        Condition::new(type_, true, "", String::new(), pass.now)
    } else {
        Condition {
            severity: Some("Warning".to_owned()),
            ..Condition::new(type_, false, "HookPresent", held.join(", "), pass.now)
        }
    });
}
