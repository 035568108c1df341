//! The command line's routes for kubeconfigs and revocations. They are not a public interface.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::State,
    routing::{get, post},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockman_api::{
    AccessRole, IssuedCredential, IssuedCredentialSpec, MachineId, Opens, agent::Sensitive,
    validation,
};
use stockman_gateways::{KubeconfigRequest, NewKubeconfig, Revocation, Revoked, audit};
use stockman_pki::kubeconfig;
use stockman_planner::access;
use stockman_store::access::{expiry, new_id, record};

use crate::{
    refusal::{Refusal, Reply},
    server::{Server, Shared, StoreAccess},
    tls::STORE_TLS_NAME,
};

pub const STORE_CONTEXT: &str = "stockman";

pub const KUBECONFIGS: &str = "/internal/kubeconfigs";
pub const STORE_KUBECONFIGS: &str = "/internal/store-kubeconfigs";
pub const REVOCATIONS: &str = "/internal/revocations";
pub const BACKUP_KEYS: &str = "/internal/backup-keys";
pub const UNRECORDED: &str = "/internal/unrecorded";
pub const FORMER_TRUST: &str = "/internal/former-trust";

pub(crate) fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route(KUBECONFIGS, post(issue))
        .route(STORE_KUBECONFIGS, post(issue_for_store))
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

#[derive(Serialize, Deserialize)]
pub struct StoreKubeconfigRequest {
    pub user: String,
    pub role: AccessRole,
    pub lifetime: Duration,
}

async fn issue_for_store(
    State(server): Shared,
    Json(StoreKubeconfigRequest { user, role, lifetime }): Json<StoreKubeconfigRequest>,
) -> Reply<NewKubeconfig> {
    let elsewhere = "the store is another cluster, which issues its own credentials";
    let StoreAccess { ca, url, is_behind_manager } =
        server.store_access.as_ref().ok_or(Refusal::bad_request(elsewhere))?;
    validation::user_name("--user", &user).map_err(Refusal::bad_request)?;
    let most = IssuedCredential::MOST_FOR_ONE_SERVER;
    if access::kubeconfigs(&server.view.unscoped(), None).count() >= most {
        return Err(Refusal::bad_request(format!(
            "the store has reached the limit of {most} kubeconfigs; revoke some, or wait for them to expire"
        )));
    }
    let (id, lifetime) = (new_id(), lifetime.min(stockman_pki::YEAR));
    let spec = IssuedCredentialSpec {
        user,
        role,
        opens: Opens::Store,
        cluster: None,
        expires: expiry(Timestamp::now() + lifetime),
        verifier: ca.personal_issuer(&id, lifetime).map_err(Refusal::unavailable)?,
        fetched_with: None,
    };
    let stored = record(&server.view.store, &id, spec).await.map_err(|error| {
        let cause = stockman_store::describe(&error);
        Refusal::unavailable(format!(
            "cannot record it; add --emergency if the store takes no write: {cause}"
        ))
    })?;
    audit::note(audit::Change::of("create", "Credential", &id));
    let signed = kubeconfig::personal_user(ca, &stored, &stored.spec.user, lifetime);
    let mut file = kubeconfig::new(
        STORE_CONTEXT,
        url,
        ca.certificate(),
        &signed.map_err(Refusal::unavailable)?,
    );
    if *is_behind_manager {
        file["clusters"][0]["cluster"]["tls-server-name"] = STORE_TLS_NAME.into();
    }
    let text = Sensitive(serde_saphyr::to_string(&file).map_err(Refusal::unavailable)?);
    let lagging = (!server.gateway.store_accepts(&id).await).then(|| "the store".to_owned());
    Ok(Json(NewKubeconfig { id: Some(id), text, unconfirmed: Vec::from_iter(lagging) }))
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
