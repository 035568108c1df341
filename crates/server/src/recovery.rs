//! The command line's routes for backups and restores. They are not a public interface.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use jiff::Timestamp;
use stockman_api::{BackupName, BackupPolicy, BackupRef, Version};
use stockman_planner::{
    Takeover,
    backups::{covered, has_expired_backups},
    takeover,
};
use stockman_state::{ClusterDraft, NewCluster, VolumeNote, VolumeQuery};

use crate::{
    refusal::{Refusal, Reply},
    server::Server,
    server::Shared,
};

pub const BACKUPS: &str = "/internal/backups";
pub const VERIFY: &str = "/internal/verify";
pub const BACKUP_OWNER: &str = "/internal/backup-owner";
pub const RESTORE_CHECK: &str = "/internal/restore-check";
pub const VOLUME_FATES: &str = "/internal/volume-fates";
pub const CLUSTER_DRAFT: &str = "/internal/cluster-draft";
pub const CLUSTER_FROM_BACKUP: &str = "/internal/cluster-from-backup";
pub const TAKEOVER: &str = "/internal/takeover";
pub const CLAIM: &str = "/internal/claim";

/// The planner verifies a new backup before it removes the last that has passed.
const RETENTION_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn for_viewers() -> Router<Arc<Server>> {
    Router::new().route(&format!("{BACKUPS}/{{policy}}"), get(list))
}

pub(crate) fn for_editors() -> Router<Arc<Server>> {
    Router::new()
        .route(&format!("{BACKUPS}/{{policy}}"), post(create))
        .route(VERIFY, post(verify))
        .route(BACKUP_OWNER, post(owner))
        .route(&format!("{RESTORE_CHECK}/{{namespace}}"), post(check_restore))
        .route(VOLUME_FATES, post(volume_fates))
        .route(CLUSTER_DRAFT, post(draft_cluster))
        .route(CLUSTER_FROM_BACKUP, post(create_from_backup))
}

pub(crate) fn for_admins() -> Router<Arc<Server>> {
    Router::new().route(TAKEOVER, get(preview).post(confirm)).route(CLAIM, post(claim))
}

fn policy(server: &Server, name: &str) -> Result<BackupPolicy, Refusal> {
    let policy = server.view.unscoped().policies.get(name).cloned();
    policy.ok_or_else(|| Refusal::not_found(format!("there is no BackupPolicy {name}")))
}

async fn list(State(server): Shared, Path(name): Path<String>) -> Reply<Vec<BackupName>> {
    let listed = server.operations.list_backups(&policy(&server, &name)?).await;
    listed.map(Json).map_err(Refusal::unavailable)
}

/// Of all that the policy covers whose folder begins with `start`. One that fails stops no other.
async fn create(
    State(server): Shared,
    Path(name): Path<String>,
    Json(start): Json<String>,
) -> Reply<Vec<Result<BackupName, String>>> {
    let policy = policy(&server, &name)?;
    let covered = {
        let snapshot = &server.view.snapshot();
        snapshot
            .hold()
            .map_or(Ok(covered(snapshot, &policy)), |hold| Err(Refusal::unavailable(hold)))?
    };
    let mut taken = Vec::new();
    for (folder, namespace) in covered.into_iter().filter(|(folder, _)| folder.starts_with(&start))
    {
        let name = server.operations.back_up(&policy, folder, namespace.as_deref()).await;
        taken.push(name.map_err(|fault| fault.message));
    }
    // A listing that follows should show what the policy keeps.
    let retention = async {
        let has_more = |name: &BackupName| {
            let fleet = server.view.unscoped();
            let policy = fleet.policies.get(policy.metadata.name.as_deref().unwrap_or_default());
            policy.is_some_and(|policy| {
                has_expired_backups(&fleet, policy, &name.folder, Timestamp::now())
            })
        };
        while taken.iter().flatten().any(has_more) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(RETENTION_TIMEOUT, retention).await.ok();
    Ok(Json(taken))
}

async fn verify(State(server): Shared, Json(source): Json<BackupRef>) -> Reply<usize> {
    server.operations.verify_backup(&source).await.map(Json).map_err(Refusal::bad_request)
}

async fn owner(State(server): Shared, Json(source): Json<BackupRef>) -> Reply<Option<String>> {
    server.operations.cluster_in_backup(&source).await.map(Json).map_err(Refusal::bad_request)
}

async fn check_restore(
    State(server): Shared,
    Path(namespace): Path<String>,
    Json(source): Json<BackupRef>,
) -> Reply<Version> {
    server
        .operations
        .check_restore(&namespace, &source)
        .await
        .map(Json)
        .map_err(Refusal::bad_request)
}

async fn volume_fates(
    State(server): Shared,
    Json(query): Json<VolumeQuery>,
) -> Reply<Vec<VolumeNote>> {
    server.operations.volume_fates(&query).await.map(Json).map_err(Refusal::bad_request)
}

async fn draft_cluster(
    State(server): Shared,
    Json(asked): Json<NewCluster>,
) -> Reply<ClusterDraft> {
    server.operations.draft_cluster(&asked).await.map(Json).map_err(Refusal::bad_request)
}

async fn create_from_backup(State(server): Shared, Json(asked): Json<NewCluster>) -> Reply<()> {
    server.operations.create_from_backup(&asked).await.map(Json).map_err(Refusal::bad_request)
}

async fn preview(State(server): Shared) -> Reply<Takeover> {
    let snapshot = server.view.snapshot();
    let found = tokio::task::spawn_blocking(move || takeover(&snapshot, Timestamp::now())).await;
    found.map_err(Refusal::unavailable)?.map(Json).map_err(Refusal::unavailable)
}

async fn confirm(State(server): Shared) -> Reply<()> {
    server.operations.confirm_takeover().await.map(Json).map_err(Refusal::unavailable)
}

async fn claim(State(server): Shared) -> Reply<()> {
    server.operations.claim_all_instances().await.map(Json).map_err(Refusal::unavailable)
}
