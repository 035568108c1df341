//! Whether a running Machine is doing its job.

use jiff::Timestamp;
use stockman_api::{Condition, Digest, Instance, Phase, agent::Health, slices};

use super::{lifecycle::Lifecycle, link_node};
use crate::{
    Heard, ManagedNodeFields, Node, NodeHealth, Outcome, Task, Waiting,
    facts::{agent_health, is_ready_since},
    objects::Managed,
    resource_class,
};

const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";

impl Lifecycle<'_, '_> {
    /// A control-plane machine has no Node, so this goes by its agent, which watches the API
    /// server.
    pub(super) fn control_plane_readiness(&mut self, booted: Timestamp) -> Outcome {
        match agent_health(self.pass, self.machine, booted) {
            Some(Health::Healthy) => {
                self.status.phase = Some(Phase::Running);
                Ok(())
            }
            Some(Health::Failing(cause)) => Err(Waiting::ComponentFailing(cause.clone())),
            None if self.pass.now.duration_since(booted) > Heard::SILENCE => {
                Err(Waiting::AgentSilent)
            }
            Some(Health::Starting) | None => Err(Waiting::ControlPlaneStarting),
        }
    }

    /// Publishes the ResourceSlices of a simulated machine, which has no agent to do so.
    fn publish_devices(&mut self, node: &Node) -> Outcome {
        let devices = &self.resolved_spec.machine_type.devices;
        if devices.is_empty() || !self.pass.cluster.is_some_and(resource_class::serves_devices) {
            return Ok(());
        }
        let name = self.node_name();
        let uid = self.machine.uid_str();
        let marks = resource_class::marks(self.pass.scope, &name, &node.shape.labels);
        let source = Digest::of_json(&(&node.uid, &marks));
        if self.pass.scope.kept.get(uid).is_some_and(|(kept, _)| *kept == source) {
            return Ok(());
        }
        let wanted = slices(devices.iter(), &name, &node.uid, &marks);
        let task = Task::Keep { uid: uid.to_owned(), source, wanted, unwanted: Vec::new() };
        match self.pass.wait_for(task, "publish its devices", Waiting::Publishing) {
            Waiting::Publishing if self.status.conditions.holds(Condition::READY) => Ok(()),
            waiting => Err(waiting),
        }
    }

    pub(super) fn worker_readiness(&mut self, instance: &Instance, booted: Timestamp) -> Outcome {
        let joining = match agent_health(self.pass, self.machine, booted) {
            Some(Health::Failing(cause)) => Waiting::ComponentFailing(cause.clone()),
            _ => Waiting::Joining,
        };
        let node = match self.node() {
            Err(_) if self.machine.node_name().is_none() => return Err(joining),
            seen => seen?,
        };
        if self.resolved_spec.simulated && !node.is_some_and(|node| is_ready_since(node, booted)) {
            let task = Task::RegisterSimulatedNode {
                instance: instance.clone(),
                resolved_spec: self.resolved_spec.clone().into_owned(),
                shape: link_node::wanted_node_fields(
                    self.machine,
                    Some(&self.resolved_spec),
                    &ManagedNodeFields::default(),
                ),
            };
            return Err(self.pass.wait_for(task, "register the simulated node", joining));
        }
        let Some(node) = node else { return Err(joining) };
        if !self.link(node)
            && !self
                .machine
                .status
                .as_ref()
                .is_some_and(|status| status.conditions.holds(Condition::READY))
        {
            return Err(joining);
        }
        if self.resolved_spec.simulated {
            self.publish_devices(node)?;
        }
        let own_network = self.pass.cluster.is_some_and(|cluster| !cluster.has_built_in_network());
        // No pod is placed on the Node until this taint has gone, a moment after it turns Ready.
        let barred = node.shape.taints.iter().any(|taint| taint.key == NOT_READY_TAINT);
        match &node.health {
            NodeHealth::Ready { .. } if barred => Err(joining),
            NodeHealth::Ready { .. } if is_ready_since(node, booted) => Ok(()),
            NodeHealth::Ready { .. } => Err(joining),
            _ if joining != Waiting::Joining => Err(joining),
            health if health.lacks_pod_network() => {
                Err(if own_network { Waiting::NoPodNetwork } else { joining })
            }
            NodeHealth::NotReady(cause) => Err(Waiting::NodeNotReady(cause.clone())),
            NodeHealth::Unreachable => {
                Err(Waiting::NodeNotReady("its kubelet is silent".to_owned()))
            }
        }
    }
}
