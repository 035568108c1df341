//! `image load`: archives come in here, and workers' reports say how far each has got.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, State},
    routing::{get, post},
};
use serde::{Deserialize, Serialize};
use stockman_api::{ClusterUid, Digest, Role};
use stockman_state::LoadedImage;

use crate::{
    refusal::{Refusal, Reply},
    server::Server,
    server::Shared,
    upload::receive,
};

pub const IMAGES: &str = "/internal/images";
pub const MAX_IMAGE_BYTES: u64 = 32 << 30;

/// How far a cluster's workers have got with an archive, by Machine.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ImportProgress {
    pub done: Vec<String>,
    pub pending: Vec<String>,
    pub failed: BTreeMap<String, String>,
}

pub(crate) fn routes() -> Router<Arc<Server>> {
    Router::new().route(&format!("{IMAGES}/{{namespace}}"), post(load_image)).route(
        &format!("{IMAGES}/{{namespace}}/{{sha256}}"),
        get(import_progress).delete(withdraw_image),
    )
}

fn cluster_uid(server: &Server, namespace: &str) -> Result<ClusterUid, Refusal> {
    let uid =
        server.view.scope(namespace).and_then(|scope| Some(scope.cluster()?.cluster_uid().clone()));
    uid.ok_or_else(|| Refusal::not_found(format!("namespace {namespace} has no Cluster")))
}

async fn withdraw_image(
    State(server): Shared,
    Path((namespace, sha256)): Path<(String, Digest)>,
) -> Reply<()> {
    let uid = cluster_uid(&server, &namespace)?;
    server.images.withdraw(&uid, sha256).map_err(Refusal::unavailable)?;
    server.view.images_changed(&namespace);
    Ok(Json(()))
}

async fn load_image(
    State(server): Shared,
    Path(namespace): Path<String>,
    body: Body,
) -> Reply<LoadedImage> {
    let uid = cluster_uid(&server, &namespace)?;
    let mut draft = server.images.draft(&uid).map_err(Refusal::unavailable)?;
    receive(body, &mut draft, MAX_IMAGE_BYTES).await?;
    let images = server.images.clone();
    let added = tokio::task::spawn_blocking(move || images.add(&uid, draft)).await;
    let loaded = added.map_err(Refusal::unavailable)?.map_err(Refusal::bad_request)?;
    server.view.images_changed(&namespace);
    Ok(Json(loaded))
}

async fn import_progress(
    State(server): Shared,
    Path((namespace, sha256)): Path<(String, Digest)>,
) -> Json<ImportProgress> {
    let mut progress = ImportProgress::default();
    let Some(scope) = server.view.scope(&namespace) else { return Json(progress) };
    for (name, machine) in &scope.machines {
        let real_worker =
            machine.resolved_spec().is_some_and(|a| a.role == Role::Worker && !a.simulated);
        // One that has not joined yet imports every archive before its kubelet starts.
        if !real_worker
            || machine.node_name().is_none()
            || machine.metadata.deletion_timestamp.is_some()
        {
            continue;
        }
        match scope
            .agents
            .get(machine.machine_uid())
            .and_then(|heard| heard.report.images.get(&sha256))
        {
            None => progress.pending.push(name.clone()),
            Some(None) => progress.done.push(name.clone()),
            Some(Some(error)) => drop(progress.failed.insert(name.clone(), error.clone())),
        }
    }
    Json(progress)
}
