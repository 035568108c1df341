//! A Cluster's own ControlPlaneMachineSet: its Machines, their repair, and their etcd members.

use stockman_api::{Cluster, ControlPlaneMachineSet, EtcdMembership, Machine};

use super::{
    domains::{self, Domain},
    membership, repair, report, rollout,
    slots::{self, Slot},
};
use crate::{
    Outcome, Waiting,
    facts::{self, absence, quorum},
    machine::Progress,
    pass::Pass,
};

pub fn plan_own(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    set: &ControlPlaneMachineSet,
    progress: &Progress,
) -> Outcome {
    let (Some(template), Some(endpoint)) = (&set.spec.template.machine, cluster.endpoint()) else {
        return Err(Waiting::Preparing);
    };
    let (superseded, machines) = split_at_restore(pass, cluster);
    let zones =
        pass.snapshot.sites.get(&endpoint.site).into_iter().flat_map(|site| &site.spec.zones);
    let domains: Vec<Domain> = if cluster.spec.control_plane.supplied_set {
        template.failure_domains.as_ref().map(domains::listed).unwrap_or_default()
    } else {
        zones.map(|zone| Domain::zone(zone)).collect()
    };
    let is_ready = |machine: &Machine| facts::is_serving(pass, machine);
    let replicas = set.spec.replicas as usize;
    let slots = slots::slots(replicas, &template.spec.provider_spec, &domains, &machines, is_ready);

    let degraded = report::failed_replacement(&slots);
    let outcome = if superseded.is_empty() {
        reconcile(pass, cluster, set, &slots, progress)
    } else {
        // Machines from before a restore would hold on to the endpoint, and serve the old data.
        superseded.iter().for_each(|machine| pass.delete(*machine));
        Waiting::most_telling(progress.waits(superseded)).and(Err(Waiting::Removing))
    };
    report::report(pass, set, &slots, degraded.as_ref(), &outcome);
    outcome
}

/// Returns the Machines that were ordered before the latest restore, and then the others.
fn split_at_restore<'a>(
    pass: &Pass<'a>,
    cluster: &Cluster,
) -> (Vec<&'a Machine>, Vec<&'a Machine>) {
    let is_old =
        |membership: EtcdMembership| membership.restore_generation != cluster.restore_generation();
    let all = facts::control_plane_machines(pass);
    // The set orders nothing for the restored etcd until the old members have gone and the volumes
    // are in place. Until then, a Machine that has no membership yet was meant for the old one.
    let is_clearing =
        cluster.awaits_volumes() || all.clone().filter_map(Machine::etcd_membership).any(is_old);
    all.partition(|machine| machine.etcd_membership().map_or(is_clearing, is_old))
}

fn reconcile(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    set: &ControlPlaneMachineSet,
    slots: &[Slot<'_>],
    progress: &Progress,
) -> Outcome {
    let machines = slots.iter().flat_map(|slot| &slot.members).map(|member| member.machine);
    let mut waits = progress.waits(machines.clone());
    let settled = waits.is_empty() && report::pending(set, slots).is_ok();
    rollout::adopt(pass, set, slots);
    waits.extend(repair::plan(pass, cluster, slots));

    let may_grow = if cluster.is_founded() {
        let may_be_back = |machine: &Machine| {
            quorum::may_hold_data(machine) && absence::is_uncontradicted(pass, machine).is_err()
        };
        if !machines.clone().any(may_be_back) {
            return Err(Waiting::ControlPlaneLost);
        }
        // This goes before the waits of single machines, since it explains them.
        waits.splice(..0, membership::plan(pass, slots, settled).err());
        quorum::member_list(pass).is_some()
    } else {
        machines.count() == 0 && !cluster.awaits_volumes()
    };
    // Its Cluster is changing it in this very pass.
    if !pass.is_writing(stockman_api::Kind::ControlPlaneMachineSet, set) {
        rollout::delete_superseded(pass, set, slots);
        if let Some(slot) = rollout::next_to_fill(set, slots, true).filter(|_| may_grow) {
            rollout::create(pass, set, slots, slot);
        }
    }
    Waiting::most_telling(waits.into_iter().chain(report::pending(set, slots).err()))
}
