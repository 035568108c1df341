//! The locks, and the snapshots that are taken under them.
//!
//! Each namespace has a lock of its own, and what lives in no namespace has one more. A lock is held
//! for one edit or to copy a pointer, and never while planning. No closure that is passed in here
//! may call the state again, since that could wait for a lock that it holds.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
};

use parking_lot::{Mutex, RwLock};
use stockman_api::{Kind, ScopeKey};
use stockman_planner::{Scope, Snapshot};
use tokio::sync::{Notify, watch};

use crate::{
    changes::Changes,
    cluster::{ClusterCell, ClusterState},
    secrets::ClusterSecrets,
};

pub struct State {
    /// It is taken before any cluster's lock, and scopes are locked in the order of their keys.
    pub(crate) fleet: RwLock<FleetState>,
    /// The resource version that each kind's watch has reached.
    pub(crate) watched: BTreeMap<Kind, AtomicU64>,
    pub(crate) sites_changed: watch::Sender<()>,
    pub(crate) issued_changed: watch::Sender<()>,
    /// The scopes that have no loop yet.
    new_scopes: Mutex<Vec<ScopeKey>>,
    namespace_added: Notify,
}

pub(crate) struct FleetState {
    /// Its scopes are left empty, since they are in `global` and `clusters`.
    pub unscoped: Snapshot,
    pub global: ClusterCell,
    /// By namespace.
    pub clusters: BTreeMap<String, ClusterCell>,
    pub is_listed: bool,
    /// Why the store takes no write, while it does not.
    pub store_trouble: Option<String>,
    /// Why the manager cannot listen on a port that a Site names.
    pub closed_ports: BTreeMap<u16, String>,
}

impl FleetState {
    pub fn cell(&self, key: &ScopeKey) -> Option<&ClusterCell> {
        match key {
            ScopeKey::Global => Some(&self.global),
            ScopeKey::Namespace(namespace) => self.clusters.get(namespace),
        }
    }

    /// The global scope's, and then each namespace's.
    pub fn cells(&self) -> impl Iterator<Item = &ClusterCell> {
        std::iter::once(&self.global).chain(self.clusters.values())
    }
}

impl State {
    /// Begins with what `first` says of the manager and its store, and with no objects.
    pub fn new(mut first: Snapshot) -> Self {
        first.global = Arc::default();
        first.scopes.clear();
        let fleet = FleetState {
            unscoped: first,
            global: ClusterCell::default(),
            clusters: BTreeMap::new(),
            is_listed: false,
            store_trouble: None,
            closed_ports: BTreeMap::new(),
        };
        Self {
            fleet: RwLock::new(fleet),
            watched: Kind::ALL.iter().map(|kind| (*kind, AtomicU64::new(0))).collect(),
            sites_changed: watch::Sender::new(()),
            issued_changed: watch::Sender::new(()),
            new_scopes: Mutex::new(vec![ScopeKey::Global]),
            namespace_added: Notify::new(),
        }
    }

    /// The whole fleet at one instant.
    pub fn snapshot(&self) -> Snapshot {
        let fleet = self.fleet.read();
        let global = fleet.global.state.lock();
        let locked: Vec<_> = fleet.clusters.values().map(|cell| cell.state.lock()).collect();
        let scopes = locked.iter().map(|cluster| cluster.scope.clone());
        let scopes: BTreeMap<_, _> = fleet.clusters.keys().cloned().zip(scopes).collect();
        Snapshot { global: global.scope.clone(), scopes: scopes.into(), ..fleet.unscoped.clone() }
    }

    /// The Sites, tenants, policies and inventories, with no scope.
    pub fn unscoped(&self) -> Snapshot {
        self.fleet.read().unscoped.clone()
    }

    /// A snapshot that leaves out every other cluster, and the secrets of the same instant.
    pub fn cluster(&self, namespace: &str) -> Option<(Snapshot, Arc<ClusterSecrets>)> {
        let fleet = self.fleet.read();
        let global = fleet.global.state.lock().scope.clone();
        let cluster = fleet.clusters.get(namespace)?.state.lock();
        let scopes = BTreeMap::from([(namespace.to_owned(), cluster.scope.clone())]);
        let snapshot = Snapshot { global, scopes: scopes.into(), ..fleet.unscoped.clone() };
        Some((snapshot, cluster.secrets.clone()))
    }

    /// Returns `None` if the namespace holds nothing of Stockman's.
    pub fn scope(&self, namespace: &str) -> Option<Arc<Scope>> {
        self.with_cluster(namespace, |cluster| cluster.scope.clone())
    }

    pub fn secrets(&self, namespace: &str) -> Option<Arc<ClusterSecrets>> {
        self.with_cluster(namespace, |cluster| cluster.secrets.clone())
    }

    /// Does nothing if the namespace has gone, so that a late finding cannot bring it back.
    /// It wakes nobody.
    pub fn update_scope<T>(
        &self,
        namespace: &str,
        edit: impl FnOnce(&mut Scope) -> T,
    ) -> Option<T> {
        self.with_cluster(namespace, |cluster| edit(cluster.scope_mut()))
    }

    /// As [`Self::update_scope`], for the global scope too.
    pub fn update_scope_at<T>(
        &self,
        key: &ScopeKey,
        edit: impl FnOnce(&mut Scope) -> T,
    ) -> Option<T> {
        self.with_scope(key, |cluster| edit(cluster.scope_mut()))
    }

