//! Connections to etcd's members, with mutual TLS and a time limit on every call.

use std::{collections::BTreeMap, net::Ipv4Addr, path::PathBuf, sync::Arc, time::Duration};

use http::uri::PathAndQuery;
use parking_lot::Mutex;
use prost::Message;
use tonic::{
    client::Grpc,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};
use tonic_prost::ProstCodec;

use crate::error::{Error, Result};

pub const CLIENT_PORT: u16 = 2379;
pub const PEER_PORT: u16 = 2380;

/// The member on the caller's own machine.
pub const LOCAL: Ipv4Addr = Ipv4Addr::LOCALHOST;
/// A member that takes longer than this over a read counts as away.
pub const READ_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The files with which a client and etcd prove themselves to each other.
#[derive(Clone, Debug)]
pub struct ClientFiles {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// A client of all members of one etcd. Its clones share their connections.
#[derive(Clone)]
pub struct Etcd {
    tls: ClientTlsConfig,
    port: u16,
    channels: Arc<Mutex<BTreeMap<Ipv4Addr, Channel>>>,
}

impl Etcd {
    /// Reads the certificate that is on disk now, and connects to nothing yet. Every member listens
    /// on `port`.
    pub fn open(files: &ClientFiles, port: u16) -> Result<Self> {
        let certificate = fs_err::read(&files.certificate)?;
        let key = fs_err::read(&files.key)?;
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(fs_err::read(&files.ca)?))
            .identity(Identity::from_pem(certificate, key))
            .timeout(CONNECT_TIMEOUT);
        let etcd = Self { tls, port, channels: Arc::default() };
        // A damaged key is reported here, where it cannot pass for a member that is down.
        etcd.endpoint(LOCAL)?;
        Ok(etcd)
    }

    fn endpoint(&self, member: Ipv4Addr) -> Result<Endpoint> {
        Endpoint::from_shared(format!("https://{member}:{}", self.port))
            .and_then(|endpoint| endpoint.tls_config(self.tls.clone()))
            .map(|endpoint| endpoint.connect_timeout(CONNECT_TIMEOUT))
            .map_err(Error::Credentials)
    }

    fn channel(&self, member: Ipv4Addr) -> Result<Channel> {
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(&member) {
            return Ok(channel.clone());
        }
        let channel = self.endpoint(member)?.connect_lazy();
        channels.insert(member, channel.clone());
        Ok(channel)
    }

    /// Runs `exchange` on the connection to `member`, and gives up after `timeout`.
    pub(crate) async fn with_channel<T, F: Future<Output = Result<T>>>(
        &self,
        member: Ipv4Addr,
        timeout: Duration,
        exchange: impl FnOnce(Channel) -> F,
    ) -> Result<T> {
        let result = tokio::time::timeout(timeout, exchange(self.channel(member)?)).await;
        let result = result.unwrap_or(Err(Error::TimedOut { member, timeout }));
        // A machine that vanishes closes no connection, so a later call on this one would time out
        // too, even once the member is back or another machine has its address.
        if let Err(Error::TimedOut { .. } | Error::Unreachable { .. }) = result {
            self.channels.lock().remove(&member);
        }
        result
    }

    /// Makes one unary call.
    pub(crate) async fn call<Response: Message + Default + 'static>(
        &self,
        member: Ipv4Addr,
        method: &'static str,
        request: impl Message + 'static,
        timeout: Duration,
    ) -> Result<Response> {
        let exchange = |channel| async move {
            let mut grpc = ready(member, channel).await?;
            let method = PathAndQuery::from_static(method);
            match grpc.unary(tonic::Request::new(request), method, ProstCodec::new()).await {
                Ok(response) => Ok(response.into_inner()),
                Err(status) => Err(Error::from_status(member, status)),
            }
        };
        self.with_channel(member, timeout, exchange).await
    }
}

pub async fn ready(member: Ipv4Addr, channel: Channel) -> Result<Grpc<Channel>> {
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.map_err(|error| Error::Unreachable { member, source: error.into() })?;
    Ok(grpc)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulated::SimulatedEtcd;

    #[tokio::test]
    async fn a_damaged_key_is_refused_when_the_client_is_opened() {
        let etcd = SimulatedEtcd::start(1).await;
        fs_err::write(&etcd.files.key, "no key").unwrap();
        let error = Etcd::open(&etcd.files, etcd.port).err().unwrap();
        assert!(matches!(error, Error::Credentials(_)) && !error.is_retryable(), "{error}");
    }

    #[tokio::test]
    async fn a_member_with_another_authoritys_certificate_is_not_believed() {
        let etcd = SimulatedEtcd::start(1).await;
        let stranger = SimulatedEtcd::start(1).await;
        let client = Etcd::open(&stranger.files, etcd.port).unwrap();
        let error = client.status(LOCAL).await.unwrap_err();
        assert!(error.to_string().contains("invalid peer certificate"), "{error}");
        assert!(matches!(error, Error::Unreachable { .. }) && error.is_retryable());
    }

    #[tokio::test]
    async fn calls_share_a_connection_until_one_times_out() {
        let etcd = SimulatedEtcd::start(1).await;
        let client = etcd.client();
        client.status(LOCAL).await.unwrap();
        client.status(LOCAL).await.unwrap();
        assert_eq!(etcd.state.lock().connections, 1);

        etcd.state.lock().hangs = true;
        tokio::time::pause();
        let error = client.status(LOCAL).await.unwrap_err();
        tokio::time::resume();
        assert_eq!(error.to_string(), "etcd at 127.0.0.1 timed out after 2s");

        etcd.state.lock().hangs = false;
        client.status(LOCAL).await.unwrap();
        assert_eq!(etcd.state.lock().connections, 2);
    }
}
