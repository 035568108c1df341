//! Eight pods in three namespaces on two dual-stack nodes, each behind a Service of its own.

use std::{
    cell::Cell,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::{Value, json};

use super::{
    model::{Connection, Labels, Party, World},
    probes::{self, PORTS, PROTOCOLS, Probe, Responder, Seen},
    seeds::{NAME_LABEL, NAMESPACE_LABELS, NAMESPACES, POD_LABELS, PORT_NAMES},
};
use crate::{
    apps::{cluster, pool},
    harness::*,
};

pub const PODS: usize = 8;
/// A Service's port differs from its pod's, so a policy that was held against the wrong one shows.
const SERVICE_PORT_OFFSET: u16 = 1000;
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Stage<'a> {
    pub demo: Cluster<'a>,
    pub nodes: Vec<String>,
    /// The pods and then the nodes, with no label and no policy.
    pub world: World,
    pub responders: Vec<Responder>,
    pub probes: Vec<Probe>,
    /// It tells the policies of one call of `apply` from those of the call before.
    generation: Cell<u32>,
}

/// Its script can be found among the host's processes by the pod's name.
pub fn pod(namespace: &str, name: &str, node: &str, script: &str) -> Value {
    let command =
        json!(["sh", "-c", format!("{script}\nwhile :; do sleep 1d; done"), format!("pod-{name}")]);
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "namespace": namespace, "name": name, "labels": { "id": name } },
        "spec": {
            "nodeName": node, "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": false,
            "containers": [{ "name": "main", "image": BUSYBOX, "command": command }],
        },
    })
}

/// One name means different ports in different pods, and some pods lack it.
fn named_ports(pod: usize) -> Value {
    let declared = (0..PORT_NAMES.len()).filter(|name| (pod + name) % 4 != 3).map(|name| {
        let protocol = PROTOCOLS[(name + pod / 5) % 3];
        json!({ "name": PORT_NAMES[name], "protocol": protocol, "containerPort": PORTS[(pod + name) % 3] })
    });
    declared.collect()
}

fn service(namespace: &str, name: &str) -> Value {
    let mut ports = Vec::new();
    for (protocol, port) in PROTOCOLS.iter().flat_map(|protocol| PORTS.map(|port| (protocol, port)))
    {
        let name = format!("{protocol}-{port}").to_lowercase();
        ports.push(json!({ "name": name, "protocol": protocol, "port": port + SERVICE_PORT_OFFSET, "targetPort": port }));
    }
    let spec = json!({ "type": "NodePort", "ipFamilyPolicy": "RequireDualStack", "selector": { "id": name }, "ports": ports });
    json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "namespace": namespace, "name": name }, "spec": spec })
}

fn address(text: &Value) -> IpAddr {
    text.as_str().unwrap().parse().unwrap()
}

impl<'a> Stage<'a> {
    pub fn new(host: &'a Host) -> Self {
        // A round holds two thousand sockets.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
        let network = json!({ "pods": ["10.244.0.0/16", "fd00:1::/56"], "services": ["10.96.0.0/16", "fd00:2::/112"] });
        let demo = host.demo_of(&[cluster(json!({ "network": network })), pool(2, json!({}))]);
        // kubectl takes longer to start than a seed's requests take through this.
        host.run(&format!("{} &> proxy.out &", demo.script("proxy --port 8001")));
        let mut stage = Self {
            nodes: demo.nodes(),
            demo,
            world: World::default(),
            responders: Vec::new(),
            probes: Vec::new(),
            generation: Cell::new(0),
        };
        NAMESPACES.iter().for_each(|namespace| stage.create_namespace(namespace));
        let mut objects = Vec::new();
        for index in 0..PODS {
            let (namespace, name) = (NAMESPACES[index % 3], format!("p{index}"));
            let mut pod = pod(namespace, &name, &stage.nodes[index % 2], "");
            pod["spec"]["containers"][0]["ports"] = named_ports(index);
            objects.extend([pod, service(namespace, &name)]);
        }
        stage.demo.send("create", &objects);
        stage.demo.kubectl("wait pods -A -l id --for=condition=Ready --timeout 150s");
        stage.enter_pods();
        stage.expect("no policy", &stage.world);
        stage
    }

