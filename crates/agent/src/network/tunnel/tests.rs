use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{Ipv4Addr, SocketAddrV4},
    time::Duration,
};

use stockman_api::agent::{Identity, NodeConfig};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket, UnixStream},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    hub,
    spoke::{self, Spoke},
    wire::{CONNECTED, TunnelError},
};
use crate::{
    error::Result,
    network::egress::TUNNEL_SOCKET,
    nodes::Peer,
    testing::{JobControls, SimulatedMachine, peer, spawn, until},
};

/// One simulated machine has the certificates of both ends. Its Node is named `node`.
struct Setup {
    machine: SimulatedMachine,
    job: JobControls,
    _hub: AbortOnDropHandle<Result<Infallible>>,
}

impl Setup {
    async fn new() -> Self {
        let mut machine = SimulatedMachine::new();
        machine.issue_certificates(&machine.control_plane());
        machine.issue_certificates(&machine.worker());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        machine.layout.tunnel_port = listener.local_addr().unwrap().port();
        let job = machine.job_inputs(machine.control_plane());
        job.peers
            .send_replace(Some([("node".to_owned(), peer("127.0.0.1", "10.1.0.0/24"))].into()));
        let diverted = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let hub = spawn(hub::serve_on(listener, diverted, job.inputs.clone()));
        until(|| machine.layout.path(TUNNEL_SOCKET).exists()).await;
        Self { machine, job, _hub: hub }
    }

    fn spoke(&self, address: Ipv4Addr) -> Spoke {
        let hub = SocketAddrV4::new(Ipv4Addr::LOCALHOST, self.machine.layout.tunnel_port);
        Spoke { config: self.machine.layout.config(), address, hub }
    }

    /// Makes these the cluster's machines, the oldest first. The nth is at 127.0.0.n.
    fn set_machines(&self, names: &[&str]) {
        let node = |(name, number): (&&str, i64)| {
            let created = jiff::Timestamp::from_second(number).ok();
            let peer = peer(&format!("127.0.0.{number}"), &format!("10.1.{number}.0/24"));
            let ipv6_pods = format!("fd00:{number}::/64").parse().ok();
            ((*name).to_owned(), Peer { created, ipv6_pods, ..peer })
        };
        let peers: BTreeMap<_, _> = names.iter().zip(1..).map(node).collect();
        let machines = peers.iter().map(|(name, peer)| (name.clone(), peer.address)).collect();
        self.job.node_config.send_modify(|node_config| node_config.machines = machines);
        self.job.peers.send_replace(Some(peers));
    }

    /// A worker that offers tunnels as fast as it can, and answers each target with its own name.
    fn worker(&self, name: &'static str, number: u8) -> AbortOnDropHandle<()> {
        let mut machine = SimulatedMachine::new();
        machine.credentials = self.machine.credentials.clone();
        let address = Ipv4Addr::new(127, 0, 0, number);
        machine.issue_certificates(&NodeConfig { name: name.into(), address, ..machine.worker() });
        let spoke = Spoke { config: machine.layout.config(), ..self.spoke(address) };
        spawn(async move {
            let _machine = machine;
            loop {
                if let Ok((mut tunnel, _)) = spoke.offer().await {
                    tunnel.write_all(&[&[CONNECTED], name.as_bytes()].concat()).await.unwrap();
                    tunnel.shutdown().await.unwrap();
                }
            }
        })
    }

    /// The name of the worker that is asked to dial the target.
    async fn dialler(&self, target: &str) -> String {
        let (_, mut socket) = self.connect(target).await;
        let mut name = String::new();
        socket.read_to_string(&mut name).await.ok();
        name
    }

    /// Asks as an API server does, and returns the status line and the connection.
    async fn connect(&self, target: &str) -> (String, BufReader<UnixStream>) {
        let socket = UnixStream::connect(self.machine.layout.path(TUNNEL_SOCKET)).await.unwrap();
        let mut socket = BufReader::new(socket);
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        socket.read_line(&mut answer).await.unwrap();
        socket.read_line(&mut answer).await.unwrap();
        (answer.trim_end().to_owned(), socket)
    }
}

