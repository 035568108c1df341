//! The command line's routes for kubeconfigs and revocations. They are not a public interface.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    routing::{get, post},
};
use stockman_api::{MachineId, agent::Sensitive};
use stockman_gateways::{KubeconfigRequest, NewKubeconfig, Revocation, Revoked};
use stockman_planner::access;

use crate::{
    refusal::{Refusal, Reply},
    server::{Server, Shared},
};

pub const KUBECONFIGS: &str = "/internal/kubeconfigs";
pub const STORE_KUBECONFIGS: &str = "/internal/store-kubeconfigs";
pub const REVOCATIONS: &str = "/internal/revocations";
pub const BACKUP_KEYS: &str = "/internal/backup-keys";
pub const UNRECORDED: &str = "/internal/unrecorded";
pub const FORMER_TRUST: &str = "/internal/former-trust";

pub(crate) fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route(KUBECONFIGS, post(issue))
        .route(STORE_KUBECONFIGS, post(await_store))
        .route(REVOCATIONS, post(revoke))
        .route(BACKUP_KEYS, post(rotate_backup_key))
        .route(UNRECORDED, get(unrecorded))
        .route(FORMER_TRUST, get(former_trust))
}

async fn issue(
    State(server): Shared,
    Json(asked): Json<KubeconfigRequest>,
) -> Reply<NewKubeconfig> {
    server.gateway.issue_kubeconfig(asked).await.map(Json).map_err(Refusal::bad_request)
}

/// The store's authority is in the home, so the command signs and records that kubeconfig itself.
async fn await_store(State(server): Shared, Json(id): Json<String>) -> Json<bool> {
    Json(server.gateway.store_accepts(&id).await)
}

async fn revoke(State(server): Shared, Json(asked): Json<Revocation>) -> Reply<Revoked> {
    server.gateway.revoke(asked).await.map(Json).map_err(Refusal::bad_request)
}

async fn former_trust(State(server): Shared) -> Json<Vec<MachineId>> {
    Json(access::trusting_former_managers(&server.view.snapshot()))
}

async fn rotate_backup_key(State(server): Shared) -> Reply<Sensitive> {
    let key = stockman_store::rotation::rotate_backup_key(&server.view.store).await;
    server.view.backup_key_changed();
    Ok(Json(key.map_err(Refusal::unavailable)?.text()))
}

async fn unrecorded(State(server): Shared) -> Json<Vec<String>> {
    Json(server.gateway.await_recording().await)
}
