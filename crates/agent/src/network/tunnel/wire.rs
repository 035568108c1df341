//! What both ends of a tunnel agree on.

use std::{io, sync::Arc, time::Duration};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use stockman_api::agent::Identity;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::components::{CA, ConfigDir, FRONT_PROXY_CA};

pub const CONNECTED: u8 = 1;
pub const REFUSED: u8 = 0;
pub const LONGEST_LINE: u64 = 1024;
/// The limit on a handshake, and on a node's connecting to a target.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Each ends one connection, and a new one may always succeed.
#[derive(Debug, thiserror::Error)]
pub enum TunnelError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Verifier(#[from] rustls::server::VerifierBuilderError),
    #[error(transparent)]
    TimedOut(#[from] tokio::time::error::Elapsed),
    #[error("that is no CONNECT request")]
    NotConnect,
    #[error("that is no API server")]
    NotApiServer,
    #[error("that is not the machine which has the address")]
    NotMachine,
    #[error("the control plane hung up")]
    HungUp,
    #[error("the node's agent has no tunnel to this API server")]
    NoTunnel,
    #[error("the node cannot connect there")]
    TargetUnreachable,
}

/// These are read for each connection, so that a renewal needs no restart.
struct TlsFiles {
    roots: Arc<RootCertStore>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl TlsFiles {
    fn read(config: &ConfigDir, identity: Identity, ca: &str) -> Result<Self, TunnelError> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(config.path(ca))?)?;
        let chain = CertificateDer::pem_file_iter(config.certificate(identity))?;
        let key = PrivateKeyDer::from_pem_file(config.key(identity))?;
        Ok(Self { roots: roots.into(), chain: chain.collect::<Result<_, _>>()?, key })
    }
}

/// The control plane's side of the handshake.
pub fn connector(config: &ConfigDir) -> Result<TlsConnector, TunnelError> {
    let files = TlsFiles::read(config, Identity::ApiServerClient, CA)?;
    let tls = ClientConfig::builder_with_provider(stockman_pki::install_tls())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(files.roots)
        .with_client_auth_cert(files.chain, files.key)?;
    Ok(Arc::new(tls).into())
}

/// The node's side of the handshake.
pub fn acceptor(config: &ConfigDir) -> Result<TlsAcceptor, TunnelError> {
    accepting(TlsFiles::read(config, Identity::KubeletServer, CA)?)
}

/// For what an API server passes on to an aggregated API, once it has authorised the caller.
/// Nothing else has a certificate from the front proxy's authority.
pub fn aggregator_acceptor(config: &ConfigDir) -> Result<TlsAcceptor, TunnelError> {
    accepting(TlsFiles::read(config, Identity::ApiServer, FRONT_PROXY_CA)?)
}

fn accepting(files: TlsFiles) -> Result<TlsAcceptor, TunnelError> {
    let provider = stockman_pki::install_tls();
    let clients = WebPkiClientVerifier::builder_with_provider(files.roots, provider.clone());
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients.build()?)
        .with_single_cert(files.chain, files.key)?;
    Ok(Arc::new(tls).into())
}
