//! The real routes, over a simulated store and simulated controllers.

use std::{net::SocketAddr, sync::Arc};

use axum::{Router, body::Body, extract::ConnectInfo, http::Request};
use jiff::Timestamp;
use serde_json::{Value, json};
use stockman_api::{Digest, MachineId, agent::File};
use stockman_apiserver::ApiServer;
use stockman_artifacts::HeldPrograms;
use stockman_fixtures::objects::*;
use stockman_pki::{Authority, ClusterCredentials, Holder, ManagerCredentials};
use stockman_planner::Snapshot;
use stockman_state::{AgentCommands, ImageStore, State, View};
use tempfile::TempDir;
use tower::ServiceExt;

use super::simulated_operations::SimulatedOperations;
use crate::{StoreAccess, peer::Peer, routes::Routes, server::Backend};

/// It knows a Site, and in each of the namespaces `a` and `b` a Cluster with the enrolled Machine `m`.
pub struct Manager {
    pub state: Arc<State>,
    pub view: View,
    pub store: ApiServer,
    pub commands: Arc<AgentCommands>,
    pub routes: Routes,
    pub home: TempDir,
}

impl Manager {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let store = ApiServer::new();
        let state =
            Arc::new(State::new(Snapshot::new(identity(1), "home".into(), Timestamp::now())));
        let credentials = Arc::new(ManagerCredentials::generate().unwrap());
        let view = View::new(state.clone(), store.client(), credentials, Default::default());
        let programs = HeldPrograms::new(home.path().join("held"));
        std::fs::write(home.path().join("agent"), "agent").unwrap();
        let agent: File = programs.hold_file(&home.path().join("agent")).unwrap();
        let commands = Arc::<AgentCommands>::default();
        let backend = Backend {
            view: view.clone(),
            operations: Arc::new(SimulatedOperations),
            commands: commands.clone(),
            images: Arc::new(ImageStore::new(home.path().join("images"))),
            programs,
            agent,
            store_access: Some(StoreAccess {
                ca: Authority::generate("store").unwrap(),
                url: "https://store.test".to_owned(),
                is_behind_manager: true,
            }),
            operators_issuer: None,
        };
        let routes = Routes::new(backend, home.path().join("audit"));
        let manager = Self { state, view, store, commands, routes, home };
        manager.put(&site("local"));
        for namespace in ["a", "b"] {
            let mut enrolled = machine(namespace, "m");
            enrolled["status"]["providerStatus"]["agentKey"] = json!(Digest::of(namespace));
            enrolled["status"]["nodeRef"] = json!({ "name": "m" });
            manager.put(&enrolled);
            manager.put(&cluster(namespace));
            let credentials = ClusterCredentials::generate("main").unwrap();
            manager.state.set_credentials(
                namespace,
                &format!("{namespace}-main").into(),
                credentials,
            );
        }
        manager
    }

    /// Writes to the store, and tells the state as a watch would.
    pub fn put(&self, value: &Value) {
        let stored = object(&self.store.put(value));
        let version = stored.meta().resource_version.as_ref().unwrap().parse().unwrap();
        self.state.saw(&stored.key(), version, || Ok(stored));
    }

    /// `line` is a method and a path.
    pub async fn call(&self, caller: &Peer, line: &str, body: Value) -> (u16, String) {
        send(&self.routes.all, caller, "127.0.0.1:9", line, body.to_string().into()).await
    }
}

/// No socket is opened: `from` is only what the handler is told.
pub async fn send(
    router: &Router,
    caller: &Peer,
    from: &str,
    line: &str,
    body: Vec<u8>,
) -> (u16, String) {
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", "application/json")
        .extension(caller.clone())
        .extension(ConnectInfo(from.parse::<SocketAddr>().unwrap()));
    let reply = router.clone().oneshot(request.body(Body::from(body)).unwrap()).await.unwrap();
    let status = reply.status().as_u16();
    let text = axum::body::to_bytes(reply.into_body(), usize::MAX).await.unwrap();
    (status, String::from_utf8_lossy(&text).into_owned())
}

pub const STRANGER: Peer = Peer(None);

pub fn holder(machine: &MachineId, group: &str, key: Digest) -> Peer {
    Peer(Some(Holder {
        user: format!("{machine}/{}", machine.uid),
        group: Some(group.into()),
        key,
    }))
}

pub fn agent_of(namespace: &str) -> Peer {
    holder(&id(namespace, "m"), ManagerCredentials::AGENT_GROUP, Digest::of(namespace))
}

pub fn operator() -> Peer {
    holder(&id("a", "m"), ManagerCredentials::OPERATOR_GROUP, Digest::of("a"))
}

pub fn parsed((status, text): (u16, String)) -> Value {
    assert_eq!(status, 200, "{text}");
    serde_json::from_str(&text).unwrap()
}

/// Loads an image archive into the namespace's cluster, and returns its digest.
pub async fn load_image(manager: &Manager, namespace: &str) -> Digest {
    let index = json!([{ "RepoTags": ["images.test/web:1"] }]).to_string();
    let mut header = tar::Header::new_gnu();
    header.set_size(index.len() as u64);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, "manifest.json", index.as_bytes()).unwrap();
    let line = format!("POST /internal/images/{namespace}");
    let reply =
        send(&manager.routes.all, &operator(), "127.0.0.1:9", &line, archive.into_inner().unwrap())
            .await;
    serde_json::from_value(parsed(reply)["archive"]["sha256"].clone()).unwrap()
}
