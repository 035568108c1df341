//! A MachineAutoscaler's status. The set that it names reads its bounds.

use kube::ResourceExt;
use stockman_api::{
    Kind, MachineAutoscaler,
    validation::{self, Problem},
};

use crate::{Outcome, Verb, objects::Managed, pass::Pass};

pub fn report(pass: &mut Pass<'_>) {
    for autoscaler in pass.scope.autoscalers.values() {
        let mut status = autoscaler.status.clone().unwrap_or_default();
        status.observed_generation = autoscaler.metadata.generation;
        let outcome = check(pass, autoscaler);
        pass.conclude(Kind::MachineAutoscaler, autoscaler, &mut status.conditions, &outcome);
        if autoscaler.status.as_ref() != Some(&status) {
            pass.write(
                Verb::UpdateStatus,
                MachineAutoscaler { status: Some(status), ..autoscaler.clone() },
            );
        }
    }
}

fn check(pass: &Pass<'_>, autoscaler: &MachineAutoscaler) -> Outcome {
    const FIELD: &str = "spec.scaleTargetRef.name";
    validation::machine_autoscaler(autoscaler)?;
    let name = &autoscaler.spec.scale_target_ref.name;
    let sets = &pass.scope.sets;
    let set =
        sets.get(name).ok_or_else(|| Problem::unknown(FIELD, "MachineSet", name, sets.keys()))?;
    if set.controller().is_some_and(|owner| owner.kind == "NodePool") {
        return Err(
            Problem::new(FIELD, "that set is a pool's; give the pool spec.autoscaling").into()
        );
    }
    match pass.scope.autoscalers.values().find(|other| other.spec.scale_target_ref.name == *name) {
        Some(first) if first.uid_str() != autoscaler.uid_str() => Err(Problem::new(
            FIELD,
            format!("{} scales that set already; delete one", first.name_any()),
        )
        .into()),
        _ => Ok(()),
    }
}
