//! What the observers, the passes and the HTTP server share.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Deref, DerefMut},
    path::PathBuf,
    sync::Arc,
    time::Instant,
};

use jiff::Timestamp;
use kube::{Client, ResourceExt};
use parking_lot::{Mutex, MutexGuard};
use stockman_api::{
    Cluster, Digest, Endpoint, Fault, FaultKind, ProviderKind, Rejection, Site, Source, SourceData,
    Version, agent::File,
};
use stockman_artifacts::{Cache, HeldPrograms, Programs};
use stockman_pki::{ClusterCredentials, ManagerCredentials};
use stockman_providers::{Clouds, Provider, local::Local};
use tokio::sync::{Notify, Semaphore, watch};

use crate::{
    ImageStore, act,
    backups::{EmbeddedStore, Staged},
    commands::AgentCommands,
    external::External,
    journal::Journal,
    lease::LeadershipGuard,
    metrics::Metrics,
    observe, passes,
    sites::SiteRecords,
    steps::Ledger,
    store::Store,
    store_health,
    traffic::Traffic,
};

pub struct Providers {
    pub local: Arc<Local>,
    pub sim: Arc<dyn Provider>,
}

pub struct Settings {
    pub home_id: String,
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
    pub catalogue_file: PathBuf,
    pub cache: Cache,
    pub images: ImageStore,
    pub providers: Providers,
}

pub struct Fleet {
    pub store: Client,
    pub credentials: ManagerCredentials,
    pub settings: Settings,
    state: Mutex<State>,
    /// Ticks when something changes that an agent's node configuration may rest on.
    pub node_configs: watch::Sender<()>,
    pub commands: AgentCommands,
    pub journal: Journal,
    clouds: Clouds,
    pub sites_changed: watch::Sender<()>,
    pub(crate) backup_turns: Semaphore,
    pub(crate) traffic: Traffic,
    pub(crate) metrics: Metrics,
    pub(crate) opened: Instant,
}

pub struct State {
    ledger: Ledger,
    pub programs: BTreeMap<Version, Arc<Programs>>,
    /// Why the store takes no write, while it does not.
    pub(crate) store_trouble: Option<String>,
    /// Every manager's URL, as machines see it.
    pub managers: Vec<String>,
    /// Why the manager cannot listen on a port that a Site names.
    pub closed_ports: BTreeMap<u16, String>,
    /// By namespace.
    pub staged: BTreeMap<String, Staged>,
    /// By namespace: the ConfigMaps and Secrets that its settings name.
    pub sources: BTreeMap<(String, Source), Arc<SourceData>>,
    /// By namespace and Cluster uid, so that no namespace can supply another's.
    pub(crate) cluster_credentials: BTreeMap<(String, String), Arc<ClusterCredentials>>,
    /// By namespace, while the cluster answers.
    pub(crate) cluster_clients: BTreeMap<String, Client>,
    pub(crate) externals: BTreeMap<(String, String), Arc<External>>,
    /// By namespace: wakes its passes. `None` until the store has been listed in full.
    pub(crate) wakers: Option<BTreeMap<String, Arc<Notify>>>,
    /// Namespaces whose statuses may still be those of before this manager started.
    pub(crate) stale: BTreeSet<String>,
}

#[derive(Debug, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NotReady {
    #[error("starting")]
    Starting,
    #[error("the store does not work: {0}")]
    Store(String),
    #[error("the task that {0} keeps failing")]
    TaskFails(String),
}

impl Deref for State {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}

impl DerefMut for State {
    fn deref_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }
}

impl State {
    /// The URL of a cluster's API server, and its authority for a machine that trusts that generation.
    pub fn server(&self, cluster: &Cluster, trusted: u32) -> Option<(String, String)> {
        match self.externals.get(&(cluster.namespace()?, cluster.uid()?)) {
            Some(external) => Some((external.server.clone(), external.ca.clone())),
            None => {
                let own = self.credentials(cluster)?;
                Some((cluster.endpoint()?.url(), own.root(&own.ca, trusted).to_owned()))
            }
        }
    }

    /// The same for the manager itself, which has a port of its own where clients are restricted.
    pub(crate) fn managers_server(&self, cluster: &Cluster) -> Option<(String, String)> {
        let (server, ca) = self.server(cluster, cluster.trusted_authority())?;
        let restricted = cluster.endpoint().filter(|_| cluster.allowed_clients().is_some());
        let side = |own: &Endpoint| Endpoint { port: Endpoint::MANAGERS_PORT, ..own.clone() }.url();
        Some((restricted.map_or(server, side), ca))
    }

    pub fn credentials(&self, cluster: &Cluster) -> Option<Arc<ClusterCredentials>> {
        self.cluster_credentials.get(&(cluster.namespace()?, cluster.uid()?)).cloned()
    }
}

