//! A Cluster's own ControlPlaneMachineSet: its Machines, their repair, and their etcd members.

use stockman_api::{Cluster, ControlPlaneMachineSet, Machine};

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
    let (machines, superseded): (Vec<&Machine>, Vec<&Machine>) =
        facts::control_plane_machines(pass).partition(|machine| {
            machine.etcd_membership().is_none_or(|membership| {
                membership.restore_generation == cluster.restore_generation()
            })
        });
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
        machines.count() == 0 && cluster.restore().is_none_or(|restore| !restore.awaits_volumes)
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
