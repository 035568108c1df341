//! A machine whose root is a temporary folder. Its ports are 0 until a test sets them.

use std::{process::Command, sync::Arc};

use serde_json::{Value, json};
use stockman_api::{
    Digest,
    agent::{
        ControlPlaneConfig, File, Identity, NodeConfig, RoleConfig, UserData, VersionedNodeConfig,
        WorkerConfig,
    },
};
use stockman_disk as disk;
use stockman_pki::{ClusterCredentials, Host};
use tokio::sync::watch;

use super::https::{Answer, HttpsServer, Received};
use crate::{
    background::JobInputs,
    components::{CA, control_plane::Ports},
    layout::Layout,
    nodes::{Peer, Peers},
    protocol::ManagerClient,
    state::StateDir,
};

pub struct SimulatedMachine {
    pub layout: Layout,
    pub credentials: Arc<ClusterCredentials>,
    _root: tempfile::TempDir,
}

/// A job's inputs, and the means to change them.
pub struct JobControls {
    pub inputs: JobInputs,
    pub node_config: watch::Sender<NodeConfig>,
    pub peers: watch::Sender<Peers>,
}

impl SimulatedMachine {
    pub fn new() -> Self {
        stockman_pki::install_tls();
        let root = tempfile::tempdir().unwrap();
        for folder in ["run", "proc/sys/net/ipv4/conf/all", "proc/sys/net/ipv6/conf/all"] {
            fs_err::create_dir_all(root.path().join(folder)).unwrap();
        }
        let ports = Ports { api: 0, etcd: 0, etcd_peer: 0 };
        let layout = Layout { root: root.path().into(), ports, proxy_port: 0, tunnel_port: 0 };
        Self {
            layout,
            credentials: ClusterCredentials::generate("test").unwrap().into(),
            _root: root,
        }
    }

    pub fn write(&self, path: &str, content: &str) {
        disk::write(&self.layout.path(path), content).unwrap();
    }

    /// A child writes the file, since one that this process had open could be too busy to run.
    pub fn write_script(&self, path: &str, script: &str) {
        let write = r#"mkdir -p "${0%/*}"; printf '#!/bin/bash\n%s\n' "$1" > "$0"; chmod +x "$0""#;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", write]).arg(self.layout.path(path)).arg(script);
        assert!(shell.status().unwrap().success());
    }

    /// A file that is missing reads as empty.
    pub fn read(&self, path: &str) -> String {
        fs_err::read_to_string(self.layout.path(path)).unwrap_or_default()
    }

    pub fn read_json(&self, path: &str) -> Value {
        self.read(path).parse().unwrap()
    }

    fn node_config(&self, role_config: Value) -> NodeConfig {
        let node_config = json!({
            "name": "node",
            "address": "127.0.0.1",
            "cluster": { "version": "1.34.0", "pods": "10.1.0.0/16", "services": "10.96.0.0/16" },
            "server": "https://127.0.0.1:0",
            "controlPlane": [],
            "clusterCa": self.credentials.ca.certificate(),
            "authority": 1,
            "certificateSeconds": 86400,
            "restores": 0,
            "managers": [],
            "builtInNetwork": false,
            "files": {},
            "duty": role_config,
        });
        serde_json::from_value(node_config).unwrap()
    }

    pub fn worker(&self) -> NodeConfig {
        self.node_config(json!({ "worker": {
            "providerId": "simulated://node",
            "machineType": { "name": "small", "cpus": 1, "memoryMiB": 1024 },
            "sharesHost": false,
            "runsProxy": true,
            "taints": [],
            "images": [],
        }}))
    }

    pub fn control_plane(&self) -> NodeConfig {
        self.node_config(
            json!({ "controlPlane": self.credentials.role_config("node".to_owned()).unwrap() }),
        )
    }

    pub fn issue_certificates(&self, node_config: &NodeConfig) {
        let config = self.layout.config();
        config.write(CA, &node_config.cluster_ca).unwrap();
        for &identity in node_config.role_config.identities() {
            let profile = Host::of(node_config).profile(identity);
            let issued = self.credentials.signer(identity).issue(&profile).unwrap();
            fs_err::write(config.certificate(identity), issued.certificate).unwrap();
            fs_err::write(config.key(identity), issued.key.0).unwrap();
        }
    }

    pub fn job_inputs(&self, node_config: NodeConfig) -> JobControls {
        let node_config = watch::Sender::new(node_config);
        let peers = watch::Sender::new(None);
        let layout = self.layout.clone();
        let inputs = JobInputs {
            layout,
            node_config: node_config.subscribe(),
            peers: peers.subscribe(),
            obstacles: Default::default(),
        };
        JobControls { inputs, node_config, peers }
    }

    /// The client that a new process of this machine's agent would have.
    pub fn client(&self, user_data: UserData) -> ManagerClient {
        let state = StateDir::of(&self.layout);
        ManagerClient::new(user_data, state.key().unwrap(), Arc::new(state))
    }

    /// A server whose certificate is from this machine's cluster.
    pub async fn serve(
        &self,
        answer: impl Fn(&Received) -> Answer + Send + Sync + 'static,
    ) -> HttpsServer {
        HttpsServer::start(&self.credentials.ca, answer).await
    }

    pub async fn kube_client(&self, api_server: &HttpsServer) -> kube::Client {
        self.issue_certificates(&self.worker());
        let kubeconfig = self.layout.config().kubeconfig(Identity::KubeProxy, &api_server.url());
        crate::kube_client::connect(&kubeconfig.unwrap()).await.unwrap()
    }
}

pub fn versioned(node_config: NodeConfig) -> VersionedNodeConfig {
    VersionedNodeConfig { id: Digest::of_json(&node_config), node_config }
}

pub fn worker_role(node_config: &mut NodeConfig) -> &mut WorkerConfig {
    let RoleConfig::Worker(role_config) = &mut node_config.role_config else { panic!("no worker") };
    role_config
}

pub fn control_plane_role(node_config: &mut NodeConfig) -> &mut ControlPlaneConfig {
    let RoleConfig::ControlPlane(role_config) = &mut node_config.role_config else {
        panic!("a worker")
    };
    role_config
}

pub fn file_of(content: &str) -> File {
    File { sha256: Digest::of(content), size: content.len() as u64 }
}

/// A Node that is ready.
pub fn peer(address: &str, pods: &str) -> Peer {
    Peer {
        address: address.parse().unwrap(),
        pods: pods.parse().unwrap(),
        ipv6_pods: None,
        is_ready: true,
        is_cordoned: false,
        created: None,
    }
}
