//! `autoscaling.spare`: room that a pool keeps free for new pods.
//!
//! The room is added up over the pool's nodes. The scheduler spreads pods over all of them, so a rule
//! that wanted whole nodes empty would add and remove machines for ever.

use stockman_api::keys;

use super::{group::ScalingGroup, survey::Survey};
use crate::scheduling::SchedulingSimulation;

const RESOURCES: [&str; 3] = ["cpu", "memory", "pods"];
/// A real Node differs a little from the next one, and that must not order a machine.
const TOLERANCE: f64 = 0.01;

/// How many machines' worth of room the pool is short of, in whichever resource is scarcest.
pub fn shortfall(simulation: &mut SchedulingSimulation<'_>, group: &ScalingGroup<'_>) -> f64 {
    let Some(template) = group.templates.first().filter(|_| group.bounds.spare > 0) else {
        return 0.0;
    };
    // A new node has its DaemonSets' pods, and only the rest of it is room.
    let before = simulation.moment();
    let new = simulation.imagine(template.slot("spare".to_owned()));
    let of_one = RESOURCES.map(|name| simulation.slots[new].free(name));
    simulation.rewind(before);

    let open = simulation
        .slots
        .iter()
        .filter(|slot| !slot.is_gone && slot.labels.get(keys::POOL_LABEL) == Some(&group.key.name));
    let lacking = RESOURCES.into_iter().zip(of_one).filter(|(_, amount)| *amount > 0).map(
        |(name, amount)| {
            let free: f64 = open.clone().map(|slot| slot.free(name).max(0) as f64).sum();
            f64::from(group.bounds.spare) - free / amount as f64
        },
    );
    (lacking.fold(0.0, f64::max) - TOLERANCE).max(0.0)
}

/// Returns true if no pool is shorter of room than it was `before`.
pub fn is_kept(
    simulation: &mut SchedulingSimulation<'_>,
    groups: &[ScalingGroup<'_>],
    before: &[f64],
) -> bool {
    groups.iter().zip(before).all(|(group, before)| shortfall(simulation, group) <= *before)
}

pub fn shortfalls(
    simulation: &mut SchedulingSimulation<'_>,
    groups: &[ScalingGroup<'_>],
) -> Vec<f64> {
    groups.iter().map(|group| shortfall(simulation, group)).collect()
}

/// A Node that is down or cordoned counts as room, since its repair or its owner brings it back.
pub fn order<'a>(survey: &mut Survey<'a>, groups: &mut [ScalingGroup<'a>]) {
    for group in groups {
        let lacking = shortfall(&mut survey.simulation, group).ceil() as u32;
        for _ in 0..lacking.min(group.bounds.max.saturating_sub(group.next.target)) {
            let usable = group.usable_templates().map(|(_, template)| template);
            let emptiest =
                usable.min_by_key(|own| group.layout.get(&own.zone).copied().unwrap_or(0));
            let Some(template) = emptiest else { break };
            let name = format!("new/{}", survey.simulation.slots.len());
            survey.simulation.imagine(template.slot(name));
            group.order(template.zone.clone());
        }
    }
}
