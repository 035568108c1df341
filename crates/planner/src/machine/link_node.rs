//! Ties a Machine to its Node, and keeps the Node's labels, annotations and taints as asked.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;
use stockman_api::{Machine, NodeKeys, Phase, ResolvedSpec, StringMap, Taint, keys};

use super::lifecycle::Lifecycle;
use crate::{ManagedNodeFields, Node, Subject, Task, TaskKind, Waiting, pass::Pass};

/// Returns the taints that a Node registers with. They keep pods off it until it has been linked,
/// so a Machine whose Node has not been seen has no pods to lose.
pub fn first_taints(resolved_spec: Option<&ResolvedSpec>) -> Vec<Taint> {
    let joining = Taint {
        key: keys::JOINING_TAINT.to_owned(),
        value: None,
        effect: "NoSchedule".to_owned(),
        time_added: None,
    };
    let of_pool = resolved_spec.into_iter().flat_map(|resolved| resolved.startup_taints.clone());
    [joining].into_iter().chain(of_pool).collect()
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
        let to = (!wanted.is_met_by(&node.shape)).then(|| wanted.put_on(&node.shape));
        let node_keys = wanted.keys_to_record(&node.shape, self.may_miss_an_update());
        // A key that reached the Node and not the record would never be taken off again.
        let is_recorded = node_keys == self.resolved_spec.node_keys;
        if !is_recorded {
            self.resolved_spec.to_mut().node_keys = node_keys;
            self.status.provider_status = Some(self.resolved_spec.clone().into_owned().into());
        }
        // Drains and the guard of volumes go by the stored link, so no pod may come before it.
        let is_linked = self.machine.node_name().is_some();
        to.is_none_or(|to| is_linked && is_recorded && self.update_node(node, to))
    }

    /// Returns true if the Node may have been updated, though it does not show that yet. A failed
    /// update counts, since only its reply may have been lost. The watch has caught up by the time
    /// that the failure is forgotten.
    pub(super) fn may_miss_an_update(&self) -> bool {
        let subject = Subject::Machine(self.machine.machine_uid().clone());
        self.pass.scope.attempts.get(&subject).is_some_and(|attempt| {
            attempt.step == TaskKind::UpdateNode && (attempt.running || attempt.failure.is_some())
        })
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

/// Says why the Machine's Node cannot be updated, if that keeps failing.
pub fn failed_update(pass: &Pass<'_>, machine: &Machine) -> Option<Waiting> {
    let attempt = pass.scope.attempts.get(&Subject::Machine(machine.machine_uid().clone()))?;
    let failure = attempt.failure.as_ref().filter(|_| attempt.step == TaskKind::UpdateNode)?;
    let fault = failure.is_lasting().then(|| failure.fault.clone())?;
    Some(Waiting::StepFailed { step: "update the node", fault })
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
    /// Stockman's own annotations.
    notes: Vec<(&'static str, String)>,
    machine: &'a Machine,
    /// What Stockman set before, and is no longer asked for. Another controller's Machine has no
    /// record of that, so nothing is taken off its Node, as in OpenShift.
    dropped: NodeKeys,
}

fn matching(keys: &[String], condition: impl Fn(&str) -> bool) -> Vec<String> {
    keys.iter().filter(|key| condition(key)).cloned().collect()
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
        // A Node whose own host name was overwritten gets that back.
        let recorded = resolved_spec.and_then(|resolved| resolved.node_keys.as_deref());
        if recorded
            .is_some_and(|before| before.labels.iter().any(|key| key == keys::HOSTNAME_LABEL))
        {
            labels.extend(machine.node_name().map(|name| (keys::HOSTNAME_LABEL, name)));
        }
        let taints = &machine.spec.taints;
        let mut notes = vec![(keys::NODE_MACHINE, machine.id().to_string())];
        if resolved_spec.is_some_and(ResolvedSpec::runs_programs)
            && let Some(address) = machine.internal_address()
        {
            notes.push((keys::NODE_ADDRESS, address.to_string()));
        }
        let mut dropped = NodeKeys::default();
        if let Some(before) = recorded {
            let is_dropped =
                |key: &str| !labels.contains_key(key) && !keys::KUBELET_LABELS.contains(&key);
            dropped = NodeKeys {
                labels: matching(&before.labels, is_dropped),
                annotations: matching(&before.annotations, |key| !annotations.contains_key(key)),
                taints: matching(&before.taints, |id| taints.iter().all(|taint| taint.id() != id)),
            };
        }
        Self { labels, annotations, taints, notes, machine, dropped }
    }

    /// The dropped keys that the Node still has.
    fn left_on(&self, shape: &ManagedNodeFields) -> NodeKeys {
        let NodeKeys { annotations, labels, taints } = &self.dropped;
        NodeKeys {
            labels: matching(labels, |key| shape.labels.contains_key(key)),
            annotations: matching(annotations, |key| shape.annotations.contains_key(key)),
            taints: matching(taints, |id| shape.taints.iter().any(|taint| taint.id() == id)),
        }
    }

    /// The keys that the Machine asks for, and those that have yet to be taken off its Node.
    fn keys_to_record(&self, shape: &ManagedNodeFields, may_lag: bool) -> Option<Box<NodeKeys>> {
        let mut record = if may_lag { self.dropped.clone() } else { self.left_on(shape) };
        if let Some(asked) = &self.machine.spec.metadata {
            record.labels.extend(asked.labels.keys().cloned());
            record.annotations.extend(asked.annotations.keys().cloned());
        }
        // The record stays for as long as the Node has a host name that is not its own.
        let own_name = self.labels.get(keys::HOSTNAME_LABEL).copied();
        let shown_name = shape.labels.get(keys::HOSTNAME_LABEL).map(String::as_str);
        let is_listed = record.labels.iter().any(|key| key == keys::HOSTNAME_LABEL);
        if own_name.is_some() && own_name != shown_name && !is_listed {
            record.labels.push(keys::HOSTNAME_LABEL.to_owned());
        }
        record.taints.extend(self.taints.iter().map(Taint::id));
        (record != NodeKeys::default()).then(|| Box::new(record))
    }

    fn all_annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        let notes = self.notes.iter().map(|(key, value)| (*key, value.as_str()));
        self.annotations.iter().map(|(key, value)| (*key, *value)).chain(notes)
    }

    /// Returns true if the Node needs no change. That is the usual case, so this copies nothing.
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
            && self.left_on(shape) == NodeKeys::default()
            && shape.taints.iter().all(|taint| taint.key != keys::JOINING_TAINT)
    }

    /// What Stockman set before is replaced by what it wants now. What others set stays.
    fn put_on(&self, current: &ManagedNodeFields) -> ManagedNodeFields {
        let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
        let mut shape = current.clone();
        shape.labels.retain(|key, _| !self.dropped.labels.contains(key));
        shape.labels.extend(self.labels.iter().map(|(key, value)| owned((key, value))));
        shape.annotations.retain(|key, _| !self.dropped.annotations.contains(key));
        shape.annotations.extend(self.all_annotations().map(owned));
        shape.taints.retain(|taint| {
            taint.key != keys::JOINING_TAINT && !self.dropped.taints.contains(&taint.id())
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
    use stockman_api::Fault;

    use super::*;
    use crate::{Attempt, Failure, fixtures::*};

    #[test]
    fn no_pod_is_let_onto_a_node_before_its_link_is_stored() {
        let mut fleet = Fleet::new();
        fleet.add_running(worker(
            "w",
            3,
            json!({ "status": { "phase": "Provisioned", "nodeRef": null } }),
        ));
        fleet.add_node("w").shape.taints = first_taints(None);
        let plan = fleet.plan(NAMESPACE);
        assert!(!steps(&plan).contains(&TaskKind::UpdateNode));

        fleet.add(written(&plan, "w").unwrap().clone());
        let untaints =
            |task: &Task| matches!(task, Task::UpdateNode { to, .. } if to.taints.is_empty());
        assert!(fleet.plan(NAMESPACE).tasks.iter().any(untaints));
    }

    /// The labels and taints that the next pass gives Node `w`, if it changes any.
    fn update(fleet: &Fleet) -> Option<(Vec<String>, Vec<String>)> {
        fleet.plan(NAMESPACE).tasks.into_iter().find_map(|task| match task {
            Task::UpdateNode { to, .. } => {
                let labels = to.labels.into_keys().filter(|key| !key.contains('/'));
                Some((labels.collect(), to.taints.iter().map(Taint::id).collect()))
            }
            _ => None,
        })
    }

    #[test]
    fn only_what_the_machine_has_on_record_is_taken_off_its_node() {
        let taint = |key: &str| json!({ "key": key, "effect": "NoSchedule" });
        let asked =
            json!({ "metadata": { "labels": { "pools": "" } }, "taints": [taint("pools")] });
        let mut fleet = Fleet::new();
        let machine = worker("w", 3, json!({ "spec": asked }));
        let mut shape = wanted_node_fields(&machine, machine.resolved_spec(), &Default::default());
        shape.labels.insert("admins".to_owned(), String::new());
        shape.taints.push(parse(taint("admins")));
        // The worker lists its administrator's keys where earlier releases kept their record.
        let forged = json!({ "labels": ["admins"], "taints": ["admins:NoSchedule"] });
        shape.annotations.insert("stockman.dev/managed".to_owned(), forged.to_string());
        fleet.add_running(machine);
        fleet.add_node("w").shape = shape;
        assert_eq!(update(&fleet), None);

        let recorded = written(&fleet.plan(NAMESPACE), "w").unwrap().clone();
        let asks_nothing = json!({ "spec": { "metadata": null, "taints": [] } });
        fleet.add(patched::<Machine>(recorded, asks_nothing));
        let kept = (vec!["admins".to_owned()], vec!["admins:NoSchedule".to_owned()]);
        assert_eq!(update(&fleet), Some(kept));
    }

    fn tainted_worker() -> Machine {
        worker("w", 3, json!({ "spec": { "taints": [{ "key": "gpu", "effect": "NoSchedule" }] } }))
    }

    #[test]
    fn a_key_is_on_record_before_it_is_put_on_the_node() {
        let mut fleet = Fleet::new();
        fleet.add_running(tainted_worker());
        assert_eq!(update(&fleet), None);

        fleet.add(written(&fleet.plan(NAMESPACE), "w").unwrap().clone());
        assert_eq!(update(&fleet), Some((vec![], vec!["gpu:NoSchedule".to_owned()])));
    }

    #[test]
    fn a_dropped_key_stays_on_record_while_an_update_may_yet_show() {
        let failure = Failure { fault: Fault::transient("no reply"), at: now(), count: 1 };
        for (running, failure, stays) in
            [(true, None, true), (false, Some(failure), true), (false, None, false)]
        {
            let mut fleet = Fleet::new();
            fleet.add_running(tainted_worker());
            let recorded = written(&fleet.plan(NAMESPACE), "w").unwrap().clone();
            let undone: Machine = patched(recorded, json!({ "spec": { "taints": [] } }));
            fleet.add(undone.clone());
            let attempt = Attempt { step: TaskKind::UpdateNode, running, failure };
            fleet.scope().attempts.insert(Subject::Machine("w-uid".into()), attempt);
            let plan = fleet.plan(NAMESPACE);
            let stored = written(&plan, "w").unwrap_or(&undone).resolved_spec().unwrap();
            assert_eq!(stored.node_keys.is_some(), stays);
        }
    }

    #[test]
    fn a_worker_that_claims_another_servers_id_or_address_is_not_linked_to_its_machine() {
        let mut fleet = Fleet::new();
        fleet.add_running(worker("w", 3, json!({})));
        let spec =
            json!({ "providerID": "other://1", "providerSpec": { "value": { "kind": "Other" } } });
        let addresses = json!([{ "type": "InternalIP", "address": "10.0.1.9" }]);
        let mut theirs: Machine = parse(
            json!({ "metadata": metadata("theirs"), "spec": spec, "status": { "addresses": addresses } }),
        );
        theirs.metadata.finalizers = None;
        fleet.add(theirs);
        let linked = |fleet: &Fleet| {
            written(&fleet.plan(NAMESPACE), "theirs")
                .and_then(|machine| machine.node_name().map(str::to_owned))
        };
        let node = fleet.add_node("w");
        node.provider_id = Some("other://1".into());
        node.address = Some("10.0.1.9".to_owned());
        assert_eq!(linked(&fleet), None);
        fleet.add_node("genuine").provider_id = Some("other://1".into());
        assert_eq!(linked(&fleet).as_deref(), Some("genuine"));
    }
}
