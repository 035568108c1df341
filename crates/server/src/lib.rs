//! The manager's HTTPS interface, for agents and for the command line.

mod agents;
mod listen;
pub mod operator;
pub mod recovery;
mod refusal;

use std::{io::Write, sync::Arc};

pub use axum::Router;
use axum::{body::Body, extract::State, http::StatusCode, routing::get};
use futures::TryStreamExt;
use stockman_controllers::Fleet;

pub use listen::{serve, tls};
use refusal::Refusal;

pub const READY: &str = "/readyz";

struct Server {
    fleet: Arc<Fleet>,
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
        .with_state(Arc::new(Server { fleet }))
}

/// For a manager that waits for the Lease. Its answer sends an agent on to the next manager.
pub fn standby_routes(ready: bool) -> Router {
    let ready = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let elsewhere = (StatusCode::MISDIRECTED_REQUEST, "this manager is not the leader");
    Router::new().route(READY, get(ready)).fallback(elsewhere)
}

async fn receive(body: Body, file: &mut (impl Write + Send), limit: u64) -> Result<(), Refusal> {
    let (mut chunks, mut size) = (body.into_data_stream(), 0);
    while let Some(chunk) = chunks.try_next().await.map_err(Refusal::bad_request)? {
        size += chunk.len() as u64;
        if size > limit {
            return Err(Refusal::bad_request(format!("it is larger than {} GiB", limit >> 30)));
        }
        file.write_all(&chunk).map_err(Refusal::unavailable)?;
    }
    Ok(())
}
