//! The least drastic step that is left: an outside controller, a reboot, or a replacement.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{FailedStarts, MachineHealthCheck, MachineHealthCheckStatus, Phase, keys};

use super::partitions::SuspectedPartitions;
use crate::{
    Outcome, Subject, Task, Waiting,
    facts::{self, RemediationTarget, Server, absence},
    machine::volume_guard,
    objects::Managed,
    pass::Pass,
};

/// After this many new machines in a row have failed to join, the next would most likely fail too.
const MAX_FAILED_STARTS: u32 = 5;
/// The pause between those replacements doubles with each failure.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(15);
/// How old the direct reading of a Node may be when its machine is rebooted or replaced.
const FRESH_READING: SignedDuration = SignedDuration::from_secs(30);

/// An unhealthy Machine, under the check that found it so.
pub struct Remediation<'c, 'a> {
    pub check: &'c MachineHealthCheck,
    pub target: &'c RemediationTarget<'a>,
    pub partitions: &'c SuspectedPartitions<'c>,
}

impl Remediation<'_, '_> {
    pub fn remediate(&self, pass: &mut Pass<'_>, status: &mut MachineHealthCheckStatus) -> Waiting {
        let Self { check, target, partitions } = self;
        let machine = target.machine;
        let failed = machine.phase() == Some(Phase::Failed);
        let strategy = check.annotations().get(keys::REMEDIATION_STRATEGY);
        let by_annotation =
            !failed && strategy.is_some_and(|strategy| strategy == "external-baremetal");
        if by_annotation || check.spec.remediation_template.is_some() {
            return partitions
                .around(target)
                .unwrap_or_else(|| self.hand_to_outside_controller(pass));
        }
        let Server::Running { site, instance, booted } = &target.server else {
            return self.replace(pass, status);
        };
        if failed || !partitions.allows_reboot(target) {
            return self.replace(pass, status);
        }
        // The boot is noted first, so that after a crash it is neither skipped nor ended twice.
        match machine.annotations().get(keys::REPAIRED_BOOT) {
            Some(noted) if *noted != booted.to_string() => return self.replace(pass, status),
            _ if !self.is_confirmed(pass) => {}
            None => pass.annotate(machine, keys::REPAIRED_BOOT, Some(&booted.to_string())),
            Some(_) => {
                let reboot = Task::RebootInstance {
                    site: (*site).to_owned(),
                    instance: (*instance).clone(),
                };
                return pass.wait_for(reboot, "reboot the instance", Waiting::Repairing);
            }
        }
        Waiting::Repairing
    }

    /// The watch of Nodes may lag, so a direct reading has to agree with it before any harm is done.
    fn is_confirmed(&self, pass: &mut Pass<'_>) -> bool {
        let machine = self.target.machine;
        let node = machine.node_name().map_or_else(|| machine.name_any(), str::to_owned);
        let watched = pass.nodes().ok().and_then(|nodes| nodes.get(&node));
        let reading = pass.scope.node_readings.get(machine.machine_uid());
        let agrees = reading.is_some_and(|reading| {
            pass.now.duration_since(reading.at).abs() < FRESH_READING
                && reading.conditions.as_ref() == watched.map(|node| &node.conditions)
        });
        if !agrees {
            pass.start(Task::ReadNode { machine: machine.id(), node });
        }
        agrees
    }

    /// Marks the Machine, and creates the request that an outside controller acts on.
    fn hand_to_outside_controller(&self, pass: &mut Pass<'_>) -> Waiting {
        let machine = self.target.machine;
        let template = &self.check.spec.remediation_template;
        let (key, value) = match template {
            None => (keys::BARE_METAL_REMEDIATION, String::new()),
            Some(_) => (keys::REMEDIATING, self.check.name_any()),
        };
        if !machine.annotations().contains_key(key) {
            if self.is_confirmed(pass) {
                pass.annotate(machine, key, Some(&value));
            }
        } else if let Some(template) = template.clone()
            && pass.scope.remediations.get(machine.machine_uid()) != Some(&true)
        {
            let request = Task::Remediation { machine: machine.id(), template, wanted: true };
            return pass.wait_for(request, "ask for remediation", Waiting::OutsideRepair);
        }
        Waiting::OutsideRepair
    }