impl Fleet {
    pub fn new(client: Client, store: Store, settings: Settings) -> Arc<Self> {
        let mut ledger = Ledger::new(store.identity, settings.home_id.clone(), Timestamp::now());
        (ledger.snapshot.paused, ledger.snapshot.store_is_embedded) =
            (store.paused, settings.embedded.is_some());
        ledger.snapshot.store_rejection.clone_from(&settings.store_rejection);
        let state = State {
            ledger,
            store_trouble: None,
            managers: vec![settings.agent_url.clone()],
            closed_ports: BTreeMap::new(),
            staged: BTreeMap::new(),
            sources: BTreeMap::new(),
            programs: BTreeMap::new(),
            cluster_credentials: BTreeMap::new(),
            cluster_clients: BTreeMap::new(),
            externals: BTreeMap::new(),
            wakers: None,
            stale: BTreeSet::new(),
        };
        Arc::new(Self {
            clouds: Clouds::new(Arc::new(SiteRecords(client.clone()))),
            store: client,
            credentials: store.credentials,
            settings,
            state: Mutex::new(state),
            node_configs: watch::Sender::new(()),
            commands: AgentCommands::new(),
            journal: Journal::default(),
            sites_changed: watch::Sender::new(()),
            backup_turns: Semaphore::new(2),
            traffic: Traffic::new(),
            metrics: Metrics::new(),
            opened: Instant::now(),
        })
    }

    /// Returns once the store has been listed. Observing and acting then go on in the background.
    pub async fn start(self: &Arc<Self>) {
        observe::start(self).await;
        self.keep_running("looks after the store", store_health::follow);
        self.keep_running("removes unused programs", act::programs::drop_unused);
        let mut state = self.state();
        state.snapshot.started = Timestamp::now();
        state.stale = state.snapshot.scopes.keys().cloned().collect();
        state.wakers = Some(BTreeMap::new());
        drop(state);
        self.wake_all();
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn set_managers(&self, urls: Vec<String>) {
        if std::mem::replace(&mut self.state().managers, urls.clone()) != urls {
            self.node_configs.send_replace(());
        }
    }

    /// For a loop that the whole manager relies on. `name` completes "the task that …".
    pub fn keep_running<F>(self: &Arc<Self>, name: &'static str, task: fn(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let fleet = self.clone();
        stockman_tasks::supervise_essential(name, move || task(fleet.clone()));
    }

    /// Why this manager is not doing its job, if it is not.
    pub fn readiness(&self) -> Result<(), NotReady> {
        let state = self.state();
        if let Some(task) = stockman_tasks::failing() {
            return Err(NotReady::TaskFails(task.to_owned()));
        }
        if let Some(cause) = &state.store_trouble {
            return Err(NotReady::Store(cause.clone()));
        }
        // Until then, some stored statuses are not this manager's own findings.
        let has_looked = state.wakers.is_some() && state.stale.is_empty();
        if has_looked { Ok(()) } else { Err(NotReady::Starting) }
    }

    /// Has the namespace planned again soon.
    pub fn wake(self: &Arc<Self>, namespace: &str) {
        let mut state = self.state();
        let Some(wakers) = &mut state.wakers else { return };
        let waker = wakers.entry(namespace.to_owned()).or_insert_with(|| {
            let waker = Arc::new(Notify::new());
            let (fleet, namespace, woken) = (self.clone(), namespace.to_owned(), waker.clone());
            let start = move || passes::run(fleet.clone(), namespace.clone(), woken.clone());
            stockman_tasks::supervise("plans a namespace", start);
            waker
        });
        waker.notify_one();
    }

    pub(crate) fn wake_all(self: &Arc<Self>) {
        let namespaces: Vec<String> = self.state().snapshot.scopes.keys().cloned().collect();
        namespaces.iter().for_each(|namespace| self.wake(namespace));
    }

    /// A Site and its provider. `local` and `sim` machines are known only in their own home.
    pub fn provider(&self, site: &str) -> Result<(Site, &dyn Provider), Fault> {
        self.settings.leadership.check()?;
        let found = self.state().snapshot.sites.get(site).cloned();
        let site = found.ok_or_else(|| Fault::transient(format!("there is no Site {site}")))?;
        if !site.spec.provider.is_remote() && site.home() != Some(&self.settings.home_id) {
            return Err(Fault::transient("its machines are on another manager's host"));
        }
        let provider: &dyn Provider = match site.spec.provider {
            ProviderKind::Local => self.settings.providers.local.as_ref(),
            ProviderKind::Sim => self.settings.providers.sim.as_ref(),
            ProviderKind::OpenStack => &self.clouds.openstack,
            ProviderKind::Aws => &self.clouds.aws,
            ProviderKind::VSphere => &self.clouds.vsphere,
            ProviderKind::BareMetal => &self.clouds.bare_metal,
        };
        Ok((site, provider))
    }

    /// A machine that is made on that Site could call the manager.
    pub(crate) fn can_be_called_from(&self, site: &Site) -> Result<(), Fault> {
        let port = site.spec.manager_address().map(|(_, port)| port);
        let cause = port.and_then(|port| self.state().closed_ports.get(&port).cloned());
        let fix = "give the Site's managerUrl a free port";
        cause.map_or(Ok(()), |cause| {
            Err(Fault::new(FaultKind::NoCapacity, format!("{cause}; {fix}")))
        })
    }

    pub(crate) fn cluster_client(&self, namespace: &str) -> Result<Client, Fault> {
        self.settings.leadership.check()?;
        let client = self.state().cluster_clients.get(namespace).cloned();
        client.ok_or_else(|| Fault::transient("the cluster's API server does not answer"))
    }
}
