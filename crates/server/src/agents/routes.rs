//! The routes under `/agent/v1`, and how much each takes in.

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    routing::{get, post, put},
};
use stockman_api::agent;

use super::{certificates, commands, enrol, files, sync};
use crate::server::Server;

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route(agent::ENROL, post(enrol::enrol).layer(DefaultBodyLimit::max(16 << 10)))
        .route(agent::PROGRAM, get(files::program))
        .route(agent::SYNC, post(sync::sync))
        .route(agent::CERTIFICATES, post(certificates::sign))
        .route(&format!("{}/{{sha256}}", agent::FILES), get(files::download))
        .route(
            &format!("{}/{{id}}", agent::COMMANDS),
            post(commands::answer).layer(DefaultBodyLimit::max(8 << 20)),
        )
        .route(&format!("{}/{{id}}", agent::UPLOADS), put(commands::upload))
        .route(&format!("{}/{{id}}", agent::SHELLS), get(commands::offer_shell))
}
