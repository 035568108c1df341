//! A control-plane machine's end of the tunnels.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use nix::sys::socket::{getsockopt, sockopt::OriginalDst};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use stockman_api::agent::{Identity, METRICS_ADDRESS, NodeConfig};
use stockman_pki::Holder;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tokio_rustls::client::TlsStream;

use super::wire::{self, CONNECT_TIMEOUT, CONNECTED, LONGEST_LINE, TunnelError};
use crate::{
    background::JobInputs,
    components::ConfigDir,
    error::Error,
    metrics::{self, Sources},
    network::{egress::TUNNEL_SOCKET, keepalive},
    nodes::Peers,
};

/// How long a node may take to offer its next connection.
const REDIAL_TIMEOUT: Duration = Duration::from_secs(2);
const DROP_CLOSED_EVERY: Duration = Duration::from_secs(30);
const LONGEST_REQUEST: usize = 8 << 10;

type Tunnel = TlsStream<TcpStream>;

enum Spare {
    /// With the user that the node's certificate names.
    Ready(Box<Tunnel>, String),
    /// It was used at that time, and the node is dialling the next.
    Used(Instant),
}

struct Hub {
    config: ConfigDir,
    node_config: watch::Receiver<NodeConfig>,
    peers: watch::Receiver<Peers>,
    /// By the node's address.
    spares: Mutex<BTreeMap<Ipv4Addr, Spare>>,
    arrivals: watch::Sender<()>,
    metrics: Arc<Sources>,
}

pub async fn serve(inputs: JobInputs) -> Result<Infallible, Error> {
    let address = inputs.node_config.borrow().address;
    let nodes = TcpListener::bind((address, inputs.layout.tunnel_port)).await?;
    let diverted = TcpListener::bind((Ipv4Addr::LOCALHOST, inputs.layout.tunnel_port)).await?;
    serve_on(nodes, diverted, inputs).await
}

