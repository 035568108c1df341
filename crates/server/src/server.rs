//! What every handler is given.

use std::{ops::Deref, sync::Arc};

use axum::extract::State;
use stockman_api::agent::File;
use stockman_artifacts::HeldPrograms;
use stockman_console::Console;
use stockman_gateways::Gateway;
use stockman_state::{AgentCommands, ImageStore, Operations, View};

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
}

pub struct Server {
    pub backend: Backend,
    pub gateway: Arc<Gateway>,
    pub console: Console,
    pub agent_pace: AgentPace,
    pub shells: AwaitedShells,
}

impl Deref for Server {
    type Target = Backend;

    fn deref(&self) -> &Backend {
        &self.backend
    }
}

pub type Shared = State<Arc<Server>>;
