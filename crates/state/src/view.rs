//! All that the server, the gateways and the console may know of the fleet.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use jiff::Timestamp;
use kube::{Client, ResourceExt};
use stockman_api::{
    Cluster, EtcdMembership, Machine, MachineId, Object, Source, SourceData,
    agent::{File, Report, VersionedNodeConfig},
};
use stockman_pki::{ClusterCredentials, ManagerCredentials};
use stockman_planner::{
    Scope, Snapshot,
    node_config::{self, ApiServer, ControlPlaneKeys, Inputs},
};
use stockman_store::lease::LeadershipGuard;
use tokio::sync::watch;

use crate::{
    changes::NodeConfigChanges, images::ImageStore, readiness::NotReady, secrets::ClusterSecrets,
    state::State,
};

/// Each read returns a copy, so no caller holds a lock. To change anything, write to the store.
#[derive(Clone)]
pub struct View {
    state: Arc<State>,
    pub store: Client,
    pub credentials: Arc<ManagerCredentials>,
    pub leadership: LeadershipGuard,
}

impl View {
    pub fn new(
        state: Arc<State>,
        store: Client,
        credentials: Arc<ManagerCredentials>,
        leadership: LeadershipGuard,
    ) -> Self {
        Self { state, store, credentials, leadership }
    }

    /// The whole fleet. Its cost grows with the number of clusters, and not with their size.
    pub fn snapshot(&self) -> Snapshot {
        self.state.snapshot()
    }

    /// The Sites, tenants, policies and inventories, with no scope.
    pub fn unscoped(&self) -> Snapshot {
        self.state.unscoped()
    }

    /// Returns `None` if the namespace holds nothing of Stockman's.
    pub fn scope(&self, namespace: &str) -> Option<Arc<Scope>> {
        self.state.scope(namespace)
    }

    pub fn machine(&self, id: &MachineId) -> Option<Machine> {
        self.scope(&id.namespace)?.machine(id).cloned()
    }

    pub fn cluster_credentials(&self, cluster: &Cluster) -> Option<Arc<ClusterCredentials>> {
        self.state.secrets(&cluster.namespace()?)?.credentials(cluster)
    }

    /// What the planner wants that machine to run. Returns `None` until every part is known.
    pub fn node_config(&self, id: &MachineId, images: &ImageStore) -> Option<VersionedNodeConfig> {
        let (snapshot, secrets) = self.state.cluster(&id.namespace)?;
        node_config::desired(&snapshot, &NodeConfigInputs { secrets: &secrets, images }, id)
    }

    /// Returns `None` if the machine's namespace holds nothing of Stockman's.
    pub fn subscribe_to_node_config(&self, id: &MachineId) -> Option<NodeConfigChanges> {
        Some(self.state.cluster_changes(&id.namespace)?.subscribe_agent(&id.name))
    }

    pub fn subscribe_to_sites(&self) -> watch::Receiver<()> {
        self.state.subscribe_to_sites()
    }

    pub fn subscribe_to_issued(&self) -> watch::Receiver<()> {
        self.state.subscribe_to_issued()
    }

    pub fn staged_snapshot(&self, namespace: &str) -> Option<PathBuf> {
        Some(self.state.secrets(namespace)?.staged_snapshot.as_ref()?.path().to_owned())
    }

    pub fn readiness(&self) -> Result<(), NotReady> {
        self.state.readiness()
    }

    pub fn agent_reported(&self, machine: &MachineId, report: Report) {
        self.state.heard(machine, report, Timestamp::now());
    }

    /// Keeps for `why` that an agent of a stored Machine was turned away, which it is not told itself.
    pub fn enrolment_refused(&self, machine: &MachineId, cause: &str) {
        if self.machine(machine).is_some() {
            let what = format!("enrol the agent of {}", machine.name);
            self.state.update_scope(&machine.namespace, |scope| {
                scope.note_setback(what, &cause, Timestamp::now())
            });
        }
    }

    /// Takes in the store's reply to a write, so that the caller's next request is checked against it.
    pub fn wrote(&self, object: Object) {
        self.state.wrote(object);
    }

    /// The list of credentials beside the backups has to be encrypted anew.
    pub fn backup_key_changed(&self) {
        self.state.update_unscoped(|fleet| fleet.listed_credentials.clear());
        self.state.wake_loop(&stockman_api::ScopeKey::Global);
    }

    pub fn images_changed(&self, namespace: &str) {
        self.state.wake_agents(namespace);
    }

    /// Notes why the manager cannot listen on ports that Sites name.
    pub fn ports_closed(&self, causes: BTreeMap<u16, String>) {
        self.state.set_closed_ports(causes);
    }
}

struct NodeConfigInputs<'a> {
    secrets: &'a ClusterSecrets,
    images: &'a ImageStore,
}

impl Inputs for NodeConfigInputs<'_> {
    fn api_server(&self, cluster: &Cluster, trusted: u32) -> Option<ApiServer> {
        self.secrets.api_server(cluster, trusted)
    }

    fn control_plane_keys(
        &self,
        cluster: &Cluster,
        member: EtcdMembership,
    ) -> Option<ControlPlaneKeys> {
        let credentials = self.secrets.credentials(cluster)?;
        let root = |authority| credentials.root(authority, member.authority).to_owned();
        Some(ControlPlaneKeys {
            etcd_ca: root(&credentials.etcd_ca),
            front_proxy_ca: root(&credentials.front_proxy_ca),
            keys: credentials.api_server_keys(member.key_stage).ok()?,
        })
    }

    fn secret(&self, name: &str) -> Option<&SourceData> {
        self.secrets.source(&Source::Secret(name.to_owned()))
    }

    fn loaded_images(&self, cluster: &Cluster) -> Option<Vec<File>> {
        let loaded = self.images.list(cluster.cluster_uid()).ok()?;
        Some(loaded.iter().map(|image| image.archive).collect())
    }
}
