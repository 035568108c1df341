//! A MachineSet keeps its number of members.

use jiff::SignedDuration;
use kube::{
    Resource, ResourceExt,
    core::{Selector, SelectorExt},
};
use stockman_api::{Digest, Kind, Machine, MachineSet, MachineSetStatus, MachineSpec, validation};

use crate::{
    Outcome, Verb, Waiting, autoscaler, departure, facts,
    machine::{self, Progress, volume_guard},
    objects::{Managed, count},
    orphans,
    pass::Pass,
    plan::ScalingDecisions,
    quota::MAX_WRITES,
};

pub fn plan<'s>(
    pass: &mut Pass<'_>,
    sets: impl IntoIterator<Item = &'s MachineSet>,
    progress: &Progress,
    decisions: &ScalingDecisions,
) {
    for set in sets.into_iter().filter(|set| !set.is_deleting()) {
        let mut status = set.status.clone().unwrap_or_default();
        status.observed_generation = set.metadata.generation;
        if autoscaler::bounds_of(pass.scope, set).is_ok() {
            status.autoscaling = decisions.get(&set.key(Kind::MachineSet)).cloned();
        }
        let outcome = resize(pass, set, progress, &mut status);
        pass.conclude(Kind::MachineSet, set, &mut status.conditions, &outcome);
        if set.status.as_ref() != Some(&status) {
            pass.write(Verb::UpdateStatus, MachineSet { status: Some(status), ..set.clone() });
        }
    }
}

fn resize(
    pass: &mut Pass<'_>,
    set: &MachineSet,
    progress: &Progress,
    status: &mut MachineSetStatus,
) -> Outcome {
    pass.can_size_set(set)?;
    let selector = validation::machine_set(set, &pass.snapshot.sites)?;
    let mut members = claim(pass, set, &selector);
    let stored = set.status.as_ref().and_then(|status| status.autoscaling.as_ref());
    let wanted = match autoscaler::bounds_of(pass.scope, set)? {
        Some(bounds) => bounds.limit(stored.map_or(set.spec.replicas, |scaling| scaling.target)),
        None => set.spec.replicas,
    } as usize;

    let template_labels = &set.spec.template.metadata.labels;
    let fully_labeled = |machine: &&&Machine| {
        template_labels.iter().all(|(key, value)| machine.labels().get(key) == Some(value))
    };
    let warm_up = SignedDuration::from_secs(set.spec.min_ready_seconds.unwrap_or(0).into());
    let available = |machine: &&&Machine| {
        progress.is_ready(machine)
            && (warm_up.is_zero()
                || facts::ready_for(pass, machine).is_some_and(|time| time >= warm_up))
    };
    status.label_selector = Some(selector.to_string());
    status.replicas = count(&members);
    status.fully_labeled_replicas = count(members.iter().filter(fully_labeled));
    status.ready_replicas = count(members.iter().filter(|machine| progress.is_ready(machine)));
    status.available_replicas = count(members.iter().filter(available));

    if pass.cluster.is_some_and(Managed::is_deleting) {
        return Err(Waiting::Removing);
    }
    // Its pool is changing its size in this very pass.
    if pass.is_writing(Kind::MachineSet, set) {
        return Err(Waiting::Rolling);
    }
    if members.len() < wanted {
        for name in free_names(pass, set, (wanted - members.len()).min(MAX_WRITES)) {
            pass.write(Verb::Create, new_machine(set, name));
        }
        return Err(Waiting::Creating);
    }
    if members.len() > wanted {
        departure::sort(&mut members, set.spec.delete_policy, progress);
        let mut waits = Vec::new();
        for member in members.iter().take((members.len() - wanted).min(MAX_WRITES)) {
            match volume_guard::may_go(pass, member) {
                Ok(()) => pass.delete(*member),
                Err(waiting) => waits.push(waiting.on_machine(&member.name_any())),
            }
        }
        return Waiting::most_telling(waits).and(Err(Waiting::Removing));
    }
    Waiting::most_telling(progress.waits(members))?;
    if status.available_replicas < status.replicas { Err(Waiting::Warming) } else { Ok(()) }
}

/// The set's members. Matching workers that nothing controls are adopted, before any is created.
fn claim<'a>(pass: &mut Pass<'a>, set: &MachineSet, selector: &Selector) -> Vec<&'a Machine> {
    let matches = |machine: &&Machine| !machine.is_deleting() && selector.matches(machine.labels());
    let mut members: Vec<_> = pass.controlled_by(set).iter().copied().filter(matches).collect();
    for machine in pass.uncontrolled().to_vec().into_iter().filter(matches) {
        if !facts::is_control_plane(machine) {
            let mut adopted = machine.clone();
            adopted.owner_references_mut().extend(set.controller_owner_ref(&()));
            pass.write(Verb::Update, adopted);
            members.push(machine);
        }
    }
    members
}

/// Names follow from the set, not from chance. After a lost reply or with a stale cache the same
/// names come up again and the store refuses them, so no Machine is made twice.
fn free_names(pass: &Pass<'_>, set: &MachineSet, wanted: usize) -> Vec<String> {
    let prefix = set.machine_name_prefix();
    let generation = set.metadata.generation.unwrap_or(0);
    let name = |index: u64| {
        let seed = format!("{}/{generation}/{index}", set.uid_str());
        format!("{prefix}-{}", Digest::of(seed).suffix())
    };
    let has_node = |name: &String| pass.nodes().is_ok_and(|nodes| nodes.contains_key(name));
    let kept = orphans::kept_names(pass, &set.namespace().unwrap_or_default());
    // An earlier name may have come free since these were chosen.
    let unseen = pass.scope.unseen_machines(set, &prefix);
    let others = (0..).map(name).filter(|name| !unseen.contains(name));
    unseen
        .iter()
        .cloned()
        .chain(others)
        .filter(|name| !kept.contains(name.as_str()))
        .filter(|name| !pass.scope.machines.contains_key(name) && !has_node(name))
        .take(wanted)
        .collect()
}

fn new_machine(set: &MachineSet, name: String) -> Machine {
    let template = &set.spec.template;
    let mut metadata = set.child(name, template.metadata.labels.clone());
    metadata.annotations = Some(template.metadata.annotations.clone());
    let spec = MachineSpec { provider_id: None, ..template.spec.clone() };
    machine::with_own_finalizer(Machine { metadata, spec, status: None })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stockman_api::Object;

    use super::*;
    use crate::fixtures::*;

    fn created(fleet: &Fleet) -> Vec<Machine> {
        let writes = fleet.plan(NAMESPACE).writes.into_values();
        let machines = writes.filter_map(|write| match write.object {
            Object::Machine(machine) if write.verb == Verb::Create => Some(*machine),
            _ => None,
        });
        machines.collect()
    }

    #[test]
    fn a_creation_with_no_reply_keeps_its_name_though_an_earlier_one_comes_free() {
        let mut fleet = Fleet::new();
        let set = fleet.add_pool(pool(json!({ "spec": { "replicas": 1 } })), Vec::new());
        fleet.scope().sets.get_mut(&set).unwrap().spec.replicas = 1;
        let first = created(&fleet).remove(0).name_any();
        fleet.add_node(&first);
        let second = created(&fleet).remove(0);
        assert_ne!(second.name_any(), first);

        fleet.scope().may_have_created(&second);
        fleet.scope().workload = crate::Workload::Seen(Default::default());
        assert_eq!(
            Vec::from_iter(created(&fleet).iter().map(Machine::name_any)),
            [second.name_any()]
        );
    }
}
