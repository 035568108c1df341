//! A Machine of another controller's. Stockman only links it to its Node, as OpenShift does.

use stockman_api::{Kind, Machine};

use super::link_node::{reference, reshape, shape};
use crate::{Node, NodeHealth, Outcome, Verb, Waiting, objects::Managed, pass::Pass};

pub fn link(pass: &mut Pass<'_>, machine: &Machine) -> Outcome {
    let outcome = match find_node(pass, machine) {
        Some((name, node)) if !machine.is_deleting() => {
            let mut status = machine.status.clone().unwrap_or_default();
            status.node_ref = Some(reference(name.clone(), node));
            if machine.status.as_ref() != Some(&status) {
                pass.write(Verb::UpdateStatus, Machine { status: Some(status), ..machine.clone() });
            }
            reshape(pass, machine, name, node, shape(machine, None, &node.shape));
            if matches!(node.health, NodeHealth::Ready { .. }) {
                Ok(())
            } else {
                Err(Waiting::OutsideController)
            }
        }
        _ => Err(Waiting::OutsideController),
    };
    pass.plan
        .waiting
        .extend(outcome.clone().err().map(|waiting| (machine.key(Kind::Machine), waiting)));
    outcome
}

/// By provider ID, or else by address. Where two Nodes match, neither is taken.
pub fn find_node<'a>(pass: &Pass<'a>, machine: &Machine) -> Option<(&'a String, &'a Node)> {
    let nodes = pass.nodes().ok()?;
    let matching = |key: fn(&Node) -> &Option<String>, own: Option<String>| -> Vec<_> {
        nodes.iter().filter(|(_, node)| own.is_some() && *key(node) == own).collect()
    };
    let mut found = matching(|node| &node.provider_id, machine.spec.provider_id.clone());
    if found.is_empty() {
        found = matching(|node| &node.address, machine.internal_address().map(|a| a.to_string()));
    }
    found.pop().filter(|_| found.is_empty())
}