    pub fn create_namespace(&self, name: &str) {
        self.demo.kubectl(&format!("create namespace {name}"));
        self.demo
            .kubectl(&format!("-n {name} wait --for=create serviceaccount/default --timeout 150s"));
    }

    /// Finds the parties as they run now, and plans the probes between them.
    pub fn enter_pods(&mut self) {
        let host = self.demo.host;
        let (pods, nodes) = (self.demo.all("pods"), self.demo.all("nodes"));
        let named = |all: &[Value], name: &str| {
            all.iter().find(|object| object["metadata"]["name"] == name).unwrap().clone()
        };
        self.responders.clear();
        self.world = World::default();
        for name in NAMESPACES.map(String::from) {
            self.world.namespaces.insert(name.clone(), [(NAME_LABEL.to_owned(), name)].into());
        }
        for name in (0..PODS).map(|index| format!("p{index}")) {
            let pod = named(&pods, &name);
            let addresses = pod["status"]["podIPs"].as_array().unwrap();
            let party = Party {
                namespace: pod["metadata"]["namespace"].as_str().map(String::from),
                node: pod["spec"]["nodeName"].as_str().unwrap().to_owned(),
                labels: Labels::new(),
                ports: pod["spec"]["containers"][0]["ports"].as_array().unwrap().clone(),
                addresses: addresses.iter().map(|entry| address(&entry["ip"])).collect(),
                name,
            };
            self.responders
                .push(Responder::new(self.network_of_pod(&party.name), &party.addresses));
            self.world.parties.push(party);
        }
        for name in self.nodes.clone() {
            let addresses =
                vec![address(&named(&nodes, &name)["status"]["addresses"][0]["address"])];
            self.responders.push(Responder::new(host.network_of(&host.init_of(&name)), &addresses));
            let (node, labels, ports) = (name.clone(), Labels::new(), Vec::new());
            self.world.parties.push(Party {
                name,
                namespace: None,
                node,
                labels,
                ports,
                addresses,
            });
        }

        let services = self.demo.all("services");
        self.probes.clear();
        for server in 0..self.world.parties.len() {
            let service = (server < PODS).then(|| named(&services, &format!("p{server}")));
            for client in
                (0..self.world.parties.len()).filter(|client| *client < PODS || server < PODS)
            {
                self.plan_probes(client, server, service.as_ref().filter(|_| client < PODS));
            }
        }
    }

    pub fn network_of_pod(&self, name: &str) -> std::fs::File {
        let host = self.demo.host;
        host.network_of(&host.run(&format!("pgrep --oldest -f ' pod-{name}$'")))
    }

    fn plan_probes(&mut self, client: usize, server: usize, service: Option<&Value>) {
        let parties = &self.world.parties;
        let own_node = parties.iter().find(|party| party.name == parties[client].node).unwrap();
        let families = parties[client].addresses.len().min(parties[server].addresses.len());
        let ports = PROTOCOLS.iter().flat_map(|protocol| PORTS.map(|port| (*protocol, port)));
        for (index, (protocol, port)) in ports.enumerate() {
            for family in 0..families {
                let mut targets = vec![("direct", parties[server].addresses[family], port)];
                if let Some(spec) = service.map(|service| &service["spec"]) {
                    let cluster_ip = address(&spec["clusterIPs"][family]);
                    targets.push(("ClusterIP", cluster_ip, port + SERVICE_PORT_OFFSET));
                    // Nodes have only IPv4.
                    if family == 0 {
                        let node_port = spec["ports"][index]["nodePort"].as_u64().unwrap();
                        targets.push((
                            "NodePort",
                            own_node.addresses[0],
                            node_port.try_into().unwrap(),
                        ));
                    }
                }
                for (path, address, target_port) in targets {
                    let connection = Connection { client, server, family, protocol, port };
                    let target = SocketAddr::new(address, target_port);
                    self.probes.push(Probe { connection, path, target });
                }
            }
        }
    }

