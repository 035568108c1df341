//! `token create --site`. The route is not a public interface.

use std::sync::Arc;

use axum::{Json, Router, extract::State, routing::post};
use stockman_gateways::Admission;

use crate::{
    refusal::{Refusal, Reply},
    server::{Server, Shared},
};

pub const ADMISSIONS: &str = "/internal/admissions";

pub(crate) fn routes() -> Router<Arc<Server>> {
    Router::new().route(ADMISSIONS, post(admit))
}

async fn admit(State(server): Shared, Json(asked): Json<Admission>) -> Reply<()> {
    server.gateway.admit(asked).await.map(Json).map_err(Refusal::bad_request)
}
