//! Pods that should have fitted on a new Node, and do not. They order no more of that kind.
//!
//! A Node can differ from its template in ways that nothing here foresees: something in the cluster
//! taints it, or a device plugin never starts. Each further machine would turn out the same.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{Declined, keys, text};

use super::{group::ScalingGroup, survey::Survey};
use crate::{
    facts,
    pass::Pass,
    scheduling::{FailedPredicate, Pod, SchedulingSimulation, Slot},
};

/// It bounds the size of a status.
const MOST_FAMILIES: usize = 100;
/// Taints that say how a Node is doing, and not what kind of Node it is.
const PASSING_TAINTS: [&str; 2] = ["node.kubernetes.io/", "stockman.dev/"];

pub fn note<'a>(pass: &Pass<'a>, survey: &mut Survey<'a>, groups: &mut [ScalingGroup<'a>]) {
    let mut oldest: BTreeMap<&String, &'a Pod> = BTreeMap::new();
    for pod in survey.simulation.demand.pods.values().filter(|pod| pod.is_pending()) {
        let known = oldest.entry(&pod.family).or_insert(pod);
        if pod.created < known.created {
            *known = pod;
        }
    }
    for group in groups {
        let Some(digest) = group.templates.first().map(|template| template.digest()) else {
            continue;
        };
        group.next.declined.retain(|family, declined| {
            declined.of == digest
                && oldest.get(family).is_some_and(|pod| pod.created <= declined.at.0)
        });
        if oldest.is_empty() {
            continue;
        }
        let Some((made, expected, real)) = newest_node(pass, survey, group) else { continue };
        for pod in oldest.values().filter(|pod| pod.created <= made) {
            let declined = &mut group.next.declined;
            match fits(&mut survey.simulation, pod, &real) {
                Ok(()) => drop(declined.remove(&pod.family)),
                Err(cause)
                    if (declined.len() < MOST_FAMILIES || declined.contains_key(&pod.family))
                        && fits(&mut survey.simulation, pod, &expected).is_ok() =>
                {
                    let cause = text::bounded(cause.to_string());
                    let entry = Declined { of: digest.clone(), at: Time(made), cause };
                    declined.insert(pod.family.clone(), entry);
                }
                Err(_) => {}
            }
        }
    }
}

/// When the group's newest arrival was ordered, what was expected of it, and what it would be like
/// without its pods.
fn newest_node<'a>(
    pass: &Pass<'a>,
    survey: &Survey<'a>,
    group: &ScalingGroup<'a>,
) -> Option<(Timestamp, Slot<'a>, Slot<'a>)> {
    let arrived = group.members.iter().filter(|_| group.is_current).filter_map(|machine| {
        facts::ready_for(pass, machine)?;
        let slot = &survey.simulation.slots[*survey.nodes.get(machine.node_name()?)?];
        (!slot.is_gone).then_some((machine.creation_timestamp()?.0, machine, slot))
    });
    let (made, machine, slot) = arrived.max_by_key(|(made, ..)| *made)?;
    let expected = group.template_of(machine)?.slot("new".to_owned());
    let mut real = Slot {
        labels: slot.labels.clone(),
        taints: slot.taints.clone(),
        size: slot.size.clone(),
        devices: slot.devices.clone(),
        ..expected.clone()
    };
    real.labels.to_mut().insert(keys::HOSTNAME_LABEL.to_owned(), expected.name.clone());
    real.taints
        .to_mut()
        .retain(|taint| !PASSING_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix)));
    Some((made, expected, real))
}

fn fits<'a>(
    simulation: &mut SchedulingSimulation<'a>,
    pod: &'a Pod,
    slot: &Slot<'a>,
) -> Result<(), FailedPredicate> {
    let before = simulation.moment();
    let at = simulation.imagine(slot.clone());
    let verdict = simulation.fits(pod, at);
    simulation.rewind(before);
    verdict
}
