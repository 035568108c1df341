//! Opens each policy's repository, lists it for the planner, and removes what the planner names.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{
    BackupName, BackupPolicy, ClusterUid, CredentialStanding, Fault, FaultKind, ScopeKey,
};
use stockman_backups::{ClusterData, CurrentCredentials, Folder, Repository};
use stockman_disk as disk;
use stockman_planner::{Destination, access};
use stockman_store::{backup_key, request_fault, secret_files, system_secrets};

use crate::context::Context;

/// The home's own backups leave this much of its disk free, or a twentieth of a small one.
const HEADROOM_BYTES: u64 = 1 << 30;
/// The last tenth of the home's share is kept for folders that are smaller than half of that, so
/// that one large cluster cannot leave the others with no room.
const RESERVED_PART: u64 = 10;

/// A damaged backup or a refused key needs a person, and says so at once.
pub fn backup_fault(error: stockman_backups::Error) -> Fault {
    let kind = match error.is_retryable() {
        _ if error.is_lack_of_room() => FaultKind::NoCapacity,
        true => FaultKind::Transient,
        false => FaultKind::Invalid,
    };
    Fault::new(kind, error.to_string())
}

pub fn policy(context: &Context, name: &str) -> Result<BackupPolicy, Fault> {
    let policy = context.state.unscoped().policies.get(name).cloned();
    policy.ok_or_else(|| Fault::transient(format!("there is no BackupPolicy {name}")))
}

pub async fn repository(context: &Context, policy: &BackupPolicy) -> Result<Repository, Fault> {
    let mut secret = None;
    if let Some(bucket) = &policy.spec.s3 {
        secret =
            system_secrets(&context.store).get_opt(&bucket.secret).await.map_err(request_fault)?;
    }
    let home = &context.settings.home_backups;
    if policy.is_homes() {
        disk::create_dir(home, disk::PRIVATE).map_err(Fault::transient)?;
    }
    Repository::of(policy, secret.as_ref().map(secret_files).as_ref(), Some(home))
        .map_err(backup_fault)
}

pub async fn data(
    context: &Context,
    policy: &BackupPolicy,
    folder: &str,
) -> Result<ClusterData, Fault> {
    let (repository, key) = (repository(context, policy).await?, backup_key(&context.store).await?);
    Ok(ClusterData { repository, folder: folder.to_owned(), key })
}

/// What is learned of a destination that the policy has left meanwhile is dropped.
pub fn note(context: &Context, policy: &BackupPolicy, edit: impl FnOnce(&mut Destination)) {
    context.state.update_unscoped(|fleet| {
        let now = fleet.policies.get(&policy.name_any());
        if now.is_some_and(|now| {
            now.uid() == policy.uid() && now.destination() == policy.destination()
        }) {
            edit(fleet.destination_mut(policy));
        }
    });
    context.state.wake_loop(&ScopeKey::Global);
}

fn share_bytes(context: &Context, policy: &BackupPolicy) -> Result<Option<u64>, Fault> {
    let Some(home) = &policy.spec.home else { return Ok(None) };
    let total = disk::total_bytes(&context.settings.home_backups).map_err(Fault::transient)?;
    Ok(Some(total / 100 * u64::from(home.max_disk_percent)))
}

/// Returns every backup, oldest first.
pub async fn list(context: &Context, policy: &BackupPolicy) -> Result<Vec<BackupName>, Fault> {
    let (repository, at) = (repository(context, policy).await?, Timestamp::now());
    let mut folders = repository.folders("").await.map_err(backup_fault)?;
    let mut all: Vec<_> = folders.values().flat_map(|folder| folder.backups.clone()).collect();
    all.sort();
    let is_off_disk = match repository.directory() {
        None => true,
        Some(directory) => !disk::is_same_disk(directory, &context.settings.home_backups)
            .map_err(Fault::transient)?,
    };
    let room_bytes = share_bytes(context, policy)?;
    note(context, policy, |known| {
        for name in known.folders.keys() {
            folders.entry(name.clone()).or_default();
        }
        for (name, Folder { backups, bytes }) in folders {
            known.saw(&name, backups, bytes, at);
        }
        (known.listed, known.is_off_disk, known.room_bytes) = (Some(at), is_off_disk, room_bytes);
    });
    Ok(all)
}

