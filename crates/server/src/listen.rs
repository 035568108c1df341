//! TLS connections, each tagged with the holder of its client certificate.

use std::{io, net::Ipv4Addr, time::Duration};

use axum::{Extension, Router, extract::ConnectInfo};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nix::sys::socket::{setsockopt, sockopt::IpFreebind};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
};
use tower::Layer;

use crate::{peer::Peer, routes::Routes, tls::Tls};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Audience {
    All,
    Tenants,
    Agents,
}

/// The address need not exist yet: the link to the machines is made with the first of them.
pub fn bind(address: Ipv4Addr, port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    setsockopt(&socket, IpFreebind, &true)?;
    socket.bind((address, port).into()).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {address}:{port}: {error}"))
    })?;
    socket.listen(1024)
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
    let peer = Peer(stream.get_ref().1.peer_certificates().and_then(|chain| tls.holder(chain)));
    let router = match audience {
        Audience::All => routes.borrow_and_update().all.clone(),
        Audience::Tenants => routes.borrow_and_update().public.clone(),
        Audience::Agents => routes.borrow_and_update().agents.clone(),
    };
    // `Router::layer` would copy every route for each connection, and agents hold thousands.
    let tagged = (Extension(peer), Extension(remote)).layer(router);
    answer(stream, Router::new().fallback_service(tagged), routes).await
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
