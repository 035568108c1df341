//! Simulated kubelets against a simulated API server. The end-to-end tests have the real manager.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, from_value, json};
use stockman_api::{Digest, Fault, Instance, MachineId, Power, agent::VersionedNodeConfig};
use stockman_apiserver::ApiServer;
use tokio::sync::{Semaphore, watch};

use super::{kubelet::Kubelet, node::NodeFacts, provider::Sim};
use crate::{
    Manager, Order, Provider, Result,
    provider::Factory,
    testing::{order, owner, site},
};

struct SimulatedManager(ApiServer);

impl Manager for SimulatedManager {
    fn order(&self, machine: &MachineId) -> Result<Order> {
        if machine.name == "orphan" {
            Err(Fault::transient("gone"))
        } else {
            Ok(order(&machine.name))
        }
    }

    fn cluster_client(&self, _: &str) -> Result<kube::Client> {
        Ok(self.0.client())
    }

    fn node_grace(&self, _: &str) -> Result<Duration> {
        Ok(Duration::from_secs(300))
    }
}

fn manager(cluster: &ApiServer) -> Arc<dyn Manager> {
    stockman_pki::install_tls();
    cluster.add_namespace("kube-node-lease");
    Arc::new(SimulatedManager(cluster.clone()))
}

async fn pass_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

fn node_config(version: &str, marks: &[&str]) -> Option<VersionedNodeConfig> {
    let gpus = json!([{ "name": "gpu", "count": 2 }]);
    let node_config = json!({
        "name": "a", "address": "10.9.0.2", "server": "", "controlPlane": [], "clusterCa": "",
        "cluster": { "version": version, "pods": "10.1.0.0/16", "services": "10.96.0.0/16" },
        "authority": 1, "certificateSeconds": 1, "restores": 0, "managers": [], "files": {},
        "builtInNetwork": true,
        "duty": { "worker": {
            "providerId": "id", "sharesHost": false, "runsProxy": true, "images": [], "marks": marks,
            "machineType": { "name": "small", "cpus": 1, "memoryMiB": 1024, "devices": gpus },
            "taints": [{ "key": "joining", "effect": "NoSchedule" }],
        }},
    });
    Some(VersionedNodeConfig {
        id: Digest::of(version),
        node_config: from_value(node_config).unwrap(),
    })
}

fn start_kubelet(cluster: &ApiServer) -> watch::Sender<Option<VersionedNodeConfig>> {
    let instance = Instance {
        provider_id: "id".into(),
        owner: owner("a"),
        address: "10.9.0.2".parse().unwrap(),
        created: Timestamp::now(),
        power: Power::Running { since: Timestamp::now() },
    };
    let facts = NodeFacts::new(instance, &order("a").resolved_spec);
    let (sender, node_config) = watch::channel(None);
    let turns = Arc::new(Semaphore::new(1));
    tokio::spawn(Kubelet::new(manager(cluster), turns, facts, node_config).run());
    sender
}

fn put_node(cluster: &ApiServer, name: &str, provider_id: &str, ready: &str, heartbeat: &str) {
    let condition = json!({ "type": "Ready", "status": ready, "lastHeartbeatTime": heartbeat });
    cluster.put(&json!({
        "apiVersion": "v1", "kind": "Node", "metadata": { "name": name },
        "spec": { "providerID": provider_id }, "status": { "conditions": [condition] },
    }));
}

const FUTURE: &str = "2200-01-01T00:00:00Z";
const PAST: &str = "2000-01-01T00:00:00Z";

#[tokio::test(start_paused = true)]
async fn a_node_registers_once_it_is_configured_and_then_renews_its_lease() {
    let cluster = ApiServer::new();
    let configs = start_kubelet(&cluster);
    pass_seconds(10).await;
    assert_eq!(cluster.take_writes(), [""; 0]);

    cluster.fail_next("create nodes", 1, 503);
    configs.send_replace(node_config("1.33.0", &[]));
    pass_seconds(190).await;
    assert_eq!(cluster.take_writes(), ["create nodes a"; 2]);
    let node = cluster.get_json("nodes", "a").unwrap();
    assert_eq!(node["spec"]["taints"][0]["key"], "joining");
    assert_eq!(node["metadata"]["labels"]["stockman.dev/simulated"], "true");
    assert_eq!(
        node["status"]["allocatable"],
        json!({ "cpu": "1", "ephemeral-storage": "10G", "memory": "2048Mi", "pods": "110" })
    );

    pass_seconds(20).await;
    assert_eq!(cluster.take_writes(), ["patch leases kube-node-lease/a"]);
}

