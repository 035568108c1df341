//! The scheduling simulation that the autoscaler decides by.

use std::collections::{BTreeMap, BTreeSet};

use super::closing::is_closing_taint;
use crate::{
    NodeHealth, machine::Progress, objects::Managed, pass::Pass, resource_class,
    scheduling::SchedulingSimulation,
};

/// The cluster as it will be once every machine that was ordered has come.
pub struct Survey<'a> {
    pub simulation: SchedulingSimulation<'a>,
    /// The slot of each real Node, by name. The slots after these are for nodes that are yet to
    /// come.
    pub nodes: BTreeMap<&'a str, usize>,
    /// The slots that pending pods are counted on.
    pub awaited: BTreeSet<usize>,
}

impl<'a> Survey<'a> {
    /// Holds only the real Nodes at first. Returns `None` while the cluster is out of sight.
    pub fn new(pass: &Pass<'a>, progress: &Progress) -> Option<Self> {
        let demand = pass.scope.demand.as_ref()?;
        let nodes = pass.nodes().ok()?;
        let mut simulation = SchedulingSimulation::new(
            demand,
            nodes,
            resource_class::suitable_nodes(pass.scope).collect(),
        );
        let places: BTreeMap<&str, usize> = nodes.keys().map(String::as_str).zip(0..).collect();
        for (slot, node) in simulation.slots.iter_mut().zip(nodes.values()) {
            // A Node that is only closing opens again for a pod that needs it.
            if slot.taints.iter().any(is_closing_taint) {
                slot.taints.to_mut().retain(|taint| !is_closing_taint(taint));
            }
            slot.is_closed |= !matches!(node.health, NodeHealth::Ready { .. });
        }
        for machine in pass
            .scope
            .machines
            .values()
            .filter(|machine| machine.is_deleting() || progress.is_dismissed(machine))
        {
            if let Some(at) = machine.node_name().and_then(|name| places.get(name)) {
                simulation.slots[*at].is_closed = true;
            }
        }
        Some(Self { simulation, nodes: places, awaited: BTreeSet::new() })
    }
}