    /// Changes what lives in no namespace. It wakes nobody.
    pub fn update_unscoped<T>(&self, edit: impl FnOnce(&mut Snapshot) -> T) -> T {
        edit(&mut self.fleet.write().unscoped)
    }

    pub(crate) fn with_cluster<T>(
        &self,
        namespace: &str,
        work: impl FnOnce(&mut ClusterState) -> T,
    ) -> Option<T> {
        let fleet = self.fleet.read();
        Some(work(&mut fleet.clusters.get(namespace)?.state.lock()))
    }

    pub(crate) fn with_scope<T>(
        &self,
        key: &ScopeKey,
        work: impl FnOnce(&mut ClusterState) -> T,
    ) -> Option<T> {
        let fleet = self.fleet.read();
        Some(work(&mut fleet.cell(key)?.state.lock()))
    }

    /// Adds the namespace if it is new.
    pub(crate) fn with_new_or_known_cluster<T>(
        &self,
        namespace: &str,
        work: impl FnOnce(&mut ClusterState) -> T,
    ) -> T {
        if let Some(cell) = self.fleet.read().clusters.get(namespace) {
            return work(&mut cell.state.lock());
        }
        let mut fleet = self.fleet.write();
        let cell = fleet.clusters.entry(namespace.to_owned()).or_insert_with(|| {
            self.new_scopes.lock().push(ScopeKey::namespaced(namespace));
            self.namespace_added.notify_one();
            ClusterCell::default()
        });
        work(cell.state.get_mut())
    }

    /// Makes room for findings about a namespace of which no object has been seen yet.
    pub fn add_namespace(&self, namespace: &str) {
        self.with_new_or_known_cluster(namespace, |_| ());
    }

    /// Each scope is returned once, and once more each time that it comes back.
    pub fn take_new_scopes(&self) -> Vec<ScopeKey> {
        std::mem::take(&mut self.new_scopes.lock())
    }

    pub async fn until_namespace_added(&self) {
        self.namespace_added.notified().await;
    }

    /// Returns true if the namespace has been forgotten, and so its loop is to end.
    pub fn remove_if_empty(&self, key: &ScopeKey) -> bool {
        let ScopeKey::Namespace(namespace) = key else { return false };
        if self.scope(namespace).is_some_and(|scope| !scope.is_empty()) {
            return false;
        }
        let mut fleet = self.fleet.write();
        let cell = fleet.clusters.get(namespace);
        let is_still_empty = cell.is_none_or(|cell| cell.state.lock().scope.is_empty());
        if is_still_empty {
            fleet.clusters.remove(namespace);
        }
        is_still_empty
    }

    pub fn changes(&self, key: &ScopeKey) -> Option<Arc<Changes>> {
        Some(self.fleet.read().cell(key)?.changes.clone())
    }

    pub(crate) fn cluster_changes(&self, namespace: &str) -> Option<Arc<Changes>> {
        Some(self.fleet.read().clusters.get(namespace)?.changes.clone())
    }

    pub fn subscribe_to_sites(&self) -> watch::Receiver<()> {
        self.sites_changed.subscribe()
    }

    /// Only API servers rest on IssuedCredentials, and a revocation must not queue behind workers.
    pub fn subscribe_to_issued(&self) -> watch::Receiver<()> {
        self.issued_changed.subscribe()
    }

    /// Has the namespace planned again soon.
    pub fn wake_planner(&self, namespace: &str) {
        if let Some(changes) = self.cluster_changes(namespace) {
            changes.wake_planner();
        }
    }

    /// Has any scope planned again soon, the global one too.
    pub fn wake_loop(&self, key: &ScopeKey) {
        if let Some(changes) = self.changes(key) {
            changes.wake_planner();
        }
    }

    /// Has the node configurations of the namespace worked out again.
    pub fn wake_agents(&self, namespace: &str) {
        if let Some(changes) = self.cluster_changes(namespace) {
            changes.wake_agents();
        }
    }

    /// Has one machine's node configuration worked out again.
    pub fn wake_agent(&self, namespace: &str, machine: &str) {
        if let Some(changes) = self.cluster_changes(namespace) {
            changes.wake_agent(machine);
        }
    }

    /// Wakes every namespace's loop and agents, after a change that any of them may rest on.
    pub fn wake_all(&self) {
        for cell in self.fleet.read().cells() {
            cell.changes.wake_planner();
            cell.changes.wake_agents();
        }
    }

    /// Wakes every namespace's loop, after a change that is in no node configuration.
    pub(crate) fn wake_all_planners(&self) {
        for cell in self.fleet.read().cells() {
            cell.changes.wake_planner();
        }
    }

    /// Notes every manager's URL, as machines see it.
    pub fn set_managers(&self, urls: Vec<String>) {
        if self.fleet.read().unscoped.managers != urls {
            self.update_unscoped(|fleet| fleet.managers = urls);
            self.wake_all();
        }
    }

    /// Notes why the manager cannot listen on ports that Sites name.
    pub fn set_closed_ports(&self, causes: BTreeMap<u16, String>) {
        self.fleet.write().closed_ports = causes;
    }

    pub fn why_port_is_closed(&self, port: u16) -> Option<String> {
        self.fleet.read().closed_ports.get(&port).cloned()
    }
}
