//! Ties a Machine to its Node, and keeps the Node's labels, annotations and taints as asked.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;
use serde::{Deserialize, Serialize};
use stockman_api::{Machine, Phase, ResolvedSpec, StringMap, Taint, keys};

use super::lifecycle::Lifecycle;
use crate::{ManagedNodeFields, Node, Task, Waiting, pass::Pass};

const JOINING_TAINT: &str = "stockman.dev/joining";

/// Returns the taints that a Node registers with. They keep pods off it until it has been linked,
/// so a Machine whose Node has not been seen has no pods to lose.
pub fn first_taints() -> Vec<Taint> {
    vec![Taint {
        key: JOINING_TAINT.to_owned(),
        value: None,
        effect: "NoSchedule".to_owned(),
        time_added: None,
    }]
}

impl<'a> Lifecycle<'a, '_> {
    /// A kubelet's certificate lets it register under its Machine's name and no other.
    /// A Node of that name with another provider ID is some other server's.
    pub(super) fn node(&self) -> Result<Option<&'a Node>, Waiting> {
        let nodes = self.pass.nodes()?;
        let instances = self.instances()?;
        let ids = instances.iter().map(|instance| &instance.provider_id);
        let mut ids = ids.chain(&self.machine.spec.provider_id);
        let is_its = |node: &&Node| ids.any(|id| Some(id) == node.provider_id.as_ref());
        Ok(nodes.get(&self.node_name()).filter(is_its))
    }

    /// Links the Machine to its Node. Returns false until the Node has the wanted labels and
    /// taints.
    pub(super) fn link(&mut self, node: &Node) -> bool {
        self.status.phase = Some(Phase::Running);
        self.status.node_ref = Some(reference(self.node_name(), node));
        let wanted = WantedNodeFields::new(self.machine, Some(&self.resolved_spec));
        // Drains and the guard of volumes go by the stored link, so no pod may come before it.
        let is_linked = self.machine.node_name().is_some();
        wanted.is_met_by(&node.shape)
            || is_linked && self.update_node(node, wanted.put_on(&node.shape))
    }

    pub(super) fn update_node(&mut self, node: &Node, to: ManagedNodeFields) -> bool {
        update_node(self.pass, self.machine, &self.node_name(), node, to)
    }
}

pub fn reference(name: String, node: &Node) -> ObjectReference {
    let kind = Some("Node".to_owned());
    let uid = Some(node.uid.clone());
    ObjectReference { kind, name: Some(name), uid, ..ObjectReference::default() }
}

