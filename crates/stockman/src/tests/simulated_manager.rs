//! A simulated manager on loopback, which gives the answers that a test has arranged.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Bytes,
    http::{Method, StatusCode, Uri},
    serve::Listener,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::Value;
use stockman_pki::{Authority, Profile};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

#[derive(Default)]
struct Script {
    answers: BTreeMap<String, (StatusCode, String)>,
    /// The method and whole URI of each request, with its body.
    requests: Vec<(String, Value)>,
}

/// A route is written as `POST /internal/plan`.
pub struct SimulatedManager {
    pub port: u16,
    script: Arc<Mutex<Script>>,
}

impl SimulatedManager {
    pub async fn start(ca: &Authority) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let manager = Self { port: socket.local_addr().unwrap().port(), script: Arc::default() };
        let script = manager.script.clone();
        let router =
            Router::new().fallback(move |method: Method, uri: Uri, body: Bytes| async move {
                let mut script = script.lock().unwrap();
                let body = serde_json::from_slice(&body).unwrap_or_default();
                script.requests.push((format!("{method} {uri}"), body));
                let route = format!("{method} {}", uri.path());
                let unexpected = (StatusCode::NOT_FOUND, format!("the test expects no {route}"));
                script.answers.get(&route).cloned().unwrap_or(unexpected)
            });
        tokio::spawn(axum::serve(TlsListener { socket, tls: acceptor(ca) }, router).into_future());
        manager.answer("GET /readyz", Value::Null);
        let about = serde_json::json!({ "role": "admin", "releases": [], "outOfReach": [] });
        manager.answer("GET /internal/about", about);
        manager
    }

    pub fn answer(&self, route: &str, body: Value) {
        self.script
            .lock()
            .unwrap()
            .answers
            .insert(route.into(), (StatusCode::OK, body.to_string()));
    }

    pub fn refuse(&self, route: &str, cause: &str) {
        let refusal = (StatusCode::SERVICE_UNAVAILABLE, cause.to_owned());
        self.script.lock().unwrap().answers.insert(route.into(), refusal);
    }

    /// Returns the bodies of the requests whose method and URI begin with `route`.
    pub fn received(&self, route: &str) -> Vec<Value> {
        let script = self.script.lock().unwrap();
        let matching = script.requests.iter().filter(|(line, _)| line.starts_with(route));
        matching.map(|(_, body)| body.clone()).collect()
    }
}

fn acceptor(ca: &Authority) -> TlsAcceptor {
    let issued = ca.issue(&Profile::server("manager", vec!["127.0.0.1".to_owned()])).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(issued.key.0.as_bytes()).unwrap();
    let builder = ServerConfig::builder_with_provider(stockman_pki::install_tls());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Arc::new(config.unwrap()).into()
}

struct TlsListener {
    socket: TcpListener,
    tls: TlsAcceptor,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = self.socket.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            if let Ok(stream) = self.tls.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
