//! A node's way to the API servers: a local port that leads to one which is ready.
//!
//! So a node depends on no endpoint, and a server's failure ends its connections at once.

use std::{convert::Infallible, net::Ipv4Addr, time::Duration};

use futures::{FutureExt, future::select_all};
use stockman_api::{
    Digest,
    agent::{Identity, NodeConfig},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};

use super::keepalive;
use crate::{
    background::JobInputs,
    components::Probe,
    error::Result,
    obstacles::{NO_API_SERVER, Obstacles, PATIENCE},
};

const PROBE_EVERY: Duration = Duration::from_secs(1);
/// How long a client waits for the first server to become ready.
const UPSTREAM_TIMEOUT: Duration = Duration::from_secs(10);
/// Each server is probed this much later than the one before, so the preferred one usually wins.
const HEAD_START: Duration = Duration::from_millis(150);

/// The `host:port` that connections are forwarded to. `None` until one has been ready.
type Upstream = Option<String>;

struct Candidate {
    server: String,
    probe: Probe,
}

pub async fn serve(inputs: JobInputs) -> Result<Infallible> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, inputs.layout.proxy_port)).await?;
    serve_on(listener, inputs).await
}

async fn serve_on(listener: TcpListener, inputs: JobInputs) -> Result<Infallible> {
    let config = inputs.layout.config();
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
        failed = choose_upstream(inputs, &upstream) => failed,
    }
}

/// The connection ends when another server is chosen. Its client then dials again.
async fn forward(mut client: TcpStream, mut upstream: watch::Receiver<Upstream>) -> Option<()> {
    let chosen = upstream.wait_for(Option::is_some);
    let server = timeout(UPSTREAM_TIMEOUT, chosen).await.ok()?.ok()?.clone()?;
    let copy = async {
        let mut server = TcpStream::connect(server).await?;
        keepalive::enable(&server)?;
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
fn servers_by_preference(node_config: &NodeConfig, port: u16) -> Vec<String> {
    let mut servers: Vec<String> =
        node_config.control_plane.iter().map(|address| format!("{address}:{port}")).collect();
    servers.sort_by_key(|server| Digest::of(format!("{}/{server}", node_config.name)));
    servers.push(node_config.server.trim_start_matches("https://").to_owned());
    servers
}

async fn choose_upstream(
    mut inputs: JobInputs,
    upstream: &watch::Sender<Upstream>,
) -> Result<Infallible> {
    loop {
        let node_config = inputs.node_config.borrow_and_update().clone();
        let mut candidates = Vec::new();
        for server in servers_by_preference(&node_config, inputs.layout.ports.api) {
            let probe = Probe::new(&format!("https://{server}"), &node_config.cluster_ca)?;
            candidates.push(Candidate { server, probe });
        }
        tokio::select! {
            never = stay_with_a_ready_one(&candidates, upstream, &inputs.obstacles) => return Ok(never),
            changed = inputs.node_config.changed() => changed?,
        }
    }
}

/// Keeps saying why the preferred server will not do, for as long as no other does.
async fn explain(candidates: &[Candidate], obstacles: &Obstacles) -> Infallible {
    loop {
        sleep(2 * PROBE_EVERY).await;
        if let Some(Candidate { server, probe }) = candidates.first()
            && let Err(cause) = probe.check().await
        {
            obstacles.note(
                NO_API_SERVER,
                format!("it reaches no API server; {server} {cause}"),
                PATIENCE,
            );
        }
    }
}

/// `candidates` is never empty, since the endpoint is among them.
async fn stay_with_a_ready_one(
    candidates: &[Candidate],
    upstream: &watch::Sender<Upstream>,
    obstacles: &Obstacles,
) -> Infallible {
    loop {
        let current = upstream.borrow().clone();
        let is_current = |candidate: &&Candidate| Some(&candidate.server) == current.as_ref();
        if let Some(candidate) = candidates.iter().find(is_current) {
            while candidate.probe.is_ready().await {
                obstacles.clear(NO_API_SERVER);
                sleep(PROBE_EVERY).await;
            }
        }
        // While none is ready, the connections stay as they are.
        let mut probing = Vec::new();
        for (place, candidate) in (0..).zip(candidates) {
            let ready = async move {
                sleep(HEAD_START * place).await;
                candidate.probe.ready().await;
                candidate
            };
            probing.push(ready.boxed());
        }
        let (first_ready, ..) = tokio::select! {
            found = select_all(probing) => found,
            never = explain(candidates, obstacles) => match never {},
        };
        obstacles.clear(NO_API_SERVER);
        if !is_current(&first_ready) {
            upstream.send_replace(Some(first_ready.server.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tokio::io::AsyncReadExt;

    use super::*;
    use crate::testing::{SimulatedMachine, spawn, until};

    #[test]
    fn nodes_spread_over_the_servers_and_try_the_endpoint_last() {
        let mut node_config = SimulatedMachine::new().worker();
        node_config.control_plane = [1, 2, 3].map(|host| Ipv4Addr::new(192, 0, 2, host)).into();
        let mut preferred = BTreeSet::new();
        for node in 0..20 {
            node_config.name = format!("node-{node}");
            let servers = servers_by_preference(&node_config, 6443);
            assert_eq!(format!("https://{}", servers[3]), node_config.server);
            preferred.insert(servers[0].clone());
        }
        assert_eq!(preferred.len(), 3);
    }

    #[tokio::test]
    async fn connections_go_to_a_ready_server_and_end_when_another_is_chosen() {
        let mut machine = SimulatedMachine::new();
        let unready = machine.serve(|_| Some((500, Vec::new()))).await;
        let first = machine.serve(|_| Some((200, Vec::new()))).await;
        let second = machine.serve(|_| Some((200, Vec::new()))).await;
        machine.layout.ports.api = unready.port;
        let mut node_config = machine.worker();
        node_config.control_plane = vec![Ipv4Addr::LOCALHOST];
        node_config.server = first.url();
        machine.issue_certificates(&node_config);
        let job = machine.job_inputs(node_config.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = listener.local_addr().unwrap();
        let _proxy = spawn(serve_on(listener, job.inputs));

        let mut early = TcpStream::connect(proxy).await.unwrap();
        let through = |path| Probe::new(&format!("https://{proxy}{path}"), &node_config.cluster_ca);
        assert!(through("/a").unwrap().is_ready().await);
        assert_eq!(first.received("/a/readyz").len(), 1);

        job.node_config.send_modify(|node_config| node_config.server = second.url());
        until(|| !second.received("/readyz").is_empty()).await;
        assert_eq!(early.read(&mut [0]).await.unwrap(), 0);
        assert!(through("/b").unwrap().is_ready().await);
        assert_eq!(second.received("/b/readyz").len(), 1);
    }
}
