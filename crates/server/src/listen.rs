//! TLS connections, each tagged with the holder of its client certificate.

use std::time::Duration;

use axum::{Extension, Router, extract::ConnectInfo};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use stockman_pki::Holder;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::{Routes, Tls};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// `None` when the client showed no certificate, as an agent does until it has enrolled.
#[derive(Clone)]
pub struct Peer(pub Option<Holder>);

#[derive(Clone, Copy)]
pub enum Audience {
    All,
    Tenants,
    Agents,
}

/// Connections end when the routes change.
pub async fn serve(
    listener: TcpListener,
    tls: Tls,
    audience: Audience,
    routes: watch::Receiver<Routes>,
) {
    loop {
        tokio::spawn(connection(accept(&listener).await, tls.clone(), audience, routes.clone()));
    }
}

/// In plain HTTP, as Prometheus and the kubelet's probes expect.
pub async fn serve_monitoring(listener: TcpListener, routes: watch::Receiver<Routes>) {
    loop {
        let stream = accept(&listener).await;
        let mut routes = routes.clone();
        let router = routes.borrow_and_update().monitoring.clone();
        tokio::spawn(answer(stream, router, routes));
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Out of file descriptors, most likely. Open connections will end.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn connection(
    stream: TcpStream,
    tls: Tls,
    audience: Audience,
    mut routes: watch::Receiver<Routes>,
) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let remote = ConnectInfo(stream.peer_addr().ok()?);
    let stream =
        tokio::time::timeout(HANDSHAKE_LIMIT, tls.acceptor().accept(stream)).await.ok()?.ok()?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let peer = Peer(certificate.and_then(|der| Holder::from_der(der)));
    let router = match audience {
        Audience::All => routes.borrow_and_update().all.clone(),
        Audience::Tenants => routes.borrow_and_update().public.clone(),
        Audience::Agents => routes.borrow_and_update().agents.clone(),
    };
    answer(stream, router.layer(Extension(peer)).layer(Extension(remote)), routes).await
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    mut routes: watch::Receiver<Routes>,
) -> Option<()> {
    let service = TowerToHyperService::new(router);
    let mut http = hyper::server::conn::http1::Builder::new();
    tokio::select! {
        served = http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service) => served.ok(),
        _ = routes.changed() => None,
    }
}
