//! A Machine of another controller's. Stockman only links it to its Node, as OpenShift does.

use std::collections::HashMap;

use stockman_api::{Kind, Machine, ProviderId};

use super::link_node::{reference, update_node, wanted_node_fields};
use crate::{Node, NodeHealth, Outcome, Verb, Waiting, objects::Managed, pass::Pass};

pub fn link(pass: &mut Pass<'_>, machine: &Machine, nodes: &Nodes<'_>) -> Outcome {
    let outcome = match nodes.find(machine) {
        Some((name, node)) if !machine.is_deleting() => {
            let mut status = machine.status.clone().unwrap_or_default();
            status.observed_generation = machine.metadata.generation;
            status.node_ref = Some(reference(name.clone(), node));
            if machine.status.as_ref() != Some(&status) {
                pass.write(Verb::UpdateStatus, Machine { status: Some(status), ..machine.clone() });
            }
            update_node(pass, machine, name, node, wanted_node_fields(machine, None, &node.shape));
            if matches!(node.health, NodeHealth::Ready { .. }) {
                Ok(())
            } else {
                Err(Waiting::OutsideController)
            }
        }
        _ => Err(Waiting::OutsideController),
    };
    if let Err(waiting) = &outcome {
        pass.plan.waiting.insert(machine.key(Kind::Machine), waiting.clone());
    }
    outcome
}

/// Returns true if that Node is one of a machine that Stockman made. It is then no other Machine's,
/// whatever provider ID or address it claims.
pub fn is_own_worker(pass: &Pass<'_>, node: &str) -> bool {
    let resolved_spec = pass.scope.machines.get(node).and_then(Machine::resolved_spec);
    resolved_spec.is_some_and(|resolved_spec| resolved_spec.adopted_node.is_none())
}

/// `None` where two Nodes have the same key, since neither is then taken.
type Index<'a> = HashMap<&'a str, Option<(&'a String, &'a Node)>>;

pub struct Nodes<'a> {
    by_provider_id: Index<'a>,
    by_address: Index<'a>,
}

impl<'a> Nodes<'a> {
    pub fn new(pass: &Pass<'a>) -> Self {
        let index = |key: fn(&Node) -> Option<&str>| {
            let mut index = Index::new();
            for (name, node) in pass.nodes().into_iter().flatten() {
                if is_own_worker(pass, name) {
                    continue;
                }
                let Some(key) = key(node) else { continue };
                index.entry(key).and_modify(|found| *found = None).or_insert(Some((name, node)));
            }
            index
        };
        Self {
            by_provider_id: index(|node| node.provider_id.as_ref().map(ProviderId::as_str)),
            by_address: index(|node| node.address.as_deref()),
        }
    }

    fn find(&self, machine: &Machine) -> Option<(&'a String, &'a Node)> {
        let by_id =
            machine.spec.provider_id.as_ref().and_then(|id| self.by_provider_id.get(id.as_str()));
        *by_id.or_else(|| self.by_address.get(&*machine.internal_address()?.to_string()))?
    }
}
