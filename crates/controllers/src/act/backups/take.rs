//! Takes backups of the store and of clusters.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{
    BackupName, BackupPolicy, BackupRef, Cluster, ClusterUid, Digest, Fault, LatestBackup,
    MachineId, RiskyStep, Version, agent::AgentCommand,
};
use stockman_artifacts::Catalogue;
use stockman_backups::{ClusterContents, ClusterData, Layout, Origin, StoredVolume};
use stockman_disk as disk;
use stockman_planner::{Occasion, Safeguard, access};
use tempfile::NamedTempFile;
use tokio::{task::spawn_blocking, time::Instant};

use super::{
    destinations::{self, backup_fault},
    inputs,
    source::{self, encryption_keys},
};
use crate::{
    act::{etcd, volumes},
    context::{Context, panicked},
};

const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Leaked credentials work until the rotation begins.
const TIMEOUT_AFTER_A_LEAK: Duration = Duration::from_secs(60);

/// One backup to take.
#[derive(Clone)]
pub struct Order {
    pub policy: BackupPolicy,
    pub folder: String,
    /// `None` for the store.
    pub namespace: Option<String>,
    pub before: Option<RiskyStep>,
}

/// Takes a backup that the planner has scheduled, and tells it so.
pub async fn scheduled(
    context: &Arc<Context>,
    order: Order,
    fingerprint: String,
) -> Result<(), Fault> {
    context.backup_turns.ensure_rested(&order.policy, &order.folder)?;
    let _turn = context.backup_turns.take_turn().await;
    let (name, _) = take(context, order.clone()).await?;
    // The store keeps whole seconds.
    let at = Time(Timestamp::from_second(name.taken.as_second()).map_err(Fault::transient)?);
    let latest = LatestBackup { name: name.to_string(), at, fingerprint };
    destinations::note(context, &order.policy, |known| {
        known.folders.get_or_default(order.folder).scheduled = Some(latest)
    });
    Ok(())
}

/// Tries the policies in turn. It fails with all of their causes.
pub async fn safeguard(
    context: &Arc<Context>,
    namespace: &str,
    uid: ClusterUid,
    occasion: Occasion,
    policies: &[String],
) -> Result<(), Fault> {
    let folder = context.cluster(namespace)?.backup_folder();
    let limit = if let Occasion::Leak(_) = occasion { TIMEOUT_AFTER_A_LEAK } else { Duration::MAX };
    let mut failures: Vec<Fault> = Vec::new();
    for name in policies {
        let attempt = async {
            let policy = destinations::policy(context, name)?;
            context.backup_turns.ensure_rested(&policy, &folder)?;
            let (namespace, before) = (Some(namespace.to_owned()), Some(occasion.step()));
            let order = Order { policy, folder: folder.clone(), namespace, before };
            tokio::time::timeout(limit, take_and_read_back(context, order))
                .await
                .map_err(|_| Fault::transient("it takes too long"))?
        };
        match attempt.await {
            Ok((backup, bytes)) => {
                note_safeguard(
                    context,
                    namespace,
                    occasion,
                    uid,
                    BackupRef::new(name, &backup),
                    bytes,
                );
                return Ok(());
            }
            Err(fault) if failures.contains(&fault) => {}
            Err(fault) => failures.push(fault),
        }
    }
    let kind =
        failures.last().ok_or_else(|| Fault::transient("no BackupPolicy serves it yet"))?.kind;
    Err(Fault::new(
        kind,
        Vec::from_iter(failures.into_iter().map(|fault| fault.message)).join("; "),
    ))
}

/// The step that follows may destroy the only other copy, so a repository's word is not enough.
async fn take_and_read_back(
    context: &Arc<Context>,
    order: Order,
) -> Result<(BackupName, u64), Fault> {
    let began = Instant::now();
    let (name, bytes) = take(context, order.clone()).await?;
    let read_back = async {
        let source =
            source::open(context, &BackupRef::new(&order.policy.name_any(), &name)).await?;
        source.ensure_data_is_whole().await
    };
    let rest =
        |fault: &Fault| context.backup_turns.rest_after(&order.policy, &order.folder, began, fault);
    read_back.await.inspect_err(rest)?;
    Ok((name, bytes))
}

fn note_safeguard(
    context: &Context,
    namespace: &str,
    occasion: Occasion,
    cluster: ClusterUid,
    backup: BackupRef,
    bytes: u64,
) {
    let taken = Safeguard { cluster, backup, at: Timestamp::now(), bytes };
    context.state.update_scope(namespace, |scope| {
        scope.safeguards.retain(|_, earlier| taken.at.duration_since(earlier.at).as_hours() == 0);
        scope.safeguards.insert(occasion, taken);
    });
}

