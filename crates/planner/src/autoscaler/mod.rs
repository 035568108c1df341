//! Sizes the pools and MachineSets that have bounds, by their cluster's pods.
//!
//! It only moves their targets. Machines then come and go as they would for any change of size.

mod bounds;
mod group;
mod grow;
mod pending;
mod shape;
mod shrink;

use std::collections::{BTreeMap, BTreeSet};

use stockman_api::{ObjectKey, Scaling};

pub use bounds::report;
pub use group::{bounds_of, is_in_use};
pub use pending::explain_pod;

use crate::{
    NodeHealth, machine::Progress, objects::Managed, pass::Pass, resource_class,
    scheduling::SchedulingSimulation,
};
use group::Group;

/// The status that each autoscaled object should have next.
pub type Decisions = BTreeMap<ObjectKey, Scaling>;

pub fn plan(pass: &Pass<'_>, progress: &Progress) -> Decisions {
    let mut groups = group::all(pass);
    if let Some(mut survey) = Survey::new(pass, &mut groups, progress) {
        // A rise would cancel a fall that has not been carried out yet.
        if !groups.iter_mut().fold(false, |any, group| group.gives_up(pass, progress) | any) {
            grow::plan(&mut survey, &mut groups);
            shrink::plan(pass, &mut survey, &mut groups, progress);
        }
    }
    groups.into_iter().map(|group| (group.key, group.next)).collect()
}

/// The cluster as it will be once every machine that was ordered has come.
struct Survey<'a> {
    simulation: SchedulingSimulation<'a>,
    /// By name. The slots after these are imagined.
    nodes: BTreeMap<&'a str, usize>,
    /// The slots that pending pods are counted on.
    awaited: BTreeSet<usize>,
}

impl<'a> Survey<'a> {
    /// `None` while the cluster is out of sight, or nothing in it autoscales.
    fn new(pass: &Pass<'a>, groups: &mut [Group<'a>], progress: &Progress) -> Option<Self> {
        let (demand, nodes) =
            (pass.scope.demand.as_ref().filter(|_| !groups.is_empty())?, pass.nodes().ok()?);
        let mut simulation = SchedulingSimulation::new(
            demand,
            nodes,
            resource_class::suitable_nodes(pass.scope).collect(),
        );
        let places: BTreeMap<&str, usize> = nodes.keys().map(String::as_str).zip(0..).collect();
        for (slot, node) in simulation.slots.iter_mut().zip(nodes.values()) {
            slot.is_closed |= !matches!(node.health, NodeHealth::Ready { .. });
        }
        for machine in pass
            .scope
            .machines
            .values()
            .filter(|own| own.is_deleting() || progress.is_dismissed(own))
        {
            machine
                .node_name()
                .and_then(|name| places.get(name))
                .into_iter()
                .for_each(|at| simulation.slots[*at].is_closed = true);
        }
        let mut survey = Self { simulation, nodes: places, awaited: BTreeSet::new() };
        groups.iter_mut().for_each(|group| group.enter(pass, &mut survey, progress));
        Some(survey)
    }
}
