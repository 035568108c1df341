//! The issuers whose client certificates an API server accepts.
//!
//! They are one file, which the API server reads again when it changes and checks each request
//! against. So a revocation holds at once, and no other process takes part in a login.

use std::{collections::BTreeSet, io, net::Ipv4Addr, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore, SignatureScheme,
    client::ResolvesClientCert,
    pki_types::{CertificateDer, pem::PemObject},
    sign::CertifiedKey,
};
use stockman_pki::{FRONT_PROXY_AUTHORITY, certificates_in, subject_of};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

use super::config_dir::ConfigDir;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

impl ConfigDir {
    pub fn issuers_file(&self) -> PathBuf {
        self.path("client-ca.crt")
    }

    /// Returns the subjects of all that it wrote. One that is no certificate is left out, since the
    /// API server would refuse the whole file, and go on trusting what has been revoked.
    pub fn write_issuers(&self, roots: &str, issuers: &[String]) -> io::Result<BTreeSet<Vec<u8>>> {
        let all = certificates_in(roots).chain(issuers.iter().map(String::as_str));
        let (bundle, subjects): (String, _) =
            all.filter_map(|certificate| Some((certificate, subject_of(certificate)?))).unzip();
        stockman_disk::write(&self.issuers_file(), bundle)?;
        Ok(subjects)
    }

    /// Returns once the API server on that port trusts these and no others, or is not running.
    pub async fn enforce_issuers(&self, roots: &str, issuers: &[String], port: u16) {
        let mut pause = SHORTEST_PAUSE;
        let mut has_warned = false;
        let wanted = loop {
            match self.write_issuers(roots, issuers) {
                Ok(subjects) => break subjects,
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!("cannot change whom the API server trusts: {error}");
                }
                Err(_) => sleep(LONGEST_PAUSE).await,
            }
        };
        loop {
            match timeout(HANDSHAKE_TIMEOUT, named_in_handshake(roots, port)).await {
                Ok(Ok(named)) if names_only(&named, &wanted) => return,
                Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => return,
                _ => sleep(pause).await,
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// An API server names the front proxy's authority too, which is in another file.
fn names_only(named: &BTreeSet<Vec<u8>>, wanted: &BTreeSet<Vec<u8>>) -> bool {
    let is_front_proxys =
        |subject: &Vec<u8>| String::from_utf8_lossy(subject).contains(FRONT_PROXY_AUTHORITY);
    named.is_superset(wanted) && named.difference(wanted).all(is_front_proxys)
}

/// A TLS server tells each client which issuers it trusts.
async fn named_in_handshake(roots: &str, port: u16) -> io::Result<BTreeSet<Vec<u8>>> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    let mut trusted = RootCertStore::empty();
    trusted.add_parsable_certificates(CertificateDer::pem_slice_iter(roots.as_bytes()).flatten());
    let named = Arc::new(NamedIssuers::default());
    let tls = ClientConfig::builder_with_provider(stockman_pki::install_tls())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(trusted)
        .with_client_cert_resolver(named.clone());
    TlsConnector::from(Arc::new(tls)).connect(Ipv4Addr::LOCALHOST.into(), stream).await?;
    Ok(std::mem::take(&mut named.0.lock()))
}

/// It notes the server's list, and offers no certificate.
#[derive(Debug, Default)]
struct NamedIssuers(Mutex<BTreeSet<Vec<u8>>>);

impl ResolvesClientCert for NamedIssuers {
    fn resolve(&self, subjects: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        *self.0.lock() = subjects.iter().map(|subject| subject.to_vec()).collect();
        None
    }

    fn has_certs(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use rustls::{ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
    use stockman_pki::{Authority, DAY, Profile};
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::*;

    fn acceptor(ca: &Authority, bundle: &str) -> TlsAcceptor {
        let chain =
            |pem: &str| Vec::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(chain(bundle));
        let provider = stockman_pki::install_tls();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let own = ca.issue(&Profile::server("api", vec!["127.0.0.1".to_owned()])).unwrap();
        let key = PrivateKeyDer::from_pem_slice(own.key.0.as_bytes()).unwrap();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.allow_unauthenticated().build().unwrap())
            .with_single_cert(chain(&own.certificate), key);
        Arc::new(config.unwrap()).into()
    }

    #[tokio::test]
    async fn a_list_is_enforced_only_once_the_server_names_it_and_nothing_revoked() {
        let folder = tempfile::tempdir().unwrap();
        let config = ConfigDir(folder.path().into());
        let [ca, front_proxy] =
            ["a-ca", "a-front-proxy-ca"].map(|name| Authority::generate(name).unwrap());
        let [valid, revoked] = ["valid", "revoked"].map(|id| ca.personal_issuer(id, DAY).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut handshakes = 0;
        let serve = async {
            let stages = [[&*valid, &revoked].concat(), String::new()];
            for issuers in stages.iter().chain(std::iter::repeat(&valid)) {
                let bundle = [ca.certificate(), front_proxy.certificate(), issuers].concat();
                let (stream, _) = listener.accept().await.unwrap();
                handshakes += 1;
                acceptor(&ca, &bundle).accept(stream).await.ok();
            }
        };
        let issuers = [valid.clone(), "no certificate\n".to_owned()];
        tokio::select! {
            () = config.enforce_issuers(ca.certificate(), &issuers, port) => {}
            () = serve => {}
        }
        assert_eq!(handshakes, 3);
        let written = fs_err::read_to_string(config.issuers_file()).unwrap();
        assert_eq!(written, [ca.certificate(), &valid].concat());
    }
}