#[tokio::test]
async fn an_api_server_reaches_a_node_by_its_name_again_and_again() {
    let setup = Setup::new().await;
    let mut node_config = setup.machine.worker();
    node_config.control_plane = vec![Ipv4Addr::LOCALHOST];
    let job = setup.machine.job_inputs(node_config);
    let _spoke = spawn(spoke::serve(job.inputs));
    let kubelet = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for byte in [1, 2] {
        let target = format!("node:{}", kubelet.local_addr().unwrap().port());
        let (status, mut near) = setup.connect(&target).await;
        assert_eq!(status, "HTTP/1.1 200 OK");
        let (mut far, _) = kubelet.accept().await.unwrap();
        near.write_u8(byte).await.unwrap();
        assert_eq!(far.read_u8().await.unwrap(), byte);
        far.write_u8(byte).await.unwrap();
        assert_eq!(near.read_u8().await.unwrap(), byte);
    }

    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (status, _) = setup.connect(&not_listening.local_addr().unwrap().to_string()).await;
    assert_eq!(status, "HTTP/1.1 502 the node cannot connect there");
}

#[tokio::test(start_paused = true)]
async fn an_api_server_is_told_when_no_node_offers_a_tunnel() {
    let (status, _) = Setup::new().await.connect("node:10250").await;
    assert_eq!(status, "HTTP/1.1 502 the node's agent has no tunnel to this API server");
}

#[tokio::test]
async fn a_node_cannot_offer_a_tunnel_for_an_address_that_its_certificate_lacks() {
    let setup = Setup::new().await;
    let error = setup.spoke(Ipv4Addr::new(127, 0, 0, 2)).offer().await.unwrap_err();
    assert!(error.to_string().contains("BadCertificate"), "{error}");
}

#[tokio::test]
async fn a_node_serves_no_client_of_its_cluster_but_the_api_server() {
    let setup = Setup::new().await;
    let config = setup.machine.layout.config();
    let scheduler = config.credential(Identity::Scheduler).unwrap();
    fs_err::write(config.certificate(Identity::ApiServerClient), scheduler.certificate).unwrap();
    fs_err::write(config.key(Identity::ApiServerClient), scheduler.key.0).unwrap();
    let refused = setup.spoke(Ipv4Addr::LOCALHOST).offer().await;
    assert!(matches!(refused, Err(TunnelError::NotApiServer)));
}

#[tokio::test]
async fn the_newest_tunnel_draws_no_traffic_but_its_own() {
    let setup = Setup::new().await;
    setup.set_machines(&["old", "young"]);
    let _workers = [setup.worker("old", 1), setup.worker("young", 2)];
    assert_eq!(setup.dialler("10.1.1.5:80").await, "old");
    for _ in 0..5 {
        assert_eq!(setup.dialler("young:10250").await, "young");
        assert_eq!(setup.dialler("[fd00:2::5]:80").await, "young");
        assert_eq!(setup.dialler("hook.test:443").await, "old");
        assert_eq!(setup.dialler("10.96.0.7:443").await, "old");
    }
}

#[tokio::test]
async fn a_machine_without_a_tunnel_is_not_stood_in_for_even_with_a_certificate_for_its_address() {
    let setup = Setup::new().await;
    setup.set_machines(&["old", "young"]);
    let _workers = [setup.worker("deleted", 1), setup.worker("young", 2)];
    assert_eq!(setup.dialler("hook.test:443").await, "young");
    assert_eq!(setup.dialler("young:10250").await, "young");
    let (kubelet, pod, ()) =
        tokio::join!(setup.connect("old:10250"), setup.connect("10.1.1.5:80"), async {
            // The workers get time to dial, and the rest of the hub's wait is skipped.
            tokio::time::sleep(Duration::from_millis(200)).await;
            tokio::time::pause();
            tokio::time::advance(Duration::from_secs(30)).await;
            tokio::time::resume();
        });
    for (status, _) in [kubelet, pod] {
        assert_eq!(status, "HTTP/1.1 502 the node's agent has no tunnel to this API server");
    }
}