/// A policy that is out of reach may hold a later one, and the user has chosen to go on all the same.
pub async fn find_latest(
    context: &Context,
    namespace: &str,
    policies: &[String],
) -> Result<(), Fault> {
    let cluster = context.cluster(namespace)?;
    let mut found = Vec::new();
    for name in policies {
        let policy = destinations::policy(context, name)?;
        let Ok(data) = destinations::data(context, &policy, &cluster.backup_folder()).await else {
            continue;
        };
        let folder = destinations::list_folder(context, &policy, &data).await.unwrap_or_default();
        found.extend(folder.backups.into_iter().map(|backup| (backup, name, folder.bytes)));
    }
    found.sort();
    for (backup, policy, bytes) in found.into_iter().rev() {
        let backup = BackupRef::new(policy, &backup);
        if let Ok(source) = source::open(context, &backup).await
            && source.opened.contents.is_some()
            && source.check_data(context).await.is_ok()
        {
            let (occasion, uid) = (Occasion::Deletion { preliminary: true }, cluster.cluster_uid());
            note_safeguard(context, namespace, occasion, uid.clone(), backup, bytes);
            return Ok(());
        }
    }
    Err(Fault::invalid("no policy has a whole backup of it that can be read"))
}

/// Returns the backup's name, and the size of its folder. It runs to its end even if its caller
/// stops waiting, since the folder's lock has to outlast the threads that write.
pub async fn take(context: &Arc<Context>, order: Order) -> Result<(BackupName, u64), Fault> {
    let context = context.clone();
    let taken = tokio::spawn(async move { take_and_tidy(&context, &order).await });
    taken.await.map_err(|_| panicked())?
}

async fn take_and_tidy(context: &Arc<Context>, order: &Order) -> Result<(BackupName, u64), Fault> {
    let Order { policy, folder, .. } = order;
    let data = destinations::data(context, policy, folder).await?;
    let locks = context.backup_turns.folder(policy, folder);
    let _adding = locks.add().await;
    // A repository that cannot be reached should cost etcd nothing.
    destinations::list_folder(context, policy, &data).await?;
    let repository = destinations::within_share(context, policy, &data).await?;
    let limited = ClusterData { repository, ..data.clone() };

    let name = BackupName::new(folder.clone(), Timestamp::now(), order.before);
    let mut paused_volumes = None;
    let stored = store(context, order, &name, &limited, &mut paused_volumes).await;
    if let (Err(fault), Some(began)) = (&stored, paused_volumes) {
        context.backup_turns.rest_after(policy, folder, began, fault);
    }
    if order.namespace.is_some()
        && let Some(_alone) = locks.exclude_readers()
        && context.settings.leadership.check().is_ok()
        && let Err(error) = data.remove_unused().await
    {
        tracing::warn!("cannot remove what an unfinished backup has left in {folder}: {error}");
    }
    let listed = destinations::list_folder(context, policy, &data).await;
    if policy.is_homes() {
        context.backup_turns.unlisted_bytes.lock().remove(folder);
    }
    stored?;
    destinations::note(context, policy, |known| {
        let stored = (name.clone(), policy.metadata.generation);
        known.folders.get_or_default(folder.clone()).stored = Some(stored);
    });
    Ok((name, listed?.bytes))
}

/// The backup's own file is stored last, so one that is listed has all of its data.
async fn store(
    context: &Context,
    order: &Order,
    name: &BackupName,
    data: &ClusterData,
    paused_volumes: &mut Option<Instant>,
) -> Result<(), Fault> {
    let mut snapshot = disk::draft(&context.settings.scratch).map_err(Fault::transient)?;
    let (origin, contents) = match &order.namespace {
        None => (snapshot_store(context, &mut snapshot).await?, None),
        Some(namespace) => {
            // Its cluster may have been deleted, and its backups erased, while this waited.
            let cluster = context.cluster(namespace)?;
            let is_going = cluster.metadata.deletion_timestamp.is_some();
            if cluster.backup_folder() != name.folder || is_going && name.before.is_none() {
                return Err(Fault::transient(format!(
                    "cluster {} has been deleted",
                    cluster.name_any()
                )));
            }
            snapshot_cluster(context, &cluster, &snapshot).await?;
            let (origin, mut contents) = describe_cluster(context, namespace, name, data).await?;
            contents.volumes = store_volumes(context, &cluster, name, data, paused_volumes).await?;
            (origin, Some(contents))
        }
    };
    let (key, sealed) = (data.key.clone(), disk::draft(&context.settings.scratch));
    let seal = move || {
        let sealed = sealed?;
        stockman_backups::seal(
            &key,
            &origin,
            snapshot.path(),
            contents.as_ref(),
            sealed.as_file(),
        )?;
        Ok(sealed)
    };
    let sealed = spawn_blocking(seal).await.map_err(Fault::transient)?.map_err(backup_fault)?;
    context.settings.leadership.check()?;
    data.repository.add(name, sealed.path()).await.map_err(backup_fault)
}

