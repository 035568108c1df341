//! Which routes are served at which address.

use std::{path::PathBuf, sync::Arc};
use stockman_state::MachineLogs;
use tokio::sync::Semaphore;

use axum::{Router, http::StatusCode, middleware};
use stockman_console::Console;
use stockman_gateways::{Gateway, Guests};

use crate::{
    agents, audit, monitoring, operator, people,
    server::{Backend, Server},
};

const PLANS_AT_ONCE: usize = 2;

#[derive(Clone)]
pub struct Routes {
    /// At the manager's own URL.
    pub all: Router,
    /// At the address that the operator has opened to commands and browsers on other hosts.
    pub people: Router,
    /// At the address that the operator has opened to tenants.
    pub public: Router,
    /// At the port that a cloud's machines call.
    pub agents: Router,
    /// At the address that the operator has opened to Prometheus and to probes.
    pub monitoring: Router,
}

impl Routes {
    pub fn new(backend: Backend, audit_folder: PathBuf) -> Self {
        let gateway = Gateway::start(backend.view.clone(), audit_folder);
        let logs = MachineLogs {
            view: backend.view.clone(),
            commands: backend.commands.clone(),
            operations: backend.operations.clone(),
        };
        let console = Console::new(gateway.clone(), logs.clone(), backend.operators_issuer.clone());
        let for_tenants = |guests| console.routes(guests).merge(gateway.clone().routes());
        let server = Arc::new(Server {
            backend,
            gateway: gateway.clone(),
            console: console.clone(),
            agent_pace: Default::default(),
            shells: Default::default(),
            logs,
            token_reviews: Default::default(),
            plans: Semaphore::new(PLANS_AT_ONCE),
        });
        let with_server = |routes: Router<Arc<Server>>| routes.with_state(server.clone());
        let health = with_server(monitoring::health());
        let agents = with_server(agents::routes());
        let audited = middleware::from_fn_with_state(server.clone(), audit::record);
        let identified = middleware::from_fn_with_state(server.clone(), people::identify);
        let people = with_server(operator::routes().route_layer(audited).route_layer(identified))
            .merge(health.clone())
            .merge(for_tenants(Guests::TenantsAndOperators));
        let all =
            people.clone().merge(with_server(monitoring::on_loopback())).merge(agents.clone());
        let public = health.clone().merge(for_tenants(Guests::Tenants));
        Self {
            all,
            people,
            public,
            agents,
            monitoring: health.merge(with_server(monitoring::for_anyone())),
        }
    }

    /// For a manager that waits for the Lease. Its answer sends an agent on to the next manager, and
    /// tells a load balancer to send tenants elsewhere.
    pub fn standby(ready: bool) -> Self {
        const ELSEWHERE: &str = "this manager is not the leader";
        let monitoring = monitoring::on_standby(ready);
        Self {
            all: monitoring.clone().fallback((StatusCode::MISDIRECTED_REQUEST, ELSEWHERE)),
            monitoring,
            people: Router::new().fallback((StatusCode::MISDIRECTED_REQUEST, ELSEWHERE)),
            public: Router::new().fallback((StatusCode::SERVICE_UNAVAILABLE, ELSEWHERE)),
            agents: Router::new().fallback((StatusCode::MISDIRECTED_REQUEST, ELSEWHERE)),
        }
    }
}
