//! The certificate that a listener shows: the manager's own, or one that the operator keeps in files.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use stockman_pki::{DECADE, Holder, ManagerCredentials, Profile};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

const REREAD: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0} holds no certificate; give one in PEM, followed by its chain")]
    NoCertificate(PathBuf),
    /// It keeps no source, since the parser's own message could quote the key.
    #[error("{0} holds no private key; give one in PEM, unencrypted")]
    NoKey(PathBuf),
    #[error("{key} does not go with {chain}: {source}")]
    Mismatch { key: PathBuf, chain: PathBuf, source: rustls::Error },
    #[error(transparent)]
    Issue(#[from] stockman_pki::Error),
    #[error(transparent)]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error(transparent)]
    Verifier(#[from] rustls::server::VerifierBuilderError),
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
}

impl TlsError {
    /// Returns true for what a renewal that is half written would cause.
    pub fn is_retryable(&self) -> bool {
        matches!(
            self,
            Self::Io(_) | Self::NoCertificate(_) | Self::NoKey(_) | Self::Mismatch { .. }
        )
    }
}

#[derive(Clone)]
pub struct Tls {
    acceptor: watch::Receiver<TlsAcceptor>,
    /// It knows the present authority alone. Absent where no client shows a certificate.
    present_authority: Option<Arc<dyn ClientCertVerifier>>,
}

impl Tls {
    /// The key lives only in memory, and each start makes a new one.
    pub fn own(credentials: &ManagerCredentials, hosts: Vec<String>) -> Result<Self, TlsError> {
        let ca = &credentials.ca;
        let own = ca.issue(&Profile::server("stockman", hosts).lasting(DECADE))?;
        let clients = verifier(&[ca.certificate(), &credentials.former_authorities].concat())?;
        let config = ServerConfig::builder_with_provider(stockman_pki::install_tls())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(
                // The chain leads to the former authorities too, for clients that know only those.
                CertificateDer::pem_slice_iter(own.certificate.as_bytes())
                    .collect::<Result<_, _>>()?,
                PrivateKeyDer::from_pem_slice(own.key.0.as_bytes())?,
            )?;
        Ok(Self {
            acceptor: watch::channel(Arc::new(config).into()).1,
            present_authority: Some(verifier(ca.certificate())?),
        })
    }

    /// Follows the files as they are renewed. While they are no pair, the last one stays.
    pub fn from_files(chain: PathBuf, key: PathBuf) -> Result<Self, TlsError> {
        let (renewed, current) = watch::channel(read(&chain, &key)?);
        stockman_tasks::supervise_essential("reads the certificate again", move || {
            let (renewed, chain, key) = (renewed.clone(), chain.clone(), key.clone());
            async move {
                while !renewed.is_closed() {
                    tokio::time::sleep(REREAD).await;
                    match read(&chain, &key) {
                        Ok(acceptor) => drop(renewed.send(acceptor)),
                        Err(error) => tracing::warn!("{error}"),
                    }
                }
            }
        });
        Ok(Self { acceptor: current, present_authority: None })
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.acceptor.borrow().clone()
    }

    /// Who holds a chain that the handshake has accepted. A former authority's key may have leaked, so
    /// it vouches only for agents, whose own keys are checked against their Machines.
    pub(crate) fn holder(&self, chain: &[CertificateDer<'_>]) -> Option<Holder> {
        let (own, issuers) = chain.split_first()?;
        let holder = Holder::from_der(own)?;
        if holder.group.as_deref() != Some(ManagerCredentials::AGENT_GROUP) {
            self.present_authority
                .as_ref()?
                .verify_client_cert(own, issuers, UnixTime::now())
                .ok()?;
        }
        Some(holder)
    }
}

fn verifier(authorities: &str) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(authorities.as_bytes()) {
        roots.add(certificate?)?;
    }
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots.into(), stockman_pki::install_tls());
    Ok(clients.allow_unauthenticated().build()?)
}

fn read(chain: &Path, key: &Path) -> Result<TlsAcceptor, TlsError> {
    let text =
        |path| Ok::<_, std::io::Error>(fs_err::read_to_string(path)?.replace('\u{feff}', ""));
    let certificates =
        CertificateDer::pem_slice_iter(text(chain)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.ok().filter(|found| !found.is_empty());
    let certificates = certificates.ok_or_else(|| TlsError::NoCertificate(chain.to_owned()))?;
    let secret = PrivateKeyDer::from_pem_slice(text(key)?.as_bytes())
        .map_err(|_| TlsError::NoKey(key.to_owned()))?;
    let config = ServerConfig::builder_with_provider(stockman_pki::install_tls())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates, secret)
        .map_err(|source| TlsError::Mismatch {
            key: key.to_owned(),
            chain: chain.to_owned(),
            source,
        })?;
    Ok(Arc::new(config).into())
}
