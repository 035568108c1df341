//! Where things are on the machine.

use std::{
    io,
    path::{Path, PathBuf},
};

use stockman_api::{
    Endpoint,
    agent::{INSTALL_DIR, LOG_DIR},
};
use stockman_supervisor::logs;

use crate::components::{ConfigDir, control_plane::Ports};

const STATE_DIR: &str = "/var/lib/stockman";

/// Every file that the agent touches is reached through this, so that a test can move them all.
#[derive(Clone, Debug)]
pub struct Layout {
    pub root: PathBuf,
    pub ports: Ports,
    /// A worker's API proxy listens here, on loopback.
    pub proxy_port: u16,
    /// A control-plane machine accepts tunnels here.
    pub tunnel_port: u16,
}

impl Layout {
    pub fn standard() -> Self {
        Self {
            root: "/".into(),
            ports: Ports::STANDARD,
            proxy_port: 6445,
            tunnel_port: Endpoint::TUNNEL_PORT,
        }
    }

    /// Moves an absolute path under the root.
    pub fn path(&self, absolute: impl AsRef<Path>) -> PathBuf {
        let path = absolute.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn state_dir(&self) -> PathBuf {
        self.path(STATE_DIR)
    }

    pub fn state_file(&self, name: &str) -> PathBuf {
        self.state_dir().join(name)
    }

    pub fn config(&self) -> ConfigDir {
        ConfigDir(self.state_file("config"))
    }

    pub fn log_dir(&self) -> PathBuf {
        self.path(LOG_DIR)
    }

    pub fn log(&self, component: &str) -> PathBuf {
        logs::path(&self.log_dir(), component)
    }

    pub fn install_dir(&self) -> PathBuf {
        self.path(INSTALL_DIR)
    }

    pub fn programs_dir(&self) -> PathBuf {
        self.install_dir().join("bin")
    }

    pub fn proxy_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.proxy_port)
    }

    /// Applies a script with the machine's own nft.
    pub fn nft(&self, script: &str) -> io::Result<()> {
        stockman_netlink::nft_under(&self.root, &self.programs_dir(), script)
    }

    /// A client of etcd, with the certificate that is on disk now.
    pub fn open_etcd(&self) -> Result<stockman_etcd::Etcd, stockman_etcd::Error> {
        stockman_etcd::Etcd::open(&self.config().etcd_client(), self.ports.etcd)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These are in components' flags, so any other spelling would restart them all.
    #[test]
    fn the_standard_paths_are_spelled_as_earlier_releases_did() {
        let layout = Layout::standard();
        assert_eq!(layout.config().0.as_os_str(), "/var/lib/stockman/config");
        assert_eq!(layout.programs_dir().as_os_str(), "/opt/stockman/bin");
        assert_eq!(layout.log("etcd").as_os_str(), "/var/log/stockman/etcd.log");
        assert_eq!(layout.proxy_url(), "https://127.0.0.1:6445");
    }
}
