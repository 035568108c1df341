//! TLS connections, each tagged with the holder of its client certificate.

use std::{error::Error, sync::Arc, time::Duration};

use axum::{Extension, Router};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use stockman_pki::{Authority, DECADE, Holder, Profile};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_rustls::TlsAcceptor;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// `None` when the client showed no certificate, as an agent does until it has enrolled.
#[derive(Clone)]
pub struct Peer(pub Option<Holder>);

/// The key lives only in memory, and each start makes a new one.
pub fn tls(
    ca: &Authority,
    hosts: Vec<String>,
) -> Result<TlsAcceptor, Box<dyn Error + Send + Sync>> {
    let own = ca.issue(&Profile::server("stockman", hosts).lasting(DECADE))?;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.certificate().as_bytes())?)?;
    let crypto = stockman_pki::install_tls();
    let clients = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), crypto.clone());
    let clients = clients.allow_unauthenticated().build()?;
    let config =
        ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    let config = config.with_client_cert_verifier(clients).with_single_cert(
        vec![CertificateDer::from_pem_slice(own.certificate.as_bytes())?],
        PrivateKeyDer::from_pem_slice(own.key.0.as_bytes())?,
    )?;
    Ok(Arc::new(config).into())
}

/// Connections end when the routes change.
pub async fn serve(listener: TcpListener, tls: TlsAcceptor, routes: watch::Receiver<Router>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(connection(stream, tls.clone(), routes.clone()))),
            // Out of file descriptors, most likely. Open connections will end.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn connection(
    stream: TcpStream,
    tls: TlsAcceptor,
    mut routes: watch::Receiver<Router>,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let stream = tokio::time::timeout(HANDSHAKE_LIMIT, tls.accept(stream)).await.ok()?.ok()?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let peer = Peer(certificate.and_then(|der| Holder::from_der(der)));
    let service =
        TowerToHyperService::new(routes.borrow_and_update().clone().layer(Extension(peer)));
    let mut http = hyper::server::conn::http1::Builder::new();
    tokio::select! {
        served = http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service) => served.ok(),
        _ = routes.changed() => None,
    }
}
