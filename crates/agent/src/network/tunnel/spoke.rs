//! A node's end of the tunnels.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io,
    net::{Ipv4Addr, SocketAddrV4},
    time::Duration,
};

use stockman_pki::{API_SERVER_USER, Holder};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::server::TlsStream;
use tokio_util::task::AbortOnDropHandle;

use super::wire::{self, CONNECT_TIMEOUT, CONNECTED, LONGEST_LINE, REFUSED, TunnelError};
use crate::{
    background::JobInputs, components::ConfigDir, error::Error, network::keepalive, retry,
};

const REDIAL_PAUSE: Duration = Duration::from_millis(500);

type Tunnel = BufReader<TlsStream<TcpStream>>;

/// Keeps a spare connection to each control-plane machine, as those come and go.
pub async fn serve(mut inputs: JobInputs) -> Result<Infallible, Error> {
    let mut tasks = BTreeMap::new();
    loop {
        let node_config = inputs.node_config.borrow_and_update().clone();
        tasks.retain(|hub, _| node_config.control_plane.contains(hub));
        for &hub in &node_config.control_plane {
            let spoke = Spoke {
                config: inputs.layout.config(),
                address: node_config.address,
                hub: SocketAddrV4::new(hub, inputs.layout.tunnel_port),
            };
            let start = move || spoke.clone().offer_for_ever();
            let supervised = || stockman_tasks::supervise("offers a tunnel", start);
            tasks.entry(hub).or_insert_with(|| AbortOnDropHandle::new(supervised()));
        }
        inputs.node_config.changed().await?;
    }
}

#[derive(Clone)]
pub(super) struct Spoke {
    pub config: ConfigDir,
    pub address: Ipv4Addr,
    pub hub: SocketAddrV4,
}

impl Spoke {
    async fn offer_for_ever(self) {
        loop {
            match self.offer().await {
                Ok((tunnel, target)) => {
                    tokio::spawn(pass_through(tunnel, target));
                }
                // The hub is starting or leaving. An API server that lacks a tunnel says so itself.
                Err(_) => retry::pause(REDIAL_PAUSE).await,
            }
        }
    }

    /// Dials, and waits until the hub names a target.
    pub async fn offer(&self) -> Result<(Tunnel, String), TunnelError> {
        let mut tunnel = timeout(CONNECT_TIMEOUT, self.dial()).await??;
        let mut line = String::new();
        (&mut tunnel).take(LONGEST_LINE).read_line(&mut line).await?;
        let target = line.strip_suffix('\n').ok_or(TunnelError::HungUp)?;
        Ok((tunnel, target.to_owned()))
    }

    async fn dial(&self) -> Result<Tunnel, TunnelError> {
        let mut stream = TcpStream::connect(self.hub).await?;
        keepalive::enable(&stream)?;
        stream.write_all(&self.address.octets()).await?;
        let stream = wire::acceptor(&self.config)?.accept(stream).await?;
        // The cluster's authority also signs for users and kubelets, who may not use the tunnel.
        let (_, session) = stream.get_ref();
        let holder = session.peer_certificates().and_then(|chain| Holder::from_der(chain.first()?));
        if holder.is_none_or(|holder| holder.user != API_SERVER_USER) {
            return Err(TunnelError::NotApiServer);
        }
        Ok(BufReader::new(stream))
    }
}

async fn pass_through(mut tunnel: Tunnel, target: String) -> io::Result<()> {
    let Ok(Ok(mut target)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(target)).await else {
        tunnel.write_u8(REFUSED).await?;
        return tunnel.flush().await;
    };
    tunnel.write_u8(CONNECTED).await?;
    tunnel.flush().await?;
    keepalive::enable(&target)?;
    tokio::io::copy_bidirectional(&mut tunnel, &mut target).await?;
    Ok(())
}
