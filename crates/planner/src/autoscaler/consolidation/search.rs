//! Which nodes the cluster could do without, given at most one new one.

use stockman_api::Machine;

use crate::{
    autoscaler::{group::ScalingGroup, node_template::worth, shrink, spare, survey::Survey},
    scheduling::{Pod, SchedulingSimulation},
};

/// Only this many of the least used nodes are looked at, which bounds the work of a pass.
const MOST_CANDIDATES: usize = 48;
/// Of those, each pair among this many is tried.
const MOST_PAIRED: usize = 12;
/// The least used are also tried together: this many of any pools, and this many of one.
const MOST_MIXED: usize = 4;
const MOST_OF_ONE_POOL: usize = 8;
const MOST_TRIALS: usize = 400;

/// Prices that are worked out from sizes are not exact, and two equal ones must not pass for a saving.
const SMALLEST_SAVING: f64 = 0.001;

const WEIGHED: [&str; 2] = ["cpu", "memory"];

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub machine: &'a Machine,
    pub group: usize,
    pub slot: usize,
    pub price: f64,
}

pub struct Move<'a> {
    pub leaving: Vec<Candidate<'a>>,
    /// The group that supplies a new machine, and the index of its template.
    pub replacement: Option<(usize, usize)>,
    saving: f64,
}

fn movable<'a>(simulation: &SchedulingSimulation<'a>, slots: &[usize]) -> Vec<&'a Pod> {
    let pods = slots.iter().flat_map(|at| &simulation.slots[*at].pods);
    pods.copied().filter(|pod| pod.must_move()).collect()
}

pub fn may_evict_all(simulation: &SchedulingSimulation<'_>, slot: usize) -> bool {
    let pods = movable(simulation, &[slot]);
    pods.iter().all(|pod| !pod.is_pinned) && shrink::budgets_allow(simulation, &pods)
}

/// Places each pod where kube-scheduler would by default: on the node that is left with most room,
/// and with the most even shares of CPU and memory.
fn spread<'a>(simulation: &mut SchedulingSimulation<'a>, pods: &[&'a Pod]) -> bool {
    for &pod in pods {
        let room = |at: usize| {
            let slot = &simulation.slots[at];
            let left = |name: &str| {
                let asked = pod.requests.get(name).copied().unwrap_or(0);
                (slot.free(name) - asked) as f64
                    / slot.size.get(name).map_or(1, |size| *size.max(&1)) as f64
            };
            let [cpu, memory] = WEIGHED.map(left);
            cpu + memory - (cpu - memory).abs()
        };
        let is_hopeful = |at: &usize| {
            let slot = &simulation.slots[*at];
            !slot.is_gone && !slot.is_closed && slot.lacks(pod).is_none()
        };
        let mut open: Vec<(f64, usize)> =
            (0..simulation.slots.len()).filter(is_hopeful).map(|at| (room(at), at)).collect();
        open.sort_by(|one, other| other.0.total_cmp(&one.0));
        if !open.into_iter().any(|(_, at)| simulation.place(pod, at).is_ok()) {
            return false;
        }
    }
    true
}

/// Returns true if the pods of those slots would fit on the others, and leave each pool's spare room.
/// They come to the scheduler in any order, so both the best and the worst have to work.
pub fn can_empty<'a>(
    simulation: &mut SchedulingSimulation<'a>,
    groups: &[ScalingGroup<'a>],
    slots: &[usize],
    shortfalls: &[f64],
) -> bool {
    let mut pods = movable(simulation, slots);
    pods.sort_by(|one, other| worth(&one.requests).total_cmp(&worth(&other.requests)));
    slots.iter().for_each(|at| simulation.slots[*at].is_gone = true);
    let fits = (0..2).all(|_| {
        let before = simulation.moment();
        let fits = spread(simulation, &pods) && spare::is_kept(simulation, groups, shortfalls);
        simulation.rewind(before);
        pods.reverse();
        fits
    });
    slots.iter().for_each(|at| simulation.slots[*at].is_gone = false);
    fits
}

fn runs<'a>(
    candidates: &[Candidate<'a>],
    longest: usize,
) -> impl Iterator<Item = Vec<Candidate<'a>>> {
    (2..=longest.min(candidates.len())).map(|size| candidates[..size].to_vec())
}

