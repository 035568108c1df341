//! An HTTPS server on loopback, which notes its requests and answers them with a closure.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use stockman_pki::{Authority, Holder, Profile};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::waiting::{POLL, spawn};

#[derive(Clone)]
pub struct Received {
    pub method: String,
    pub path: String,
    pub is_watch: bool,
    pub body: Bytes,
    /// From the client's certificate, if it showed one.
    pub user: Option<String>,
}

impl Received {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// A status and a body. With `None` the request stays open, and the closure is soon asked again.
pub type Answer = Option<(u16, Vec<u8>)>;

struct Handler {
    answer: Box<dyn Fn(&Received) -> Answer + Send + Sync>,
    received: Mutex<Vec<Received>>,
}

pub struct HttpsServer {
    pub port: u16,
    handler: Arc<Handler>,
    _task: AbortOnDropHandle<Infallible>,
}

impl HttpsServer {
    pub async fn start(
        authority: &Authority,
        answer: impl Fn(&Received) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let acceptor = acceptor(authority);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let handler = Arc::new(Handler { answer: Box::new(answer), received: Mutex::default() });
        let shared = handler.clone();
        let task = spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                connections.spawn(shared.clone().serve(acceptor.clone(), stream));
            }
        });
        Self { port, handler, _task: task }
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn received(&self, path: &str) -> Vec<Received> {
        self.handler
            .received
            .lock()
            .iter()
            .filter(|request| request.path == path)
            .cloned()
            .collect()
    }
}

fn acceptor(authority: &Authority) -> TlsAcceptor {
    let issued = authority.issue(&Profile::server("server", vec!["127.0.0.1".to_owned()])).unwrap();
    let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(issued.key.0.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate(authority.certificate())).unwrap();
    let provider = stockman_pki::install_tls();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.allow_unauthenticated().build().unwrap())
        .with_single_cert(vec![certificate(&issued.certificate)], key);
    Arc::new(tls.unwrap()).into()
}

impl Handler {
    async fn serve(self: Arc<Self>, acceptor: TlsAcceptor, stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let stream = acceptor.accept(stream).await.ok()?;
        let chain = stream.get_ref().1.peer_certificates();
        let user = chain.and_then(|chain| Holder::from_der(&chain[0])).map(|holder| holder.user);
        let service = service_fn(|request| self.respond(request, user.clone()));
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn respond(
        &self,
        request: http::Request<Incoming>,
        user: Option<String>,
    ) -> hyper::Result<http::Response<Full<Bytes>>> {
        let received = Received {
            method: request.method().to_string(),
            path: request.uri().path().to_owned(),
            is_watch: request.uri().query().is_some_and(|query| query.contains("watch=true")),
            body: request.into_body().collect().await?.to_bytes(),
            user,
        };
        self.received.lock().push(received.clone());
        loop {
            if let Some((status, body)) = (self.answer)(&received) {
                return Ok(http::Response::builder().status(status).body(body.into()).unwrap());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
