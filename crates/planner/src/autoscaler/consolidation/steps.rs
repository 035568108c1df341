//! When a move begins, and how it is carried out or given up.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{Consolidation, Digest, Machine, validation};

use super::search::{self, Candidate};
use crate::{
    autoscaler::{closing, group::ScalingGroup, shrink, spare, survey::Survey},
    facts,
    machine::Progress,
    objects::{Managed, whole_seconds},
    pass::Pass,
    pool,
};

/// A move whose new machine or whose budgets keep it waiting is given up after this long.
const LONGEST_MOVE: SignedDuration = SignedDuration::from_hours(1);
/// If a move saved nothing, the same pods are left alone for this long. The scheduler has put them
/// elsewhere than expected, and would do so again.
const REST_AFTER_SETBACK: SignedDuration = SignedDuration::from_hours(24);
/// A pod that has just been made needs about this long to get a node, or to be found unschedulable.
const SCHEDULING: SignedDuration = SignedDuration::from_secs(10);

/// A move is a replacement, so whatever holds back the pool's rollouts holds it back too.
fn takes_part(pass: &Pass<'_>, group: &ScalingGroup<'_>) -> bool {
    let pool = pass.scope.pools.get(&group.key.name).filter(|_| group.bounds.consolidate);
    pool.is_some_and(|pool| {
        validation::budget(pool).is_ok_and(|budget| {
            pool::hold_on_replacements(pass.cluster, pool, &budget, pass.now).is_none()
        })
    })
}

/// Only when nothing else comes or goes is it known where the pods are.
fn is_quiet(
    pass: &Pass<'_>,
    survey: &Survey<'_>,
    groups: &[ScalingGroup<'_>],
    progress: &Progress,
) -> bool {
    let is_emptying = |machine: &Machine| {
        machine.is_deleting() && machine.node_name().is_some()
            || facts::is_to_reboot(machine)
            || facts::revision_step(machine).is_some()
    };
    let is_being_scheduled = survey.simulation.demand.pods.values().any(|pod| {
        pod.node.is_none()
            && !pod.is_unschedulable
            && pass.now.duration_since(pod.created).abs() < SCHEDULING
    });
    groups.iter().filter(|group| group.bounds.consolidate).all(|group| group.is_settled(progress))
        && !pass.scope.machines.values().any(is_emptying)
        && !is_being_scheduled
        && survey.awaited.is_empty()
}

fn candidate<'a>(
    pass: &Pass<'a>,
    survey: &Survey<'a>,
    groups: &[ScalingGroup<'a>],
    progress: &Progress,
    (group, machine): (usize, &'a Machine),
) -> Option<Candidate<'a>> {
    let slot = shrink::removable_slot(pass, survey, progress, machine)?;
    let price = groups[group].template_of(machine)?.price;
    Some(Candidate { machine, group, slot, price })
}

fn members<'a>(groups: &[ScalingGroup<'a>]) -> Vec<(usize, &'a Machine)> {
    let of_group = |(index, group): (usize, &ScalingGroup<'a>)| {
        group.members.iter().map(move |machine| (index, *machine)).collect::<Vec<_>>()
    };
    groups.iter().enumerate().flat_map(of_group).collect()
}

/// Takes the next step of the move that is under way. Returns false if there is none.
pub fn carry_on<'a>(
    pass: &mut Pass<'a>,
    survey: &mut Survey<'a>,
    groups: &mut [ScalingGroup<'a>],
    progress: &Progress,
) -> bool {
    let under_way = groups.iter().enumerate().find_map(|(index, group)| {
        let stored = group.next.consolidation.as_ref().filter(|own| !own.machines.is_empty())?;
        Some((index, stored.clone()))
    });
    let Some((keeper, mut current)) = under_way else { return false };
    pass.plan.look_again = true;
    let mut leaving = members(groups);
    leaving.retain(|(_, machine)| current.machines.contains(&machine.name_any()));
    if !leaving.iter().all(|(group, _)| takes_part(pass, &groups[*group])) {
        // It was called off, which says nothing about the next one.
        groups[keeper].next.consolidation = None;
        return true;
    }
    let is_late = pass.now.duration_since(current.began.0).abs() > LONGEST_MOVE;
    let is_needed = |(_, machine): &(usize, &Machine)| {
        let slot = machine.node_name().and_then(|name| survey.nodes.get(name));
        slot.is_some_and(|slot| survey.awaited.contains(slot))
    };
    let goes_on = !is_late
        && !leaving.iter().any(is_needed)
        && (!is_quiet(pass, survey, groups, progress)
            || drain_next(pass, survey, groups, progress, &leaving));
    current.machines =
        leaving.iter().filter(|_| goes_on).map(|(_, machine)| machine.name_any()).collect();
    groups[keeper].next.consolidation = Some(current);
    true
}