fn selections<'a>(candidates: &[Candidate<'a>]) -> Vec<Vec<Candidate<'a>>> {
    let mut all: Vec<Vec<Candidate<'a>>> = candidates.iter().map(|one| vec![*one]).collect();
    for (index, one) in candidates.iter().enumerate().take(MOST_PAIRED) {
        all.extend(candidates[..index].iter().map(|other| vec![*other, *one]));
    }
    all.extend(runs(candidates, MOST_MIXED));
    // Small nodes each have a remainder that no pod fits, which only a large one in their place can use.
    let mut by_group = candidates.to_vec();
    by_group.sort_by_key(|own| own.group);
    let groups = by_group.chunk_by(|one, other| one.group == other.group);
    all.extend(groups.flat_map(|alike| runs(alike, MOST_OF_ONE_POOL)));
    all
}

/// The move that saves most, among those whose pods would fit. `suppliers` are the groups that may
/// order a machine.
pub fn best_move<'a>(
    survey: &mut Survey<'a>,
    groups: &[ScalingGroup<'a>],
    mut candidates: Vec<Candidate<'a>>,
    suppliers: &[usize],
) -> Option<Move<'a>> {
    let simulation = &mut survey.simulation;
    // Those that give least for their price come first.
    let value = |candidate: &Candidate<'_>| {
        let pods = movable(simulation, &[candidate.slot]);
        pods.iter().map(|pod| worth(&pod.requests)).sum::<f64>() / candidate.price
    };
    let mut valued: Vec<_> = candidates.drain(..).map(|own| (value(&own), own)).collect();
    valued.sort_by(|one, other| one.0.total_cmp(&other.0));
    candidates.extend(valued.into_iter().take(MOST_CANDIDATES).map(|(_, own)| own));

    let mut replacements = vec![None];
    for &index in suppliers {
        let usable = groups[index].usable_templates();
        replacements.extend(usable.map(|(template, _)| Some((index, template))));
    }
    let free = WEIGHED.map(|name| {
        let open = simulation.slots.iter().filter(|slot| !slot.is_gone && !slot.is_closed);
        open.map(|slot| slot.free(name).max(0)).fold(0, i64::saturating_add)
    });
    let mut moves = Vec::new();
    for leaving in selections(&candidates) {
        for &replacement in &replacements {
            let template = replacement.map(|(group, index)| &groups[group].templates[index]);
            let saving = leaving.iter().map(|own| own.price).sum::<f64>()
                - template.map_or(0.0, |own| own.price);
            // Most moves fail on the cluster's totals, which are quick to ask.
            let has_room = WEIGHED.iter().zip(free).all(|(name, free)| {
                let size = |own: &Candidate<'_>| {
                    simulation.slots[own.slot].size.get(*name).copied().unwrap_or(0)
                };
                let daemons = |own: &Candidate<'_>| {
                    let staying =
                        simulation.slots[own.slot].pods.iter().filter(|pod| !pod.must_move());
                    staying.filter_map(|pod| pod.requests.get(*name)).sum::<i64>()
                };
                let lost =
                    leaving.iter().map(|own| size(own) - daemons(own)).fold(0, i64::saturating_add);
                let gained = template.and_then(|own| own.size.get(*name)).copied().unwrap_or(0);
                free.saturating_add(gained) >= lost
            });
            if saving > SMALLEST_SAVING && has_room && keeps_minimums(groups, &leaving, replacement)
            {
                moves.push(Move { leaving: leaving.clone(), replacement, saving });
            }
        }
    }
    // For each machine that is drained, so that a large move has to be worth its disruption.
    let gain = |candidate: &Move<'_>| candidate.saving / candidate.leaving.len() as f64;
    moves.sort_by(|one, other| gain(other).total_cmp(&gain(one)));

    let shortfalls = spare::shortfalls(simulation, groups);
    moves.into_iter().take(MOST_TRIALS).find(|candidate| {
        let before = simulation.moment();
        if let Some((group, index)) = candidate.replacement {
            simulation.imagine(groups[group].templates[index].slot("replacement".to_owned()));
        }
        let slots: Vec<usize> = candidate.leaving.iter().map(|own| own.slot).collect();
        let fits = can_empty(simulation, groups, &slots, &shortfalls);
        simulation.rewind(before);
        fits
    })
}

pub fn keeps_minimums(
    groups: &[ScalingGroup<'_>],
    leaving: &[Candidate<'_>],
    replacement: Option<(usize, usize)>,
) -> bool {
    groups.iter().enumerate().all(|(index, group)| {
        let lost = leaving.iter().filter(|own| own.group == index).count();
        let gained = usize::from(replacement.is_some_and(|(supplier, _)| supplier == index));
        group.next.target as usize + gained >= group.bounds.min as usize + lost
    })
}
