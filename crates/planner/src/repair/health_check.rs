//! MachineHealthChecks: find the unhealthy, decide whether repair is safe, then repair.

use kube::{ResourceExt, core::SelectorExt};
use stockman_api::{
    Condition, Kind, MachineHealthCheck, MachineHealthCheckStatus, Rounding, keys, validation,
};

use super::{
    partitions::SuspectedPartitions,
    remediation::{self, Remediation},
    verdict::{self, HealthVerdict},
};
use crate::{
    Outcome, Verb, Waiting,
    facts::{self, RemediationTarget},
    objects::{Managed, count},
    pass::Pass,
};

pub fn plan(pass: &mut Pass<'_>) {
    let live = pass.scope.checks.values().filter(|check| !check.is_deleting());
    let (paused, checks): (Vec<_>, Vec<_>) =
        live.partition(|check| check.annotations().contains_key(keys::PAUSED));
    for check in paused {
        // It is as its user asked, and what it last found is no longer known.
        let mut status = check.status.clone().unwrap_or_default();
        status.conditions.remove(Condition::READY);
        status.conditions.sum_up(pass.now);
        report(pass, check, status);
    }
    if checks.is_empty() {
        return;
    }
    // Control-plane machines are repaired where etcd's quorum is known.
    let workers = pass.scope.machines.values().filter(|machine| !facts::is_control_plane(machine));
    let targets: Vec<RemediationTarget<'_>> =
        workers.map(|machine| RemediationTarget::new(pass, machine)).collect();
    let partitions = SuspectedPartitions::new(&targets);
    for check in checks {
        let mut status = check.status.clone().unwrap_or_default();
        let outcome = examine(pass, check, &targets, &partitions, &mut status);
        pass.conclude(Kind::MachineHealthCheck, check, &mut status.conditions, &outcome);
        report(pass, check, status);
    }
}

fn report(pass: &mut Pass<'_>, check: &MachineHealthCheck, mut status: MachineHealthCheckStatus) {
    status.observed_generation = check.metadata.generation;
    if check.status.as_ref() != Some(&status) {
        pass.write(
            Verb::UpdateStatus,
            MachineHealthCheck { status: Some(status), ..check.clone() },
        );
    }
}

fn examine(
    pass: &mut Pass<'_>,
    check: &MachineHealthCheck,
    targets: &[RemediationTarget<'_>],
    partitions: &SuspectedPartitions<'_>,
    status: &mut MachineHealthCheckStatus,
) -> Outcome {
    let rules = validation::health_check(check)?;
    let cluster = pass.live_cluster().ok_or(Waiting::NoCluster)?;
    pass.nodes()?;
    let targets = targets.iter().filter(|target| rules.selector.matches(target.machine.labels()));
    let judge = |target| (target, verdict::judge(pass, cluster, &rules, target, partitions));
    let verdicts: Vec<(&RemediationTarget<'_>, HealthVerdict)> = targets.map(judge).collect();

    status.expected_machines = count(&verdicts);
    status.current_healthy =
        count(verdicts.iter().filter(|(_, verdict)| *verdict == HealthVerdict::Healthy));
    let unhealthy = status.expected_machines - status.current_healthy;
    let limit = check.spec.max_unhealthy.of(
        status.expected_machines,
        Rounding::Down,
        "spec.maxUnhealthy",
    )?;
    status.remediations_allowed = limit.saturating_sub(unhealthy);
    let too_many = (unhealthy > limit).then_some(Waiting::TooManyUnhealthy { unhealthy, limit });
    let (reason, message) = too_many
        .as_ref()
        .map_or(("", String::new()), |waiting| (waiting.into(), waiting.to_string()));
    status.conditions.set(Condition::new(
        "RemediationAllowed",
        too_many.is_none(),
        reason,
        message,
        pass.now,
    ));

    let mut waits = Vec::new();
    for (target, verdict) in verdicts {
        let wait = match (verdict, &too_many) {
            (HealthVerdict::Healthy, _) => {
                remediation::clean_up(pass, check, target, status);
                continue;
            }
            (HealthVerdict::InTransit, _) => continue,
            (HealthVerdict::Suspect, _) => partitions.around(target).unwrap_or(Waiting::Suspect),
            (HealthVerdict::Unhealthy, Some(too_many)) => too_many.clone(),
            (HealthVerdict::Unhealthy, None) => {
                Remediation { check, target, partitions }.remediate(pass, status)
            }
        };
        pass.plan.repairs.insert(target.machine.key(Kind::Machine), wait.clone());
        waits.push(wait.on_machine(&target.machine.name_any()));
    }
    Waiting::most_telling(waits)
}
