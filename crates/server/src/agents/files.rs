//! Only the files that an agent's node configuration names, since an image or a snapshot is one tenant's.

use std::path::PathBuf;

use axum::{
    body::Body,
    extract::{Path, State},
};
use stockman_api::{
    Digest, MachineId,
    agent::{File, Origin, RoleConfig},
};
use tokio_util::io::ReaderStream;

use super::caller::Agent;
use crate::{refusal::Refusal, server::Server, server::Shared};

pub async fn download(
    State(server): Shared,
    agent: Agent,
    Path(sha256): Path<Digest>,
) -> Result<Body, Refusal> {
    let path = locate(&server, &agent.id, sha256);
    let path = path
        .ok_or_else(|| Refusal::not_found("the machine's node configuration names no such file"))?;
    stream(path).await
}

pub async fn program(State(server): Shared) -> Result<Body, Refusal> {
    stream(server.programs.path(server.agent.sha256)).await
}

async fn stream(path: PathBuf) -> Result<Body, Refusal> {
    let lost = |_| Refusal::unavailable("this manager does not have that file");
    Ok(Body::from_stream(ReaderStream::with_capacity(
        tokio::fs::File::open(path).await.map_err(lost)?,
        1 << 18,
    )))
}

fn locate(server: &Server, machine: &MachineId, sha256: Digest) -> Option<PathBuf> {
    let node_config = server.view.node_config(machine, &server.images)?.node_config;
    let is_it = |file: &File| file.sha256 == sha256;
    if node_config.agent.iter().chain(node_config.files.values()).any(is_it) {
        return Some(server.programs.path(sha256));
    }
    match &node_config.role_config {
        RoleConfig::Worker(worker) if worker.images.iter().any(is_it) => {
            let cluster_uid =
                server.view.scope(&machine.namespace)?.cluster()?.cluster_uid().clone();
            let loaded = server.images.path(&cluster_uid, sha256);
            Some(if loaded.exists() { loaded } else { server.programs.path(sha256) })
        }
        RoleConfig::Worker(_) => None,
        RoleConfig::ControlPlane(control_plane) => match &control_plane.origin {
            Origin::Snapshot(file) if is_it(file) => {
                server.view.staged_snapshot(&machine.namespace)
            }
            Origin::Snapshot(_) | Origin::Empty | Origin::Peers => None,
        },
    }
}
