//! A machine's keys, certificates and configuration files.

use std::{io, path::PathBuf, time::Duration};

use serde_json::json;
use stockman_api::agent::{Identity, Sensitive};
use stockman_pki::Credential;

pub const CA: &str = "ca.crt";
pub const FRONT_PROXY_CA: &str = "front-proxy-ca.crt";
pub const ETCD_CA: &str = "etcd-ca.crt";
/// A connection ends this long before its certificate does, so that no request on it is refused.
const EXPIRY_MARGIN: Duration = Duration::from_secs(5);

/// The folder that holds a machine's keys, certificates and configuration files.
#[derive(Clone, Debug)]
pub struct ConfigDir(pub PathBuf);

impl ConfigDir {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> io::Result<PathBuf> {
        stockman_disk::write(&self.path(name), content)?;
        Ok(self.path(name))
    }

    fn file_of(&self, identity: Identity, extension: &str) -> PathBuf {
        self.path(&format!("{}.{extension}", json!(identity).as_str().unwrap_or_default()))
    }

    pub fn certificate(&self, identity: Identity) -> PathBuf {
        self.file_of(identity, "crt")
    }

    pub fn key(&self, identity: Identity) -> PathBuf {
        self.file_of(identity, "key")
    }

    pub fn credential(&self, identity: Identity) -> io::Result<Credential> {
        Ok(Credential {
            certificate: fs_err::read_to_string(self.certificate(identity))?,
            key: Sensitive(fs_err::read_to_string(self.key(identity))?),
        })
    }

    pub fn etcd_client(&self) -> stockman_etcd::ClientFiles {
        stockman_etcd::ClientFiles {
            ca: self.path(ETCD_CA),
            certificate: self.certificate(Identity::EtcdClient),
            key: self.key(Identity::EtcdClient),
        }
    }

    /// Writes a kubeconfig. It refers to the certificate's files, which clients read again for each new connection.
    pub fn kubeconfig(&self, identity: Identity, server: &str) -> io::Result<PathBuf> {
        let cluster = json!({ "server": server, "certificate-authority": self.path(CA) });
        let user = json!({ "client-certificate": self.certificate(identity), "client-key": self.key(identity) });
        let path = self.file_of(identity, "conf");
        stockman_disk::write_json(&path, &stockman_pki::kubeconfig::of("local", cluster, user))?;
        Ok(path)
    }

    /// How long a connection that is made now may be used. A server checks the client's certificate
    /// with each request, and a client keeps a connection for ever.
    pub fn connection_life(&self, identity: Identity) -> io::Result<Duration> {
        let certificate = fs_err::read_to_string(self.certificate(identity))?;
        let left = stockman_pki::time_left(&certificate).map_err(io::Error::other)?;
        Ok(left - (left / 10).min(EXPIRY_MARGIN))
    }
}
