//! What the observers, the loops and the operations share.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Instant};

use kube::Client;
use parking_lot::Mutex;
use stockman_agent::components::{ConfigDir, control_plane::Ports};
use stockman_api::{
    Cidr, Cluster, Digest, Fault, FaultKind, HomeId, Rejection, Site, StoreIdentity, Version,
    agent::File,
};
use stockman_artifacts::{Cache, HeldPrograms, Programs};
use stockman_backups::Origin;
use stockman_pki::{ClusterCredentials, ManagerCredentials};
use stockman_planner::Workload;
use stockman_providers::{Provider, Registry};
use stockman_state::{AgentCommands, ImageStore, State, UnsentEvents};
use stockman_store::lease::LeadershipGuard;

use crate::{backup_turns::BackupTurns, metrics::Metrics, reconcile::Traffic};

/// What it takes to look after the embedded store, and to back it up.
pub struct EmbeddedStore {
    pub config: ConfigDir,
    pub ports: Ports,
    /// The certificate of its own authority.
    pub ca: String,
    pub origin: Origin,
}

impl EmbeddedStore {
    pub fn open_etcd(&self) -> Result<stockman_etcd::Etcd, Fault> {
        stockman_etcd::Etcd::open(&self.config.etcd_client(), self.ports.etcd)
            .map_err(Fault::transient)
    }
}

pub struct Settings {
    pub home_id: HomeId,
    /// The manager's URL, as machines see it.
    pub agent_url: String,
    /// This program, which is the agent of the newest revisions. It is among the `held`.
    pub agent: File,
    pub held: HeldPrograms,
    /// What the embedded store runs, and the programs with which it did not start.
    pub store_programs: Vec<Digest>,
    pub store_rejection: Option<Rejection>,
    pub leadership: LeadershipGuard,
    pub embedded: Option<EmbeddedStore>,
    /// For snapshots on their way.
    pub scratch: PathBuf,
    /// The folder of the home's own backups.
    pub home_backups: PathBuf,
    /// The range of the home's own machines.
    pub network: Cidr,
    pub catalogue_file: PathBuf,
    pub cache: Cache,
    pub images: Arc<ImageStore>,
    pub providers: Registry,
}

pub struct Context {
    pub state: Arc<State>,
    pub store: Client,
    pub identity: StoreIdentity,
    pub credentials: Arc<ManagerCredentials>,
    pub settings: Settings,
    pub commands: Arc<AgentCommands>,
    /// The releases that have been fetched.
    pub programs: Mutex<BTreeMap<Version, Arc<Programs>>>,
    /// By namespace, while the cluster answers.
    pub cluster_clients: Mutex<BTreeMap<String, Client>>,
    pub backup_turns: BackupTurns,
    pub events: UnsentEvents,
    pub traffic: Traffic,
    pub metrics: Metrics,
    /// When the store's definitions were installed.
    pub opened: Instant,
}

impl Context {
    pub fn new(
        state: State,
        store: Client,
        credentials: ManagerCredentials,
        settings: Settings,
    ) -> Self {
        Self {
            identity: state.unscoped().store,
            state: Arc::new(state),
            store,
            credentials: Arc::new(credentials),
            settings,
            commands: Arc::default(),
            programs: Mutex::default(),
            cluster_clients: Mutex::default(),
            backup_turns: BackupTurns::default(),
            events: UnsentEvents::default(),
            traffic: Traffic::default(),
            metrics: Metrics::new(),
            opened: Instant::now(),
        }
    }

    /// For a loop that the whole manager relies on. `name` completes "the task that …".
    pub fn keep_running<F>(self: &Arc<Self>, name: &'static str, task: fn(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let context = self.clone();
        stockman_tasks::supervise_essential(name, move || task(context.clone()));
    }

    /// Keeps a failure for `why`. `what` completes "cannot …".
    pub fn note_setback(&self, namespace: &str, what: &str, fault: &Fault) {
        let now = jiff::Timestamp::now();
        self.state.update_scope(namespace, |scope| scope.note_setback(what, fault, now));
    }

    pub fn site(&self, name: &str) -> Result<Site, Fault> {
        let site = self.state.unscoped().sites.get(name).cloned();
        site.ok_or_else(|| Fault::transient(format!("there is no Site {name}")))
    }

    /// Fails for a Site whose machines run on a manager's own host, unless that is this one.
    pub async fn provider(&self, site: &str) -> Result<Arc<dyn Provider>, Fault> {
        self.settings.leadership.check()?;
        let site = self.site(site)?;
        if !site.capabilities().is_remote && site.home() != Some(&self.settings.home_id) {
            return Err(Fault::transient("its machines are on another manager's host"));
        }
        let provider = self.settings.providers.for_site(&site).await?;
        // Logging in can outlast the Lease.
        self.settings.leadership.check()?;
        Ok(provider)
    }

    /// Fails if a machine that is made on that Site could not call the manager.
    pub fn ensure_callable_from(&self, site: &Site) -> Result<(), Fault> {
        if let Some((_, port)) = site.spec.manager_address()
            && let Some(cause) = self.state.why_port_is_closed(port)
        {
            let message = format!("{cause}; give the Site's managerUrl a free port");
            return Err(Fault::new(FaultKind::NoCapacity, message));
        }
        Ok(())
    }

    pub fn cluster(&self, namespace: &str) -> Result<Cluster, Fault> {
        let cluster = self.state.scope(namespace).and_then(|scope| scope.cluster().cloned());
        cluster.ok_or_else(|| Fault::transient(format!("namespace {namespace} has no Cluster")))
    }

    pub fn cluster_credentials(&self, namespace: &str) -> Result<Arc<ClusterCredentials>, Fault> {
        let cluster = self.cluster(namespace)?;
        let credentials = self.state.secrets(namespace).and_then(|all| all.credentials(&cluster));
        credentials.ok_or_else(|| Fault::transient("its credentials are gone"))
    }

    pub fn cluster_client(&self, namespace: &str) -> Result<Client, Fault> {
        self.settings.leadership.check()?;
        let client = self.cluster_clients.lock().get(namespace).cloned();
        client.ok_or_else(|| {
            let cause = match self.state.scope(namespace).as_deref().map(|scope| &scope.workload) {
                Some(Workload::Unreachable(cause)) => format!(": {cause}"),
                _ => String::new(),
            };
            Fault::transient(format!("the cluster's API server does not answer{cause}"))
        })
    }
}

/// What a task or a listing that panicked is said to have failed with.
pub fn panicked() -> Fault {
    Fault::transient("the manager has failed at this; see its log")
}