    /// Gives the cluster the labels and the policies of `world`, in place of those that it had.
    pub fn apply(&self, world: &World) {
        let generation = self.generation.get() + 1;
        self.generation.set(generation);
        let policies = |namespace: &str| {
            format!("apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies")
        };
        let relabel = |keys: &[(&str, &[&str])], labels: &Labels| {
            let labels: Value =
                keys.iter().map(|(key, _)| (*key, json!(labels.get(*key)))).collect();
            json!({ "metadata": { "labels": labels } })
        };
        let mut requests = Vec::new();
        for mut policy in world.policies.clone() {
            let metadata = &mut policy["metadata"];
            metadata["name"] =
                json!(format!("{}-{generation}", metadata["name"].as_str().unwrap()));
            metadata["labels"] = json!({ "generation": generation.to_string() });
            requests.push(("POST", policies(metadata["namespace"].as_str().unwrap()), policy));
        }
        for (name, labels) in &world.namespaces {
            let earlier = format!("{}?labelSelector=generation!%3D{generation}", policies(name));
            requests.push(("DELETE", earlier, json!({})));
            requests.push((
                "PATCH",
                format!("api/v1/namespaces/{name}"),
                relabel(NAMESPACE_LABELS, labels),
            ));
        }
        for Party { name, namespace, labels, .. } in &world.parties[..PODS] {
            let path = format!("api/v1/namespaces/{}/pods/{name}", namespace.as_ref().unwrap());
            requests.push(("PATCH", path, relabel(POD_LABELS, labels)));
        }
        let for_curl = |(method, path, body): &(&str, String, Value)| {
            let kind = if *method == "PATCH" { "merge-patch+json" } else { "json" };
            format!(
                "url = \"http://127.0.0.1:8001/{path}\"\nrequest = {method}\nfail-with-body\n\
                 header = \"Content-Type: application/{kind}\"\ndata = {}\n",
                json!(body.to_string())
            )
        };
        let host = self.demo.host;
        host.write(
            "requests.curl",
            requests.iter().map(for_curl).collect::<Vec<_>>().join("next\n"),
        );
        host.run("curl -sS --fail-early -K requests.curl");
    }

    pub fn predict(&self, world: &World) -> Vec<Seen> {
        let verdict =
            |probe: &Probe| if world.allows(&probe.connection) { Seen::Open } else { Seen::Closed };
        self.probes.iter().map(verdict).collect()
    }

    /// Probes once, and describes each connection that is not as predicted.
    pub fn differences(&self, predicted: &[Seen]) -> Vec<String> {
        let seen = probes::round(&self.responders, &self.probes);
        let mut differences = Vec::new();
        for ((probe, seen), predicted) in self.probes.iter().zip(seen).zip(predicted) {
            let Connection { client, server, protocol, port, .. } = probe.connection;
            if seen != *predicted {
                let [client, server] =
                    [client, server].map(|party| &self.world.parties[party].name);
                let Probe { path, target, .. } = probe;
                differences.push(format!(
                    "{client} to {server} {protocol}/{port}, {path} at {target}: {seen:?}"
                ));
            }
        }
        differences
    }

    /// Waits until two rounds in a row are as predicted, so that no passing state is taken for the end.
    #[track_caller]
    pub fn expect(&self, what: &str, world: &World) -> Vec<Seen> {
        let predicted = self.predict(world);
        let started = Instant::now();
        let mut agreements = 0;
        while agreements < 2 {
            let differences = self.differences(&predicted);
            agreements = if differences.is_empty() { agreements + 1 } else { 0 };
            assert!(
                differences.is_empty() || started.elapsed() < SETTLE_TIMEOUT,
                "{what}: {} connections are not as predicted:\n{}\npolicies: {}\n{:?}\n{:?}",
                differences.len(),
                differences[..differences.len().min(40)].join("\n"),
                json!(world.policies),
                world.namespaces,
                world.parties,
            );
            // Rounds back to back would fill the nodes' tables of connections.
            if !differences.is_empty() {
                std::thread::sleep(started.elapsed() / 4);
            }
        }
        predicted
    }
}
