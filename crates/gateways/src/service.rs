//! Starts the gateway, and gives each API its paths.

use std::{path::PathBuf, sync::Arc};

use axum::Router;
use stockman_state::View;

use crate::{front, garbage, gateway::Gateway, gkeonprem::GkeOnPrem, seca::Seca};

impl Gateway {
    pub fn start(view: View, audit_folder: PathBuf) -> Arc<Self> {
        let gateway = Self::new(view, audit_folder);
        let collected = gateway.clone();
        stockman_tasks::supervise_essential("finishes tenants' operations", move || {
            garbage::run(collected.clone())
        });
        let audited = gateway.clone();
        stockman_tasks::supervise("bounds the audit log", move || {
            let gateway = audited.clone();
            async move { gateway.audit.keep_within_bounds().await }
        });
        gateway
    }

    /// The router has a fallback, since SECA answers every path that nothing else serves.
    pub fn routes(self: Arc<Self>) -> Router {
        let google = front::serve(self.clone(), GkeOnPrem);
        Router::new()
            .route("/v1/", google.clone())
            .route("/v1/{*rest}", google)
            .fallback_service(front::serve(self, Seca))
    }
}
