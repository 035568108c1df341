//! What every handler is given.

use parking_lot::Mutex;
use std::{ops::Deref, sync::Arc};
use stockman_pki::Authority;
use tokio::sync::Semaphore;

use axum::extract::State;
use stockman_api::{TenantIssuer, agent::File};
use stockman_artifacts::HeldPrograms;
use stockman_console::Console;
use stockman_gateways::{Bucket, Gateway};
use stockman_state::{AgentCommands, ImageStore, MachineLogs, Operations, View};

use crate::{agent_pace::AgentPace, awaited_shells::AwaitedShells};

/// The audit log reads a request's body up to this size. Anything larger is an upload.
pub const LARGEST_AUDITED_BODY: usize = 8 << 10;

/// All that the server has of the rest of the manager.
pub struct Backend {
    pub view: View,
    pub operations: Arc<dyn Operations>,
    pub commands: Arc<AgentCommands>,
    pub images: Arc<ImageStore>,
    pub programs: HeldPrograms,
    /// The agent that a new machine boots. It is among the `programs`.
    pub agent: File,
    /// Absent if the store is another cluster.
    pub store_access: Option<StoreAccess>,
    /// The OpenID provider with which operators sign in to the console.
    pub operators_issuer: Option<TenantIssuer>,
}

/// What it takes to issue a kubeconfig of the embedded store.
pub struct StoreAccess {
    pub ca: Authority,
    pub url: String,
    /// The manager's remote address stands in front of it.
    pub is_behind_manager: bool,
}

pub struct Server {
    pub backend: Backend,
    pub gateway: Arc<Gateway>,
    pub console: Console,
    pub agent_pace: AgentPace,
    pub shells: AwaitedShells,
    pub logs: MachineLogs,
    pub token_reviews: Mutex<Bucket>,
    /// A plan takes a core, and anyone who may read the fleet may ask for one.
    pub plans: Semaphore,
}

impl Deref for Server {
    type Target = Backend;

    fn deref(&self) -> &Backend {
        &self.backend
    }
}

pub type Shared = State<Arc<Server>>;
