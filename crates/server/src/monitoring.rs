//! Metrics. They name every tenant's clusters, so a machine that calls the manager gets none.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::{ConnectInfo, State},
    http::header,
    response::{IntoResponse, Response},
    routing::get,
};

use crate::{Server, Shared, refusal::Refusal};

const METRICS: &str = "/metrics";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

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
    let text = server.fleet.metrics().map_err(Refusal::unavailable)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}
