//! Readies a backup for a cluster's new control plane, and puts its volumes in place.

use kube::ResourceExt;
use stockman_api::{BackupRef, Cluster, Fault, Restore, Version};
use stockman_backups::Origin;
use stockman_disk as disk;
use stockman_planner::{StagedBackup, backups::check_restore};
use stockman_providers::IfMounted;
use tokio::task::spawn_blocking;

use super::{
    rehome,
    source::{self, Source, encryption_keys},
};
use crate::{act::volumes, context::Context};

/// Refuses a backup that is not this cluster's, or whose Secrets it could not read.
pub fn ensure_suits(context: &Context, cluster: &Cluster, source: &Source) -> Result<(), Fault> {
    let version = source.version()?;
    let Origin::Cluster { name, uid, encryption_key, .. } = &source.opened.origin else {
        return Ok(());
    };
    check_restore(cluster, name, uid, version)
        .map_err(|refusal| source.naming(Fault::invalid(refusal.to_string())))?;
    let held = encryption_keys(context, &cluster.namespace().unwrap_or_default())?;
    if encryption_key.is_some_and(|needed| !held.contains(&needed)) {
        let fix = "restore a later backup of the store, or an earlier one of the cluster";
        return Err(source
            .naming(Fault::invalid(format!("this store lacks the key of its Secrets; {fix}"))));
    }
    Ok(())
}

async fn ensure_room(context: &Context, cluster: &Cluster, source: &Source) -> Result<(), Fault> {
    if source.volumes().is_empty() {
        return Ok(());
    }
    let Some(store) = volumes::provided_to(context, cluster).await? else { return Ok(()) };
    source.ensure_room(&*store, &store.list(&cluster.namespace().unwrap_or_default()).await?).await
}

pub async fn cluster_in(context: &Context, named: &BackupRef) -> Result<Option<String>, Fault> {
    match source::open(context, named).await?.opened.origin {
        Origin::Cluster { name, .. } => Ok(Some(name)),
        Origin::Store { .. } => Ok(None),
    }
}

/// For a person, before they confirm.
pub async fn check(
    context: &Context,
    namespace: &str,
    named: &BackupRef,
) -> Result<Version, Fault> {
    let (cluster, source) = (context.cluster(namespace)?, source::open(context, named).await?);
    ensure_suits(context, &cluster, &source)?;
    ensure_room(context, &cluster, &source).await?;
    source.check_data(context).await?;
    source.version()
}

pub async fn stage(context: &Context, namespace: &str, restore: &Restore) -> Result<(), Fault> {
    let (cluster, source) =
        (context.cluster(namespace)?, source::open(context, &restore.source()).await?);
    if restore.mode.makes_cluster() {
        rehome::edit_snapshot(context, &source, restore.mode).await?;
    } else {
        ensure_suits(context, &cluster, &source)?;
    }
    // Once the restore has begun, only its snapshot is missing.
    if cluster.restore_generation() < restore.number {
        ensure_room(context, &cluster, &source).await?;
        source.check_data_unless_just_done(context).await?;
    }
    let (version, file) = (source.version()?, source.opened.snapshot);
    let measure = move || disk::measure(file.path()).map(|snapshot| (snapshot, file));
    let (snapshot, file) =
        spawn_blocking(measure).await.map_err(Fault::transient)?.map_err(Fault::transient)?;
    context.state.stage_backup(
        namespace,
        StagedBackup { request: restore.request(), snapshot, version },
        file,
    );
    Ok(())
}

pub async fn put_volumes(
    context: &Context,
    namespace: &str,
    restore: &Restore,
) -> Result<(), Fault> {
    let source = source::open(context, &restore.source()).await?;
    let store = volumes::provided_to(context, &context.cluster(namespace)?).await?;
    if let Some(store) = store.filter(|_| source.opened.contents.is_some()) {
        if restore.mode.makes_cluster() {
            store.prepare(namespace).await?;
        }
        let present = store.list(namespace).await?;
        let replaceable = replaceable(context, restore, &present).await?;
        for volume in source.volumes() {
            if !present.contains(&volume.name) || replaceable.contains(&volume.name) {
                context.settings.leadership.check()?;
                source
                    .put_volume(&store, namespace, volume, &volume.name, IfMounted::PowerOff)
                    .await?;
            }
        }
        // The restored etcd knows nothing of these, so they would take up the disk for good.
        let is_newer = |name: &&String| source.volumes().iter().all(|volume| volume.name != **name);
        for name in replaceable.iter().filter(is_newer) {
            store.remove(namespace, name).await?;
        }
    }
    context.state.update_scope(namespace, |scope| scope.restored_volumes = Some(restore.request()));
    Ok(())
}

/// The volumes that the backup from just before the restore holds. Any other is left as it is.
async fn replaceable(
    context: &Context,
    restore: &Restore,
    present: &[String],
) -> Result<Vec<String>, Fault> {
    let undo =
        restore.undo.as_ref().filter(|_| restore.overwrites_volumes() && !present.is_empty());
    let Some(undo) = undo else { return Ok(Vec::new()) };
    let name = undo.backup.parse().map_err(Fault::transient)?;
    let policy = super::destinations::policy(context, &undo.policy)?;
    // The caller has the folder open already. A second lock could wait for a removal that waits for the first.
    let data = super::destinations::data(context, &policy, "").await?;
    let opened = data.repository.open(&name, &data.key, &context.settings.scratch).await;
    let contents = opened.map_err(super::destinations::backup_fault)?.contents;
    Ok(contents
        .into_iter()
        .flat_map(|contents| contents.volumes)
        .map(|volume| volume.name)
        .collect())
}
