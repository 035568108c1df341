//! A control-plane machine's end of the tunnels.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{Ipv4Addr, SocketAddrV4},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustls::{ClientConfig, pki_types::ServerName};
use stockman_api::agent::Identity;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{CONNECTED, LONGEST_LINE, Material, PORT, SOCKET, TIMEOUT};
use crate::{
    components::ConfigDir,
    network::{nodes::Peers, watch_peer},
};

/// How long a node may take to offer its next connection.
const REDIAL: Duration = Duration::from_secs(2);

type Tunnel = TlsStream<TcpStream>;

struct Hub {
    config: ConfigDir,
    peers: watch::Receiver<Peers>,
    /// By node, with when each arrived.
    spares: Mutex<BTreeMap<Ipv4Addr, (Instant, Tunnel)>>,
    arrivals: watch::Sender<()>,
}

pub async fn serve(
    config: ConfigDir,
    own: Ipv4Addr,
    peers: watch::Receiver<Peers>,
) -> Result<Infallible> {
    stockman_disk::remove(SOCKET.as_ref())?;
    let (nodes, api_server) = (TcpListener::bind((own, PORT)).await?, UnixListener::bind(SOCKET)?);
    let hub =
        Arc::new(Hub { config, peers, spares: Mutex::default(), arrivals: watch::Sender::new(()) });
    let mut tidying = tokio::time::interval(Duration::from_secs(30));
    loop {
        tokio::select! {
            offered = nodes.accept() => drop(tokio::spawn(timeout(TIMEOUT, hub.clone().keep(offered?.0)))),
            asked = api_server.accept() => drop(tokio::spawn(hub.clone().answer(asked?.0))),
            _ = tidying.tick() => hub.spares.lock().retain(|_, (_, spare)| is_open(spare)),
        }
    }
}

/// A node sends nothing on a spare connection but TLS's own messages, which are not missed.
fn is_open(spare: &mut Tunnel) -> bool {
    futures::FutureExt::now_or_never(spare.read_u8()).is_none()
}

impl Hub {
    async fn keep(self: Arc<Self>, mut stream: TcpStream) -> Result<()> {
        watch_peer(&stream)?;
        let node = Ipv4Addr::from_bits(stream.read_u32().await?);
        let Material { roots, chain, key } =
            Material::read(&self.config, Identity::ApiServerClient)?;
        let tls = ClientConfig::builder_with_provider(stockman_pki::install_tls())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        let tunnel =
            TlsConnector::from(Arc::new(tls)).connect(ServerName::from(node), stream).await?;
        self.spares.lock().insert(node, (Instant::now(), tunnel));
        self.arrivals.send_replace(());
        Ok(())
    }

    async fn answer(self: Arc<Self>, api_server: UnixStream) -> Result<()> {
        let (mut api_server, mut head) = (BufReader::new(api_server), String::new());
        while !head.ends_with("\r\n\r\n") {
            let read = (&mut api_server).take(LONGEST_LINE).read_line(&mut head).await?;
            ensure!(read > 0 && head.len() < 8 << 10, "that is no CONNECT request");
        }
        let target = head.split(' ').nth(1).context("that is no CONNECT request")?;
        let mut tunnel = match self.open(&self.resolve(target)).await {
            Ok(tunnel) => tunnel,
            Err(cause) => {
                return Ok(api_server
                    .write_all(format!("HTTP/1.1 502 {cause}\r\n\r\n").as_bytes())
                    .await?);
            }
        };
        api_server.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        let left = self.config.connection_life(Identity::ApiServerClient)?;
        timeout(left, tokio::io::copy_bidirectional(&mut api_server, &mut tunnel)).await??;
        Ok(())
    }

    /// Nodes' names are in no DNS.
    fn resolve(&self, target: &str) -> String {
        let peers = self.peers.borrow();
        let by_name =
            |(name, port)| Some(format!("{}:{port}", peers.as_ref()?.get::<str>(name)?.address));
        target.rsplit_once(':').and_then(by_name).unwrap_or_else(|| target.to_owned())
    }

    /// The node that has the address, or the pod. Any other target can be reached from every node.
    fn home_of(&self, target: &str) -> Option<Ipv4Addr> {
        let address = *target.parse::<SocketAddrV4>().ok()?.ip();
        let peers = self.peers.borrow();
        let mut peers = peers.iter().flat_map(BTreeMap::values);
        let home = peers.find(|peer| peer.address == address || peer.pods.contains(&address));
        home.map(|peer| peer.address).or(self
            .spares
            .lock()
            .contains_key(&address)
            .then_some(address))
    }

    fn take(&self, home: Option<Ipv4Addr>) -> Option<Tunnel> {
        let mut spares = self.spares.lock();
        let newest =
            || spares.iter().max_by_key(|(_, (arrived, _))| *arrived).map(|(node, _)| *node);
        let node = home.or_else(newest)?;
        spares.remove(&node).map(|(_, tunnel)| tunnel)
    }

    async fn open(&self, target: &str) -> Result<Tunnel> {
        let (mut home, deadline) = (self.home_of(target), Instant::now() + 2 * TIMEOUT);
        let redialled = Instant::now() + REDIAL;
        let mut arrivals = self.arrivals.subscribe();
        let silent = "the node's agent has no tunnel to this API server";
        loop {
            let Some(mut tunnel) = self.take(home) else {
                // A node that was joined by other means has no tunnel, and its neighbours may reach it.
                let wait = if home.is_some() { redialled } else { deadline };
                if timeout_at(wait, arrivals.changed()).await.is_err() {
                    home.take().context(silent)?;
                }
                continue;
            };
            let ask = async {
                tunnel.write_all(format!("{target}\n").as_bytes()).await?;
                tunnel.flush().await?;
                tunnel.read_u8().await
            };
            // A spare that has closed meanwhile is only an old one.
            if let Ok(answer) = timeout_at(deadline, ask).await.ok().context(silent)? {
                ensure!(answer == CONNECTED, "the node cannot connect there");
                return Ok(tunnel);
            }
        }
    }
}
