//! What must not open a pod: its start, an outage, a false address, or a policy that is unusable.

use std::{
    net::{IpAddr, SocketAddr, SocketAddrV4, TcpListener, TcpStream},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    model::World,
    probes::{accept_all, listen},
    seeds::{self, policy},
    sockets::{inside, udp, vxlan_packet},
    stage::{PODS, Stage, pod},
};
use crate::harness::*;

const FORBIDDEN: u16 = 7000;
const ALLOWED: u16 = 7001;
const PATIENCE: Duration = Duration::from_millis(500);

/// A pod on the second node that no policy selects, and that counts who reaches it.
struct Witness {
    network: std::fs::File,
    address: IpAddr,
    forbidden: TcpListener,
    allowed: TcpListener,
}

fn address_of(stage: &Stage<'_>, namespace: &str, name: &str) -> IpAddr {
    let pod = format!("-n {namespace} pod/{name}");
    stage.demo.kubectl(&format!("wait {pod} --for=condition=Ready --timeout 150s"));
    stage.demo.kubectl(&format!("get {pod} -o jsonpath={{.status.podIP}}")).parse().unwrap()
}

impl Witness {
    fn new(stage: &Stage<'_>) -> Self {
        stage.create_namespace("closed");
        stage.demo.send("create", &[pod("default", "witness", &stage.nodes[1], "")]);
        let address = address_of(stage, "default", "witness");
        let network = stage.network_of_pod("witness");
        let [forbidden, allowed] =
            inside(&network, || [FORBIDDEN, ALLOWED].map(|port| listen(address, port)));
        Self { network, address, forbidden, allowed }
    }

    /// A pod on the first node that serves, and calls the witness on both ports, as its first acts.
    fn caller(&self, stage: &Stage<'_>, namespace: &str) -> Value {
        let address = self.address;
        let script = format!(
            "for port in {FORBIDDEN} {ALLOWED}; do while :; do nc -w 1 {address} $port < /dev/null; sleep 1; done & done
            echo here > /tmp/index.html; httpd -p {FORBIDDEN} -h /tmp"
        );
        let mut pod = pod(namespace, "caller", &stage.nodes[0], &script);
        pod["spec"]["containers"][0]["readinessProbe"] =
            json!({ "httpGet": { "port": FORBIDDEN }, "periodSeconds": 1 });
        pod
    }

    /// Knocks at `address` without pause during `work`. Returns how often it was let in.
    fn knock_during(&self, address: IpAddr, work: impl FnOnce()) -> usize {
        struct StopOnDrop<'a>(&'a AtomicBool);
        impl Drop for StopOnDrop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let is_done = AtomicBool::new(false);
        let knock = || {
            let (target, pause) = (SocketAddr::new(address, FORBIDDEN), Duration::from_millis(20));
            let mut opened = 0;
            while !is_done.load(Relaxed) {
                opened += usize::from(TcpStream::connect_timeout(&target, pause).is_ok());
                std::thread::sleep(pause);
            }
            opened
        };
        std::thread::scope(|scope| {
            let knocking = scope.spawn(|| inside(&self.network, knock));
            let stop = StopOnDrop(&is_done);
            work();
            drop(stop);
            knocking.join().unwrap()
        })
    }

    fn await_allowed_call(&self) {
        eventually("the caller reaches the port that it may", || accept_all(&self.allowed) > 0);
    }
}

fn all_but_one_port_closed() -> Value {
    let spec = json!({ "podSelector": {}, "policyTypes": ["Ingress", "Egress"], "egress": [{ "ports": [{ "port": ALLOWED }] }] });
    policy("closed", "closed", spec)
}

fn a_new_pod_is_never_open(stage: &Stage<'_>) {
    let (demo, host, node) = (&stage.demo, stage.demo.host, &stage.nodes[0]);
    assert!(!host.on(node, "/opt/stockman/bin/nft list tables").contains("stockman-policy"));
    let witness = Witness::new(stage);
    demo.send("create", &[witness.caller(stage, "default")]);
    let address = address_of(stage, "default", "caller");
    let called = || eventually("an open pod is heard", || accept_all(&witness.forbidden) > 0);
    let opened = witness.knock_during(address, || (0..2).for_each(|_| called()));
    assert!(opened > 0, "the witness cannot tell an open pod");

    // With an nft this slow, a pod that did not wait for its rules would be open for seconds.
    host.write(
        "slow-nft",
        "#!/bin/sh\ngrep -q stockman /proc/$PPID/comm && sleep 2\nexec \"$0-real\" \"$@\"\n",
    );
    let nft = format!("$(echo home/local/machines/{node}-*)/root/opt/stockman/bin/nft");
    host.run(&format!("chmod +x slow-nft; cp -P {nft} {nft}-real; mv slow-nft {nft}"));
    let IpAddr::V4(reused) = address else { panic!("IPv4 comes first") };
    let before = std::net::Ipv4Addr::from_bits(reused.to_bits() - 1);
    let leases = "/run/cni-leases/stockman";
    // First the pod comes with the cluster's first policy, and then under a policy that is there.
    let caller = witness.caller(stage, "closed");
    for objects in [vec![all_but_one_port_closed(), caller.clone()], vec![caller]] {
        demo.kubectl("delete pods -A -l id=caller");
        eventually("its address is free", || {
            !words(&host.on(node, &format!("ls {leases}"))).contains(&address.to_string())
        });
        host.on(node, &format!("sh -c 'printf {before} > {leases}/last_reserved_ip.0'"));
        accept_all(&witness.forbidden);
        accept_all(&witness.allowed);
        let opened = witness.knock_during(address, || {
            demo.send("create", &objects);
            // It is Ready, so the kubelet's probe gets through.
            assert_eq!(address_of(stage, "closed", "caller"), address);
            witness.await_allowed_call();
        });
        assert_eq!((opened, accept_all(&witness.forbidden)), (0, 0));
    }
    host.run(&format!("mv {nft}-real {nft}"));
    // The API server reaches a webhook through the same tunnel.
    let proxied = format!("get --raw /api/v1/namespaces/closed/pods/caller:{FORBIDDEN}/proxy/");
    assert_eq!(demo.kubectl(&proxied), "here");
    demo.kubectl("-n closed delete networkpolicy closed");
}

