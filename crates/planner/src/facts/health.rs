//! What a machine's agent and its Node say of its health.

use jiff::{SignedDuration, Timestamp};
use stockman_api::{Cluster, Machine, agent::Health};

use super::target::{RemediationTarget, Server};
use crate::{Heard, Node, NodeHealth, pass::Pass};

/// How long the Machine's Node has been Ready.
pub fn ready_for(pass: &Pass<'_>, machine: &Machine) -> Option<SignedDuration> {
    match pass.nodes().ok()?.get(machine.node_name().or(machine.metadata.name.as_deref())?)?.health
    {
        NodeHealth::Ready { since, .. } => Some(pass.now.duration_since(since)),
        _ => None,
    }
}

/// Returns true if a control-plane machine's API server is ready, even if its Machine is leaving.
pub fn is_serving(pass: &Pass<'_>, machine: &Machine) -> bool {
    let Server::Running { booted, .. } = RemediationTarget::new(pass, machine).server else {
        return false;
    };
    agent_health(pass, machine, booted) == Some(&Health::Healthy)
}

/// Returns true if the machine cannot start its cluster with its settings, and the user has changed
/// those since. Its API server has never answered, so it holds nothing and may be replaced.
pub fn is_misconfigured_bootstrap_member(
    pass: &Pass<'_>,
    cluster: &Cluster,
    machine: &Machine,
) -> bool {
    let has_failed = |heard: &Heard| matches!(heard.report.health, Health::Failing(_));
    let mut templates =
        pass.scope.control_planes.values().filter_map(|set| set.spec.template.machine.as_ref());
    let settings = || machine.spec.provider_spec.control_plane_settings();
    !cluster.is_founded()
        && pass.scope.agents.get(machine.machine_uid()).is_some_and(has_failed)
        && templates
            .any(|template| template.spec.provider_spec.control_plane_settings() != settings())
}

/// What the agent has said since this boot, unless that was long ago.
pub fn agent_health<'a>(
    pass: &Pass<'a>,
    machine: &Machine,
    booted: Timestamp,
) -> Option<&'a Health> {
    let heard = pass.scope.agents.get(machine.machine_uid())?;
    (heard.at >= booted && heard.is_recent(pass.now)).then_some(&heard.report.health)
}

/// Returns true if the kubelet has reported Ready since that boot. After a reboot, the Node goes on
/// showing what the last boot's kubelet said.
pub fn is_ready_since(node: &Node, booted: Timestamp) -> bool {
    matches!(node.health, NodeHealth::Ready { heartbeat, .. } if heartbeat.as_second() >= booted.as_second())
}
