//! A control-plane Machine that stays unhealthy is rebooted, and then replaced.
//!
//! One whose programs have never worked is left as it is: the next would most likely fail in the same way.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{Cluster, Condition, Kind, Machine, Phase, keys};

use super::slots::Slot;
use crate::{
    Heard, Outcome, Subject, Task, Waiting,
    facts::{
        self, RemediationTarget, Server, absence, is_misconfigured_bootstrap_member, quorum,
        unready_since,
    },
    objects::Managed,
    pass::Pass,
};

/// A new machine that is silent for this long has no vote to lose, and holds up the others.
const SILENT_START: SignedDuration = SignedDuration::from_mins(15);

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, slots: &[Slot<'_>]) -> Vec<Waiting> {
    let members = slots.iter().flat_map(Slot::staying);
    let limit = cluster
        .spec
        .control_plane
        .unhealthy_after
        .length("spec.controlPlane.unhealthyAfter")
        .unwrap_or(SignedDuration::MAX);
    // When quorum returns, the machines recover one after another. So a change in any one's
    // readiness starts the time again for all.
    let last_change = members.clone().filter_map(|member| readiness_changed(member.machine)).max();
    // A machine that is left alone has lost its quorum with the others, and holds the only copy of
    // the data.
    let is_last_survivor = slots.iter().filter(|slot| !slot.surplus).count() > 1
        && quorum::member_list(pass).is_none();
    // Components that cannot write fail on every machine, and would on a new one.
    let has_alarm = quorum::has_alarm(pass);
    let woken =
        cluster.status.as_ref().and_then(|status| Some(status.hibernation.as_ref()?.since.0));
    let mut waits = Vec::new();
    for member in members.clone() {
        let machine = member.machine;
        let target = RemediationTarget::new(pass, member.machine);
        let booted = target.server.booted();
        let lasted = |since: Option<Timestamp>, limit| {
            since.is_some_and(|at| pass.now.duration_since(at) > limit)
        };
        // The stored status can miss a recovery, so the agent's own word counts too.
        let last_healthy = pass.scope.agents.get(machine.machine_uid()).map(Heard::last_healthy);
        let unwell_since = last_healthy.max(Some(unready_since(pass, machine)));
        let since =
            last_change.max(booted).max(Some(pass.snapshot.started)).max(woken).max(unwell_since);
        // If the only machine is silent, nothing can say whether it has failed.
        let has_witness = facts::control_plane_machines(pass).count() > 1
            || target.in_touch_since.is_some() && !is_last_survivor;
        let has_never_joined = machine.phase() == Some(Phase::Provisioned)
            && target.in_touch_since.is_none()
            && lasted(since, SILENT_START)
            && quorum::member_list(pass).is_some_and(|member_list| {
                quorum::member_of(member_list, machine).is_none_or(|member| member.learner)
            });
        let is_lost = facts::was_given_up(machine) && absence::confirms_loss(pass, machine).is_ok();
        if is_lost || has_never_joined || is_misconfigured_bootstrap_member(pass, cluster, machine)
        {
            pass.delete(machine);
        } else if member.ready && lasted(booted, facts::REBOOT_PROBATION) {
            pass.annotate(machine, keys::REPAIRED_BOOT, None);
        } else if !member.ready
            && machine.phase() == Some(Phase::Running)
            && has_witness
            && !has_alarm
            && lasted(since, limit)
            && let Err(waiting) = remediate(pass, &target)
        {
            pass.plan.repairs.insert(machine.key(Kind::Machine), waiting.clone());
            waits.push(waiting.on_machine(&machine.name_any()));
        }
    }
    waits
}

fn readiness_changed(machine: &Machine) -> Option<Timestamp> {
    Some(machine.status.as_ref()?.conditions.get(Condition::READY)?.last_transition_time.0)
}

fn remediate(pass: &mut Pass<'_>, target: &RemediationTarget<'_>) -> Outcome {
    let machine = target.machine;
    match quorum::allows_reboot(pass, machine) {
        // Its member cannot be spared for a reboot, and stays until its replacement has joined.
        Err(Waiting::Quorum { .. }) if target.in_touch_since.is_some() => {
            return replace(pass, machine);
        }
        allowed => allowed?,
    }
    let attempt = pass.scope.attempts.get(&Subject::Machine(machine.machine_uid().clone()));
    match (&target.server, machine.annotations().get(keys::REPAIRED_BOOT)) {
        (Server::Running { booted, .. }, None) => {
            pass.annotate(machine, keys::REPAIRED_BOOT, Some(&booted.to_string()));
            return Err(Waiting::Repairing);
        }
        (Server::Running { site, instance, booted }, Some(noted))
            if *noted == booted.to_string() =>
        {
            let reboot =
                Task::RebootInstance { site: (*site).to_owned(), instance: (*instance).clone() };
            return Err(pass.wait_for(reboot, "reboot the instance", Waiting::Repairing));
        }
        (Server::Running { .. }, _) if target.in_touch_since.is_none() => {
            return Err(Waiting::OutOfSight);
        }
        (Server::Running { .. }, _) => {}
        // It is stopped, and cannot be started.
        (Server::Down, _) if attempt.is_some_and(|attempt| attempt.failure.is_some()) => {}
        _ => return Ok(()),
    }
    replace(pass, machine)
}

fn replace(pass: &mut Pass<'_>, machine: &Machine) -> Outcome {
    pass.delete(machine);
    Err(Waiting::Replacing)
}