fn with_policies(stage: &Stage<'_>, policies: Vec<Value>) -> World {
    World { policies, ..stage.world.clone() }
}

fn only_from(peer: Value) -> Value {
    json!({ "podSelector": {}, "ingress": [{ "from": [peer] }] })
}

fn no_pod_passes_for_another(stage: &Stage<'_>) {
    // The server is in y on the second node. Of its two callers on the first, only the one in x may call.
    let (trusted, server, stranger) = (0, 1, 2);
    let from_x = json!({ "namespaceSelector": { "matchLabels": { seeds::NAME_LABEL: "x" } } });
    let world = with_policies(stage, vec![policy("y", "from-x", only_from(from_x))]);
    stage.apply(&world);
    stage.expect("one namespace is let in", &world);
    let network = |party: usize| &stage.responders[party].network;
    let address = |party: usize, family: usize| world.parties[party].addresses[family];
    let arrives = |family: usize, sender: usize, from: IpAddr, packet: &[u8], to: SocketAddr| {
        let receiver = inside(network(server), || udp(address(server, family), FORBIDDEN));
        inside(network(sender), || udp(from, 0)).send_to(packet, to).unwrap();
        std::thread::sleep(PATIENCE);
        receiver.recv(&mut [0; 1]).is_ok()
    };

    for family in 0..2 {
        let (from, to) =
            (address(trusted, family), SocketAddr::new(address(server, family), FORBIDDEN));
        let ip = |verb: &str| {
            let mut ip = std::process::Command::new("ip");
            ip.args(["address", verb, &ipnet::IpNet::from(from).to_string(), "dev", "lo"]);
            assert!(inside(network(stranger), || ip.status()).unwrap().success());
            std::thread::sleep(PATIENCE);
        };
        ip("add");
        assert!(arrives(family, trusted, from, b"", to));
        assert!(!arrives(family, stranger, from, b"", to), "a forged {from} got through");
        ip("delete");
    }

    let ipv4 = |party: usize| match address(party, 0) {
        IpAddr::V4(address) => address,
        IpAddr::V6(_) => panic!("IPv4 comes first"),
    };
    let [inner_from, inner_to] =
        [trusted, server].map(|party| SocketAddrV4::new(ipv4(party), FORBIDDEN));
    let (first_node, second_node) = (PODS, PODS + 1);
    let wrapped = |node: usize| vxlan_packet(ipv4(node).octets(), inner_from, inner_to);
    let tunnel = |address: IpAddr| SocketAddr::new(address, 4789);
    let is_unwrapped = |sender: usize, node: usize, at: IpAddr| {
        arrives(0, sender, address(sender, 0), &wrapped(node), tunnel(at))
    };
    assert!(
        is_unwrapped(first_node, second_node, address(second_node, 0)),
        "the packet is malformed"
    );
    let [a, b, c, _] = ipv4(server).octets();
    for (node, at) in [
        (first_node, address(first_node, 0)),
        (second_node, address(second_node, 0)),
        (second_node, IpAddr::from([a, b, c, 0])),
        (second_node, IpAddr::from([a, b, c, 1])),
    ] {
        assert!(!is_unwrapped(stranger, node, at), "a pod's VXLAN was unwrapped at {at}");
    }

    // The server's own node is always let in, and what it only passes on is not.
    let is_wanted = |probe: &&super::probes::Probe| {
        probe.path == "NodePort"
            && probe.connection.server == server
            && probe.connection.protocol == "TCP"
    };
    let node_port = stage.probes.iter().find(is_wanted).unwrap().target.port();
    let target = SocketAddr::new(address(second_node, 0), node_port);
    let connects =
        || inside(network(stranger), || TcpStream::connect_timeout(&target, PATIENCE)).is_ok();
    assert!(!connects());
    let first_nodes_address = json!({ "ipBlock": { "cidr": format!("{}/32", ipv4(first_node)) } });
    stage.apply(&with_policies(
        stage,
        vec![policy("y", "from-node", only_from(first_nodes_address))],
    ));
    eventually("another node's NodePort sees the caller's node", connects);
}

