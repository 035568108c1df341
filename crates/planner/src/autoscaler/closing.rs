//! A Node that is about to be given up first takes no more pods, and is then looked at again.
//!
//! A deletion cannot be called off. Without this, a pod that may not be evicted could land on the
//! Node between the autoscaler's choice and the drain's cordon.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use stockman_api::{Machine, Taint, keys};

use crate::{Node, Task, machine, objects::Managed, pass::Pass};

/// The scheduler may still bind a pod that it had placed just before it saw the taint.
const LAST_BINDINGS: SignedDuration = SignedDuration::from_secs(2);

pub fn is_closing_taint(taint: &Taint) -> bool {
    taint.key == keys::CLOSING_TAINT
}

fn is_closed(node: &Node) -> bool {
    node.shape.taints.iter().any(is_closing_taint)
}

/// Puts the taint on the Nodes that a stored status names, and takes it off any other.
pub fn keep_taints(pass: &mut Pass<'_>) {
    let Ok(nodes) = pass.nodes() else { return };
    let scope = pass.scope;
    let of_sets = scope.sets.values().filter_map(|set| set.status.as_ref()?.autoscaling.as_ref());
    let scalings = scope.pools.values().filter_map(|pool| pool.scaling()).chain(of_sets);
    let chosen: BTreeSet<&String> =
        scalings.flat_map(|scaling| scaling.closing.keys().chain(&scaling.leaving)).collect();
    if chosen.is_empty() && !nodes.values().any(is_closed) {
        return;
    }
    for (machine_name, machine) in
        scope.machines.iter().filter(|(_, machine)| !machine.is_deleting())
    {
        let Some((name, node)) =
            machine.node_name().and_then(|name| Some((name, nodes.get(name)?)))
        else {
            continue;
        };
        if is_closed(node) != chosen.contains(machine_name) {
            let mut wanted = node.shape.clone();
            wanted.taints.retain(|taint| !is_closing_taint(taint));
            if !is_closed(node) {
                let (key, effect) = (keys::CLOSING_TAINT.to_owned(), "NoSchedule".to_owned());
                wanted.taints.push(Taint { key, value: None, effect, time_added: None });
            }
            machine::update_node(pass, machine, name, node, wanted);
        }
    }
}

/// Returns true once the watch, which the autoscaler judges by, is known to have every pod that
/// reached the Node before it was closed.
pub fn has_seen_its_last_pod(pass: &mut Pass<'_>, machine: &Machine, since: Timestamp) -> bool {
    pass.plan.look_again = true;
    let name = machine.node_name().unwrap_or_default();
    let node = pass.nodes().ok().and_then(|nodes| nodes.get(name));
    let is_settled = |at: Timestamp| at.duration_since(since).abs() >= LAST_BINDINGS;
    let Some(demand) = pass.scope.demand.as_ref() else { return false };
    if !node.is_some_and(is_closed) || !is_settled(pass.now) {
        return false;
    }
    // Closing a Node drops its listing, so this one was made afterwards.
    let listing = pass.scope.pods.get(machine.machine_uid());
    let is_complete = listing.is_some_and(|listing| {
        let mut running =
            listing.pods.iter().filter(|pod| pod.deadline.is_none() && !pod.has_ended);
        running.all(|pod| {
            demand.pods.get(&pod.title()).is_some_and(|known| known.node.as_deref() == Some(name))
        })
    });
    if !is_complete
        && listing.is_none_or(|listing| pass.now.duration_since(listing.at).abs() >= LAST_BINDINGS)
    {
        pass.start(Task::ListPods { machine: machine.id() });
    }
    is_complete
}
