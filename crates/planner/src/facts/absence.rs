//! When a provider's claim that an instance is gone is believed.
//!
//! A provider that has lost sight of its storage says "no such server" of one that runs. So the claim
//! has to last, and nothing else may be hearing from the machine.

use jiff::SignedDuration;
use stockman_api::{Machine, Role};

use super::quorum;
use crate::{Absence, Doubt, Inventory, NodeHealth, Outcome, Task, Waiting, pass::Pass};

/// One missing server is an ordinary failure, however small its Site or its cluster is.
const MIN_MISSING_FOR_OUTAGE: usize = 2;

/// How long the claim has to last. This is longer than a Node takes to be reported silent, and than
/// a remount or a failover of storage.
const MUST_LAST: SignedDuration = SignedDuration::from_secs(60);
const LOOK_UP_EVERY: SignedDuration = SignedDuration::from_secs(20);
/// A cloud's listing may show a deleted instance, or old tags, for this long.
pub const LISTINGS_LAG: SignedDuration = SignedDuration::from_mins(1);

pub fn of<'a>(pass: &Pass<'a>, machine: &Machine) -> Option<&'a Absence> {
    pass.inventory(&machine.resolved_spec()?.site).ok()?.absent.get(machine.machine_uid())
}

/// Listings lag, so only direct look-ups show that an instance is gone. This asks for the next one.
pub fn keep_looking(pass: &mut Pass<'_>, machine: &Machine, site: &str) -> Outcome {
    let is_recent =
        |absence: &Absence| pass.now.duration_since(absence.confirmed).abs() < LOOK_UP_EVERY;
    if of(pass, machine).is_some_and(is_recent) {
        return Ok(());
    }
    let look_up = Task::LookUpInstance { machine: machine.id(), site: site.to_owned() };
    match pass.start(look_up) {
        Some(fault) => {
            Err(Waiting::StepFailed { step: "look up the instance", fault: fault.clone() })
        }
        None => Ok(()),
    }
}

/// What shows that the machine runs, whatever its provider says.
pub fn sign_of_life(pass: &Pass<'_>, machine: &Machine) -> Option<Doubt> {
    let heard = pass.scope.agents.get(machine.machine_uid());
    if heard.is_some_and(|heard| pass.now.duration_since(heard.at).abs() < MUST_LAST) {
        return Some(Doubt::AgentCalls);
    }
    let node = pass.nodes().ok()?.get(machine.node_name()?)?;
    (node.health != NodeHealth::Unreachable).then_some(Doubt::NodeReports)
}

/// Returns `Ok` if the claim has lasted and is fresh, and nothing is heard from the machine.
pub fn is_uncontradicted(pass: &Pass<'_>, machine: &Machine) -> Result<(), Doubt> {
    let has_lasted = |absence: &Absence| {
        absence.confirmed.duration_since(absence.since) >= MUST_LAST
            && pass.now.duration_since(absence.confirmed).abs() < 2 * LOOK_UP_EVERY
    };
    if !of(pass, machine).is_some_and(has_lasted) {
        return Err(Doubt::TooRecent);
    }
    sign_of_life(pass, machine).map_or(Ok(()), Err)
}

/// `Ok` once the Machine may be given up with no word from a person.
pub fn confirms_loss(pass: &Pass<'_>, machine: &Machine) -> Outcome {
    let Some(resolved_spec) = machine.resolved_spec() else { return Ok(()) };
    is_uncontradicted(pass, machine).map_err(Waiting::InstanceMissing)?;
    let inventory = pass.inventory(&resolved_spec.site)?;
    if are_many(inventory) || are_many_in_cluster(pass, &resolved_spec.site, inventory) {
        return Err(Waiting::ManyMissing(resolved_spec.site.clone()));
    }
    let doubt = match resolved_spec.role {
        Role::Worker if machine.node_name().is_none() => None,
        Role::Worker => pass.nodes().err().map(|cause| Doubt::ClusterUnseen(cause.to_string())),
        Role::ControlPlane => doubt_of_etcd(pass, machine),
    };
    doubt.map_or(Ok(()), |doubt| Err(Waiting::InstanceMissing(doubt)))
}

/// A control-plane machine has no Node, so its peers are the witnesses.
fn doubt_of_etcd(pass: &Pass<'_>, machine: &Machine) -> Option<Doubt> {
    // Until the API server has answered once, etcd holds nothing.
    if !quorum::may_hold_data(machine) || pass.cluster.is_some_and(|cluster| !cluster.is_founded())
    {
        return None;
    }
    let Some(member_list) = quorum::member_list(pass) else { return Some(Doubt::NoQuorum) };
    quorum::member_of(member_list, machine)
        .filter(|member| member.healthy)
        .map(|_| Doubt::MemberHealthy)
}

/// Servers fail one by one. When most go together, it is the Site that has failed.
fn is_most(missing: usize, present: usize) -> bool {
    missing >= MIN_MISSING_FOR_OUTAGE && missing > present
}

pub fn are_many(inventory: &Inventory) -> bool {
    let missing = inventory.absent.values().filter(|absence| absence.is_unexpected).count();
    // A missing server's disks and ports may still be listed.
    let remains = inventory.absent.keys().filter(|uid| inventory.instances.contains_key(*uid));
    is_most(missing, inventory.instances.len() - remains.count())
}

/// A cluster's machines may share a datastore that the Site's other clusters do not use.
fn are_many_in_cluster(pass: &Pass<'_>, site: &str, inventory: &Inventory) -> bool {
    let mut missing = 0;
    let mut present = 0;
    for machine in pass.scope.machines.values() {
        if machine.resolved_spec().is_some_and(|resolved| resolved.site == site) {
            let absence = inventory.absent.get(machine.machine_uid());
            missing += usize::from(absence.is_some_and(|absence| absence.is_unexpected));
            let is_listed = inventory.instances.contains_key(machine.machine_uid());
            present += usize::from(is_listed && absence.is_none());
        }
    }
    is_most(missing, present)
}
