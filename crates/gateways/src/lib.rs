//! The SECA Kubernetes API, the GKE On-Prem API and the console.
//!
//! All translate to Clusters and NodePools. Whatever else a client sends is kept in the store too,
//! so a manager can be killed between any two requests.

mod access;
mod audit;
mod call;
mod console;
mod failure;
mod front;
mod gkeonprem;
mod model;
mod seca;
mod tidy;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use parking_lot::Mutex;
use stockman_state::View;
use tokio::sync::OwnedMutexGuard;

pub use access::tokens::{NewToken, TokenRequest};
pub use console::Invitation;
pub use failure::Failure;
pub use gkeonprem::flat;
pub use model::Offer;

/// Who may sign in at an address.
#[derive(Clone, Copy, PartialEq)]
pub enum Guests {
    Tenants,
    TenantsAndOperators,
}

pub struct Gateway {
    view: View,
    audit: audit::Log,
    issuers: access::oidc::Issuers,
    limits: access::limits::Limits,
    console: console::Console,
    /// The tenants that have begun an operation since old ones were last removed.
    operated: Mutex<BTreeSet<String>>,
    turns: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Gateway {
    pub fn start(view: View, audit_folder: PathBuf) -> Arc<Self> {
        let gateway = Arc::new(Self {
            view,
            audit: audit::Log::new(audit_folder),
            issuers: Default::default(),
            limits: Default::default(),
            console: Default::default(),
            operated: Mutex::default(),
            turns: Mutex::default(),
        });
        let tidied = gateway.clone();
        stockman_tasks::supervise_essential("finishes tenants' operations", move || {
            tidy::run(tidied.clone())
        });
        gateway
    }

    /// They answer every path.
    pub fn routes(self: Arc<Self>, guests: Guests) -> axum::Router {
        console::pages().fallback(front::receive).layer(axum::Extension(guests)).with_state(self)
    }

    /// A tenant's writes take turns, so that quotas and parents cannot change under one. Only the
    /// leading manager serves, so a lock in its memory is enough.
    async fn turn(&self, tenant: &str) -> failure::Result<OwnedMutexGuard<()>> {
        let lock = self.turns.lock().entry(tenant.to_owned()).or_default().clone();
        let turn = lock.lock_owned().await;
        let unavailable = |cause: String| failure::Cause::Unavailable.with(cause);
        self.view.leadership.check().map_err(|fault| unavailable(fault.to_string()))?;
        let hold = self.view.unscoped().hold();
        hold.map_or(Ok(turn), |hold| Err(unavailable(hold.to_string())))
    }
}
