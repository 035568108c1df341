//! The command line's routes for backups and restores. They are not a public interface.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use jiff::Timestamp;
use stockman_api::{BackupPolicy, Restore};
use stockman_backups::BackupName;
use stockman_planner::{Takeover, covered, takeover};

use crate::{
    refusal::{Refusal, Reply},
    server::Server,
    server::Shared,
};

pub const BACKUPS: &str = "/internal/backups";
pub const STAGE: &str = "/internal/stage";
pub const TAKEOVER: &str = "/internal/takeover";
pub const CLAIM: &str = "/internal/claim";

pub(crate) fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route(&format!("{BACKUPS}/{{policy}}"), get(list).post(create))
        .route(&format!("{STAGE}/{{namespace}}"), post(stage))
        .route(TAKEOVER, get(preview).post(confirm))
        .route(CLAIM, post(claim))
}

fn policy(server: &Server, name: &str) -> Result<BackupPolicy, Refusal> {
    let policy = server.view.unscoped().policies.get(name).cloned();
    policy.ok_or_else(|| Refusal::not_found(format!("there is no BackupPolicy {name}")))
}

async fn list(State(server): Shared, Path(name): Path<String>) -> Reply<Vec<BackupName>> {
    let listed = server.operations.list_backups(&policy(&server, &name)?).await;
    listed.map(Json).map_err(Refusal::unavailable)
}

/// Of all that the policy covers whose folder begins with `start`.
async fn create(
    State(server): Shared,
    Path(name): Path<String>,
    Json(start): Json<String>,
) -> Reply<Vec<BackupName>> {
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
        taken.push(name.map_err(Refusal::unavailable)?);
    }
    Ok(Json(taken))
}

async fn stage(
    State(server): Shared,
    Path(namespace): Path<String>,
    Json(restore): Json<Restore>,
) -> Reply<()> {
    server
        .operations
        .stage_backup(&namespace, &restore)
        .await
        .map(Json)
        .map_err(Refusal::bad_request)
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
