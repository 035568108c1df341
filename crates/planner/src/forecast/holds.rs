//! Which changes would wait for a pod or a Node that asks not to be disrupted.

use std::collections::BTreeMap;

use super::change::Change;
use crate::{Pod, Snapshot, Workload, machine};

/// `pods` are those of the cluster in that namespace, by their Node's name.
pub fn note_holds(
    snapshot: &Snapshot,
    namespace: &str,
    pods: &BTreeMap<String, Vec<Pod>>,
    changes: &mut [Change],
) {
    let Some(scope) = snapshot.scopes.get(namespace) else { return };
    let Workload::Seen(nodes) = &scope.workload else { return };
    let hold = |machine: &String| {
        let name = scope.machines.get(machine)?.node_name()?;
        let running = || pods.get(name).into_iter().flatten().filter(|pod| pod.deadline.is_none());
        machine::node_hold(name, nodes.get(name)?).or_else(|| running().find_map(machine::pod_hold))
    };
    for change in changes.iter_mut().filter(|change| change.namespace == namespace) {
        if change.drains() && change.held.is_none() {
            change.held = change.machine.as_ref().and_then(hold).map(|hold| hold.to_string());
        }
    }
}
