//! Packs the pending pods onto the nodes that there are or will be, and orders machines for the rest.

use super::{group::ScalingGroup, node_template::worth, survey::Survey};
use crate::scheduling::{Pod, SchedulingSimulation};

/// One pass orders at most this many machines. The next pass carries on.
const BURST: usize = 256;
/// What a pod that asks for nothing is worth, in CPUs.
const ANY_POD: f64 = 0.05;

pub fn plan<'a>(survey: &mut Survey<'a>, groups: &mut [ScalingGroup<'a>]) {
    let mut pending = schedule_pending(survey);
    let simulation = &mut survey.simulation;
    for _ in 0..BURST {
        let mut best: Option<((f64, u32), usize, usize)> = None;
        for (group_index, group) in groups
            .iter()
            .enumerate()
            .filter(|(_, group)| group.next.target < group.bounds.max && !pending.is_empty())
        {
            for (shape_index, template) in group.usable_templates() {
                let before = simulation.moment();
                let at =
                    simulation.imagine(template.slot(format!("new/{}", simulation.slots.len())));
                let work: f64 = fill(simulation, at, &pending, Some(group))
                    .into_iter()
                    .map(|index| ANY_POD + worth(&pending[index].requests))
                    .sum();
                simulation.rewind(before);
                let rank = (template.price / work, *group.layout.get(&template.zone).unwrap_or(&0));
                if work > 0.0 && best.is_none_or(|(other, ..)| rank < other) {
                    best = Some((rank, group_index, shape_index));
                }
            }
        }
        let Some((_, group_index, shape_index)) = best else { return };
        let at = simulation.imagine(
            groups[group_index].templates[shape_index]
                .slot(format!("new/{}", simulation.slots.len())),
        );
        take(simulation, at, &mut pending, Some(&groups[group_index]));
        let zone = groups[group_index].templates[shape_index].zone.clone();
        groups[group_index].order(zone);
    }
}

/// Returns the pods that are left.
pub fn schedule_pending<'a>(survey: &mut Survey<'a>) -> Vec<&'a Pod> {
    let mut pending: Vec<&Pod> =
        survey.simulation.demand.pods.values().filter(|pod| pod.is_pending()).collect();
    for at in 0..survey.simulation.slots.len() {
        if take(&mut survey.simulation, at, &mut pending, None) {
            survey.awaited.insert(at);
        }
    }
    pending
}

fn take<'a>(
    simulation: &mut SchedulingSimulation<'a>,
    at: usize,
    pending: &mut Vec<&'a Pod>,
    ordered_from: Option<&ScalingGroup<'a>>,
) -> bool {
    let mut placed = fill(simulation, at, pending, ordered_from);
    placed.sort_unstable();
    placed.iter().rev().for_each(|index| _ = pending.remove(*index));
    !placed.is_empty()
}

/// Places pods on that node until none fits, and returns their indexes in `pending`. Each time it
/// takes the pod that best matches what is left of the node, so that neither CPUs nor memory are
/// stranded.
fn fill<'a>(
    simulation: &mut SchedulingSimulation<'a>,
    at: usize,
    pending: &[&'a Pod],
    ordered_from: Option<&ScalingGroup<'a>>,
) -> Vec<usize> {
    const WEIGHED: [&str; 2] = ["cpu", "memory"];
    let slot = &simulation.slots[at];
    let size =
        WEIGHED.map(|name| slot.size.get(name).map_or(1.0, |amount| (*amount).max(1) as f64));
    let asks = |pod: &Pod| WEIGHED.map(|name| pod.requests.get(name).copied().unwrap_or(0));
    let is_hopeful = |pod: &Pod| {
        !slot.is_closed
            && !slot.is_gone
            && slot.lacks(pod).is_none()
            && ordered_from.is_none_or(|group| group.declines(pod).is_none())
    };
    let mut open: Vec<_> = pending
        .iter()
        .enumerate()
        .filter(|(_, pod)| is_hopeful(pod))
        .map(|(index, pod)| (index, asks(pod)))
        .collect();
    let mut placed = Vec::new();
    loop {
        let free = WEIGHED.map(|name| simulation.slots[at].free(name));
        let weights = [0, 1].map(|part| free[part] as f64 / (size[part] * size[part]));
        let score = |asked: &[i64; 2]| asked[0] as f64 * weights[0] + asked[1] as f64 * weights[1];
        open.retain(|(_, asked)| asked[0] <= free[0].max(0) && asked[1] <= free[1].max(0));
        open.sort_by(|one, other| {
            score(&other.1).total_cmp(&score(&one.1)).then(one.0.cmp(&other.0))
        });
        let Some(first) =
            open.iter().position(|(index, _)| simulation.place(pending[*index], at).is_ok())
        else {
            return placed;
        };
        placed.push(open[first].0);
        open.drain(..=first);
    }
}