    fn replace(&self, pass: &mut Pass<'_>, status: &mut MachineHealthCheckStatus) -> Waiting {
        let Self { check, target, partitions } = self;
        let machine = target.machine;
        if let Some(partitioned) = partitions.around(target) {
            return partitioned;
        }
        if matches!(target.server, Server::Unknown) {
            return Waiting::Suspect;
        }
        // A stopped instance may be halfway through a reboot. It goes only if it cannot be started.
        let attempt = pass.scope.attempts.get(&Subject::Machine(machine.machine_uid().clone()));
        let failed = machine.phase() == Some(Phase::Failed);
        let stopped = matches!(target.server, Server::Down) && !failed;
        if stopped && attempt.is_none_or(|attempt| attempt.failure.is_none()) {
            return Waiting::Repairing;
        }
        // Its instance may have returned since.
        if facts::was_given_up(machine) && absence::is_uncontradicted(pass, machine).is_err() {
            return Waiting::Suspect;
        }
        if machine.controller().is_none() {
            return Waiting::NoController;
        }
        if machine.node_name().is_none()
            && let Err(waiting) = count_failed_start(pass, check, target, status)
        {
            return waiting;
        }
        if !failed && !self.is_confirmed(pass) {
            return Waiting::Repairing;
        }
        if let Err(waiting) = volume_guard::may_go(pass, machine) {
            return waiting;
        }
        pass.delete(machine);
        Waiting::Replacing
    }
}

/// Counts a machine that never joined. Returns `Ok` once the count is stored, so that no crash can
/// hide a failure from the limit.
fn count_failed_start(
    pass: &Pass<'_>,
    check: &MachineHealthCheck,
    target: &RemediationTarget<'_>,
    status: &mut MachineHealthCheckStatus,
) -> Outcome {
    let uid = target.machine.machine_uid();
    let stored = check.status.as_ref().and_then(|status| status.failed_starts.as_ref());
    if stored.is_some_and(|stored| stored.latest == *uid) {
        return Ok(());
    }
    let count = status.failed_starts.as_ref().map_or(0, |failed| failed.count);
    if count >= MAX_FAILED_STARTS {
        return Err(Waiting::GaveUp(count));
    }
    let resting = |failed: &FailedStarts| {
        pass.now.duration_since(failed.at.0).abs() < FIRST_PAUSE * (1 << count)
    };
    if status.failed_starts.as_ref().is_some_and(resting) {
        return Err(Waiting::BackingOff);
    }
    status.failed_starts =
        Some(FailedStarts { count: count + 1, latest: uid.clone(), at: Time(pass.now) });
    Err(Waiting::Repairing)
}

/// Undoes what was set up for a Machine that is healthy again.
pub fn clean_up(
    pass: &mut Pass<'_>,
    check: &MachineHealthCheck,
    target: &RemediationTarget<'_>,
    status: &mut MachineHealthCheckStatus,
) {
    let machine = target.machine;
    let joined = machine.status.as_ref().and_then(|status| status.last_updated.as_ref());
    status.failed_starts.take_if(|failed| joined.is_some_and(|joined| *joined > failed.at));

    // Just after a reboot, the Node may only seem healthy.
    let settled = |booted| pass.now.duration_since(booted).abs() > facts::REBOOT_PROBATION;
    if matches!(target.server, Server::Running { booted, .. } if settled(booted)) {
        pass.annotate(machine, keys::REPAIRED_BOOT, None);
    }
    if let Some(template) = &check.spec.remediation_template
        && machine.annotations().get(keys::REMEDIATING) == Some(&check.name_any())
    {
        if pass.scope.remediations.get(machine.machine_uid()) == Some(&false) {
            pass.annotate(machine, keys::REMEDIATING, None);
        } else {
            pass.start(Task::Remediation {
                machine: machine.id(),
                template: template.clone(),
                wanted: false,
            });
        }
    }
}