/// Closes all the Nodes, so that no pod is moved twice, and gives up the first. Returns false if the
/// cluster cannot do without them after all.
fn drain_next<'a>(
    pass: &mut Pass<'a>,
    survey: &mut Survey<'a>,
    groups: &mut [ScalingGroup<'a>],
    progress: &Progress,
    leaving: &[(usize, &'a Machine)],
) -> bool {
    let all = leaving.iter().map(|member| candidate(pass, survey, groups, progress, *member));
    let Some(all) = all.collect::<Option<Vec<_>>>() else { return false };
    let simulation = &mut survey.simulation;
    let (slots, shortfalls) =
        (Vec::from_iter(all.iter().map(|own| own.slot)), spare::shortfalls(simulation, groups));
    if !search::keeps_minimums(groups, &all, None)
        || !search::can_empty(simulation, groups, &slots, &shortfalls)
    {
        return false;
    }
    let mut has_turn = true;
    for Candidate { machine, group, slot, .. } in all {
        let group = &mut groups[group];
        let closed = group.next.closing.entry(machine.name_any()).or_insert(Time(pass.now)).0;
        // The pods of the last drain may have used up a budget, which then holds this one up.
        if has_turn && search::may_evict_all(simulation, slot) {
            has_turn = false;
            if closing::has_seen_its_last_pod(pass, machine, closed) {
                group.next.closing.remove(&machine.name_any());
                group.dismiss(machine);
            }
        }
    }
    true
}

/// A digest of how many pods each controller has, whichever nodes they are on.
fn workload(survey: &Survey<'_>) -> String {
    let mut counts: BTreeMap<&String, u32> = BTreeMap::new();
    for pod in survey.simulation.demand.pods.values().filter(|pod| pod.must_move()) {
        *counts.entry(&pod.family).or_default() += 1;
    }
    format!("{:.16}", Digest::of_json(&counts).to_string())
}

fn cost(groups: &[ScalingGroup<'_>]) -> i64 {
    let price =
        |(group, machine): (usize, &Machine)| Some(groups[group].template_of(machine)?.price);
    (members(groups).into_iter().filter_map(price).sum::<f64>() * 1000.0) as i64
}

/// Begins the best move, once there has been one to make for `scaleDownAfter`.
pub fn begin<'a>(
    pass: &mut Pass<'a>,
    survey: &mut Survey<'a>,
    groups: &mut [ScalingGroup<'a>],
    progress: &Progress,
) {
    let taking_part: Vec<usize> =
        (0..groups.len()).filter(|index| takes_part(pass, &groups[*index])).collect();
    let has_idle_nodes = groups.iter().any(|group| !group.next.unneeded.is_empty());
    if !taking_part.is_empty() && (has_idle_nodes || !is_quiet(pass, survey, groups, progress)) {
        return;
    }
    let since = groups.iter_mut().filter_map(|group| group.next.wasteful_since.take()).min();
    let Some(&first) = taking_part.first() else { return };

    let (workload, cost) = (workload(survey), cost(groups));
    let moves = groups.iter().filter_map(|group| group.next.consolidation.as_ref());
    let last = moves.max_by_key(|last| last.number);
    let number = last.map_or(1, |last| last.number.saturating_add(1));
    if last.is_some_and(|last| {
        last.workload == workload
            && last.cost <= cost
            && pass.now.duration_since(last.began.0).abs() < REST_AFTER_SETBACK
    }) {
        return;
    }

    let own = members(groups).into_iter().filter(|(group, _)| taking_part.contains(group));
    let candidates = own.filter_map(|member| candidate(pass, survey, groups, progress, member));
    let candidates =
        candidates.filter(|own| search::may_evict_all(&survey.simulation, own.slot)).collect();
    let mut suppliers = taking_part.clone();
    suppliers.retain(|index| groups[*index].next.target < groups[*index].bounds.max);
    let Some(best) = search::best_move(survey, groups, candidates, &suppliers) else { return };

    let since = since.map_or(whole_seconds(pass.now), |since| since.0.min(pass.now));
    groups[first].next.wasteful_since = Some(Time(since));
    // What happened while the cluster was out of sight is not known, and a new machine has yet to get
    // the pods that it was made for.
    let is_due = |leaving: &Candidate<'_>| {
        let made = leaving.machine.creation_timestamp().map_or(since, |made| made.0);
        let from = since.max(pass.scope.seen_since).max(made);
        pass.now.duration_since(from) >= groups[leaving.group].scale_down_delay()
    };
    if !best.leaving.iter().all(is_due) {
        return;
    }
    let keeper =
        best.replacement.map(|(group, _)| group).or(best.leaving.first().map(|own| own.group));
    let keeper = &mut groups[keeper.unwrap_or(first)];
    if let Some((_, template)) = best.replacement {
        keeper.order(keeper.templates[template].zone.clone());
    }
    let machines = best.leaving.iter().map(|own| own.machine.name_any()).collect();
    let began = Time(whole_seconds(pass.now));
    keeper.next.consolidation = Some(Consolidation { number, machines, began, workload, cost });
}
