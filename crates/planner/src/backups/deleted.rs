//! What is kept of a deleted cluster goes after a week, or when a person purges it.

use kube::ResourceExt;
use stockman_api::{Cluster, DeletedCluster, Kind, Standing, keys};

use super::coverage::policies_for;
use crate::{Outcome, Snapshot, Task, Verb, Waiting, objects::Managed, pass::Pass};

pub fn plan(pass: &mut Pass<'_>) {
    for record in pass.snapshot.deleted.values() {
        let outcome = step(pass, record);
        let mut status: Standing = record.status.clone().unwrap_or_default();
        pass.conclude(Kind::DeletedCluster, record, &mut status.conditions, &outcome);
        // Its Cluster's teardown writes the record too, so a status is kept for when there is news.
        if (outcome.is_err() || record.status.is_some()) && record.status.as_ref() != Some(&status)
        {
            pass.write(
                Verb::UpdateStatus,
                DeletedCluster { status: Some(status), ..record.clone() },
            );
        }
    }
}

fn step(pass: &mut Pass<'_>, record: &DeletedCluster) -> Outcome {
    let folder = record.folder();
    let scope = pass.snapshot.scopes.get(&record.spec.namespace);
    if scope.is_some_and(|scope| scope.unreadable.keys().any(|key| key.kind == Kind::Cluster)) {
        return Ok(());
    }
    let mut residents = scope.into_iter().flat_map(|scope| scope.clusters.values());
    if let Some(cluster) = residents.find(|cluster| cluster.backup_folder() == folder) {
        // Until it serves again, the record is all that would be left if it were deleted.
        let is_back = cluster.is_founded() && cluster.is_initialized() && !cluster.is_deleting();
        if is_back && !record.is_of(cluster) {
            forget(pass, record);
        }
        return Ok(());
    }
    let is_due = record.spec.purge || record.spec.until.0 <= pass.now || record.is_deleting();
    if !is_due || is_folder_in_use(pass.snapshot, folder) {
        return Ok(());
    }
    erase(pass, record)?;
    forget(pass, record);
    Ok(())
}

/// Returns true if some Cluster keeps its backups there, or is being restored from one of them.
pub fn is_folder_in_use(snapshot: &Snapshot, folder: &str) -> bool {
    let uses_it = |cluster: &Cluster| {
        let mut sources = cluster.backups_in_use().into_iter();
        cluster.backup_folder() == folder
            || sources.any(|source| source.backup.split('/').next() == Some(folder))
    };
    snapshot.scopes.values().filter_map(|scope| scope.cluster()).any(uses_it)
}

/// A user's own policy keeps a deleted cluster's backups until they are purged.
fn erase(pass: &mut Pass<'_>, record: &DeletedCluster) -> Outcome {
    let snapshot = pass.snapshot;
    let Some(uid) = record.spec.uids.last() else { return Ok(()) };
    // It may hold some of them, or be the home's own.
    if let Some(unreadable) = pass.unreadable(Kind::BackupPolicy) {
        return Err(unreadable);
    }
    let serving = policies_for(snapshot, &record.spec.namespace);
    if !serving.iter().any(|policy| policy.is_homes()) {
        return Err(Waiting::Erasing);
    }
    let erased = (record.folder().to_owned(), uid.clone());
    let mut waits = Vec::new();
    for policy in snapshot.policies.values().filter(|policy| record.spec.purge || policy.is_homes())
    {
        let known = snapshot.destination(policy);
        let may_hold_some = serving.contains(&policy)
            || known.is_some_and(|known| known.folders.contains_key(record.folder()));
        if may_hold_some && known.is_none_or(|known| !known.erased.contains(&erased)) {
            let (folder, uid) = erased.clone();
            let task = Task::EraseBackups { policy: policy.name_any(), folder, uid };
            waits.push(pass.wait_for(task, "erase its backups", Waiting::Erasing));
        }
    }
    Waiting::most_telling(waits)
}

/// The finalizer goes last, so that a record which is left halfway is taken up again.
fn forget(pass: &mut Pass<'_>, record: &DeletedCluster) {
    if !record.is_deleting() {
        pass.delete(record);
    } else if record.has_finalizer(keys::FINALIZER) {
        pass.write(Verb::Update, record.without_finalizer(keys::FINALIZER));
    }
}