/// `diverted` gets the connections that the firewall keeps from leaving the machine.
pub(super) async fn serve_on(
    nodes: TcpListener,
    diverted: TcpListener,
    inputs: JobInputs,
) -> Result<Infallible, Error> {
    let socket = inputs.layout.path(TUNNEL_SOCKET);
    stockman_disk::remove(&socket)?;
    let api_server = UnixListener::bind(socket)?;
    let hub = Arc::new(Hub {
        metrics: Arc::new(Sources::new(inputs.layout.clone(), inputs.peers.clone())),
        config: inputs.layout.config(),
        node_config: inputs.node_config,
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
            accepted = diverted.accept() => {
                tokio::spawn(hub.clone().pass_on(accepted?.0));
            }
            _ = dropping.tick() => hub.spares.lock().retain(|_, spare| match spare {
                Spare::Ready(tunnel, _) => is_open(tunnel),
                Spare::Used(at) => at.elapsed() < REDIAL_TIMEOUT,
            }),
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
        let chain = tunnel.get_ref().1.peer_certificates();
        let holder = chain.and_then(|chain| Holder::from_der(chain.first()?));
        let user = holder.map(|holder| holder.user).filter(|user| self.is_at(node, user));
        let spare = Spare::Ready(Box::new(tunnel), user.ok_or(TunnelError::NotMachine)?);
        self.spares.lock().insert(node, spare);
        self.arrivals.send_replace(());
        Ok(())
    }

    /// A certificate outlives its Machine, whose address may since have become another's.
    fn is_at(&self, address: Ipv4Addr, user: &str) -> bool {
        let machines = &self.node_config.borrow().machines;
        let name = user.strip_prefix("system:node:").unwrap_or_default();
        machines.is_empty() || machines.get(name) == Some(&address)
    }

    async fn answer(self: Arc<Self>, api_server: UnixStream) -> Result<(), TunnelError> {
        let mut api_server = BufReader::new(api_server);
        let target = read_target(&mut api_server).await?;
        if target == METRICS_ADDRESS.to_string() {
            api_server.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            let accepted = wire::aggregator_acceptor(&self.config)?.accept(api_server);
            let stream = timeout(CONNECT_TIMEOUT, accepted).await??;
            return Ok(metrics::serve(self.metrics.clone(), stream).await?);
        }
        let tunnel = match self.open(&self.resolve(target)).await {
            Ok(tunnel) => tunnel,
            Err(cause) => {
                let refusal = format!("HTTP/1.1 502 {cause}\r\n\r\n");
                return Ok(api_server.write_all(refusal.as_bytes()).await?);
            }
        };
        api_server.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        self.join(api_server, tunnel).await
    }

    /// Has a node dial what the connection was meant for.
    async fn pass_on(self: Arc<Self>, diverted: TcpStream) -> Result<(), TunnelError> {
        let meant = getsockopt(&diverted, OriginalDst).map_err(std::io::Error::from)?;
        let address = Ipv4Addr::from_bits(u32::from_be(meant.sin_addr.s_addr));
        let target = SocketAddrV4::new(address, u16::from_be(meant.sin_port));
        let tunnel = self.open(&target.to_string()).await?;
        self.join(diverted, tunnel).await
    }

    async fn join(
        &self,
        mut client: impl AsyncRead + AsyncWrite + Unpin,
        mut tunnel: Tunnel,
    ) -> Result<(), TunnelError> {
        let life = self.config.connection_life(Identity::ApiServerClient)?;
        timeout(life, tokio::io::copy_bidirectional(&mut client, &mut tunnel)).await??;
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

    /// The machine that has the address, or the pod. No other gets that traffic, even while this one
    /// has no tunnel. A Node that was joined by other means has no agent, so others dial for it.
    fn owner_of(&self, target: &str) -> Option<Ipv4Addr> {
        let address = target.parse::<SocketAddr>().ok()?.ip();
        let peers = self.peers.borrow();
        let mut nodes = peers.iter().flat_map(BTreeMap::values);
        let node = match address {
            IpAddr::V4(address) => {
                nodes.find(|peer| peer.pods.contains(&address)).map_or(address, |peer| peer.address)
            }
            IpAddr::V6(address) => {
                nodes
                    .find(|peer| peer.ipv6_pods.is_some_and(|pods| pods.contains(&address)))?
                    .address
            }
        };
        drop(peers);
        let is_machine = self.node_config.borrow().machines.values().any(|own| *own == node);
        (is_machine || self.spares.lock().contains_key(&node)).then_some(node)
    }

    /// The node that dials what is no machine's own: the oldest that is ready. A worker can neither
    /// make its Node older, nor get a turn by being quicker than the others.
    fn relay(&self) -> Option<Ipv4Addr> {
        let peers = self.peers.borrow();
        let nodes = peers.iter().flat_map(BTreeMap::values);
        let ranks: BTreeMap<_, _> =
            nodes.map(|peer| (peer.address, (!peer.is_ready, peer.created))).collect();
        drop(peers);
        let spares = self.spares.lock();
        let connected = spares.iter().filter(|(_, spare)| match spare {
            Spare::Ready(..) => true,
            Spare::Used(at) => at.elapsed() < REDIAL_TIMEOUT,
        });
        let addresses = connected.map(|(address, _)| *address);
        addresses.min_by_key(|address| (!ranks.contains_key(address), ranks.get(address)))
    }

    fn take_spare(&self, node: Ipv4Addr) -> Option<Tunnel> {
        let mut spares = self.spares.lock();
        let spare = spares.get_mut(&node).filter(|spare| matches!(spare, Spare::Ready(..)))?;
        let taken = std::mem::replace(spare, Spare::Used(Instant::now()));
        drop(spares);
        match taken {
            Spare::Ready(tunnel, user) if self.is_at(node, &user) => Some(*tunnel),
            Spare::Ready(..) | Spare::Used(_) => None,
        }
    }

    async fn open(&self, target: &str) -> Result<Tunnel, TunnelError> {
        let owner = self.owner_of(target);
        let deadline = Instant::now() + 2 * CONNECT_TIMEOUT;
        let mut arrivals = self.arrivals.subscribe();
        loop {
            let node = owner.or_else(|| self.relay());
            let Some(mut tunnel) = node.and_then(|node| self.take_spare(node)) else {
                if Instant::now() >= deadline {
                    return Err(TunnelError::NoTunnel);
                }
                // A relay that has not dialled again by then is passed over.
                let wait_until = deadline.min(Instant::now() + REDIAL_TIMEOUT);
                timeout_at(wait_until, arrivals.changed()).await.ok();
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
