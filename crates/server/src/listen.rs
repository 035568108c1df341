//! TLS connections, each tagged with the holder of its client certificate.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use axum::{Extension, Router, extract::ConnectInfo};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nix::sys::socket::{
    setsockopt,
    sockopt::{IpFreebind, TcpUserTimeout},
};
use stockman_gateways::Connection;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
};
use tower::{Layer, util::option_layer};

use crate::{
    peer::{Peer, Unverified},
    routes::Routes,
    strangers::{MOST_STRANGERS, Strangers},
    tls::Tls,
};

pub(crate) const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// A connection is closed if it takes longer to send its next request's headers, or sends none.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// The kernel closes a connection whose client takes none of a reply for this long.
const STALLED_REPLY_MILLISECONDS: u32 = 60_000;
/// This bounds a request's headers, and so the memory that a stranger's connection can take.
const LARGEST_BUFFER: usize = 128 << 10;

#[derive(Clone, Copy)]
pub enum Audience {
    All,
    /// Operators and tenants on other hosts.
    People,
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
    accept_all(listener, move |stream, remote, counted| {
        connection(stream, remote, counted, tls.clone(), audience, routes.clone())
    })
    .await
}

/// In plain HTTP, as Prometheus and the kubelet's probes expect.
pub async fn serve_monitoring(listener: TcpListener, routes: watch::Receiver<Routes>) {
    accept_all(listener, move |stream, _, counted| {
        let mut routes = routes.clone();
        let router = routes.borrow_and_update().monitoring.clone();
        async move {
            let _counted = counted;
            answer(stream, router, routes).await
        }
    })
    .await
}

pub(crate) async fn accept_all<F: Future<Output = Option<()>> + Send + 'static>(
    listener: TcpListener,
    handle: impl Fn(TcpStream, SocketAddr, Connection) -> F,
) {
    let mut strangers = Strangers::new(MOST_STRANGERS);
    loop {
        let Ok((stream, remote)) = listener.accept().await else {
            // Out of file descriptors, most likely. Open connections will end.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        setsockopt(&stream, TcpUserTimeout, &STALLED_REPLY_MILLISECONDS).ok();
        let place = strangers.enter(remote.ip()).await;
        let evicted = place.evicted.clone();
        let handled = handle(stream, remote, Connection::new(place));
        tokio::spawn(evicted.run_until_cancelled_owned(handled));
    }
}

pub(crate) async fn connection(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    remote: SocketAddr,
    counted: Connection,
    tls: Tls,
    audience: Audience,
    mut routes: watch::Receiver<Routes>,
) -> Option<()> {
    let stream =
        tokio::time::timeout(HANDSHAKE_LIMIT, tls.acceptor().accept(stream)).await.ok()?.ok()?;
    let chain = stream.get_ref().1.peer_certificates();
    let peer = Peer(chain.and_then(|chain| tls.holder(chain)));
    let unverified = tls.is_for_people().then(|| Extension(Unverified(chain.map(Into::into))));
    let router = match audience {
        Audience::All => routes.borrow_and_update().all.clone(),
        Audience::People => routes.borrow_and_update().people.clone(),
        Audience::Tenants => routes.borrow_and_update().public.clone(),
        Audience::Agents => routes.borrow_and_update().agents.clone(),
    };
    // `Router::layer` would copy every route for each connection, and agents hold thousands.
    let tagged = (
        Extension(peer),
        option_layer(unverified),
        Extension(ConnectInfo(remote)),
        Extension(counted),
    )
        .layer(router);
    answer(stream, Router::new().fallback_service(tagged), routes).await
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    mut routes: watch::Receiver<Routes>,
) -> Option<()> {
    let service = TowerToHyperService::new(router);
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT).max_buf_size(LARGEST_BUFFER);
    tokio::select! {
        served = http.serve_connection(TokioIo::new(stream), service).with_upgrades() => served.ok(),
        _ = routes.changed() => None,
    }
}