/// Tells the planner what the folder holds now, and returns that.
pub async fn list_folder(
    context: &Context,
    policy: &BackupPolicy,
    data: &ClusterData,
) -> Result<Folder, Fault> {
    let (at, start) = (Timestamp::now(), format!("{}/", data.folder));
    let mut folders = data.repository.folders(&start).await.map_err(backup_fault)?;
    let folder = folders.remove(&data.folder).unwrap_or_default();
    let room_bytes = share_bytes(context, policy)?;
    note(context, policy, |known| {
        known.saw(&data.folder, folder.backups.clone(), folder.bytes, at);
        known.room_bytes = room_bytes;
    });
    Ok(folder)
}

/// Holds what is written to that folder of the home's own backups to their share of the disk.
pub async fn within_share(
    context: &Arc<Context>,
    policy: &BackupPolicy,
    data: &ClusterData,
) -> Result<Repository, Fault> {
    let Some(share) = share_bytes(context, policy)? else { return Ok(data.repository.clone()) };
    if context.state.unscoped().destination(policy).is_none_or(|known| known.listed.is_none()) {
        list(context, policy).await?;
    }
    let (context, policy, folder) = (context.clone(), policy.clone(), data.folder.clone());
    let allows = move |bytes: u64| {
        let home = &context.settings.home_backups;
        let (free, total) = (disk::free_bytes(home), disk::total_bytes(home));
        let headroom = HEADROOM_BYTES.min(total.map_err(|error| error.to_string())? / 20);
        if free.map_err(|error| error.to_string())? < bytes + headroom {
            return Err("the home's disk is nearly full; free some space there".to_owned());
        }
        let known = context.state.unscoped().destination(&policy).cloned().unwrap_or_default();
        let mut unlisted = context.backup_turns.unlisted_bytes.lock();
        let all = known.bytes() + unlisted.values().sum::<u64>() + bytes;
        let own = unlisted.entry(folder.clone()).or_default();
        let size = known.folders.get(&folder).map_or(0, |listed| listed.bytes) + *own + bytes;
        let reserved = share / RESERVED_PART;
        if all > share - if size > reserved / 2 { reserved } else { 0 } {
            return Err(format!(
                "the home's backups would pass their share of its disk; raise spec.home.maxDiskPercent of backuppolicy/{}, purge deleted clusters, or add a policy",
                policy.name_any()
            ));
        }
        *own += bytes;
        Ok(())
    };
    Ok(data.repository.limited_by(Arc::new(allows)))
}

pub async fn expire(
    context: &Context,
    policy: &BackupPolicy,
    folder: &str,
    backups: &[BackupName],
) -> Result<(), Fault> {
    let data = data(context, policy, folder).await?;
    let _alone = context.backup_turns.folder(policy, folder).remove().await;
    // This may have waited long, for a restore's check among others.
    let snapshot = context.state.snapshot();
    let in_use = stockman_planner::backups::in_use(&snapshot);
    let is_free =
        |backup: &&BackupName| in_use.iter().all(|used| used.backup != backup.to_string());
    context.settings.leadership.check()?;
    let removed = async {
        for backup in backups.iter().filter(is_free) {
            data.repository.remove(backup).await?;
        }
        data.remove_unused().await
    };
    let removed = removed.await.map_err(backup_fault);
    removed.and(list_folder(context, policy, &data).await.map(drop))
}

pub async fn erase(
    context: &Context,
    policy: &BackupPolicy,
    folder: String,
    uid: ClusterUid,
) -> Result<(), Fault> {
    let data = data(context, policy, &folder).await?;
    let _alone = context.backup_turns.folder(policy, &folder).remove().await;
    if stockman_planner::backups::is_folder_in_use(&context.state.snapshot(), &folder) {
        return Err(Fault::transient("a cluster is being restored from them"));
    }
    context.settings.leadership.check()?;
    data.repository.erase(&folder).await.map_err(backup_fault)?;
    if !list_folder(context, policy, &data).await?.backups.is_empty() {
        return Err(Fault::transient("some are still listed"));
    }
    note(context, policy, |known| {
        known.folders.remove(&folder);
        known.erased.insert((folder, uid));
    });
    Ok(())
}

pub async fn list_credentials(
    context: &Context,
    policy: &BackupPolicy,
    standing: CredentialStanding,
) -> Result<(), Fault> {
    let listed = access::listing(policy, &standing);
    let current = CurrentCredentials { standing, manager: context.credentials.to_files() };
    let data = data(context, policy, &context.identity.backup_folder()).await?;
    current.store(&data.repository, &data.folder, &data.key).await.map_err(backup_fault)?;
    let uid = policy.uid().unwrap_or_default();
    context.state.update_unscoped(|fleet| fleet.listed_credentials.insert(uid, listed));
    Ok(())
}
