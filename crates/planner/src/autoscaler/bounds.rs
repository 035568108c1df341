//! A MachineAutoscaler's status. The set that it names reads its bounds.

use kube::ResourceExt;
use stockman_api::{
    Kind, MachineAutoscaler,
    validation::{self, Problem},
};

use crate::{Outcome, Verb, objects::Managed, pass::Pass};

pub fn report(pass: &mut Pass<'_>) {
    for own in pass.scope.autoscalers.values() {
        let mut status = own.status.clone().unwrap_or_default();
        status.observed_generation = own.metadata.generation;
        let outcome = check(pass, own);
        pass.conclude(Kind::MachineAutoscaler, own, &mut status.conditions, &outcome);
        if own.status.as_ref() != Some(&status) {
            pass.write(
                Verb::UpdateStatus,
                MachineAutoscaler { status: Some(status), ..own.clone() },
            );
        }
    }
}

fn check(pass: &Pass<'_>, own: &MachineAutoscaler) -> Outcome {
    const FIELD: &str = "spec.scaleTargetRef.name";
    validation::machine_autoscaler(own)?;
    let (name, sets) = (&own.spec.scale_target_ref.name, &pass.scope.sets);
    let set =
        sets.get(name).ok_or_else(|| Problem::unknown(FIELD, "MachineSet", name, sets.keys()))?;
    if set.controller().is_some_and(|owner| owner.kind == "NodePool") {
        return Err(
            Problem::new(FIELD, "that set is a pool's; give the pool spec.autoscaling").into()
        );
    }
    match pass.scope.autoscalers.values().find(|other| other.spec.scale_target_ref.name == *name) {
        Some(first) if first.uid_str() != own.uid_str() => Err(Problem::new(
            FIELD,
            format!("{} scales that set already; delete one", first.name_any()),
        )
        .into()),
        _ => Ok(()),
    }
}