/// Asks for the Node to be given those fields. Returns true if it has them already.
pub fn update_node(
    pass: &mut Pass<'_>,
    machine: &Machine,
    name: &str,
    node: &Node,
    to: ManagedNodeFields,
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

pub fn wanted_node_fields(
    machine: &Machine,
    resolved_spec: Option<&ResolvedSpec>,
    current: &ManagedNodeFields,
) -> ManagedNodeFields {
    WantedNodeFields::new(machine, resolved_spec).put_on(current)
}

struct WantedNodeFields<'a> {
    labels: BTreeMap<&'a str, &'a str>,
    annotations: BTreeMap<&'a str, &'a str>,
    taints: &'a [Taint],
    /// Stockman's own two annotations.
    notes: [(&'static str, String); 2],
}

/// What Stockman has set on a Node, so that it can take that off again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ManagedKeys<Text: Default> {
    annotations: Vec<Text>,
    labels: Vec<Text>,
    taints: Vec<String>,
}

fn value_of(taint: &Taint) -> Option<&String> {
    taint.value.as_ref().filter(|value| !value.is_empty())
}

impl<'a> WantedNodeFields<'a> {
    fn new(machine: &'a Machine, resolved_spec: Option<&'a ResolvedSpec>) -> Self {
        let mut labels = BTreeMap::new();
        let mut annotations = BTreeMap::new();
        // An adopted Node has these from its cloud.
        if let Some(resolved) =
            resolved_spec.filter(|resolved_spec| resolved_spec.adopted_node.is_none())
        {
            labels.extend([
                (
                    "topology.kubernetes.io/region",
                    resolved.region.as_deref().unwrap_or(&resolved.site),
                ),
                ("topology.kubernetes.io/zone", &resolved.zone),
                ("node.kubernetes.io/instance-type", &resolved.machine_type.name),
            ]);
        }
        let text = |(key, value): (&'a String, &'a String)| (key.as_str(), value.as_str());
        if let Some(asked) = &machine.spec.metadata {
            labels.extend(asked.labels.iter().map(text));
            annotations.extend(asked.annotations.iter().map(text));
        }
        let taints = &machine.spec.taints;
        let record = ManagedKeys {
            annotations: annotations.keys().copied().collect(),
            labels: labels.keys().copied().collect(),
            taints: taints.iter().map(Taint::id).collect(),
        };
        let notes = [
            (keys::NODE_MACHINE, machine.id().to_string()),
            (keys::NODE_MANAGED, serde_json::to_string(&record).unwrap_or_default()),
        ];
        Self { labels, annotations, taints, notes }
    }

    fn all_annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        let notes = self.notes.iter().map(|(key, value)| (*key, value.as_str()));
        self.annotations.iter().map(|(key, value)| (*key, *value)).chain(notes)
    }

    /// Returns true if the Node needs no change. That is the usual case, so this copies nothing. If
    /// the Node lists the same managed keys, nothing has to be removed from it either.
    fn is_met_by(&self, shape: &ManagedNodeFields) -> bool {
        let has = |map: &StringMap, key: &str, value: &str| {
            map.get(key).is_some_and(|present| present == value)
        };
        let has_taint = |taint: &Taint| {
            shape.taints.iter().any(|present| {
                present.id() == taint.id() && present.value.as_ref() == value_of(taint)
            })
        };
        self.labels.iter().all(|(key, value)| has(&shape.labels, key, value))
            && self.all_annotations().all(|(key, value)| has(&shape.annotations, key, value))
            && self.taints.iter().all(has_taint)
            && shape.taints.iter().all(|taint| taint.key != JOINING_TAINT)
    }

    /// What Stockman set before is replaced by what it wants now. What others set stays.
    fn put_on(&self, current: &ManagedNodeFields) -> ManagedNodeFields {
        let record = current.annotations.get(keys::NODE_MANAGED);
        let before: ManagedKeys<String> =
            record.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
        let mut shape = current.clone();
        shape.labels.retain(|key, _| !before.labels.contains(key));
        shape.labels.extend(self.labels.iter().map(|(key, value)| owned((key, value))));
        shape.annotations.retain(|key, _| !before.annotations.contains(key));
        shape.annotations.extend(self.all_annotations().map(owned));
        shape.taints.retain(|taint| {
            let is_wanted = self.taints.iter().any(|wanted| wanted.id() == taint.id());
            taint.key != JOINING_TAINT && (is_wanted || !before.taints.contains(&taint.id()))
        });
        for taint in self.taints {
            let value = value_of(taint).cloned();
            match shape.taints.iter_mut().find(|present| present.id() == taint.id()) {
                Some(present) => present.value = value,
                None => shape.taints.push(Taint { value, ..taint.clone() }),
            }
        }
        shape
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{TaskKind, fixtures::*};

    #[test]
    fn no_pod_is_let_onto_a_node_before_its_link_is_stored() {
        let mut fleet = Fleet::new();
        fleet.add_running(worker(
            "w",
            3,
            json!({ "status": { "phase": "Provisioned", "nodeRef": null } }),
        ));
        fleet.add_node("w").shape.taints = first_taints();
        let plan = fleet.plan(NAMESPACE);
        assert!(!steps(&plan).contains(&TaskKind::UpdateNode));

        fleet.add(written(&plan, "w").unwrap().clone());
        let untaints =
            |task: &Task| matches!(task, Task::UpdateNode { to, .. } if to.taints.is_empty());
        assert!(fleet.plan(NAMESPACE).tasks.iter().any(untaints));
    }
}
