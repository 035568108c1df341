//! When a policy verifies a backup, and the conditions that say what it has found.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{
    BackupName, BackupPolicy, BackupPolicyStatus, Cluster, Condition, Verification,
    validation::{self, BackupSchedule},
};

use super::coverage::{Covered, covered};
use crate::{Destination, Folder, Task, Waiting, objects::whole_seconds, pass::Pass};

/// A folder's first verification waits this long, since its cluster is likely to be busy starting.
const FIRST_DELAY: SignedDuration = SignedDuration::from_mins(5);

const NOT_YET: &str = "no backup has been verified yet";

/// Records this manager's verdicts in the status, and forgets the backups that are gone.
pub fn take_in(destination: &Destination, covered: &Covered, status: &mut BackupPolicyStatus) {
    let mut earlier = std::mem::take(&mut status.verified);
    for (folder, known) in
        destination.folders.iter().filter(|(name, _)| covered.contains_key(*name))
    {
        let mut found = earlier.remove(folder).unwrap_or_default();
        let is_stored = |name: &str| name.parse().is_ok_and(|name| known.backups.contains(&name));
        found.damaged.retain(|name, _| is_stored(name));
        for (backup, verdict) in &known.verdicts {
            match &verdict.damage {
                Some(cause) => found.damaged.insert(backup.to_string(), cause.clone()),
                None => found.damaged.remove(&backup.to_string()),
            };
        }
        found.name.take_if(|name| !is_stored(name) || found.damaged.contains_key(name));
        let mut passed = known.verdicts.iter().filter(|(_, verdict)| verdict.damage.is_none());
        if let Some((backup, verdict)) = passed.next_back()
            && found.passed().as_ref() <= Some(backup)
        {
            (found.name, found.at) =
                (Some(backup.to_string()), Some(Time(whole_seconds(verdict.at))));
        }
        found.at.take_if(|_| found.name.is_none());
        if found != Verification::default() {
            status.verified.insert(folder.clone(), found);
        }
    }
}

/// The latest damage that no later backup has made up for.
fn open_damage(found: &Verification) -> Option<Waiting> {
    let (backup, cause) = found.damaged.last_key_value()?;
    (Some(backup) > found.name.as_ref())
        .then(|| Waiting::BackupDamaged { backup: backup.clone(), cause: cause.clone() })
}

/// `held_up` are the folders whose retention waits for a newer backup to pass.
pub fn plan(
    pass: &mut Pass<'_>,
    policy: &BackupPolicy,
    times: BackupSchedule,
    covered: &Covered,
    status: &BackupPolicyStatus,
    held_up: &BTreeSet<String>,
) -> Vec<Waiting> {
    let folders = pass.snapshot.destination(policy).into_iter().flat_map(|known| &known.folders);
    let mut waits = Vec::new();
    for (folder, known) in folders.filter(|(folder, _)| covered.contains_key(*folder)) {
        let found = status.verified.get(folder).cloned().unwrap_or_default();
        waits.extend(open_damage(&found));
        if let Some(backup) = due(times, known, &found, held_up.contains(folder), pass.now) {
            let task = Task::VerifyBackup { policy: policy.name_any(), backup: backup.clone() };
            let failure = pass.start(task).cloned();
            waits.extend(
                failure.map(|fault| Waiting::StepFailed { step: "verify a backup", fault }),
            );
        }
    }
    waits
}

fn due<'a>(
    times: BackupSchedule,
    folder: &'a Folder,
    found: &Verification,
    holds_up_retention: bool,
    now: Timestamp,
) -> Option<&'a BackupName> {
    let every = times.verify_every?;
    let is_sound = |backup: &&BackupName| !found.damaged.contains_key(&backup.to_string());
    let newest = folder.backups.iter().rfind(is_sound)?;
    let is_overdue = match &found.at {
        Some(at) => now.duration_since(at.0).abs() >= every,
        None => now.duration_since(folder.backups.first()?.taken).abs() >= FIRST_DELAY.min(every),
    };
    let is_awaited = holds_up_retention || open_damage(found).is_some();
    (is_overdue || is_awaited && found.passed().as_ref() != Some(newest)).then_some(newest)
}

/// Returns the condition's reason and message for one folder, and whether it holds.
fn judge(
    policy: &BackupPolicy,
    found: Option<&Verification>,
    now: Timestamp,
) -> (bool, &'static str, String) {
    if let Some(damage) = found.and_then(open_damage) {
        return (false, "Damaged", damage.to_string());
    }
    let Some((backup, at)) = found.and_then(|found| found.passed().zip(found.at.clone())) else {
        return (false, "NotYet", NOT_YET.to_owned());
    };
    // One round may be missed, as it is while a large backup is read.
    let every = validation::backup_policy(policy).ok().and_then(|times| times.verify_every);
    let is_fresh = every.is_none_or(|every| now.duration_since(at.0) < every.saturating_mul(2));
    let message = format!("the backup of {:.0} was verified at {}", backup.taken, at.0);
    (is_fresh, if is_fresh { "Verified" } else { "Overdue" }, message)
}

/// It speaks of the folder that is worst off.
pub fn set_policy_condition(
    pass: &Pass<'_>,
    policy: &BackupPolicy,
    status: &mut BackupPolicyStatus,
) {
    let judged = covered(pass.snapshot, policy).into_keys().map(|folder| {
        let found = status.verified.get(&folder);
        let (holds, reason, message) = judge(policy, found, pass.now);
        let taken = found.and_then(Verification::passed).map(|backup| backup.taken);
        ((holds, reason, taken), format!("{folder}: {message}"))
    });
    let ((holds, reason, _), message) =
        judged.min().unwrap_or(((true, "Verified", None), "it covers nothing".to_owned()));
    status.conditions.set(Condition::new(BackupPolicy::VERIFIED, holds, reason, message, pass.now));
}

/// It speaks of the policy that is best off. Its message is a tenant's to read, so it names no path.
pub fn cluster_condition(pass: &Pass<'_>, cluster: &Cluster) -> Option<Condition> {
    let folder = cluster.backup_folder();
    let judged = pass.snapshot.policies.values().filter_map(|policy| {
        let found = policy.status.as_ref()?.verified.get(&folder)?;
        let (holds, reason, message) = judge(policy, Some(found), pass.now);
        Some((holds, found.passed(), reason, message))
    });
    // Once the backup that it spoke of is gone, it must not go on saying that all is well.
    let said = cluster.status.as_ref()?.conditions.get(Cluster::BACKUP_VERIFIED);
    let none = said.map(|_| (false, None, "NotYet", NOT_YET.to_owned()));
    let (holds, _, reason, message) = judged.max().or(none)?;
    let message =
        if reason == "Damaged" { "its latest backup is damaged".to_owned() } else { message };
    Some(Condition::new(Cluster::BACKUP_VERIFIED, holds, reason, message, pass.now))
}
