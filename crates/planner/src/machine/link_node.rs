//! Ties a Machine to its Node, and keeps the Node's labels, annotations and taints as asked.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ObjectReference;
use serde_json::{Value, json};
use stockman_api::{Admission, Machine, Phase, StringMap, Taint, keys};

use super::Life;
use crate::{Node, NodeShape, Task, Waiting, objects::string_map, pass::Pass};

const JOINING_TAINT: &str = "stockman.dev/joining";

/// What a Node registers with. No pod is placed on it until it has been linked, so a Machine whose
/// Node has not been seen has none to lose.
pub fn first_taints() -> Vec<Taint> {
    vec![Taint {
        key: JOINING_TAINT.to_owned(),
        value: None,
        effect: "NoSchedule".to_owned(),
        time_added: None,
    }]
}

impl<'a> Life<'a, '_> {
    /// A kubelet's certificate lets it register under its Machine's name and no other.
    /// A Node of that name with another provider ID is some other server's.
    pub(super) fn node(&self) -> Result<Option<&'a Node>, Waiting> {
        let (nodes, instances) = (self.pass.nodes()?, self.instances()?);
        let ids = instances.iter().map(|instance| &instance.provider_id);
        let mut ids = ids.chain(&self.machine.spec.provider_id);
        let own = |node: &&Node| ids.any(|id| Some(id) == node.provider_id.as_ref());
        Ok(nodes.get(&self.node_name()).filter(own))
    }

    /// False while the Node does not look as it should yet.
    pub(super) fn link(&mut self, node: &Node) -> bool {
        self.status.phase = Some(Phase::Running);
        self.status.node_ref = Some(reference(self.node_name(), node));
        self.reshape(node, shape(self.machine, Some(&self.admission), &node.shape))
    }

    pub(super) fn reshape(&mut self, node: &Node, to: NodeShape) -> bool {
        reshape(self.pass, self.machine, &self.node_name(), node, to)
    }
}

pub fn reference(name: String, node: &Node) -> ObjectReference {
    let (kind, uid) = (Some("Node".to_owned()), Some(node.uid.clone()));
    ObjectReference { kind, name: Some(name), uid, ..ObjectReference::default() }
}

/// True when the Node has that shape already.
pub fn reshape(
    pass: &mut Pass<'_>,
    machine: &Machine,
    name: &str,
    node: &Node,
    to: NodeShape,
) -> bool {
    let done = node.shape == to;
    if !done {
        pass.start(Task::UpdateNode {
            machine: machine.id(),
            node: name.to_owned(),
            resource_version: node.resource_version.clone(),
            from: node.shape.clone(),
            to,
        });
    }
    done
}

/// What Stockman set before is replaced by what it wants now. What others set stays.
pub fn shape(machine: &Machine, admission: Option<&Admission>, current: &NodeShape) -> NodeShape {
    let asked = machine.spec.metadata.clone().unwrap_or_default();
    // An adopted Node has these from its cloud.
    let admission = admission.filter(|admission| admission.adopted_node.is_none());
    let mut labels = admission.map_or_else(StringMap::new, |admission| {
        string_map([
            ("topology.kubernetes.io/region", admission.region.as_ref().unwrap_or(&admission.site)),
            ("topology.kubernetes.io/zone", &admission.zone),
            ("node.kubernetes.io/instance-type", &admission.machine_type.name),
        ])
    });
    labels.extend(asked.labels);
    let taints = &machine.spec.taints;

    let record = current.annotations.get(keys::NODE_MANAGED);
    let before: Value = record.and_then(|text| text.parse().ok()).unwrap_or_default();
    let set_before = |part: &str| -> BTreeSet<&str> {
        before[part].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
    };
    let keys_of = |map: &StringMap| map.keys().cloned().collect::<Vec<_>>();
    let taint_ids: Vec<String> = taints.iter().map(Taint::id).collect();
    let record = json!({
        "annotations": keys_of(&asked.annotations),
        "labels": keys_of(&labels),
        "taints": taint_ids,
    });

    let mut shape = current.clone();
    let (old_labels, old_annotations, old_taints) =
        (set_before("labels"), set_before("annotations"), set_before("taints"));
    shape.labels.retain(|key, _| !old_labels.contains(key.as_str()));
    shape.labels.extend(labels);
    shape.annotations.retain(|key, _| !old_annotations.contains(key.as_str()));
    shape.annotations.extend(asked.annotations);
    shape.annotations.insert(keys::NODE_MACHINE.to_owned(), machine.id().to_string());
    shape.annotations.insert(keys::NODE_MANAGED.to_owned(), record.to_string());
    shape.taints.retain(|taint| {
        taint_ids.contains(&taint.id()) || !old_taints.contains(taint.id().as_str())
    });
    shape.taints.retain(|taint| taint.key != JOINING_TAINT);
    for taint in taints {
        let value = taint.value.clone().filter(|value| !value.is_empty());
        match shape.taints.iter_mut().find(|present| present.id() == taint.id()) {
            Some(present) => present.value = value,
            None => shape.taints.push(Taint { value, ..taint.clone() }),
        }
    }
    shape
}
