//! Agents' answers to their commands.

use axum::{
    Json,
    body::Body,
    extract::{Path, Request, State},
    response::Response,
};
use stockman_api::agent::CommandReply;

use super::caller::Agent;
use crate::{
    refusal::{Refusal, Reply},
    server::Shared,
    upload::receive,
};

/// Twice what etcd's makers recommend at most.
const LARGEST_SNAPSHOT: u64 = 16 << 30;

pub async fn answer(
    State(server): Shared,
    agent: Agent,
    Path(id): Path<u64>,
    Json(reply): Json<CommandReply>,
) -> Json<()> {
    server.commands.answer(&agent.id, id, reply);
    Json(())
}

pub async fn upload(
    State(server): Shared,
    agent: Agent,
    Path(id): Path<u64>,
    body: Body,
) -> Reply<()> {
    let path = server.commands.upload_path(&agent.id, id);
    let path = path.ok_or_else(|| Refusal::not_found("no such upload is awaited"))?;
    let file = std::fs::OpenOptions::new().write(true).truncate(true).open(path);
    receive(body, &mut file.map_err(Refusal::unavailable)?, LARGEST_SNAPSHOT).await.map(Json)
}

pub async fn offer_shell(
    State(server): Shared,
    agent: Agent,
    Path(id): Path<u64>,
    mut request: Request,
) -> Result<Response, Refusal> {
    server.shells.offer(&agent.id, id, hyper::upgrade::on(&mut request))?;
    Ok(crate::shell::switching_protocols())
}
