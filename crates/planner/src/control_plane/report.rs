//! A set's counts and conditions, as OpenShift reports them.

use kube::ResourceExt;
use stockman_api::{Condition, ControlPlaneMachineSet, Kind, Phase, StrategyType};

use super::slots::Slot;
use crate::{Degradation, Outcome, Verb, Waiting, objects::count, pass::Pass};

/// What is left to do, judging by the Machines' number and specs alone.
pub fn is_as_specified(slots: &[Slot<'_>]) -> Outcome {
    let machines = slots.iter().map(|slot| slot.members.len()).sum::<usize>();
    if slots.iter().any(|slot| slot.members.is_empty()) {
        Err(Waiting::Creating)
    } else if slots.iter().any(|slot| slot.surplus) {
        Err(Waiting::Removing)
    } else if machines > slots.len() || !slots.iter().all(Slot::is_up_to_date) {
        Err(Waiting::Rolling)
    } else {
        Ok(())
    }
}

pub fn report(
    pass: &mut Pass<'_>,
    set: &ControlPlaneMachineSet,
    slots: &[Slot<'_>],
    degraded: Option<&Degradation>,
    outcome: &Outcome,
) {
    let mut status = set.status.clone().unwrap_or_default();
    let members = slots.iter().flat_map(|slot| &slot.members);
    let kept = slots.iter().filter(|slot| !slot.surplus);
    status.observed_generation = set.metadata.generation;
    status.replicas = count(members.clone());
    status.ready_replicas = count(members.filter(|member| member.ready));
    status.updated_replicas = count(
        kept.clone().flat_map(Slot::staying).filter(|member| member.ready && !member.outdated),
    );
    status.unavailable_replicas =
        count(kept.filter(|slot| slot.members.iter().all(|member| !member.ready)));

    let available = status.unavailable_replicas == 0;
    let (progressing, progress) = match degraded {
        Some(_) => (false, "OperatorDegraded"),
        None if status.updated_replicas < set.spec.replicas => (true, "NeedsUpdateReplicas"),
        None if status.replicas > set.spec.replicas => (true, "ExcessReplicas"),
        None => (false, "AllReplicasUpdated"),
    };
    let conditions = [
        (
            "Available",
            available,
            if available { "AllReplicasAvailable" } else { "UnavailableReplicas" },
            None,
        ),
        ("Progressing", progressing, progress, None),
        ("Degraded", degraded.is_some(), degraded.map_or("AsExpected", Into::into), degraded),
    ];
    for (type_, holds, reason, cause) in conditions {
        let message = cause.map(ToString::to_string).unwrap_or_default();
        let condition = Condition::new(type_, holds, reason, message, pass.now);
        status
            .conditions
            .set(Condition { observed_generation: set.metadata.generation, ..condition });
    }
    status.conditions.set(match outcome.as_ref().map_err(Waiting::root) {
        Err(failing @ Waiting::StepFailed { .. }) => {
            Condition::new("Error", true, "ContinuousErrors", failing.to_string(), pass.now)
        }
        _ => Condition::new("Error", false, "AsExpected", String::new(), pass.now),
    });
    pass.conclude(Kind::ControlPlaneMachineSet, set, &mut status.conditions, outcome);
    if set.status.as_ref() != Some(&status) {
        pass.write(
            Verb::UpdateStatus,
            ControlPlaneMachineSet { status: Some(status), ..set.clone() },
        );
    }
}

pub fn pending(set: &ControlPlaneMachineSet, slots: &[Slot<'_>]) -> Outcome {
    let at_rest = slots
        .iter()
        .all(|slot| !slot.surplus && slot.members.len() == 1 && slot.staying().count() == 1);
    let by_hand = at_rest && set.spec.strategy.type_ == StrategyType::OnDelete;
    is_as_specified(slots).map_err(|waiting| if by_hand { Waiting::OnDelete } else { waiting })
}

pub fn failed_replacement(slots: &[Slot<'_>]) -> Option<Degradation> {
    let mut replacements = slots.iter().flat_map(|slot| slot.members.iter().skip(1));
    let failed = replacements
        .find(|member| !member.outdated && member.machine.phase() == Some(Phase::Failed))?;
    Some(Degradation::FailedReplacement(failed.machine.name_any()))
}

pub fn report_asleep(pass: &mut Pass<'_>, set: &ControlPlaneMachineSet) {
    let mut status = set.status.clone().unwrap_or_default();
    (status.ready_replicas, status.unavailable_replicas) = (0, set.spec.replicas);
    status.conditions.set(Condition::new(
        "Available",
        false,
        "Hibernated",
        String::new(),
        pass.now,
    ));
    let outcome = Err(Waiting::Hibernated);
    pass.conclude(Kind::ControlPlaneMachineSet, set, &mut status.conditions, &outcome);
    if set.status.as_ref() != Some(&status) {
        pass.write(
            Verb::UpdateStatus,
            ControlPlaneMachineSet { status: Some(status), ..set.clone() },
        );
    }
}
