//! The manager's HTTPS interface, for agents, the command line and tenants.

mod agents;
pub mod images;
mod listen;
mod monitoring;
pub mod operator;
pub mod recovery;
mod refusal;
mod tls;

use std::{io::Write, path::PathBuf, sync::Arc};

use axum::{Router, body::Body, extract::State, http::StatusCode};
use futures::TryStreamExt;
use stockman_controllers::Fleet;
use stockman_gateways::{Gateway, Guests};

pub use listen::{Audience, serve, serve_monitoring};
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
    /// At the address that the operator has opened to Prometheus and to probes.
    pub monitoring: Router,
}

impl Routes {
    pub fn new(fleet: Arc<Fleet>, audit_folder: PathBuf) -> Self {
        let gateway = Gateway::start(fleet.clone(), audit_folder);
        let server = Arc::new(Server { fleet, gateway: gateway.clone() });
        let own = |routes: Router<Arc<Server>>| routes.with_state(server.clone());
        let (health, agents) = (own(monitoring::health()), own(agents::routes()));
        let all = own(operator::routes().merge(monitoring::on_loopback()))
            .merge(agents.clone())
            .merge(health.clone())
            .merge(gateway.clone().routes(Guests::TenantsAndOperators));
        let public = health.clone().merge(gateway.routes(Guests::Tenants));
        Self { all, public, agents, monitoring: health.merge(own(monitoring::for_anyone())) }
    }

    /// For a manager that waits for the Lease. Its answer sends an agent on to the next manager, and
    /// tells a load balancer to send tenants elsewhere.
    pub fn standby(ready: bool) -> Self {
        const ELSEWHERE: &str = "this manager is not the leader";
        let monitoring = monitoring::on_standby(ready);
        Self {
            all: monitoring.clone().fallback((StatusCode::MISDIRECTED_REQUEST, ELSEWHERE)),
            monitoring,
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
