//! The order of each BackupPolicy's steps.

use jiff::SignedDuration;
use kube::ResourceExt;
use stockman_api::{
    BackupPolicy, BackupPolicyStatus, Kind,
    validation::{self, Problem},
};

use super::{coverage::covered, deleted, retention, schedule, verification};
use crate::{Outcome, Task, Verb, Waiting, access, objects::Managed, pass::Pass};

/// A task lists the folder that it has changed. This finds what others have done.
const LISTING_LASTS: SignedDuration = SignedDuration::from_hours(1);

pub fn plan(pass: &mut Pass<'_>) {
    let policies = &pass.snapshot.policies;
    let homes = policies.values().find(|policy| policy.is_homes());
    if homes.is_none()
        && let Some(name) =
            BackupPolicy::HOME_NAMES.iter().find(|name| !policies.contains_key(**name))
    {
        pass.write(Verb::Create, BackupPolicy::of_home(name));
    }
    for policy in policies.values().filter(|policy| !policy.is_deleting()) {
        let mut status = policy.status.clone().unwrap_or_default();
        status.observed_generation = policy.metadata.generation;
        let outcome = match homes.filter(|first| policy.is_homes() && *first != policy) {
            Some(first) => {
                let fix = format!("policy {} has that folder; delete this one", first.name_any());
                Err(Problem::new("spec.home", fix).into())
            }
            None => step(pass, policy, &mut status).and(access::list_beside_backups(pass, policy)),
        };
        pass.conclude(Kind::BackupPolicy, policy, &mut status.conditions, &outcome);
        verification::set_policy_condition(pass, policy, &mut status);
        if policy.status.as_ref() != Some(&status) {
            pass.write(Verb::UpdateStatus, BackupPolicy { status: Some(status), ..policy.clone() });
        }
    }
    deleted::plan(pass);
}

fn step(pass: &mut Pass<'_>, policy: &BackupPolicy, status: &mut BackupPolicyStatus) -> Outcome {
    let times = validation::backup_policy(policy)?;
    let destination = pass.snapshot.destination(policy);
    let listed = destination.and_then(|destination| destination.listed);
    let mut waits = Vec::new();
    if listed.is_none_or(|at| pass.now.duration_since(at).abs() > LISTING_LASTS) {
        let task = Task::ListBackups { policy: policy.name_any() };
        match pass.wait_for(task, "list its backups", Waiting::BackingUp) {
            // A restart must not make a policy that is well say anything else.
            Waiting::BackingUp if policy.status.as_ref() == Some(status) && is_ready(status) => {}
            waiting => waits.push(waiting),
        }
    }
    let Some(destination) = destination.filter(|_| listed.is_some()) else {
        return Waiting::most_telling(waits);
    };
    status.off_disk = destination.is_off_disk;
    let covered = covered(pass.snapshot, policy);
    verification::take_in(destination, &covered, status);
    waits.extend(schedule::plan(pass, policy, times, destination, &covered, status));
    let expiring = retention::plan(pass, policy, times, &covered, status, &mut waits);
    waits.extend(verification::plan(pass, policy, times, &covered, status, &expiring));
    Waiting::most_telling(waits)
}

fn is_ready(status: &BackupPolicyStatus) -> bool {
    status.conditions.holds(stockman_api::Condition::READY)
}
