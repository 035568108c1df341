//! What is known about a Machine's health, from each source that can say.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{Condition, Instance, Machine, Placement, Power, keys};

use crate::{Node, NodeHealth, pass::Pass};

/// A machine may only seem healthy just after a reboot. If it fails again within this time, that
/// reboot counts as having failed, and the next step is a replacement.
pub const REBOOT_PROBATION: SignedDuration = SignedDuration::from_mins(15);

pub struct RemediationTarget<'a> {
    pub machine: &'a Machine,
    pub node: Option<&'a Node>,
    pub server: Server<'a>,
    /// Since when its agent has been calling, if it is.
    pub in_touch_since: Option<Timestamp>,
}

pub enum Server<'a> {
    Running {
        site: &'a str,
        instance: &'a Instance,
        booted: Timestamp,
    },
    /// The provider says that it is stopped, or it has been given up for lost.
    Down,
    /// Not made yet, or another controller's.
    Unreported,
    /// Its Site cannot be seen, or its provider does not find it.
    Unknown,
}

impl Server<'_> {
    /// Returns `None` unless it is known to be running.
    pub fn booted(&self) -> Option<Timestamp> {
        if let Self::Running { booted, .. } = self { Some(*booted) } else { None }
    }
}

impl<'a> RemediationTarget<'a> {
    pub fn new(pass: &Pass<'a>, machine: &'a Machine) -> Self {
        let heard =
            pass.scope.agents.get(machine.machine_uid()).filter(|heard| heard.is_recent(pass.now));
        Self {
            machine,
            node: node(pass, machine),
            server: server(pass, machine),
            in_touch_since: heard.map(|heard| heard.since),
        }
    }

    /// Returns true if neither its kubelet nor its agent is heard, and nothing says that it is off.
    pub fn is_silent(&self) -> bool {
        self.node.is_some_and(|node| node.health == NodeHealth::Unreachable)
            && self.in_touch_since.is_none()
            && !matches!(self.server, Server::Down)
    }

    pub fn zone(&self) -> Option<String> {
        // The label comes only with the instance.
        let placed = || Placement::parse(&self.machine.spec.provider_spec)?.ok()?.zone;
        let zone = self.machine.labels().get(keys::ZONE_LABEL).cloned().or_else(placed)?;
        Some(format!("zone {zone}"))
    }
}

/// A Node that is about to be linked counts, or its Machine would seem never to have joined.
fn node<'a>(pass: &Pass<'a>, machine: &Machine) -> Option<&'a Node> {
    let nodes = pass.nodes().ok()?;
    if let Some(name) = machine.node_name() {
        return nodes.get(name);
    }
    let is_its =
        |node: &&Node| node.provider_id.is_some() && node.provider_id == machine.spec.provider_id;
    nodes.get(machine.metadata.name.as_ref()?).filter(is_its)
}

fn server<'a>(pass: &Pass<'a>, machine: &'a Machine) -> Server<'a> {
    let Some(resolved_spec) = machine.resolved_spec() else { return Server::Unreported };
    let Ok(inventory) = pass.inventory(&resolved_spec.site) else { return Server::Unknown };
    let Some(id) = &machine.spec.provider_id else { return Server::Unreported };
    let mut tagged = inventory.instances.get(machine.machine_uid()).into_iter().flatten();
    match tagged.find(|instance| instance.provider_id == *id && pass.owns(instance)) {
        Some(instance @ &Instance { power: Power::Running { since }, .. }) => {
            Server::Running { site: &resolved_spec.site, instance, booted: since }
        }
        Some(Instance { power: Power::Unfinished, .. }) => Server::Unknown,
        Some(_) => Server::Down,
        None if machine.phase() == Some(stockman_api::Phase::Failed) => Server::Down,
        // It has only a duplicate left, which can never take its place.
        None if inventory.instances.contains_key(machine.machine_uid()) => Server::Unreported,
        None => Server::Unknown,
    }
}

/// When it stopped being ready. In the first pass to notice, its stored status does not say so yet.
pub fn unready_since(pass: &Pass<'_>, machine: &Machine) -> Timestamp {
    let ready = machine.status.as_ref().and_then(|status| status.conditions.get(Condition::READY));
    ready.filter(|ready| !ready.holds()).map_or(pass.now, |ready| ready.last_transition_time.0)
}
