//! A node's end of the tunnels.

use std::{collections::BTreeMap, convert::Infallible, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::FutureExt;
use rustls::{ServerConfig, server::WebPkiClientVerifier};
use stockman_api::agent::{Identity, NodeConfig};
use stockman_pki::{API_SERVER_USER, Holder};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::watch,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::task::AbortOnDropHandle;

use super::{CONNECTED, LONGEST_LINE, Material, PORT, REFUSED, TIMEOUT};
use crate::{components::ConfigDir, network::watch_peer};

type Tunnel = BufReader<TlsStream<TcpStream>>;

pub async fn serve(
    config: ConfigDir,
    mut assigned: watch::Receiver<NodeConfig>,
) -> Result<Infallible> {
    let mut offers = BTreeMap::new();
    loop {
        let node_config = assigned.borrow_and_update().clone();
        offers.retain(|hub, _| node_config.control_plane.contains(hub));
        for &hub in &node_config.control_plane {
            let (config, address) = (config.clone(), node_config.address);
            let start = move || keep_offering(config.clone(), address, hub).map(drop);
            let supervised = || stockman_tasks::supervise("offers a tunnel", start);
            offers.entry(hub).or_insert_with(|| AbortOnDropHandle::new(supervised()));
        }
        assigned.changed().await?;
    }
}

async fn keep_offering(config: ConfigDir, own: Ipv4Addr, hub: Ipv4Addr) {
    loop {
        let wanted = async {
            let (mut tunnel, mut target) =
                (timeout(TIMEOUT, dial(&config, own, hub)).await??, String::new());
            (&mut tunnel).take(LONGEST_LINE).read_line(&mut target).await?;
            ensure!(target.pop() == Some('\n'), "the control plane hung up");
            Ok((tunnel, target))
        };
        match wanted.await {
            Ok((tunnel, target)) => drop(tokio::spawn(pass_through(tunnel, target))),
            // Its machine is starting or leaving. An API server that lacks a tunnel says so itself.
            Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}

async fn dial(config: &ConfigDir, own: Ipv4Addr, hub: Ipv4Addr) -> Result<Tunnel> {
    let mut stream = TcpStream::connect((hub, PORT)).await?;
    watch_peer(&stream)?;
    stream.write_all(&own.octets()).await?;
    let Material { roots, chain, key } = Material::read(config, Identity::KubeletServer)?;
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots, stockman_pki::install_tls()).build()?;
    let tls = ServerConfig::builder_with_provider(stockman_pki::install_tls())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key)?;
    let stream = TlsAcceptor::from(Arc::new(tls)).accept(stream).await?;
    let peer =
        stream.get_ref().1.peer_certificates().and_then(|chain| Holder::from_der(chain.first()?));
    ensure!(peer.is_some_and(|peer| peer.user == API_SERVER_USER), "that is no API server");
    Ok(BufReader::new(stream))
}

async fn pass_through(mut tunnel: Tunnel, target: String) -> std::io::Result<()> {
    let connected = timeout(TIMEOUT, TcpStream::connect(target)).await.ok().and_then(Result::ok);
    tunnel.write_u8(if connected.is_some() { CONNECTED } else { REFUSED }).await?;
    tunnel.flush().await?;
    let Some(mut target) = connected else { return Ok(()) };
    watch_peer(&target)?;
    tokio::io::copy_bidirectional(&mut tunnel, &mut target).await.map(drop)
}
