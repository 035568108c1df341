//! Whether a running Machine is doing its job.

use jiff::{SignedDuration, Timestamp};
use stockman_api::{Condition, Phase, agent::Health};

use super::{lifecycle::Lifecycle, link_node::failed_update};
use crate::{
    Heard, Node, NodeHealth, Outcome, Waiting,
    facts::{agent_health, is_ready_since},
};

/// A kubelet with `--cloud-provider=external` registers with it, and a cloud controller removes it.
const UNINITIALISED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
/// A Node takes no new pod while one of these conditions holds, though it says that it is Ready.
const BARRING_CONDITIONS: [(&str, &str); 2] = [
    ("DiskPressure", "the node is short of disk space, or lately was, so it takes no pod"),
    (
        "NetworkUnavailable",
        "the node's network is unavailable, by its condition NetworkUnavailable",
    ),
];
/// Longer than a stock image takes to boot and to fetch the agent.
const ENROLMENT_IS_OVERDUE: SignedDuration = SignedDuration::from_mins(3);

impl Lifecycle<'_, '_> {
    fn is_enrolment_overdue(&self, booted: Timestamp) -> bool {
        self.resolved_spec.runs_programs()
            && !self.may_have_joined()
            && self.pass.now.duration_since(booted) > ENROLMENT_IS_OVERDUE
    }

    /// A control-plane machine has no Node, so this goes by its agent, which watches the API
    /// server.
    pub(super) fn control_plane_readiness(&mut self, booted: Timestamp) -> Outcome {
        match agent_health(self.pass, self.machine, booted) {
            Some(Health::Healthy) => {
                self.status.phase = Some(Phase::Running);
                Ok(())
            }
            Some(Health::Failing(cause)) => Err(Waiting::ComponentFailing(cause.clone())),
            None if self.is_enrolment_overdue(booted) => Err(Waiting::NotEnrolled),
            None if self.pass.now.duration_since(booted) > Heard::SILENCE => {
                Err(Waiting::AgentSilent)
            }
            Some(Health::Starting) | None => {
                Err(self.obstacle(booted).unwrap_or(Waiting::ControlPlaneStarting))
            }
        }
    }

    /// What the agent has lately said to be in the machine's way.
    fn obstacle(&self, booted: Timestamp) -> Option<Waiting> {
        agent_health(self.pass, self.machine, booted)?;
        let heard = self.pass.scope.agents.get(self.machine.machine_uid())?;
        heard.report.obstacle.clone().map(Waiting::Impaired)
    }

    /// Whether a Node that says it is Ready can run pods.
    fn takes_pods(&self, node: &Node, booted: Timestamp) -> Outcome {
        self.obstacle(booted).map_or(Ok(()), Err)?;
        // Its drivers register a moment after the kubelet has started. An agent that only restarts
        // says the same, so this holds back no Machine that is ready already.
        let is_starting = agent_health(self.pass, self.machine, booted) == Some(&Health::Starting);
        if is_starting && !crate::facts::is_ready(self.machine) {
            return Err(Waiting::Joining);
        }
        for (type_, cause) in BARRING_CONDITIONS {
            if node.conditions.iter().any(|own| own.type_ == type_ && own.status == "True") {
                return Err(Waiting::Impaired(cause.to_owned()));
            }
        }
        let mut startup_taints = self.resolved_spec.startup_taints.iter();
        let left =
            startup_taints.find(|taint| node.shape.taints.iter().any(|on| on.id() == taint.id()));
        left.map_or(Ok(()), |taint| Err(Waiting::StartupTaint(taint.key.clone())))
    }

    pub(super) fn worker_readiness(&mut self, booted: Timestamp) -> Outcome {
        let joining = match agent_health(self.pass, self.machine, booted) {
            Some(Health::Failing(cause)) => Waiting::ComponentFailing(cause.clone()),
            _ if self.is_enrolment_overdue(booted) => Waiting::NotEnrolled,
            _ => self.obstacle(booted).unwrap_or(Waiting::Joining),
        };
        let node = match self.node() {
            Err(_) if self.machine.node_name().is_none() => return Err(joining),
            seen => seen?,
        };
        let Some(node) = node else { return Err(joining) };
        if !self.link(node)
            && !self
                .machine
                .status
                .as_ref()
                .is_some_and(|status| status.conditions.holds(Condition::READY))
        {
            return Err(failed_update(self.pass, self.machine).unwrap_or(joining));
        }
        let own_network = self.pass.cluster.is_some_and(|cluster| !cluster.has_built_in_network());
        // No pod is placed on the Node until this taint has gone, a moment after it turns Ready.
        let barred = node.shape.taints.iter().any(|taint| taint.key == NOT_READY_TAINT);
        let is_uninitialised =
            node.shape.taints.iter().any(|taint| taint.key == UNINITIALISED_TAINT);
        match &node.health {
            NodeHealth::Ready { .. } if barred => Err(joining),
            NodeHealth::Ready { .. } if is_uninitialised => Err(Waiting::NoCloudController),
            NodeHealth::Ready { .. } if is_ready_since(node, booted) => {
                self.takes_pods(node, booted)
            }
            NodeHealth::Ready { .. } => Err(joining),
            // A Node that is down says so, whatever its agent has to add.
            NodeHealth::Unreachable if matches!(joining, Waiting::Impaired(_)) => {
                Err(Waiting::NodeNotReady(joining.to_string()))
            }
            NodeHealth::NotReady { message, lacks_pod_network: false }
                if matches!(joining, Waiting::Impaired(_)) =>
            {
                Err(Waiting::NodeNotReady(message.clone()))
            }
            _ if joining != Waiting::Joining => Err(joining),
            health if health.lacks_pod_network() => {
                Err(if own_network { Waiting::NoPodNetwork } else { joining })
            }
            NodeHealth::NotReady { message, .. } => Err(Waiting::NodeNotReady(message.clone())),
            NodeHealth::Unreachable => {
                Err(Waiting::NodeNotReady("its kubelet has stopped reporting".to_owned()))
            }
        }
    }
}
