//! The manager's HTTPS interface, for agents and for the command line.

mod agents;
mod listen;
pub mod operator;
mod refusal;

use std::sync::Arc;

use axum::{Router, extract::State, http::StatusCode, routing::get};
use stockman_controllers::Fleet;

pub use listen::{serve, tls};

pub const READY: &str = "/readyz";

struct Server {
    fleet: Arc<Fleet>,
    logs: agents::logs::Exchange,
}

type Shared = State<Arc<Server>>;

pub fn routes(fleet: Arc<Fleet>) -> Router {
    let ready = async |State(server): Shared| {
        if server.fleet.is_up_to_date() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
    };
    Router::new()
        .route(READY, get(ready))
        .merge(agents::routes())
        .merge(operator::routes())
        .with_state(Arc::new(Server { fleet, logs: Default::default() }))
}
