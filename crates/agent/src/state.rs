//! What the protocol keeps on the machine's disk, so that the agent can start without a manager.

use std::{
    io,
    path::{Path, PathBuf},
};

use stockman_api::agent::{Sensitive, VersionedNodeConfig};
use stockman_disk as disk;

use crate::{error::Result, layout::Layout, protocol::Storage};

const KEY: &str = "agent.key";
const CERTIFICATE: &str = "agent.crt";
const NODE_CONFIG: &str = "assignment.json";

pub struct StateDir(PathBuf);

impl StateDir {
    pub fn of(layout: &Layout) -> Self {
        Self(layout.state_dir())
    }

    /// The agent's own key.
    pub fn key(&self) -> Result<Sensitive> {
        read_or_create_key(&self.0.join(KEY))
    }

    pub fn node_config(&self) -> io::Result<Option<VersionedNodeConfig>> {
        disk::read_json(&self.0.join(NODE_CONFIG))
    }
}

impl Storage for StateDir {
    fn certificate(&self) -> Option<String> {
        fs_err::read_to_string(self.0.join(CERTIFICATE)).ok()
    }

    fn store_certificate(&self, certificate: &str) -> io::Result<()> {
        disk::write(&self.0.join(CERTIFICATE), certificate)
    }

    fn store_node_config(&self, node_config: &VersionedNodeConfig) -> io::Result<()> {
        disk::write_json(&self.0.join(NODE_CONFIG), node_config)
    }
}

/// A new key is on disk before it is first used, so that a retry presents the same one.
pub fn read_or_create_key(path: &Path) -> Result<Sensitive> {
    if let Some(stored) = disk::optional(fs_err::read_to_string(path))? {
        return Ok(Sensitive(stored));
    }
    let key = stockman_pki::new_key()?;
    disk::write(path, &key.0)?;
    Ok(key)
}
