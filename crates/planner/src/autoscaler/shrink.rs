//! Gives up the nodes that have been underused for long enough, and whose pods fit elsewhere.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, core::SelectorExt};
use stockman_api::{Machine, keys};

use super::{closing, group::ScalingGroup, spare, survey::Survey};
use crate::{
    facts,
    machine::Progress,
    objects::Managed,
    pass::Pass,
    scheduling::{Pod, SchedulingSimulation, Slot},
};

const DISABLED: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", keys::DO_NOT_DISRUPT];
/// A node may go only if its pods ask for less than this share of each of its resources.
const UNDERUSED: f64 = 0.5;
/// At most this many of a group's nodes count as unneeded at a time, which bounds both the work of
/// a pass and the size of a status.
const MAX_UNNEEDED: usize = 100;

/// The largest share of anything that its movable pods ask for.
fn load(slot: &Slot<'_>) -> f64 {
    let share = |(name, size): (&String, &i64)| {
        let asked =
            slot.pods.iter().filter(|pod| pod.must_move()).filter_map(|pod| pod.requests.get(name));
        asked.map(|amount| *amount as f64).sum::<f64>() / (*size).max(1) as f64
    };
    slot.size.iter().map(share).fold(0.0, f64::max)
}

pub fn budgets_allow(simulation: &SchedulingSimulation<'_>, pods: &[&Pod]) -> bool {
    simulation.demand.budgets.values().all(|budget| {
        budget.allows > 0
            || !pods
                .iter()
                .any(|pod| pod.namespace == budget.namespace && budget.pods.matches(&pod.labels))
    })
}

/// Imagines the node away if its pods fit on others, which are then needed.
fn can_do_without<'a>(survey: &mut Survey<'a>, groups: &[ScalingGroup<'a>], at: usize) -> bool {
    let simulation = &mut survey.simulation;
    let pods: Vec<&'a Pod> =
        simulation.slots[at].pods.iter().copied().filter(|pod| pod.must_move()).collect();
    if survey.awaited.contains(&at)
        || pods.iter().any(|pod| pod.is_pinned)
        || !budgets_allow(simulation, &pods)
    {
        return false;
    }
    let (before, shortfalls) = (simulation.moment(), spare::shortfalls(simulation, groups));
    simulation.slots[at].is_gone = true;
    let homes = pods
        .iter()
        .map(|pod| (0..survey.nodes.len()).find(|to| simulation.place(pod, *to).is_ok()));
    let homes = homes.collect::<Option<Vec<usize>>>();
    match homes.filter(|_| spare::is_kept(simulation, groups, &shortfalls)) {
        Some(homes) => survey.awaited.extend(homes),
        None => {
            simulation.rewind(before);
            simulation.slots[at].is_gone = false;
        }
    }
    simulation.slots[at].is_gone
}

/// The pods of a node that is leaving, or is drained for a restart, will need others, however empty
/// those look now.
pub fn schedule_displaced<'a>(pass: &Pass<'a>, survey: &mut Survey<'a>, progress: &Progress) {
    let is_drained = |machine: &Machine| {
        facts::is_to_reboot(machine)
            || facts::revision_step(machine).is_some_and(|step| step.cordons)
    };
    let machines = pass.scope.machines.values();
    let leaving = machines.filter(|machine| {
        machine.is_deleting() || progress.is_dismissed(machine) || is_drained(machine)
    });
    let places: Vec<usize> =
        leaving.filter_map(|machine| survey.nodes.get(machine.node_name()?).copied()).collect();
    for at in places {
        survey.simulation.slots[at].is_gone = true;
        for pod in
            survey.simulation.slots[at].pods.clone().into_iter().filter(|pod| pod.must_move())
        {
            survey.awaited.extend(
                (0..survey.nodes.len()).find(|to| survey.simulation.place(pod, *to).is_ok()),
            );
        }
    }
}

