//! The manager's HTTPS interface, for agents, the command line and tenants.

mod agents;
mod listen;
mod monitoring;
pub mod operator;
pub mod recovery;
mod refusal;
mod tls;

use std::{io::Write, path::PathBuf, sync::Arc};

use axum::{Router, body::Body, extract::State, http::StatusCode, routing::get};
use futures::TryStreamExt;
use stockman_controllers::Fleet;
use stockman_gateways::Gateway;

pub use listen::{Audience, serve};
use refusal::Refusal;
pub use tls::Tls;

pub const READY: &str = "/readyz";

struct Server {
    fleet: Arc<Fleet>,
    gateway: Arc<Gateway>,
}

type Shared = State<Arc<Server>>;

#[derive(Clone)]
pub struct Routes {
    /// At the manager's own URL.
    pub all: Router,
    /// At the address that the operator has opened to tenants.
    pub public: Router,
    /// At the port that a cloud's machines call.
    pub agents: Router,
}

impl Routes {
    pub fn new(fleet: Arc<Fleet>, audit_folder: PathBuf) -> Self {
        let gateway = Gateway::start(fleet.clone(), audit_folder);
        let server = Arc::new(Server { fleet, gateway: gateway.clone() });
        let ready = async |State(server): Shared| {
            if server.fleet.is_up_to_date() {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        let public = Router::new()
            .route(READY, get(ready))
            .with_state(server.clone())
            .merge(gateway.routes());
        let agents = agents::routes().with_state(server.clone());
        let all = operator::routes()
            .merge(monitoring::on_loopback())
            .with_state(server)
            .merge(agents.clone())
            .merge(public.clone());
        Self { all, public, agents }
    }

    /// For a manager that waits for the Lease. Its answer sends an agent on to the next manager, and
    /// tells a load balancer to send tenants elsewhere.
    pub fn standby(ready: bool) -> Self {
        const ELSEWHERE: &str = "this manager is not the leader";
        let ready = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        Self {
            all: Router::new()
                .route(READY, get(ready))
                .fallback((StatusCode::MISDIRECTED_REQUEST, ELSEWHERE)),
            public: Router::new().fallback((StatusCode::SERVICE_UNAVAILABLE, ELSEWHERE)),
            agents: Router::new().fallback((StatusCode::MISDIRECTED_REQUEST, ELSEWHERE)),
        }
    }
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
