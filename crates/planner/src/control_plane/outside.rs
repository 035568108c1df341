//! A set that no Cluster owns. Its Machines are an outside controller's, and so is their etcd,
//! which that controller guards with a preDrain hook.

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use stockman_api::{
    ControlPlaneMachineSet, ControlPlaneState, Machine, Phase, Placement, keys, validation::Problem,
};

use super::{
    domains, report, rollout,
    slots::{Slot, slots},
};
use crate::{
    Degradation, Outcome, Verb, Waiting, facts, machine::Progress, objects::Managed, pass::Pass,
};

fn plan(pass: &mut Pass<'_>, set: &ControlPlaneMachineSet, progress: &Progress) {
    match survey(pass, set, progress) {
        Ok(slots) => {
            let degraded = degradation(pass, set, &slots);
            let outcome = match &degraded {
                Some(degraded) => Err(Waiting::Degraded(degraded.clone())),
                None => pass.can_read_children(set).and_then(|()| act(pass, set, &slots)),
            };
            report::report(pass, set, &slots, degraded.as_ref(), &outcome);
        }
        Err(problem) => report::report(pass, set, &[], None, &Err(problem.into())),
    }
}

fn survey<'a>(
    pass: &Pass<'a>,
    set: &ControlPlaneMachineSet,
    progress: &Progress,
) -> Result<Vec<Slot<'a>>, Problem> {
    if set.name_any() != keys::CONTROL_PLANE_SET_NAME {
        return Err(Problem::new("metadata.name", "only the set named cluster is acted on"));
    }
    let template = set.spec.template.machine.as_ref();
    let template = template.filter(|template| !Placement::is_kind_of(&template.spec.provider_spec));
    let advice = "Stockman's own control planes come from a Cluster; create one instead";
    let template = template.ok_or_else(|| Problem::new("spec.template", advice))?;
    let selector = Selector::try_from(set.spec.selector.clone());
    let selector = selector.map_err(|error| Problem::new("spec.selector", error.to_string()))?;
    if selector.selects_all() || !selector.matches(&template.metadata.labels) {
        return Err(Problem::new("spec.selector", "it must pick out the template's labels"));
    }
    let selected = |machine: &&Machine| {
        let is_master = machine.labels().get(keys::ROLE_LABEL).is_some_and(|role| role == "master");
        is_master && selector.matches(machine.labels()) && !facts::is_ours(machine)
    };
    let machines: Vec<&Machine> = pass.scope.machines.values().filter(selected).collect();
    // With no Cluster to look into, the outside controller's word is all there is.
    let is_ready = |machine: &Machine| {
        let joined = matches!(machine.phase(), Some(Phase::Running | Phase::Deleting));
        joined
            && pass.cluster.map_or(machine.node_name().is_some(), |_| {
                progress.is_ready(machine) || facts::ready_for(pass, machine).is_some()
            })
    };
    let domains = template.failure_domains.as_ref().map(domains::listed).unwrap_or_default();
    let replicas = set.spec.replicas as usize;
    Ok(slots(replicas, &template.spec.provider_spec, &domains, &machines, is_ready))
}

fn degradation(
    pass: &Pass<'_>,
    set: &ControlPlaneMachineSet,
    slots: &[Slot<'_>],
) -> Option<Degradation> {
    let members = || slots.iter().flat_map(|slot| &slot.members);
    let machines = || members().map(|member| member.machine);
    if let Some(taken) =
        machines().find(|machine| machine.controller().is_some() && !machine.is_controlled_by(set))
    {
        return Some(Degradation::MachinesAlreadyOwned(taken.name_any()));
    }
    if !members().any(|member| member.ready) {
        return Some(Degradation::NoReadyMachines);
    }
    let roles = ["node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"];
    let unmanaged = pass.nodes().into_iter().flatten().find(|(name, node)| {
        roles.iter().any(|role| node.shape.labels.contains_key(*role))
            && machines().all(|machine| machine.node_name() != Some(name))
    });
    if let Some((name, _)) = unmanaged {
        return Some(Degradation::UnmanagedNodes(name.clone()));
    }
    if slots.iter().any(|slot| slot.surplus) {
        return Some(Degradation::ExcessIndexes);
    }
    let doubled =
        slots.iter().find(|slot| slot.staying().filter(|member| !member.outdated).count() > 1);
    doubled
        .map(|slot| Degradation::ExcessUpdatedReplicas(slot.index))
        .or_else(|| report::failed_replacement(slots))
}

fn act(pass: &mut Pass<'_>, set: &ControlPlaneMachineSet, slots: &[Slot<'_>]) -> Outcome {
    if set.spec.state == ControlPlaneState::Inactive {
        return report::is_as_specified(slots).map_err(|_| Waiting::Inactive);
    }
    if !set.has_finalizer(keys::CONTROL_PLANE_SET_FINALIZER) {
        pass.write(Verb::Update, set.with_finalizer(keys::CONTROL_PLANE_SET_FINALIZER));
        return Err(Waiting::Preparing);
    }
    rollout::adopt(pass, set, slots);
    rollout::delete_superseded(pass, set, slots);
    if let Some(slot) = rollout::next_to_fill(set, slots, false) {
        rollout::create(pass, set, slots, slot);
    }
    let unready = slots.iter().flat_map(Slot::staying).find(|member| !member.ready);
    let unready =
        unready.map(|member| Waiting::OutsideController.on_machine(&member.machine.name_any()));
    Waiting::most_telling(unready.into_iter().chain(report::pending(set, slots).err()))
}

/// Plans the sets that are being deleted, and those that belong to no Cluster.
pub fn plan_others(pass: &mut Pass<'_>, progress: &Progress) {
    for set in pass.scope.control_planes.values() {
        if set.is_deleting() {
            let_go(pass, set);
        } else if set.controller().is_none_or(|owner| owner.kind != "Cluster")
            && !pass.cluster.is_some_and(|cluster| cluster.spec.control_plane.supplied_set)
        {
            plan(pass, set, progress);
        }
    }
}

/// Deleting the set leaves its Machines running: left to the garbage collector, they would be
/// marked for deletion, and that cannot be taken back.
fn let_go(pass: &mut Pass<'_>, set: &ControlPlaneMachineSet) {
    let mut owned =
        pass.scope.machines.values().filter(|machine| machine.is_controlled_by(set)).peekable();
    if owned.peek().is_none() && set.has_finalizer(keys::CONTROL_PLANE_SET_FINALIZER) {
        pass.write(Verb::Update, set.without_finalizer(keys::CONTROL_PLANE_SET_FINALIZER));
    }
    for machine in owned {
        let mut released = machine.clone();
        released.owner_references_mut().retain(|owner| owner.uid != set.uid_str());
        pass.write(Verb::Update, released);
    }
}
