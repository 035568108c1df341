//! What the protocol has to remember across a restart.

use std::io;

use stockman_api::agent::VersionedNodeConfig;

/// A write must be durable by the time that it returns.
pub trait Storage: Send + Sync {
    /// The agent's own certificate. `None` if it cannot be read, and the agent then enrols again.
    fn certificate(&self) -> Option<String>;

    fn store_certificate(&self, certificate: &str) -> io::Result<()>;

    /// This is called before anything acts on the node configuration.
    fn store_node_config(&self, node_config: &VersionedNodeConfig) -> io::Result<()>;
}