async fn snapshot_store(context: &Context, file: &mut NamedTempFile) -> Result<Origin, Fault> {
    let Some(store) = &context.settings.embedded else {
        return Err(Fault::invalid("the store is in another cluster, whose own backups cover it"));
    };
    let etcd = store.open_etcd()?;
    etcd.snapshot(file).await.map_err(Fault::transient)?;
    Ok(store.origin.clone())
}

async fn snapshot_cluster(
    context: &Context,
    cluster: &Cluster,
    file: &NamedTempFile,
) -> Result<(), Fault> {
    let namespace = cluster.namespace().unwrap_or_default();
    let contacts =
        stockman_planner::etcd_contacts(&context.state.snapshot(), &namespace, Timestamp::now());
    let mut cause = "no control-plane machine answers".to_owned();
    for machine in contacts {
        let upload = async {
            // An agent that has hung would hold the backup up for the whole of its timeout.
            etcd::read_members(context, &machine).await?;
            let (command, path) = (AgentCommand::UploadSnapshot, Some(file.path().to_owned()));
            tokio::select! {
                answer = context.commands.ask(&machine, command, path, SNAPSHOT_TIMEOUT) => answer,
                () = falls_silent(context, &machine) => Err(Fault::transient("its agent has fallen silent")),
            }
        };
        match upload.await {
            Ok(()) => return Ok(()),
            Err(fault) => cause = fault.message,
        }
    }
    Err(Fault::transient(format!("cluster {}: {cause}", cluster.name_any())))
}

async fn falls_silent(context: &Context, machine: &MachineId) {
    let heard = || context.state.scope(&machine.namespace)?.agents.get(&machine.uid).cloned();
    while heard().is_some_and(|heard| heard.is_recent(Timestamp::now())) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// This comes after the snapshot, so its keys are no older than anything that they have to decrypt.
async fn describe_cluster(
    context: &Context,
    namespace: &str,
    name: &BackupName,
    data: &ClusterData,
) -> Result<(Origin, ClusterContents), Fault> {
    let mut cluster = context.cluster(namespace)?;
    cluster.metadata.managed_fields = None;
    let uid = cluster.cluster_uid().clone();
    let version = version_of(&cluster).ok_or_else(|| Fault::transient("it has no data yet"))?;
    let encryption_key: Option<Digest> = encryption_keys(context, namespace)?.first().copied();
    let origin =
        Origin::Cluster { name: cluster.name_any(), uid: uid.clone(), version, encryption_key };

    let mut images = Vec::new();
    for image in context.settings.images.list(&uid).map_err(Fault::transient)? {
        let checksum = image.archive.sha256;
        let (path, label) = (context.settings.images.path(&uid, checksum), checksum.to_string());
        images.push(
            data.store(name, &label[..16], Layout::Blocks, &path).await.map_err(backup_fault)?,
        );
    }
    let catalogue = Catalogue::entries_for(&context.settings.catalogue_file, version);
    let contents = ClusterContents {
        store: context.identity.clone(),
        manager_generation: context.credentials.generation,
        network: context.settings.network,
        credentials: context.cluster_credentials(namespace)?.to_files(),
        kubeconfigs: access::kubeconfigs(&context.state.unscoped(), Some(&cluster))
            .cloned()
            .collect(),
        inputs: inputs::for_backup(context, namespace).await?,
        // A file that is half edited must not cost the cluster its backup.
        catalogue: catalogue.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default(),
        images,
        volumes: Vec::new(),
        cluster,
    };
    Ok((origin, contents))
}

/// The newest API server that has served may have stored what an older one cannot read.
fn version_of(cluster: &Cluster) -> Option<Version> {
    let reached = cluster.upgrade().map(|upgrade| upgrade.reached);
    reached.or(cluster.foundation().map(|foundation| foundation.version))
}

async fn store_volumes(
    context: &Context,
    cluster: &Cluster,
    backup: &BackupName,
    data: &ClusterData,
    paused_volumes: &mut Option<Instant>,
) -> Result<Vec<StoredVolume>, Fault> {
    let Some(volumes) = volumes::provided_to(context, cluster).await? else {
        return Ok(Vec::new());
    };
    let namespace = cluster.namespace().unwrap_or_default();
    let mut stored = Vec::new();
    for name in volumes.list(&namespace).await? {
        paused_volumes.get_or_insert(Instant::now());
        let naming = |fault: Fault| Fault::new(fault.kind, format!("volume {name}: {fault}"));
        let Some(copy) = volumes.copy(&namespace, &name).await.map_err(naming)? else { continue };
        let layout = if copy.is_disk_image { Layout::Blocks } else { Layout::Stream };
        let file = data.store(backup, &name, layout, &copy.file).await;
        stored.push(StoredVolume { data: file.map_err(backup_fault).map_err(naming)?, name });
    }
    Ok(stored)
}
