//! Which backups go: by number, by age, and in the home's own folder for want of room.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use stockman_api::{
    BackupName, BackupPolicy, BackupPolicyStatus, BackupRef, DeletedCluster, Object, Verification,
    validation::{self, BackupSchedule},
};

use super::coverage::Covered;
use crate::{Destination, Folder, Snapshot, Task, Waiting, pass::Pass};

/// So many of the backups that were taken ahead of a step stay, however often someone takes that step.
const MOST_SAFEGUARDS: usize = 20;
/// The home's folder sheds history once it is this full, so that the next backup has room.
const CROWDED_PERCENT: u64 = 75;

/// Returns the backups that the policy's `keep` and `keepFor` do not ask for. `stored` is oldest first.
pub(super) fn surplus<'a>(
    keep: u32,
    times: BackupSchedule,
    stored: &[&'a BackupName],
    now: Timestamp,
) -> Vec<&'a BackupName> {
    let (safeguards, plain): (Vec<&BackupName>, Vec<_>) =
        stored.iter().partition(|backup| backup.before.is_some());
    let is_within =
        |backup: &BackupName, age: SignedDuration| now.duration_since(backup.taken) < age;
    let newest_safeguards = safeguards.into_iter().rev().take(MOST_SAFEGUARDS);
    let mut kept: BTreeSet<&BackupName> = newest_safeguards
        .filter(|backup| is_within(backup, DeletedCluster::UNDO_PERIOD))
        .chain(plain.iter().copied().rev().take(keep as usize))
        .chain(stored.last().copied())
        .collect();
    // The first of each period stays, so a burst of new backups pushes no history out.
    let period = |backup: &BackupName| match times.every {
        Some(every) => backup.taken.as_second().div_euclid(every.as_secs()),
        None => backup.taken.as_millisecond(),
    };
    let firsts = plain.chunk_by(|one, next| period(one) == period(next)).map(|all| all[0]);
    kept.extend(firsts.filter(|backup| is_within(backup, times.keep_for)));
    stored.iter().copied().filter(|backup| !kept.contains(backup)).collect()
}

/// Returns what the rules would remove from a living cluster's or the store's folder, whether or
/// not a good backup would then be left.
fn expired<'a>(
    policy: &BackupPolicy,
    times: BackupSchedule,
    folder: &'a Folder,
    found: &Verification,
    now: Timestamp,
) -> Vec<&'a BackupName> {
    // A policy removes nothing until it has stored a backup with its present settings. If the
    // listing lacks that one, the others may be all that there is.
    let Some((newest, _)) = folder.stored.as_ref().filter(|(newest, generation)| {
        *generation == policy.metadata.generation && folder.backups.contains(newest)
    }) else {
        return Vec::new();
    };
    let (damaged, sound): (Vec<&BackupName>, Vec<_>) =
        folder.backups.iter().partition(|backup| found.damaged.contains_key(&backup.to_string()));
    let passed = found.passed();
    let superseded = damaged.into_iter().filter(|backup| Some(*backup) < passed.as_ref());
    let mut expired = surplus(policy.spec.keep, times, &sound, now);
    expired.extend(superseded);
    // It stays even if a clock that was set back makes it look old.
    expired.retain(|backup| *backup != newest);
    expired
}

/// Returns true if the planner has yet to remove some backup of that folder.
pub fn has_expired_backups(
    snapshot: &Snapshot,
    policy: &BackupPolicy,
    folder: &str,
    now: Timestamp,
) -> bool {
    let known = snapshot.destination(policy).and_then(|known| known.folders.get(folder));
    let (Some(known), Ok(times)) = (known, validation::backup_policy(policy)) else { return false };
    let found = policy.status.as_ref().and_then(|status| status.verified.get(folder).cloned());
    !expired(policy, times, known, &found.unwrap_or_default(), now).is_empty()
}

/// The backups that a restore is reading, or that a deleted cluster would come back from.
pub fn in_use(snapshot: &Snapshot) -> Vec<BackupRef> {
    let clusters = snapshot.scopes.values().filter_map(|scope| scope.cluster());
    let of_deleted = snapshot.deleted.values().filter_map(|record| record.spec.backup.clone());
    clusters.flat_map(|cluster| cluster.backups_in_use()).chain(of_deleted).collect()
}