/// Returns the slot of the Machine's Node, unless a volume or an annotation keeps that.
pub fn removable_slot(
    pass: &Pass<'_>,
    survey: &Survey<'_>,
    progress: &Progress,
    machine: &Machine,
) -> Option<usize> {
    let name = machine.node_name()?;
    let (at, node) = (*survey.nodes.get(name)?, pass.nodes().ok()?.get(name)?);
    let is_disabled =
        |key: &&str| node.shape.annotations.get(*key).is_some_and(|value| value == "true");
    let is_kept = progress.holds_a_volume(machine) || DISABLED.iter().any(is_disabled);
    (!is_kept && !survey.simulation.slots[at].is_gone).then_some(at)
}

pub fn plan<'a>(
    pass: &mut Pass<'a>,
    survey: &mut Survey<'a>,
    groups: &mut [ScalingGroup<'a>],
    progress: &Progress,
) {
    let is_frozen =
        pass.cluster.is_some_and(|cluster| facts::is_unfrozen(cluster, pass.now).is_err());
    let mut candidates: Vec<(f64, usize, &Machine, usize)> = Vec::new();
    for (group_index, group) in groups.iter().enumerate() {
        for machine in group.members.iter().filter(|machine| progress.is_ready(machine)) {
            let Some(at) = removable_slot(pass, survey, progress, machine) else { continue };
            let load = load(&survey.simulation.slots[at]);
            // Consolidation has its own, more careful way to move pods.
            let may_evict = !is_frozen && !group.bounds.consolidate;
            if load == 0.0 || load < UNDERUSED && may_evict {
                candidates.push((load, group_index, *machine, at));
            }
        }
    }
    // Those that were unneeded already come first, so that no other takes their turn.
    let was_needed = |(_, group_index, machine, _): &(f64, usize, &Machine, usize)| {
        let (next, name) = (&groups[*group_index].next, machine.name_any());
        (!next.closing.contains_key(&name), !next.unneeded.contains_key(&name))
    };
    candidates.sort_by(|one, other| {
        was_needed(one).cmp(&was_needed(other)).then(one.0.total_cmp(&other.0))
    });

    let mut unneeded: Vec<Vec<(&Machine, bool)>> = vec![Vec::new(); groups.len()];
    for (load, group_index, machine, at) in candidates {
        let spare =
            groups[group_index].next.target.saturating_sub(groups[group_index].bounds.min) as usize;
        if unneeded[group_index].len() < spare.min(MAX_UNNEEDED)
            && can_do_without(survey, groups, at)
        {
            unneeded[group_index].push((machine, load == 0.0));
        }
    }

    // One drain at a time, since only afterwards is it known where its pods really went.
    let mut is_draining = pass
        .scope
        .machines
        .values()
        .any(|machine| machine.is_deleting() && machine.node_name().is_some());
    for (group, unneeded) in groups.iter_mut().zip(unneeded) {
        let is_settled = group.is_settled(progress);
        let before = std::mem::take(&mut group.next.unneeded);
        let closing = std::mem::take(&mut group.next.closing);
        let mut since = BTreeMap::new();
        let delay = group.scale_down_delay();
        for (machine, is_empty) in unneeded {
            let from =
                before.get(&machine.name_any()).map_or(pass.now, |noted| noted.0.min(pass.now));
            // What happened while the cluster was out of sight is not known.
            let is_due = pass.now.duration_since(from.max(pass.scope.seen_since)) >= delay;
            let has_turn =
                is_settled && is_due && (is_empty || !std::mem::replace(&mut is_draining, true));
            let closed = closing.get(&machine.name_any()).map(|noted| noted.0);
            if has_turn
                && closed.is_some_and(|at| closing::has_seen_its_last_pod(pass, machine, at))
            {
                group.dismiss(machine);
                continue;
            }
            since.insert(machine.name_any(), Time(from));
            if has_turn || is_due && closed.is_some() {
                group.next.closing.insert(machine.name_any(), Time(closed.unwrap_or(pass.now)));
            }
        }
        group.next.unneeded = since;
    }
}
