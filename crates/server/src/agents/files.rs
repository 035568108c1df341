//! Only the files that an agent's node configuration names, since an image or a snapshot is one tenant's.

use std::path::PathBuf;

use axum::{
    body::Body,
    extract::{Path, State},
};
use kube::ResourceExt;
use stockman_api::{
    Digest, MachineId,
    agent::{File, Origin, RoleConfig},
};
use tokio_util::io::ReaderStream;

use super::{Agent, node_config};
use crate::{Server, Shared, refusal::Refusal};

pub async fn download(
    State(server): Shared,
    agent: Agent,
    Path(sha256): Path<Digest>,
) -> Result<Body, Refusal> {
    let path = locate(&server, &agent.id, sha256);
    let path =
        path.ok_or_else(|| Refusal::not_found("the machine's assignment names no such file"))?;
    stream(path).await
}

pub async fn program(State(server): Shared) -> Result<Body, Refusal> {
    let settings = &server.fleet.settings;
    stream(settings.held.path(settings.agent.sha256)).await
}

async fn stream(path: PathBuf) -> Result<Body, Refusal> {
    let lost = |_| Refusal::unavailable("this manager does not have that file");
    Ok(Body::from_stream(ReaderStream::with_capacity(
        tokio::fs::File::open(path).await.map_err(lost)?,
        1 << 18,
    )))
}

fn locate(server: &Server, machine: &MachineId, sha256: Digest) -> Option<PathBuf> {
    let (node_config, settings) =
        (node_config::current(server, machine)?.node_config, &server.fleet.settings);
    let is_it = |file: &File| file.sha256 == sha256;
    let mut state = server.fleet.state();
    match &node_config.role_config {
        _ if node_config.agent.as_ref().is_some_and(is_it) => Some(settings.held.path(sha256)),
        _ if node_config.files.values().any(is_it) => Some(settings.held.path(sha256)),
        RoleConfig::Worker(role_config) if role_config.images.iter().any(is_it) => {
            let loaded =
                settings.images.path(&state.scope(&machine.namespace).cluster()?.uid()?, sha256);
            Some(if loaded.exists() { loaded } else { settings.held.path(sha256) })
        }
        RoleConfig::ControlPlane(role_config) if matches!(&role_config.origin, Origin::Snapshot(file) if is_it(file)) => {
            Some(state.staged.get(&machine.namespace)?.snapshot.path().to_owned())
        }
        _ => None,
    }
}