/// Returns the oldest backup that may go of each folder that has more than its share of a home's
/// crowded folder. So one large cluster costs the others none of their history.
fn crowded_out<'a>(
    destination: &'a Destination,
    folder: &'a Folder,
    may_go: impl Fn(&BackupName) -> bool,
) -> Option<&'a BackupName> {
    let crowded = destination.room_bytes? / 100 * CROWDED_PERCENT;
    let fair_share = crowded / destination.folders.len() as u64;
    if folder.bytes <= fair_share || destination.bytes() <= crowded {
        return None;
    }
    let (_newest, older) = folder.backups.split_last()?;
    let candidates = older.iter().filter(|backup| may_go(backup));
    candidates.min_by_key(|backup| (backup.before.is_some(), backup.taken))
}

/// Removes what may go. Returns the folders in which more could go, once a newer backup has passed.
pub fn plan(
    pass: &mut Pass<'_>,
    policy: &BackupPolicy,
    times: BackupSchedule,
    covered: &Covered,
    status: &BackupPolicyStatus,
    waits: &mut Vec<Waiting>,
) -> BTreeSet<String> {
    let mut held_up = BTreeSet::new();
    let Some(destination) = pass.snapshot.destination(policy) else { return held_up };
    let (name, in_use) = (policy.name_any(), in_use(pass.snapshot));
    let is_free = |backup: &BackupName| !in_use.contains(&BackupRef::new(&name, backup));
    for (folder, known) in &destination.folders {
        let found = status.verified.get(folder).cloned().unwrap_or_default();
        let is_living = covered.contains_key(folder);
        let mut going = Vec::new();
        if is_living {
            going = expired(policy, times, known, &found, pass.now);
            going.retain(|backup| is_free(backup));
        }
        // Of a folder that is neither, nobody knows which backup its cluster needs.
        if going.is_empty() && (is_living || pass.snapshot.deleted.contains_key(folder)) {
            going.extend(crowded_out(destination, known, is_free));
        }
        if is_living && times.verify_every.is_some() {
            let passed = found.passed();
            let before = going.len();
            going.retain(|backup| passed.as_ref().is_some_and(|passed| *backup != passed));
            held_up.extend((going.len() < before).then(|| folder.clone()));
        }
        if !going.is_empty() {
            let (policy, backups) = (name.clone(), going.into_iter().cloned().collect());
            let task = Task::ExpireBackups { policy, folder: folder.clone(), backups };
            let failure = pass.start(task).cloned();
            waits.extend(
                failure.map(|fault| Waiting::StepFailed { step: "remove old backups", fault }),
            );
        }
    }
    held_up
}

/// For `plan`: a policy that may delete backups which it does not delete today.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    pub policy: String,
    pub keep: u32,
    pub keep_for: SignedDuration,
}

/// A policy that is new, or has a new destination, counts too, since backups may lie there already.
pub fn forecast_retention(snapshot: &Snapshot, applied: &[Object]) -> Vec<Retention> {
    let tightened = |object: &Object| {
        let Object::BackupPolicy(policy) = object else { return None };
        let new = validation::backup_policy(policy).ok()?;
        let share =
            |policy: &BackupPolicy| policy.spec.home.as_ref().map(|home| home.max_disk_percent);
        let spares_as_many = snapshot.policies.get(&policy.name_any()).is_some_and(|stored| {
            let keeps_as_long = |old: BackupSchedule| old.keep_for <= new.keep_for;
            stored.spec.keep <= policy.spec.keep
                && validation::backup_policy(stored).is_ok_and(keeps_as_long)
                && share(stored) <= share(policy)
                && stored.destination() == policy.destination()
        });
        let (keep, keep_for) = (policy.spec.keep, new.keep_for);
        (!spares_as_many).then(|| Retention { policy: policy.name_any(), keep, keep_for })
    };
    applied.iter().filter_map(tightened).collect()
}
