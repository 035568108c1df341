//! Rotating the service-account and encryption keys: new ones are trusted, then used, then alone.
//!
//! Each stage is a rollout of the control plane, and begins only once the last has reached every
//! machine. So no API server meets a token or a Secret that it cannot read.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{Cluster, ClusterStatus, Condition, KeyPhase, KeyRotation, Leak, Machine};

use super::{rotation, safeguard};
use crate::{Occasion, Outcome, Rewrite, Task, Waiting, facts, objects::whole_seconds, pass::Pass};

const ROTATING_KEYS: &str = "RotatingKeys";

/// A kubelet gives each pod a new token within this time, unless the pod has asked for a longer one.
const POD_TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(1);

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) -> Outcome {
    match &mut status.keys {
        Some(keys) if keys.stage.phase() != KeyPhase::Settled => {
            let outcome = advance(pass, cluster, keys, status.authority.unwrap_or(1));
            let (reason, message) = match outcome {
                Ok(until) => ("Overlap", format!("the old key's tokens work until {until}")),
                Err(_) => ("Rolling", "replacing the control plane's machines".to_owned()),
            };
            status.conditions.set(Condition::new(ROTATING_KEYS, true, reason, message, pass.now));
            outcome.map(drop)
        }
        _ => rest(pass, cluster, status),
    }
}

pub fn has_reached_every_machine(pass: &Pass<'_>, cluster: &Cluster) -> bool {
    rotation::all_members(pass, cluster, |member| member.key_stage == cluster.key_stage())
}

/// The workers whose pods may be older than `time`.
pub fn workers_before<'a>(pass: &Pass<'a>, time: Timestamp) -> impl Iterator<Item = &'a Machine> {
    pass.scope.machines.values().filter(move |machine| {
        let is_older = machine.creation_timestamp().is_some_and(|created| created.0 < time);
        is_older && !facts::is_control_plane(machine)
    })
}

fn rest(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) -> Outcome {
    let has_reached = has_reached_every_machine(pass, cluster);
    if has_reached && status.conditions.holds(ROTATING_KEYS) {
        status.conditions.set(Condition::new(
            ROTATING_KEYS,
            false,
            "Done",
            String::new(),
            pass.now,
        ));
    }
    let has_leaked = cluster.open_leak().is_some_and(|leak| leak.key_stage > cluster.key_stage());
    if has_leaked || cluster.spec.certificates.keys > cluster.answered_keys() {
        return if has_reached { begin(pass, cluster, status) } else { Err(Waiting::Rolling) };
    }
    // A backup may be from before the rotation, and a leak does not wait for a rewrite that fails.
    match &mut status.keys {
        Some(keys)
            if has_reached
                && keys.rewritten_after_restore != Some(cluster.restore_generation()) =>
        {
            rewrite_secrets(pass, cluster, keys)
        }
        _ => Ok(()),
    }
}

/// An earlier agent would use the new encryption key under the old one's name, and read no Secret.
/// One that is on trial may be rolled back, and new machines do not get it yet.
fn agents_take_keys(pass: &Pass<'_>) -> Outcome {
    let is_outdated = |machine: &&Machine| {
        let heard = pass.scope.agents.get(machine.machine_uid());
        facts::revision_step(machine).is_some()
            || heard.is_none_or(|heard| heard.report.protocol_minor == 0)
    };
    let outdated = facts::control_plane_machines(pass).find(is_outdated);
    outdated.map_or(Ok(()), |machine| Err(Waiting::AgentFirst.on_machine(&machine.name_any())))
}

fn begin(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) -> Outcome {
    agents_take_keys(pass)?;
    let stage = cluster.key_stage();
    let stored = pass.scope.authority().ok_or(Waiting::Preparing)?.keys;
    if stored <= stage.in_use() {
        safeguard::before_rotation(pass, cluster, Occasion::Keys(stored))?;
        let task = Task::AddKeys { uid: cluster.cluster_uid().clone(), from: stage.in_use() };
        return Err(pass.wait_for(task, "make new keys", Waiting::RotatingKeys));
    }
    // After a leak the old authorities go first, and the same rollout then serves both.
    let trusted = status.authority.unwrap_or(1);
    if cluster.open_leak().is_none_or(|leak| leak.authority <= trusted) {
        let requested = cluster.spec.certificates.keys.max(cluster.answered_keys());
        status.keys = Some(KeyRotation { requested, stage: stage.next(), ..Default::default() });
    }
    Err(Waiting::RotatingKeys)
}

/// Returns the end of the overlap, once only that is left to wait for.
fn advance(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    keys: &mut KeyRotation,
    trusted: u32,
) -> Result<Timestamp, Waiting> {
    if !has_reached_every_machine(pass, cluster) {
        return Err(Waiting::RotatingKeys);
    }
    if keys.stage.phase() == KeyPhase::Introduced {
        agents_take_keys(pass)?;
    } else {
        let since = keys.in_use_since.get_or_insert(Time(whole_seconds(pass.now))).0;
        let has_old_workers = workers_before(pass, since).next().is_some();
        let mut overlap = rotation::overlap(cluster)?;
        if has_old_workers {
            overlap = overlap.max(POD_TOKEN_LIFETIME);
        }
        let end = since.saturating_add(overlap).unwrap_or(since);
        if pass.now < end {
            return Ok(end);
        }
        let leak = cluster.open_leak();
        match rewrite_secrets(pass, cluster, keys) {
            // An intruder's webhook could refuse it for good, and so keep the leaked key trusted.
            Err(Waiting::StepFailed { .. }) if leak.is_some() => {}
            outcome => outcome?,
        }
        // The leak's last authorities are about to be made, and one rollout can serve both.
        let is_next = |leak: &Leak| {
            let has_rotated = leak.has_no_old_machines && leak.authority <= trusted;
            keys.stage.next() >= leak.key_stage && !has_old_workers && !has_rotated
        };
        if leak.is_some_and(is_next) {
            return Err(Waiting::RotatingKeys);
        }
    }
    keys.stage = keys.stage.next();
    Err(Waiting::RotatingKeys)
}

fn rewrite_secrets(pass: &mut Pass<'_>, cluster: &Cluster, keys: &mut KeyRotation) -> Outcome {
    let restore_generation = cluster.restore_generation();
    let rewrite = Rewrite { keys: keys.stage.in_use(), restore_generation };
    if pass.scope.rewritten_secrets == Some(rewrite) {
        keys.rewritten_after_restore = Some(restore_generation);
        return Ok(());
    }
    pass.nodes()?;
    let task = Task::RewriteSecrets(rewrite);
    Err(pass.wait_for(task, "encrypt the Secrets anew", Waiting::RotatingKeys))
}

#[cfg(test)]
mod tests;
