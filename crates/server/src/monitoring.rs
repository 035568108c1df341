//! Health and metrics.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Extension, Json, Router,
    extract::{ConnectInfo, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};

use crate::{refusal::Refusal, server::Server, server::Shared};

pub const READY: &str = "/readyz";
const ALIVE: &str = "/healthz";
const METRICS: &str = "/metrics";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

fn status(is_ready: bool) -> StatusCode {
    if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

pub fn health() -> Router<Arc<Server>> {
    // Anyone may ask, so only a caller on the manager's own host is told why.
    let ready = async |State(server): Shared,
                       remote: Option<Extension<ConnectInfo<SocketAddr>>>| {
        let is_near = remote.is_some_and(|remote| remote.ip().is_loopback());
        match server.view.readiness() {
            Err(cause) if is_near => (status(false), Json(cause)).into_response(),
            readiness => status(readiness.is_ok()).into_response(),
        }
    };
    Router::new().route(READY, get(ready)).route(ALIVE, get(StatusCode::OK))
}

pub fn on_standby(is_ready: bool) -> Router {
    let metrics = "# HELP stockman_leader 1 on the manager that acts.\n# TYPE stockman_leader gauge\nstockman_leader 0\n# EOF\n";
    Router::new()
        .route(READY, get(status(is_ready)))
        .route(ALIVE, get(StatusCode::OK))
        .route(METRICS, get(([(header::CONTENT_TYPE, OPEN_METRICS)], metrics)))
}

pub fn for_anyone() -> Router<Arc<Server>> {
    Router::new().route(METRICS, get(metrics))
}

/// They name every tenant's clusters, so a machine that calls the manager gets none.
pub fn on_loopback() -> Router<Arc<Server>> {
    let guarded = async |server: Shared, ConnectInfo(remote): ConnectInfo<SocketAddr>| {
        if !remote.ip().is_loopback() {
            return Err(Refusal::forbidden("metrics are served on loopback"));
        }
        metrics(server).await
    };
    Router::new().route(METRICS, get(guarded))
}

async fn metrics(State(server): Shared) -> Result<Response, Refusal> {
    let text = server.operations.metrics().map_err(Refusal::unavailable)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}
