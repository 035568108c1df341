//! Empties a leaving Node by eviction, so that every PodDisruptionBudget holds.

use jiff::SignedDuration;
use kube::ResourceExt;
use stockman_api::{Machine, Period, keys};

use super::{lifecycle::Lifecycle, link_node::update_node};
use crate::{ManagedNodeFields, Node, NodeHealth, Outcome, Pod, Task, Waiting, pass::Pass};

/// How often the pods of a draining Node are listed.
const RELIST: SignedDuration = SignedDuration::from_millis(400);
/// When more Nodes than this are draining, each is listed less often, to spare the API server.
const LISTED_AT_ONCE: usize = 32;

impl Lifecycle<'_, '_> {
    pub(super) fn drain(&mut self, node: &Node) -> Outcome {
        let name = self.node_name();
        drain(self.pass, self.machine, &name, node)
    }
}

/// Returns how long the Machine's drain may take, or `None` if there is no limit.
pub fn drain_limit(machine: &Machine) -> Result<Option<SignedDuration>, Waiting> {
    let Some(limit) = machine.annotations().get(keys::DRAIN_TIMEOUT) else { return Ok(None) };
    let limit = Period(limit.clone()).length(&format!("annotation {}", keys::DRAIN_TIMEOUT))?;
    Ok(Some(limit).filter(|limit| !limit.is_zero()))
}

pub fn drain(pass: &mut Pass<'_>, machine: &Machine, name: &str, node: &Node) -> Outcome {
    // Only a listing made after the cordon can show that the Node is empty for good.
    if !update_node(
        pass,
        machine,
        name,
        node,
        ManagedNodeFields { cordoned: true, ..node.shape.clone() },
    ) {
        return Err(Waiting::Draining);
    }
    let now = pass.now;
    let listing = pass.scope.pods.get(machine.machine_uid());
    // A dead kubelet never confirms that its pods have ended.
    let abandoned = |pod: &Pod| {
        node.health == NodeHealth::Unreachable && pod.deadline.is_some_and(|end| now > end)
    };
    let remaining: Vec<&Pod> = (listing.iter().flat_map(|listing| &listing.pods))
        .filter(|pod| !pod.belongs_to_node && !abandoned(pod))
        .collect();
    if let Some(listing) = listing.filter(|_| remaining.is_empty()) {
        // The Node's own pods keep their volumes, and a silent Node lets go of none.
        let kept: usize = listing.pods.iter().map(|pod| pod.claims).sum();
        let detached = node.attached_volumes <= kept || node.health == NodeHealth::Unreachable;
        return if detached { Ok(()) } else { Err(Waiting::VolumesAttached) };
    }

    let mut waits = Vec::new();
    for pod in remaining.into_iter().filter(|pod| pod.deadline.is_none()) {
        if let Some(fault) = pass.start(Task::Evict(pod.clone())) {
            let pod = format!("{}/{}", pod.namespace, pod.name);
            waits.push(Waiting::EvictionRefused { pod, cause: fault.message.clone() });
        }
    }
    let turns = pass.scope.pods.len().div_ceil(LISTED_AT_ONCE);
    let every = RELIST.saturating_mul(turns.try_into().unwrap_or(i32::MAX));
    if listing.is_none_or(|listing| now.duration_since(listing.at).abs() >= every) {
        let list = Task::ListPods { machine: machine.id() };
        waits.push(pass.wait_for(list, "list the node's pods", Waiting::Draining));
    }
    Waiting::most_telling(waits).and(Err(Waiting::Draining))
}
