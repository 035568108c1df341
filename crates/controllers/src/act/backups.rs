//! Takes backups of the store and of clusters, and readies one for a restore.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{
    BackupPolicy, Cluster, CredentialStanding, Digest, Fault, FaultKind, LatestBackup, Restore,
    agent::AgentCommand,
};
use stockman_backups::{BackupName, CurrentCredentials, Origin, Repository};
use stockman_disk as disk;
use stockman_planner::{StagedBackup, access};
use stockman_store::{backup_key, request_fault, secret_files, system_secrets};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::etcd;
use crate::context::Context;

const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// A damaged backup or a refused key needs a person, and says so at once.
fn backup_fault(error: stockman_backups::Error) -> Fault {
    let kind = if error.is_retryable() { FaultKind::Transient } else { FaultKind::Invalid };
    Fault::new(kind, error.to_string())
}

fn policy(context: &Context, name: &str) -> Result<BackupPolicy, Fault> {
    let policy = context.state.unscoped().policies.get(name).cloned();
    policy.ok_or_else(|| Fault::transient(format!("there is no BackupPolicy {name}")))
}

async fn repository(context: &Context, policy: &BackupPolicy) -> Result<Repository, Fault> {
    let mut secret = None;
    if let Some(bucket) = &policy.spec.s3 {
        secret =
            system_secrets(&context.store).get_opt(&bucket.secret).await.map_err(request_fault)?;
    }
    Repository::of(policy, secret.as_ref().map(secret_files).as_ref()).map_err(backup_fault)
}

pub async fn list(context: &Context, policy: &BackupPolicy) -> Result<Vec<BackupName>, Fault> {
    repository(context, policy).await?.list("").await.map_err(backup_fault)
}

/// Takes a backup that the planner has asked for, and tells it so.
pub async fn take_scheduled(
    context: &Context,
    policy_name: &str,
    folder: String,
    namespace: Option<String>,
    fingerprint: String,
) -> Result<(), Fault> {
    let policy = policy(context, policy_name)?;
    let name = take(context, &policy, folder.clone(), namespace.as_deref()).await?;
    // The store keeps whole seconds.
    let at = Time(Timestamp::from_second(name.taken.as_second()).map_err(Fault::transient)?);
    let latest = LatestBackup { name: name.to_string(), at, fingerprint };
    if let Some(uid) = policy.uid() {
        context
            .state
            .update_unscoped(|fleet| fleet.backups.get_or_default(uid).insert(folder, latest));
    }
    Ok(())
}

pub async fn list_credentials(
    context: &Context,
    policy_name: &str,
    standing: CredentialStanding,
) -> Result<(), Fault> {
    let policy = policy(context, policy_name)?;
    let listed = access::listing(&policy, &standing);
    let current = CurrentCredentials { standing, manager: context.credentials.to_files() };
    let repository = repository(context, &policy).await?;
    let (folder, key) = (context.identity.backup_folder(), backup_key(&context.store).await?);
    current
        .store(&repository, &folder, &key, &context.settings.scratch)
        .await
        .map_err(backup_fault)?;
    let uid = policy.uid().unwrap_or_default();
    context.state.update_unscoped(|fleet| fleet.listed_credentials.insert(uid, listed));
    Ok(())
}

