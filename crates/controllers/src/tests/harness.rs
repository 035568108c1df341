//! The real context, between two simulated API servers and a simulated provider.

use std::{path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use stockman_api::{Digest, Fault, ProviderKind, ScopeKey, agent::File};
use stockman_apiserver::ApiServer;
use stockman_artifacts::{Cache, HeldPrograms};
use stockman_fixtures::objects::*;
use stockman_pki::ManagerCredentials;
use stockman_planner::{Plan, Scope, Snapshot, Task};
use stockman_providers::{Provider, Registry};
use stockman_state::{ImageStore, State};
use tempfile::TempDir;

use super::simulated_provider::SimulatedProvider;
use crate::{
    context::{Context, Settings},
    operations::ControllerOperations,
    reconcile,
};

pub fn settings(home: &Path, provider: &SimulatedProvider) -> Settings {
    // With a catalogue that cannot be read, no release is ever downloaded.
    let catalogue_file = home.join("catalogue");
    std::fs::write(&catalogue_file, "{").unwrap();
    let provider: Arc<dyn Provider> = Arc::new(provider.clone());
    let kinds = ProviderKind::all();
    Settings {
        home_id: "home".into(),
        agent_url: "https://manager.test".into(),
        agent: File { sha256: Digest::of("agent"), size: 5 },
        held: HeldPrograms::new(home.join("held")),
        store_programs: Vec::new(),
        store_rejection: None,
        leadership: Default::default(),
        embedded: None,
        scratch: home.into(),
        home_backups: home.join("home-backups"),
        network: "10.9.0.0/20".parse().unwrap(),
        catalogue_file,
        cache: Cache::new(home.join("cache")),
        images: Arc::new(ImageStore::new(home.join("images"))),
        providers: Registry::with_providers(kinds.map(|kind| (kind, provider.clone()))),
    }
}

/// It knows a Site, and in namespace `a` a Cluster with the Machine `m`.
pub struct Manager {
    pub context: Arc<Context>,
    pub store: ApiServer,
    pub cluster: ApiServer,
    pub provider: SimulatedProvider,
    pub home: TempDir,
}

impl Manager {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let store = ApiServer::new();
        let provider = SimulatedProvider::default();
        let state = State::new(Snapshot::new(identity(2), "home".into(), Timestamp::now()));
        let credentials = ManagerCredentials::generate().unwrap();
        let context =
            Context::new(state, store.client(), credentials, settings(home.path(), &provider));
        let manager =
            Self { context: Arc::new(context), store, cluster: ApiServer::new(), provider, home };
        manager.context.cluster_clients.lock().insert("a".into(), manager.cluster.client());
        for value in [site("local"), cluster("a"), machine("a", "m")] {
            manager.put(&value);
        }
        manager.context.state.listed("site", Ok((None, Vec::new())));
        manager
    }

    /// Writes to the store, and tells the state as a watch would.
    pub fn put(&self, value: &Value) {
        let stored = object(&self.store.put(value));
        let version = stored.meta().resource_version.as_ref().unwrap().parse().unwrap();
        self.context.state.saw(&stored.key(), version, || Ok(stored));
    }

    pub fn scope(&self) -> Arc<Scope> {
        self.context.state.scope("a").unwrap()
    }

    pub fn operations(&self) -> ControllerOperations {
        ControllerOperations(self.context.clone())
    }

    /// Carries out a task as the loop of namespace `a` would.
    pub async fn attempt(&self, task: Task) -> Result<(), Fault> {
        let state = &self.context.state;
        let subject = task.subject();
        let plan = Plan { tasks: vec![task.clone()], ..Plan::default() };
        let scope = ScopeKey::namespaced("a");
        assert!(state.begin(&scope, &state.snapshot(), &plan, Timestamp::now()));
        if Box::pin(reconcile::attempt(&self.context, &scope, task)).await {
            return Ok(());
        }
        Err(self.scope().attempts.get(&subject).unwrap().failure.clone().unwrap().fault)
    }

    /// Answers every command to that Machine's agent. `answer` is also given the file to upload to.
    pub fn simulate_agent(
        &self,
        name: &str,
        answer: fn(&Value, Option<&Path>) -> Result<Value, String>,
    ) {
        let machine = id("a", name);
        let commands = self.context.commands.clone();
        let mut posted = commands.posted.subscribe();
        tokio::spawn(async move {
            while posted.changed().await.is_ok() {
                for (number, command) in commands.pending(&machine, &[]) {
                    let upload = commands.upload_path(&machine, number);
                    commands.answer(&machine, number, answer(&command, upload.as_deref()));
                }
            }
        });
    }
}

/// An object of the core group. `name` is `NAMESPACE/NAME`, or only `NAME`.
pub fn core(kind: &str, name: &str, mut object: Value) -> Value {
    object["apiVersion"] = json!("v1");
    object["kind"] = json!(kind);
    if let Some((namespace, _)) = name.split_once('/') {
        object["metadata"]["namespace"] = json!(namespace);
    }
    object["metadata"]["name"] = json!(name.rsplit('/').next());
    object
}

pub fn control_plane_machine(name: &str) -> Value {
    let mut machine = machine("a", name);
    let resolved_spec = &mut machine["status"]["providerStatus"];
    resolved_spec["role"] = json!(stockman_api::Role::ControlPlane);
    resolved_spec["seat"] = json!({ "founder": true, "lineage": 0, "authority": 1 });
    machine
}

/// Under paused time, this returns once all that is due by then has happened.
pub async fn pass_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
