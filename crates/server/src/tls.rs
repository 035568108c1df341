//! The certificate that a listener shows: the manager's own, or one that the operator keeps in files.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::{
    DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::danger::ClientCertVerified,
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use stockman_pki::{DECADE, Holder, ManagerCredentials, Profile};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

/// Every API server's certificate has this name. A kubeconfig gives it as `tls-server-name`.
pub const STORE_TLS_NAME: &str = "kubernetes";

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
    /// Present where the handshake lets any certificate through. It knows the former authorities too.
    all_authorities: Option<Arc<dyn ClientCertVerifier>>,
}

pub type Chain = [CertificateDer<'static>];

/// Personal kubeconfigs come and go while connections stay, so each request checks its own.
#[derive(Debug)]
struct AnyIssuer(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for AnyIssuer {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

pub(crate) fn is_signed_by(chain: &Chain, authority: &str) -> bool {
    verifier(authority).is_ok_and(|verifier| vouches(&*verifier, chain))
}

fn vouches(verifier: &dyn ClientCertVerifier, chain: &[CertificateDer<'_>]) -> bool {
    let Some((own, issuers)) = chain.split_first() else { return false };
    verifier.verify_client_cert(own, issuers, UnixTime::now()).is_ok()
}

impl Tls {
    /// The key lives only in memory, and each start makes a new one.
    pub fn own(credentials: &ManagerCredentials, hosts: Vec<String>) -> Result<Self, TlsError> {
        Self::signed_by_manager(credentials, hosts, false)
    }

    /// The same, for an address at which people show their kubeconfigs.
    pub fn for_people(
        credentials: &ManagerCredentials,
        hosts: Vec<String>,
    ) -> Result<Self, TlsError> {
        Self::signed_by_manager(credentials, hosts, true)
    }

    pub(crate) fn is_for_people(&self) -> bool {
        self.all_authorities.is_some()
    }

    fn signed_by_manager(
        credentials: &ManagerCredentials,
        hosts: Vec<String>,
        is_for_people: bool,
    ) -> Result<Self, TlsError> {
        let ca = &credentials.ca;
        let own = ca.issue(&Profile::server("stockman", hosts).lasting(DECADE))?;
        let clients = verifier(&[ca.certificate(), &credentials.former_authorities].concat())?;
        let all_authorities = is_for_people.then(|| clients.clone());
        let clients = if is_for_people { Arc::new(AnyIssuer(clients)) } else { clients };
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
            all_authorities,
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
        Ok(Self { acceptor: current, present_authority: None, all_authorities: None })
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.acceptor.borrow().clone()
    }

    /// Who holds a chain that the handshake has accepted. A former authority's key may have leaked, so
    /// it vouches only for agents, whose own keys are checked against their Machines.
    pub(crate) fn holder(&self, chain: &[CertificateDer<'_>]) -> Option<Holder> {
        let holder = Holder::from_der(chain.first()?)?;
        let is_vouched_for = match holder.group.as_deref() == Some(ManagerCredentials::AGENT_GROUP)
        {
            true => self.all_authorities.as_deref().is_none_or(|all| vouches(all, chain)),
            false => vouches(self.present_authority.as_deref()?, chain),
        };
        is_vouched_for.then_some(holder)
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
