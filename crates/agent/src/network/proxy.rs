//! A node's way to the API servers: a local port that leads to one which is ready.
//!
//! So a node depends on no endpoint, and a server's failure ends its connections at once.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use futures::{FutureExt, future::select_ok};
use stockman_api::{
    Digest, Endpoint,
    agent::{Identity, NodeConfig},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};

use crate::components::{ConfigDir, Probe};

pub const URL: &str = "https://127.0.0.1:6445";
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// A `host:port`. `None` until one has been ready.
type Upstream = Option<String>;

pub async fn serve(config: ConfigDir, assigned: watch::Receiver<NodeConfig>) -> Result<Infallible> {
    let listener = TcpListener::bind(URL.trim_start_matches("https://")).await?;
    let upstream = watch::Sender::new(None);
    let accept = async {
        loop {
            let (client, _) = listener.accept().await?;
            let life = config.connection_life(Identity::KubeletClient)?;
            tokio::spawn(timeout(life, forward(client, upstream.subscribe())));
        }
    };
    tokio::select! {
        failed = accept => failed,
        failed = choose(assigned, &upstream) => failed,
    }
}

async fn forward(mut client: TcpStream, mut upstream: watch::Receiver<Upstream>) -> Option<()> {
    let server =
        timeout(10 * CHECK_EVERY, upstream.wait_for(Option::is_some)).await.ok()?.ok()?.clone()?;
    let copy = async {
        let mut server = TcpStream::connect(server).await?;
        super::watch_peer(&server)?;
        client.set_nodelay(true)?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await
    };
    tokio::select! {
        copied = copy => copied.ok().map(drop),
        _ = upstream.changed() => None,
    }
}

/// Each node prefers another order, which spreads them over the servers. The endpoint comes last,
/// for a node that has not heard of the present servers.
fn candidates(node_config: &NodeConfig) -> Vec<String> {
    let mut servers: Vec<String> =
        node_config.control_plane.iter().map(|at| format!("{at}:{}", Endpoint::PORT)).collect();
    servers.sort_by_key(|server| Digest::of(format!("{}/{server}", node_config.name)));
    servers.push(node_config.server.trim_start_matches("https://").to_owned());
    servers
}

async fn choose(
    mut assigned: watch::Receiver<NodeConfig>,
    upstream: &watch::Sender<Upstream>,
) -> Result<Infallible> {
    loop {
        let node_config = assigned.borrow_and_update().clone();
        let probe = |server: String| {
            Ok((Probe::new(&format!("https://{server}"), &node_config.cluster_ca)?, server))
        };
        let probes: Vec<(Probe, String)> =
            candidates(&node_config).into_iter().map(probe).collect::<Result<_>>()?;
        let stay_with_a_ready_one = async {
            loop {
                let current =
                    probes.iter().find(|(_, server)| upstream.borrow().as_ref() == Some(server));
                if let Some((probe, _)) = current {
                    while probe.is_ready().await {
                        sleep(CHECK_EVERY).await;
                    }
                }
                // While none is ready, the connections stay as they are.
                let first_ready = probes.iter().zip(0..).map(|((probe, server), place)| {
                    let ready = sleep(Duration::from_millis(150) * place).then(|()| probe.ready());
                    ready.map(move |()| Ok::<_, Infallible>(Some(server.clone()))).boxed()
                });
                let Ok((ready, _)) = select_ok(first_ready).await;
                upstream
                    .send_if_modified(|current| std::mem::replace(current, ready.clone()) != ready);
            }
        };
        tokio::select! {
            never = stay_with_a_ready_one => never,
            changed = assigned.changed() => changed?,
        }
    }
}
