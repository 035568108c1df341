//! Which of a set's Machines are made and deleted next: one surplus Machine at a time.

use kube::{Resource, ResourceExt};
use stockman_api::{ControlPlaneMachineSet, Digest, Machine, MachineSpec, StrategyType, keys};

use super::slots::{Occupant, Slot};
use crate::{Verb, machine, objects::Managed, orphans, pass::Pass};

fn is_rolling(set: &ControlPlaneMachineSet) -> bool {
    set.spec.strategy.type_ == StrategyType::RollingUpdate
}

pub fn delete_superseded(pass: &mut Pass<'_>, set: &ControlPlaneMachineSet, slots: &[Slot<'_>]) {
    for slot in slots {
        let best = slot.staying().max_by_key(|member| (member.ready, !member.outdated));
        let is = |member: &Occupant<'_>, other: &Occupant<'_>| {
            std::ptr::eq(member.machine, other.machine)
        };
        let superseded = |member: &Occupant<'_>| {
            let is_replacement = slot.members.first().is_some_and(|first| !is(member, first));
            let beaten = best.is_some_and(|best| {
                best.ready && !is(member, &best) && (member.outdated || !best.outdated)
            });
            beaten || is_rolling(set) && is_replacement && member.outdated && !member.ready
        };
        for member in slot.staying().filter(|member| slot.surplus || superseded(member)) {
            pass.delete(member.machine);
        }
    }
}

/// Returns the index that gets a new Machine now. If Stockman runs the set's etcd, no voluntary
/// replacement begins while any Machine is unwell, and even `OnDelete` has one surplus Machine at
/// most.
pub fn next_to_fill<'s, 'a>(
    set: &ControlPlaneMachineSet,
    slots: &'s [Slot<'a>],
    owns_etcd: bool,
) -> Option<&'s Slot<'a>> {
    let kept = || slots.iter().filter(|slot| !slot.surplus);
    if let Some(empty) = kept().find(|slot| slot.members.is_empty()) {
        return Some(empty);
    }
    let surging = slots.iter().any(|slot| slot.surplus || slot.members.len() > 1);
    if surging && (owns_etcd || is_rolling(set)) {
        return None;
    }
    let all_well = || slots.iter().flat_map(|slot| &slot.members).all(|member| member.ready);
    let may_roll = is_rolling(set) && (!owns_etcd || all_well());
    let vacated = kept().find(|slot| slot.staying().next().is_none());
    vacated.or_else(|| kept().find(|slot| may_roll && !slot.is_up_to_date()))
}

/// The name follows from the set's newest Machine, so a creation that is repeated is refused.
pub fn create(
    pass: &mut Pass<'_>,
    set: &ControlPlaneMachineSet,
    slots: &[Slot<'_>],
    slot: &Slot<'_>,
) {
    let Some(template) = &set.spec.template.machine else { return };
    let labels = &template.metadata.labels;
    let cluster = labels.get(keys::CLUSTER_LABEL).map_or("cluster", String::as_str);
    let prefix = set.spec.machine_name_prefix.clone().unwrap_or(format!("{cluster}-master"));
    let present = slots.iter().flat_map(|slot| &slot.members).map(|member| member.machine);
    let newest =
        present.max_by_key(|machine| (machine.creation_timestamp(), machine.machine_uid()));
    let restore_generation = pass.cluster.map_or(0, |cluster| cluster.restore_generation());
    let seed =
        format!("{}/{restore_generation}/{}", set.uid_str(), newest.map_or("", Managed::uid_str));

    let name = |salt: u32| {
        format!("{prefix}-{}-{}", Digest::of(format!("{seed}/{salt}")).suffix(), slot.index)
    };
    let kept = orphans::kept_names(pass, &set.namespace().unwrap_or_default());
    let is_free =
        |name: &String| !pass.scope.machines.contains_key(name) && !kept.contains(name.as_str());
    let index = format!("-{}", slot.index);
    let unseen = pass.scope.unseen_machines(set, &prefix).into_iter();
    let unseen = unseen.filter(|name| name.ends_with(&index));
    let Some(name) = unseen.chain((0..).map(name)).find(is_free) else { return };
    let mut metadata = set.child(name, labels.clone());
    metadata.annotations = Some(template.metadata.annotations.clone());
    let spec = MachineSpec {
        provider_spec: slot.wanted.clone(),
        provider_id: None,
        ..template.spec.clone()
    };
    pass.write(Verb::Create, machine::with_own_finalizer(Machine { metadata, spec, status: None }));
}

pub fn adopt(pass: &mut Pass<'_>, set: &ControlPlaneMachineSet, slots: &[Slot<'_>]) {
    for member in
        slots.iter().flat_map(Slot::staying).filter(|member| !member.machine.is_controlled_by(set))
    {
        let mut adopted = member.machine.clone();
        adopted.owner_references_mut().retain(|owner| owner.controller != Some(true));
        adopted.owner_references_mut().extend(set.controller_owner_ref(&()));
        pass.write(Verb::Update, adopted);
    }
}
