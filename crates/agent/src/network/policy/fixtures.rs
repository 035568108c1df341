//! A small cluster as the node `here` sees it, and an nft that only takes notes.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::{Value, json};
use stockman_api::Digest;

use super::{
    endpoints::Endpoints,
    objects::PodObject,
    sandboxes::{Leases, Sandbox},
    view::{ObjectName, View},
};
use crate::{
    nodes::Peer,
    testing::{SimulatedMachine, peer},
};

pub fn name(path: &str) -> ObjectName {
    let (namespace, name) = path.split_once('/').unwrap();
    ObjectName { namespace: namespace.into(), name: name.into() }
}

pub fn sandbox(pod: &str) -> Sandbox {
    Sandbox { id: pod.to_owned(), pod: name(pod), uid: pod.to_owned() }
}

pub struct Scene {
    pub view: View,
    nodes: BTreeMap<String, Peer>,
    leases: Leases,
}

impl Scene {
    pub fn new() -> Self {
        let here = peer("192.0.2.1", "10.1.0.0/24");
        let there =
            Peer { ipv6_pods: "fd00:1::/64".parse().ok(), ..peer("192.0.2.2", "10.1.1.0/24") };
        let nodes = [("here".to_owned(), here), ("there".to_owned(), there)].into();
        Self { view: View::default(), nodes, leases: Leases::new() }
    }

    /// Its label `app` is its name, and its port `http` is 80.
    pub fn pod(&mut self, path: &str, node: &str, addresses: &[&str]) {
        let name = name(path);
        let addresses: Vec<Value> = addresses.iter().map(|ip| json!({ "ip": ip })).collect();
        let object = json!({
            "metadata": { "uid": path, "labels": { "app": name.name } },
            "spec": { "nodeName": node, "containers": [{ "ports": [{ "name": "http", "containerPort": 80 }] }] },
            "status": { "podIPs": addresses },
        });
        let pod = serde_json::from_value::<PodObject>(object).unwrap().into_pod().unwrap();
        self.view.namespaces.entry(name.namespace.clone()).or_default();
        self.view.pods.insert(name, Arc::new(pod));
    }

    pub fn lease(&mut self, address: &str, pod: Option<&str>) {
        self.leases.insert(address.parse().unwrap(), pod.map(sandbox));
    }

    /// A pod on this node that has passed the gate.
    pub fn running(&mut self, path: &str, address: &str) {
        self.pod(path, "here", &[address]);
        self.lease(address, Some(path));
    }

    pub fn policy(&mut self, path: &str, spec: Value) {
        let metadata =
            json!({ "uid": path, "resourceVersion": Digest::of_json(&spec).to_string() });
        let object: NetworkPolicy =
            serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap();
        self.view.policies.insert(name(path), Arc::new(object.into()));
    }

    pub fn endpoints(&self) -> Endpoints<'_> {
        Endpoints::new(&self.view, &self.nodes, "here", &self.leases)
    }
}

pub struct FakeNft {
    pub machine: SimulatedMachine,
}

impl FakeNft {
    pub fn new() -> Self {
        let machine = SimulatedMachine::new();
        let script = r#"cat > "$0.last"
            if grep -qsf "$0.refused" "$0.last"; then echo refused >&2; exit 1; fi
            cat "$0.last" >> "$0.scripts""#;
        machine.write_script("/usr/sbin/nft", script);
        Self { machine }
    }

    /// From now on, a script fails if a line of it matches.
    pub fn refuse(&self, pattern: &str) {
        self.machine.write("/usr/sbin/nft.refused", pattern);
    }

    /// The scripts that have succeeded since the last call.
    pub fn take_scripts(&self) -> String {
        let scripts = self.machine.read("/usr/sbin/nft.scripts");
        self.machine.write("/usr/sbin/nft.scripts", "");
        scripts
    }
}
