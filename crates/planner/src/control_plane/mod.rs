//! ControlPlaneMachineSets: their Machines, and for a Cluster's own set, its etcd members too.

mod domains;
mod membership;
mod outside;
pub mod quorum;
mod repair;
mod report;
mod rollout;
mod slots;

use kube::{Resource, ResourceExt};
use stockman_api::{Cluster, ControlPlaneMachineSet, Machine, Phase, StrategyType, keys};

pub use report::Degradation;

use crate::{
    Outcome, Verb, Waiting, absence,
    machine::{self, Progress},
    objects::Managed,
    pass::Pass,
};
use domains::Domain;
use slots::Slot;

/// The sets that are not a living Cluster's.
pub fn plan_others(pass: &mut Pass<'_>, progress: &Progress) {
    for set in pass.scope.control_planes.values() {
        if set.is_deleting() {
            let_go(pass, set);
        } else if set.controller().is_none_or(|owner| owner.kind != "Cluster")
            && !pass.cluster.is_some_and(|cluster| cluster.spec.control_plane.supplied_set)
        {
            outside::plan(pass, set, progress);
        }
    }
}

/// The Cluster's control-plane Machines, whatever their restore generation.
pub fn machines<'a>(pass: &Pass<'a>) -> impl Iterator<Item = &'a Machine> + Clone + use<'a> {
    pass.scope.machines.values().filter(|m| machine::is_control_plane(m) && machine::is_ours(m))
}

pub fn plan_own(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    set: &ControlPlaneMachineSet,
    progress: &Progress,
) -> Outcome {
    let (Some(template), Some(endpoint)) = (&set.spec.template.machine, cluster.endpoint()) else {
        return Err(Waiting::Preparing);
    };
    let (machines, superseded): (Vec<&Machine>, Vec<&Machine>) = machines(pass).partition(|m| {
        m.etcd_membership().is_none_or(|etcd_membership| {
            etcd_membership.restore_generation == cluster.restore_generation()
        })
    });
    let zones =
        pass.snapshot.sites.get(&endpoint.site).into_iter().flat_map(|site| &site.spec.zones);
    let domains: Vec<Domain> = if cluster.spec.control_plane.supplied_set {
        template.failure_domains.as_ref().map(domains::listed).unwrap_or_default()
    } else {
        zones.map(|zone| Domain::zone(zone)).collect()
    };
    let is_ready = |machine: &Machine| machine::is_serving(pass, machine);
    let replicas = set.spec.replicas as usize;
    let slots = slots::slots(replicas, &template.spec.provider_spec, &domains, &machines, is_ready);

    let degraded = failed_replacement(&slots);
    let outcome = if superseded.is_empty() {
        steer(pass, cluster, set, &slots, progress)
    } else {
        // They would hold on to the endpoint, and serve the data that a restore replaces.
        superseded.iter().for_each(|machine| pass.delete(*machine));
        Waiting::most_telling(progress.waits(superseded)).and(Err(Waiting::Removing))
    };
    report::report(pass, set, &slots, degraded.as_ref(), &outcome);
    outcome
}

fn steer(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    set: &ControlPlaneMachineSet,
    slots: &[Slot<'_>],
    progress: &Progress,
) -> Outcome {
    let machines = slots.iter().flat_map(|slot| &slot.members).map(|member| member.machine);
    let mut waits = progress.waits(machines.clone());
    let settled = waits.is_empty() && pending(set, slots).is_ok();
    adopt(pass, set, slots);
    waits.extend(repair::plan(pass, cluster, slots));

    let may_grow = if cluster.is_founded() {
        let may_be_back = |machine: &Machine| {
            quorum::may_hold_data(machine) && absence::is_uncontradicted(pass, machine).is_err()
        };
        if !machines.clone().any(may_be_back) {
            return Err(Waiting::ControlPlaneLost);
        }
        // Before the waits of single machines, which it explains.
        waits.splice(..0, membership::plan(pass, slots, settled).err());
        quorum::member_list(pass).is_some()
    } else {
        machines.count() == 0
    };
    // Its Cluster is changing it in this very pass.
    if !pass.is_writing(stockman_api::Kind::ControlPlaneMachineSet, set) {
        rollout::delete_superseded(pass, set, slots);
        if let Some(slot) = rollout::next_to_fill(set, slots, true).filter(|_| may_grow) {
            rollout::create(pass, set, slots, slot);
        }
    }
    Waiting::most_telling(waits.into_iter().chain(pending(set, slots).err()))
}

fn pending(set: &ControlPlaneMachineSet, slots: &[Slot<'_>]) -> Outcome {
    let at_rest = slots
        .iter()
        .all(|slot| !slot.surplus && slot.members.len() == 1 && slot.staying().count() == 1);
    let by_hand = at_rest && set.spec.strategy.type_ == StrategyType::OnDelete;
    report::pending(slots).map_err(|waiting| if by_hand { Waiting::OnDelete } else { waiting })
}

fn failed_replacement(slots: &[Slot<'_>]) -> Option<Degradation> {
    let mut replacements = slots.iter().flat_map(|slot| slot.members.iter().skip(1));
    let failed = replacements.find(|m| !m.outdated && m.machine.phase() == Some(Phase::Failed))?;
    Some(Degradation::FailedReplacement(failed.machine.name_any()))
}

fn adopt(pass: &mut Pass<'_>, set: &ControlPlaneMachineSet, slots: &[Slot<'_>]) {
    for member in slots.iter().flat_map(Slot::staying).filter(|m| !m.machine.is_controlled_by(set))
    {
        let mut adopted = member.machine.clone();
        adopted.owner_references_mut().retain(|owner| owner.controller != Some(true));
        adopted.owner_references_mut().extend(set.controller_owner_ref(&()));
        pass.write(Verb::Update, adopted);
    }
}

/// Deleting the set leaves its Machines running: left to the garbage collector, they would be
/// marked for deletion, and that cannot be taken back.
fn let_go(pass: &mut Pass<'_>, set: &ControlPlaneMachineSet) {
    let mut owned = pass.scope.machines.values().filter(|m| m.is_controlled_by(set)).peekable();
    if owned.peek().is_none() && set.has_finalizer(keys::CONTROL_PLANE_SET_FINALIZER) {
        pass.write(Verb::Update, set.without_finalizer(keys::CONTROL_PLANE_SET_FINALIZER));
    }
    for machine in owned {
        let mut released = machine.clone();
        released.owner_references_mut().retain(|owner| owner.uid != set.uid_str());
        pass.write(Verb::Update, released);
    }
}