fn a_policy_that_cannot_be_programmed_closes_only_its_pods(stage: &Stage<'_>) {
    let ambiguous = json!({ "podSelector": {}, "ingress": [{}, { "from": [{ "ipBlock": { "cidr": "::ffff:10.0.0.0/104" } }] }] });
    let ports: Vec<Value> = (1..=10_001).map(|port| json!({ "port": port })).collect();
    let too_large =
        json!({ "podSelector": {}, "policyTypes": ["Egress"], "egress": [{ "ports": ports }] });
    let sound = policy(
        "z",
        "sound",
        json!({ "podSelector": {}, "ingress": [{ "ports": [{ "port": 80 }] }] }),
    );
    let closed = |namespace, direction| {
        policy(namespace, "closed", json!({ "podSelector": {}, "policyTypes": [direction] }))
    };
    stage.apply(&with_policies(stage, vec![policy("x", "ambiguous", ambiguous), sound.clone()]));
    stage.demo.send("create", &[policy("y", "too-large", too_large)]);
    stage.expect(
        "two policies are unusable",
        &with_policies(stage, vec![closed("x", "Ingress"), closed("y", "Egress"), sound]),
    );

    let events =
        || stage.demo.kubectl("get events -A --field-selector reason=NotProgrammed --no-headers");
    eventually("each has one Event", || events().lines().count() == 2);
    let parts = [
        "Warning",
        "networkpolicy/ambiguous",
        "spec.ingress[1].from[0].ipBlock.cidr",
        "more than 10000 rules",
    ];
    assert_says(&events(), &parts);
    stage.demo.send("create", &[pod("x", "later", &stage.nodes[0], "")]);
    address_of(stage, "x", "later");
    assert_eq!(stage.demo.waiting("nodepool/workers"), "");
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_pod_is_not_opened_by_its_start_a_false_address_or_an_unusable_policy() {
    let host = Host::new();
    let stage = Stage::new(&host);
    a_new_pod_is_never_open(&stage);
    no_pod_passes_for_another(&stage);
    a_policy_that_cannot_be_programmed_closes_only_its_pods(&stage);
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn policies_hold_without_the_manager_the_api_server_or_the_agent_and_over_a_reboot() {
    let host = Host::new();
    let mut stage = Stage::new(&host);
    let (nodes, master) = (stage.nodes.clone(), stage.demo.masters().remove(0));
    let witness = Witness::new(&stage);
    stage.demo.send("create", &[all_but_one_port_closed(), witness.caller(&stage, "closed")]);
    witness.await_allowed_call();

    host.kill_manager();
    // Each namespace has pods on both nodes, so both have something to enforce in each direction.
    let from_y = json!({ "namespaceSelector": { "matchLabels": { seeds::NAME_LABEL: "y" } } });
    let to_port_80 = json!({ "podSelector": {}, "policyTypes": ["Egress"], "egress": [{ "ports": [{ "port": 80 }] }] });
    let policies = vec![policy("x", "from-y", only_from(from_y)), policy("z", "web", to_port_80)];
    let world = with_policies(&stage, policies.clone());
    stage.apply(&world);
    let predicted = stage.expect("the manager is away", &world);
    assert_ne!(predicted, stage.predict(&stage.world));
    let holds_for = |seconds| {
        let end = std::time::Instant::now() + Duration::from_secs(seconds);
        while std::time::Instant::now() < end {
            assert_eq!(stage.differences(&predicted), [""; 0]);
            std::thread::sleep(PATIENCE);
        }
    };
    let signal = |machine: &str, signal: &str, pattern: &str| {
        let pid = host.on(machine, &format!("pgrep --oldest -f '{pattern}'"));
        host.on(machine, &format!("sh -c 'kill -{signal} {pid}'"));
    };
    let api_server = "^/opt/stockman/bin/kube-apiserver";
    signal(&master, "STOP", api_server);
    holds_for(3);
    host.on(&nodes[1], "/opt/stockman/bin/nft delete table inet stockman-policy");
    stage.expect("the rules were flushed", &world);
    for node in &nodes {
        signal(node, "KILL", "^/opt/stockman/stockman agent");
    }
    holds_for(12);
    signal(&master, "CONT", api_server);
    holds_for(8);

    host.run("stockman up --timeout 3m -f fleet.yaml");
    // A loss of power drains nothing, so the same pods return, with each other's addresses.
    host.run(&format!("kill -KILL {}", host.init_of(&nodes[0])));
    eventually("the node's pods run again", || {
        let pods = format!("pods -A -l id --field-selector spec.nodeName={}", nodes[0]);
        let restarts =
            stage.demo.select(&pods, ".status.containerStatuses[?(@.ready==true)].restartCount");
        restarts == ["1"; PODS / 2 + 1]
    });
    accept_all(&witness.allowed);
    witness.await_allowed_call();
    assert_eq!(accept_all(&witness.forbidden), 0);
    stage.enter_pods();
    stage.expect("a node has rebooted", &with_policies(&stage, policies));
}
