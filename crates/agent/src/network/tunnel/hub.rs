//! A control-plane machine's end of the tunnels.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{Ipv4Addr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use stockman_api::agent::Identity;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tokio_rustls::client::TlsStream;

use super::wire::{self, CONNECT_TIMEOUT, CONNECTED, LONGEST_LINE, TunnelError};
use crate::{
    background::JobInputs,
    components::{ConfigDir, control_plane::TUNNEL_SOCKET},
    error::Error,
    network::keepalive,
    nodes::Peers,
};

/// How long a node may take to offer its next connection.
const REDIAL_TIMEOUT: Duration = Duration::from_secs(2);
const DROP_CLOSED_EVERY: Duration = Duration::from_secs(30);
const LONGEST_REQUEST: usize = 8 << 10;

type Tunnel = TlsStream<TcpStream>;

struct Spare {
    arrived: Instant,
    tunnel: Tunnel,
}

struct Hub {
    config: ConfigDir,
    peers: watch::Receiver<Peers>,
    /// By the node's address.
    spares: Mutex<BTreeMap<Ipv4Addr, Spare>>,
    arrivals: watch::Sender<()>,
}

pub async fn serve(inputs: JobInputs) -> Result<Infallible, Error> {
    let address = inputs.node_config.borrow().address;
    serve_on(TcpListener::bind((address, inputs.layout.tunnel_port)).await?, inputs).await
}

pub(super) async fn serve_on(nodes: TcpListener, inputs: JobInputs) -> Result<Infallible, Error> {
    let socket = inputs.layout.path(TUNNEL_SOCKET);
    stockman_disk::remove(&socket)?;
    let api_server = UnixListener::bind(socket)?;
    let hub = Arc::new(Hub {
        config: inputs.layout.config(),
        peers: inputs.peers,
        spares: Mutex::default(),
        arrivals: watch::Sender::new(()),
    });
    let mut dropping = tokio::time::interval(DROP_CLOSED_EVERY);
    loop {
        tokio::select! {
            accepted = nodes.accept() => {
                tokio::spawn(timeout(CONNECT_TIMEOUT, hub.clone().add_spare(accepted?.0)));
            }
            accepted = api_server.accept() => {
                tokio::spawn(hub.clone().answer(accepted?.0));
            }
            _ = dropping.tick() => hub.spares.lock().retain(|_, spare| is_open(&mut spare.tunnel)),
        }
    }
}

/// A node sends nothing on a spare connection but TLS's own messages, which are not missed.
fn is_open(tunnel: &mut Tunnel) -> bool {
    tunnel.read_u8().now_or_never().is_none()
}

/// Reads an HTTP CONNECT request, and returns its `HOST:PORT`.
async fn read_target(api_server: &mut BufReader<UnixStream>) -> Result<String, TunnelError> {
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        let read = (&mut *api_server).take(LONGEST_LINE).read_line(&mut request).await?;
        if read == 0 || request.len() >= LONGEST_REQUEST {
            return Err(TunnelError::NotConnect);
        }
    }
    Ok(request.split(' ').nth(1).ok_or(TunnelError::NotConnect)?.to_owned())
}

impl Hub {
    async fn add_spare(self: Arc<Self>, mut stream: TcpStream) -> Result<(), TunnelError> {
        keepalive::enable(&stream)?;
        let node = Ipv4Addr::from_bits(stream.read_u32().await?);
        let tunnel = wire::connector(&self.config)?.connect(ServerName::from(node), stream).await?;
        self.spares.lock().insert(node, Spare { arrived: Instant::now(), tunnel });
        self.arrivals.send_replace(());
        Ok(())
    }

    async fn answer(self: Arc<Self>, api_server: UnixStream) -> Result<(), TunnelError> {
        let mut api_server = BufReader::new(api_server);
        let target = read_target(&mut api_server).await?;
        let mut tunnel = match self.open(&self.resolve(target)).await {
            Ok(tunnel) => tunnel,
            Err(cause) => {
                let refusal = format!("HTTP/1.1 502 {cause}\r\n\r\n");
                return Ok(api_server.write_all(refusal.as_bytes()).await?);
            }
        };
        api_server.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        let life = self.config.connection_life(Identity::ApiServerClient)?;
        timeout(life, tokio::io::copy_bidirectional(&mut api_server, &mut tunnel)).await??;
        Ok(())
    }

    /// Replaces a Node's name with its address, since those names are in no DNS.
    fn resolve(&self, target: String) -> String {
        if let Some((name, port)) = target.rsplit_once(':')
            && let Some(peers) = &*self.peers.borrow()
            && let Some(peer) = peers.get(name)
        {
            return format!("{}:{port}", peer.address);
        }
        target
    }

    /// The node that has the address, or the pod. Any other target can be reached from every node.
    fn node_of(&self, target: &str) -> Option<Ipv4Addr> {
        let address = *target.parse::<SocketAddrV4>().ok()?.ip();
        for peer in self.peers.borrow().iter().flat_map(BTreeMap::values) {
            if peer.address == address || peer.pods.contains(&address) {
                return Some(peer.address);
            }
        }
        self.spares.lock().contains_key(&address).then_some(address)
    }

    /// Takes that node's spare. Without a node it takes the newest, which is the likeliest to work.
    fn take_spare(&self, node: Option<Ipv4Addr>) -> Option<Tunnel> {
        let mut spares = self.spares.lock();
        let newest = || spares.iter().max_by_key(|(_, spare)| spare.arrived).map(|(node, _)| *node);
        let node = node.or_else(newest)?;
        spares.remove(&node).map(|spare| spare.tunnel)
    }

    async fn open(&self, target: &str) -> Result<Tunnel, TunnelError> {
        let mut node = self.node_of(target);
        let deadline = Instant::now() + 2 * CONNECT_TIMEOUT;
        let redial_deadline = Instant::now() + REDIAL_TIMEOUT;
        let mut arrivals = self.arrivals.subscribe();
        loop {
            let Some(mut tunnel) = self.take_spare(node) else {
                let wait_until = if node.is_some() { redial_deadline } else { deadline };
                if timeout_at(wait_until, arrivals.changed()).await.is_err() {
                    if node.is_none() {
                        return Err(TunnelError::NoTunnel);
                    }
                    // A node that was joined by other means has no tunnel, and its neighbours may reach it.
                    node = None;
                }
                continue;
            };
            let ask = async {
                tunnel.write_all(format!("{target}\n").as_bytes()).await?;
                tunnel.flush().await?;
                tunnel.read_u8().await
            };
            match timeout_at(deadline, ask).await {
                Ok(Ok(CONNECTED)) => return Ok(tunnel),
                Ok(Ok(_)) => return Err(TunnelError::TargetUnreachable),
                // A spare that has closed meanwhile is only an old one, so the next is tried.
                Ok(Err(_)) => {}
                Err(_) => return Err(TunnelError::NoTunnel),
            }
        }
    }
}