#[tokio::test(start_paused = true)]
async fn an_existing_node_is_kept_ready_without_a_configuration_unless_it_is_anothers() {
    for (provider_id, ready, heartbeat, expected) in [
        ("id", "True", FUTURE, &["patch leases kube-node-lease/a"][..]),
        ("id", "Unknown", FUTURE, &["patch nodes/status a"]),
        ("id", "True", PAST, &["patch nodes/status a"]),
        ("another", "Unknown", PAST, &[]),
    ] {
        let cluster = ApiServer::new();
        put_node(&cluster, "a", provider_id, ready, heartbeat);
        let _configs = start_kubelet(&cluster);
        pass_seconds(10).await;
        assert_eq!(cluster.take_writes(), expected, "{provider_id} {ready} {heartbeat}");
    }
}

#[tokio::test(start_paused = true)]
async fn devices_are_published_again_only_when_they_change() {
    let cluster = ApiServer::new();
    let configs = start_kubelet(&cluster);
    for (marks, writes) in [(&[][..], 1), (&[], 1), (&["mark"], 2)] {
        configs.send_replace(node_config("1.34.0", marks));
        pass_seconds(5).await;
        assert_eq!(cluster.requests("patch resourceslices").len(), writes);
    }
}

async fn open(home: &tempfile::TempDir, cluster: Option<&ApiServer>) -> Arc<dyn Provider> {
    let sim = Arc::new(Sim::new(home.path().join("sim")).unwrap());
    if let Some(cluster) = cluster {
        sim.attach(&manager(cluster));
    }
    sim.open(&site("sim")).await.unwrap()
}

fn phase(cluster: &ApiServer, pod: &str) -> Value {
    cluster.get_json("pods", &format!("default/{pod}")).unwrap()["status"]["phase"].clone()
}

#[tokio::test(start_paused = true)]
async fn stored_machines_come_back_to_life_with_a_key_and_end_with_their_records() {
    let home = tempfile::tempdir().unwrap();
    let before = open(&home, None).await;
    let instance = before.create(order("a")).await.unwrap();
    let orphan = before.create(order("orphan")).await.unwrap();
    let path = home.path().join(format!("sim/{}.json", Digest::of("uid-a")));
    let read = || serde_json::from_slice::<Value>(&std::fs::read(&path).unwrap()).unwrap();
    // This is the record of home 1.
    std::fs::write(&path, json!({ "site": "site", "instance": instance }).to_string()).unwrap();

    let cluster = ApiServer::new();
    put_node(&cluster, "a", instance.provider_id.as_str(), "Unknown", PAST);
    put_node(&cluster, "orphan", orphan.provider_id.as_str(), "Unknown", PAST);
    for node in ["a", "real"] {
        cluster.put(&json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": { "namespace": "default", "name": node },
            "spec": { "nodeName": node, "containers": [{ "name": "web" }] },
            "status": { "phase": "Pending" },
        }));
    }
    let sim = open(&home, Some(&cluster)).await;
    sim.list().await.unwrap();
    pass_seconds(5).await;
    let key = read()["key"].as_str().unwrap().to_owned();
    assert_eq!([phase(&cluster, "a"), phase(&cluster, "real")], ["Running", "Pending"]);
    assert_eq!(cluster.requests("patch nodes/status a").len(), 1);
    assert_eq!(cluster.requests("* nodes/* orphan").len(), 0);

    cluster.delete::<Pod>("default/a");
    put_node(&cluster, "a", instance.provider_id.as_str(), "True", PAST);
    sim.reboot(&instance).await.unwrap();
    pass_seconds(5).await;
    assert_eq!(cluster.get::<Pod>("default/a"), None);
    assert_eq!(cluster.requests("patch nodes/status a").len(), 2);
    assert_eq!(read()["key"], key);

    sim.delete(&instance).await.unwrap();
    sim.list().await.unwrap();
    cluster.take_writes();
    pass_seconds(600).await;
    assert_eq!(cluster.take_writes(), [""; 0]);
}