/// Backs up the namespace's cluster, or else the store.
pub async fn take(
    context: &Context,
    policy: &BackupPolicy,
    folder: String,
    namespace: Option<&str>,
) -> Result<BackupName, Fault> {
    let repository = repository(context, policy).await?;
    let key = backup_key(&context.store).await?;
    let prefix = format!("{folder}/");
    // A repository that cannot be reached should cost etcd nothing.
    repository.list(&prefix).await.map_err(backup_fault)?;

    let _turn = context.backup_turns.acquire().await.map_err(Fault::transient)?;
    // A name holds whole milliseconds, and has to equal itself when it is read back.
    let taken =
        Timestamp::from_millisecond(Timestamp::now().as_millisecond()).map_err(Fault::transient)?;
    let name = BackupName { taken, folder };
    let mut snapshot = disk::draft(&context.settings.scratch).map_err(Fault::transient)?;
    let sealed = disk::draft(&context.settings.scratch).map_err(Fault::transient)?;
    let origin = match namespace {
        Some(namespace) => snapshot_cluster(context, namespace, &snapshot).await?,
        None => snapshot_store(context, &mut snapshot).await?,
    };
    let seal = move || {
        stockman_backups::seal(&key, &origin, snapshot.path(), sealed.as_file()).map(|()| sealed)
    };
    let sealed = spawn_blocking(seal).await.map_err(Fault::transient)?.map_err(backup_fault)?;

    context.settings.leadership.check()?;
    repository.add(&name, sealed.path()).await.map_err(backup_fault)?;

    // Only once the new backup is stored may any other go.
    let stored = repository.list(&prefix).await.map_err(backup_fault)?;
    for expired in stockman_planner::expired_backups(policy, &stored, &name) {
        repository.remove(expired).await.map_err(backup_fault)?;
    }
    Ok(name)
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
    namespace: &str,
    file: &NamedTempFile,
) -> Result<Origin, Fault> {
    let cluster = context.cluster(namespace)?;
    let reached = cluster.upgrade().map(|upgrade| upgrade.reached);
    let version = reached.or(cluster.foundation().map(|foundation| foundation.version));
    let Some(version) = version else {
        return Err(Fault::transient("it has no data yet"));
    };
    let contacts =
        stockman_planner::etcd_contacts(&context.state.snapshot(), namespace, Timestamp::now());
    let mut cause = "no control-plane machine answers".to_owned();
    for machine in contacts {
        let upload = async {
            // An agent that has hung would hold the backup up for the whole of its timeout.
            etcd::read_members(context, &machine).await?;
            let path = Some(file.path().to_owned());
            context
                .commands
                .ask(&machine, AgentCommand::UploadSnapshot, path, SNAPSHOT_TIMEOUT)
                .await
        };
        match upload.await {
            Ok(()) => {
                return Ok(Origin::Cluster {
                    name: cluster.name_any(),
                    uid: cluster.cluster_uid().clone(),
                    version,
                    encryption_key: encryption_keys(context, namespace)?.first().copied(),
                });
            }
            Err(fault) => cause = fault.message,
        }
    }
    Err(Fault::transient(format!("cluster {}: {cause}", cluster.name_any())))
}

/// The checksums of the keys that a new control-plane machine gets, with the one in use first.
fn encryption_keys(context: &Context, namespace: &str) -> Result<Vec<Digest>, Fault> {
    let stage = context.cluster(namespace)?.key_stage();
    let keys =
        context.cluster_credentials(namespace)?.api_server_keys(stage).map_err(Fault::transient)?;
    let others = keys.decrypting_keys.into_iter().map(|(_, key)| key);
    Ok([keys.encryption_key].into_iter().chain(others).map(|key| Digest::of(key.0)).collect())
}

/// Reads the whole backup, and refuses one that is damaged or is not this cluster's.
pub async fn stage(context: &Context, namespace: &str, restore: &Restore) -> Result<(), Fault> {
    let cluster = context.cluster(namespace)?;
    let name: BackupName = restore.backup.parse().map_err(backup_fault)?;
    let repository = repository(context, &policy(context, &restore.policy)?).await?;
    let key = backup_key(&context.store).await?;
    let naming = |fault: Fault| Fault::new(fault.kind, format!("{name}: {fault}"));
    let opened = repository.open(&name, &key, &context.settings.scratch).await;
    let (origin, file) = opened.map_err(backup_fault).map_err(naming)?;
    ensure_restorable(&origin, &cluster).map_err(naming)?;
    if let Origin::Cluster { encryption_key: Some(needed), .. } = origin
        && !encryption_keys(context, namespace)?.contains(&needed)
    {
        let fix = "restore a later backup of the store, or an earlier one of the cluster";
        return Err(naming(Fault::invalid(format!(
            "this store lacks the key of its Secrets; {fix}"
        ))));
    }

    let measure = move || disk::measure(file.path()).map(|snapshot| (snapshot, file));
    let (snapshot, file) =
        spawn_blocking(measure).await.map_err(Fault::transient)?.map_err(Fault::transient)?;
    context.state.stage_backup(
        namespace,
        StagedBackup { request: restore.request(), snapshot },
        file,
    );
    Ok(())
}

fn ensure_restorable(origin: &Origin, cluster: &Cluster) -> Result<(), Fault> {
    let Origin::Cluster { name, uid, version, .. } = origin else {
        return Err(Fault::invalid("it is a backup of the store"));
    };
    stockman_planner::check_restore(cluster, name, uid, *version)
        .map_err(|refusal| Fault::invalid(refusal.to_string()))
}
