//! The one address at which people on other hosts reach both the manager and its embedded store.
//!
//! A client that asks for the store by its TLS name is joined to it untouched, so the API server checks
//! the client's own certificate, and the manager can neither see nor change what passes.

use std::{io::Cursor, net::SocketAddr};

use rustls::server::Acceptor;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    time::timeout,
};

use crate::{
    listen::{Audience, HANDSHAKE_LIMIT, accept_all, connection},
    routes::Routes,
    tls::{STORE_TLS_NAME, Tls},
};

const LARGEST_HELLO: usize = 64 << 10;

pub async fn serve_remote(
    listener: TcpListener,
    tls: Tls,
    store: Option<SocketAddr>,
    routes: watch::Receiver<Routes>,
) {
    accept_all(listener, move |mut stream, remote, counted| {
        let (tls, routes) = (tls.clone(), routes.clone());
        async move {
            let (hello, name) = timeout(HANDSHAKE_LIMIT, read_hello(&mut stream)).await.ok()??;
            if let Some(store) = store.filter(|_| name.as_deref() == Some(STORE_TLS_NAME)) {
                // Its caller is never known here, so it stays within the bound on strangers.
                let _counted = counted;
                return join(stream, &hello, store).await;
            }
            let (reading, writing) = stream.into_split();
            let stream = tokio::io::join(Cursor::new(hello).chain(reading), writing);
            connection(stream, remote, counted, tls, Audience::People, routes).await
        }
    })
    .await
}

/// Returns all that it has read, and the name that the client asks for.
async fn read_hello(stream: &mut TcpStream) -> Option<(Vec<u8>, Option<String>)> {
    let (mut acceptor, mut read) = (Acceptor::default(), Vec::with_capacity(4096));
    while read.len() < LARGEST_HELLO {
        let from = read.len();
        stream.read_buf(&mut read).await.ok().filter(|count| *count > 0)?;
        let mut fresh = &read[from..];
        while !fresh.is_empty() {
            acceptor.read_tls(&mut fresh).ok().filter(|count| *count > 0)?;
            if let Some(accepted) = acceptor.accept().ok()? {
                let name = accepted.client_hello().server_name().map(str::to_owned);
                return Some((read, name));
            }
        }
    }
    None
}

async fn join(mut client: TcpStream, hello: &[u8], store: SocketAddr) -> Option<()> {
    let mut store = TcpStream::connect(store).await.ok()?;
    store.set_nodelay(true).ok()?;
    store.write_all(hello).await.ok()?;
    tokio::io::copy_bidirectional(&mut client, &mut store).await.ok().map(drop)
}
