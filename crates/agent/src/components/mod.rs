//! How each Kubernetes component is configured.

mod authentication;
pub mod control_plane;
pub mod proxy_and_registries;
pub mod worker;

use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use serde_json::json;
use stockman_api::{
    Range,
    agent::{Identity, Sensitive},
    first_of_each,
};
use stockman_pki::Credential;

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

    fn of(&self, identity: Identity, extension: &str) -> PathBuf {
        self.path(&format!("{}.{extension}", json!(identity).as_str().unwrap_or_default()))
    }

    pub fn certificate(&self, identity: Identity) -> PathBuf {
        self.of(identity, "crt")
    }

    pub fn key(&self, identity: Identity) -> PathBuf {
        self.of(identity, "key")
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

    /// It names its files, which clients read again for each new connection.
    pub fn kubeconfig(&self, identity: Identity, server: &str) -> io::Result<PathBuf> {
        let cluster = json!({ "server": server, "certificate-authority": self.path(CA) });
        let user = json!({ "client-certificate": self.certificate(identity), "client-key": self.key(identity) });
        let path = self.of(identity, "conf");
        stockman_disk::write_json(&path, &stockman_pki::kubeconfig::of("local", cluster, user))?;
        Ok(path)
    }

    /// How long a connection that is made now may be used. A server checks the client's certificate
    /// with each request, and a client keeps a connection for ever.
    pub fn connection_life(&self, identity: Identity) -> anyhow::Result<Duration> {
        let left = stockman_pki::time_left(&fs_err::read_to_string(self.certificate(identity))?)?;
        Ok(left - (left / 10).min(Duration::from_secs(5)))
    }
}

pub const CA: &str = "ca.crt";
pub const ETCD_CA: &str = "etcd-ca.crt";

fn flag(name: &str, path: impl AsRef<Path>) -> String {
    format!("--{name}={}", path.as_ref().display())
}

fn in_a_flag(ranges: &[Range]) -> String {
    first_of_each(ranges).iter().map(Range::to_string).collect::<Vec<_>>().join(",")
}

/// Asks an API server whether it is ready.
pub struct Probe {
    client: reqwest::Client,
    url: String,
}

impl Probe {
    pub fn new(server: &str, ca: &str) -> reqwest::Result<Self> {
        let client = reqwest::Client::builder()
            .tls_certs_only([reqwest::Certificate::from_pem(ca.as_bytes())?])
            .no_proxy()
            .connect_timeout(Duration::from_secs(1))
            .timeout(Duration::from_secs(5));
        Ok(Self { client: client.build()?, url: format!("{server}/readyz") })
    }

    pub async fn is_ready(&self) -> bool {
        self.client.get(&self.url).send().await.is_ok_and(|answer| answer.status().is_success())
    }

    pub async fn ready(&self) {
        let mut asked = Instant::now();
        while !self.is_ready().await {
            // On a slow host, eager asking would starve the very server that is awaited.
            tokio::time::sleep(
                (asked.elapsed() * 2).clamp(Duration::from_millis(50), Duration::from_millis(400)),
            )
            .await;
            asked = Instant::now();
        }
    }
}
