//! The whole fleet: what lives in no namespace, and each namespace's scope.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{
    BackupPolicy, Cluster, ClusterTemplate, DeletedCluster, Digest, HomeId, Instance,
    IssuedCredential, Kind, Machine, MachineId, MachineUid, Object, ObjectKey, Rejection, Revision,
    Role, ScopeKey, SharedHost, StoreIdentity, Tenant, Version, validation::Sites,
};

use super::{
    backups::{Destination, NamespaceState},
    readings::Absence,
    scope::Scope,
    shared_map::{ByMachine, ByName, ByUid, SharedMap},
};
use crate::Waiting;

/// A copy is cheap, since it shares all that is large.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub store: StoreIdentity,
    pub store_is_embedded: bool,
    /// The store was restored from a backup, and nobody has confirmed its plan yet.
    pub paused: bool,
    /// The id of the home that holds the machines which this manager can reach.
    pub home: HomeId,
    /// When the manager began to observe.
    pub started: Timestamp,
    /// The URL of every manager of this store, as machines see it.
    pub managers: Vec<String>,
    /// The certificate of the managers' authority, once that has been rotated.
    pub manager_ca: Option<String>,
    pub releases: Vec<Version>,
    /// Those of them that this manager neither has nor can download. No tenant is offered one.
    pub out_of_reach: BTreeSet<Version>,
    /// The releases whose programs this manager has, and what their machines should run.
    pub fetched: SharedMap<Version, Release>,
    /// Every program that this manager can hand to a machine, those of earlier revisions too.
    pub programs: Arc<BTreeSet<Digest>>,
    /// Programs with which the embedded store did not start.
    pub store_rejection: Option<Rejection>,
    pub sites: Arc<Sites>,
    pub policies: ByName<BackupPolicy>,
    pub tenants: ByName<Tenant>,
    pub templates: ByName<ClusterTemplate>,
    pub issued: ByName<IssuedCredential>,
    /// The digest of the issuers that the embedded store has been seen to trust.
    pub store_issuers: Option<Digest>,
    /// By policy: the digest of the list of credentials that this manager last put beside its backups.
    pub listed_credentials: ByUid<Digest>,
    /// By policy.
    pub destinations: ByUid<Destination>,
    pub deleted: ByName<DeletedCluster>,
    /// Plain ones are left out.
    pub namespaces: ByName<NamespaceState>,
    /// By Site. One that is missing has not been listed yet.
    pub inventories: ByName<Inventory>,
    /// The tasks and the unreadable objects of [`ScopeKey::Global`].
    pub global: Arc<Scope>,
    /// By namespace.
    pub scopes: ByName<Scope>,
}

#[derive(Clone, Debug)]
pub struct Release {
    pub control_plane: Revision,
    pub worker: Revision,
}

impl Release {
    pub fn of(&self, role: Role) -> &Revision {
        match role {
            Role::ControlPlane => &self.control_plane,
            Role::Worker => &self.worker,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// Why the latest listing failed. While it is set, nothing here can be trusted.
    pub error: Option<String>,
    /// The cloud account that was listed.
    pub account: Option<String>,
    /// By the Machine uid in their tags.
    pub instances: ByMachine<Vec<Instance>>,
    /// Machines for which a direct look-up found nothing. A listing alone proves no absence.
    pub absent: ByMachine<Absence>,
    /// Some instance carries the tags of a restored copy of this store.
    pub has_later_epoch: bool,
    pub shared_host: Option<SharedHost>,
}

impl Snapshot {
    /// What a manager knows before it has looked at anything.
    pub fn new(store: StoreIdentity, home: HomeId, started: Timestamp) -> Self {
        Self {
            store,
            store_is_embedded: false,
            paused: false,
            home,
            started,
            managers: Vec::new(),
            manager_ca: None,
            releases: Vec::new(),
            out_of_reach: BTreeSet::new(),
            fetched: SharedMap::new(),
            programs: Arc::default(),
            store_rejection: None,
            sites: Arc::default(),
            policies: ByName::new(),
            tenants: ByName::new(),
            templates: ByName::new(),
            issued: ByName::new(),
            store_issuers: None,
            listed_credentials: ByUid::new(),
            destinations: ByUid::new(),
            deleted: ByName::new(),
            namespaces: ByName::new(),
            inventories: ByName::new(),
            global: Arc::default(),
            scopes: ByName::new(),
        }
    }

    pub fn scope(&mut self, namespace: &str) -> &mut Scope {
        self.scopes.get_or_default(namespace.to_owned())
    }

    pub fn scope_at(&self, key: &ScopeKey) -> Option<&Scope> {
        match key {
            ScopeKey::Global => Some(&self.global),
            ScopeKey::Namespace(namespace) => self.scopes.get(namespace),
        }
    }

    /// Adds the namespace if it is new.
    pub fn scope_at_mut(&mut self, key: &ScopeKey) -> &mut Scope {
        match key {
            ScopeKey::Global => Arc::make_mut(&mut self.global),
            ScopeKey::Namespace(namespace) => self.scope(namespace),
        }
    }

    pub fn cluster(&self, namespace: &str) -> Option<&Cluster> {
        self.scopes.get(namespace)?.cluster()
    }

    /// The clusters that name that template and are not on their way out, each with its scope.
    pub fn followers<'a>(
        &'a self,
        template: &str,
    ) -> impl Iterator<Item = (&'a Cluster, &'a Scope)> + Clone {
        let all = self.scopes.values().filter_map(|scope| Some((scope.cluster()?, scope)));
        all.filter(move |(cluster, _)| {
            cluster.spec.template.as_deref() == Some(template)
                && cluster.metadata.deletion_timestamp.is_none()
                && !cluster.is_detaching()
        })
    }

    pub fn machine(&self, id: &MachineId) -> Option<&Machine> {
        self.scopes.get(&id.namespace)?.machine(id)
    }

    /// A copy with only that namespace and its instances.
    pub fn only(&self, namespace: &str) -> Self {
        let mut part = self.clone();
        part.global = Arc::default();
        part.scopes.retain(|name, _| name == namespace);
        part.scope(namespace);
        for inventory in part.inventories.values_mut() {
            inventory.instances.retain(|_, instances| {
                instances.iter().any(|instance| instance.owner.machine.namespace == namespace)
            });
        }
        part
    }

    /// Returns why the planner may do nothing at all, if that is so.
    pub fn hold(&self) -> Option<Waiting> {
        if self.inventories.values().any(|inventory| inventory.has_later_epoch) {
            return Some(Waiting::Superseded);
        }
        self.paused.then_some(Waiting::Unconfirmed)
    }

    pub fn inventory(&self, site: &str) -> Result<&Inventory, Waiting> {
        let unreachable = |cause: &str| Waiting::SiteUnreachable {
            site: site.to_owned(),
            cause: cause.to_owned(),
        };
        match self.inventories.get(site) {
            None => Err(unreachable("it has not been listed yet")),
            Some(Inventory { error: Some(cause), .. }) => Err(unreachable(cause)),
            Some(inventory) => Ok(inventory),
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Object> {
        let scope = self.scope_at(&key.scope)?;
        let name = &key.name;
        Some(match key.kind {
            Kind::Site => self.sites.get(name)?.clone().into(),
            Kind::BackupPolicy => self.policies.get(name)?.clone().into(),
            Kind::Tenant => self.tenants.get(name)?.clone().into(),
            Kind::ClusterTemplate => self.templates.get(name)?.clone().into(),
            Kind::IssuedCredential => self.issued.get(name)?.clone().into(),
            Kind::DeletedCluster => self.deleted.get(name)?.clone().into(),
            Kind::Cluster => scope.clusters.get(name)?.clone().into(),
            Kind::NodePool => scope.pools.get(name)?.clone().into(),
            Kind::ControlPlaneMachineSet => scope.control_planes.get(name)?.clone().into(),
            Kind::MachineSet => scope.sets.get(name)?.clone().into(),
            Kind::Machine => scope.machines.get(name)?.clone().into(),
            Kind::MachineHealthCheck => scope.checks.get(name)?.clone().into(),
            Kind::MachineAutoscaler => scope.autoscalers.get(name)?.clone().into(),
            Kind::ResourceClass => scope.classes.get(name)?.clone().into(),
            Kind::ResourceClassParameters => scope.class_parameters.get(name)?.clone().into(),
        })
    }

    pub fn insert(&mut self, object: Object) {
        self.insert_unscoped(&object);
        self.scope_at_mut(&object.key().scope).insert(object);
    }

    /// Removes an object with all that was known about it.
    pub fn remove(&mut self, key: &ObjectKey) {
        self.remove_unscoped(key);
        if let Some(machine_uid) = self.scope_at_mut(&key.scope).remove(key) {
            self.forget_absence(&machine_uid);
        }
    }

    /// The part of [`Self::insert`] that touches no scope.
    pub fn insert_unscoped(&mut self, object: &Object) {
        let name = || object.key().name;
        match object {
            Object::Site(site) => {
                Arc::make_mut(&mut self.sites).insert(name(), site.as_ref().clone());
            }
            Object::BackupPolicy(policy) => self.policies.insert(name(), policy.as_ref().clone()),
            Object::Tenant(tenant) => self.tenants.insert(name(), tenant.as_ref().clone()),
            Object::ClusterTemplate(template) => {
                self.templates.insert(name(), template.as_ref().clone())
            }
            Object::IssuedCredential(record) => self.issued.insert(name(), record.as_ref().clone()),
            Object::DeletedCluster(record) => self.deleted.insert(name(), record.as_ref().clone()),
            _ => {}
        }
    }

    /// The part of [`Self::remove`] that touches no scope.
    pub fn remove_unscoped(&mut self, key: &ObjectKey) {
        match key.kind {
            Kind::Site => {
                Arc::make_mut(&mut self.sites).remove(&key.name);
                self.inventories.remove(&key.name);
            }
            Kind::BackupPolicy => {
                let uid = self.policies.remove(&key.name).and_then(|policy| policy.uid());
                self.destinations.remove(&uid.unwrap_or_default());
            }
            Kind::DeletedCluster => {
                self.deleted.remove(&key.name);
                for destination in self.destinations.values_mut() {
                    destination.erased.retain(|(folder, _)| *folder != key.name);
                }
            }
            Kind::Tenant => drop(self.tenants.remove(&key.name)),
            Kind::ClusterTemplate => drop(self.templates.remove(&key.name)),
            Kind::IssuedCredential => drop(self.issued.remove(&key.name)),
            _ => {}
        }
    }

    pub fn namespace(&self, name: &str) -> NamespaceState {
        self.namespaces.get(name).copied().unwrap_or_default()
    }

    pub fn set_namespace(&mut self, name: &str, state: NamespaceState) {
        if state == NamespaceState::default() {
            self.namespaces.remove(name);
        } else {
            self.namespaces.insert(name.to_owned(), state);
        }
    }

    pub fn destination(&self, policy: &BackupPolicy) -> Option<&Destination> {
        let known = self.destinations.get(policy.metadata.uid.as_ref()?)?;
        (known.id == Some(policy.destination())).then_some(known)
    }

    /// What was known of another destination of that policy is dropped.
    pub fn destination_mut(&mut self, policy: &BackupPolicy) -> &mut Destination {
        let known = self.destinations.get_or_default(policy.uid().unwrap_or_default());
        if known.id != Some(policy.destination()) {
            *known = Destination { id: Some(policy.destination()), ..Destination::default() };
        }
        known
    }

    pub fn forget_absence(&mut self, machine_uid: &MachineUid) {
        for inventory in self.inventories.values_mut() {
            inventory.absent.remove(machine_uid);
        }
    }

    /// Returns true if Stockman stands in for the cluster's cloud, and gives it volumes.
    pub fn stands_in_for_cloud(&self, cluster: &Cluster) -> bool {
        let site = self.sites.get(&cluster.spec.site);
        !cluster.is_external() && site.is_some_and(|site| site.capabilities().provides_volumes)
    }

    /// Returns true if the cluster's own nodes can answer for its Services' addresses.
    pub fn can_balance(&self, cluster: &Cluster) -> bool {
        let site = self.sites.get(&cluster.spec.site);
        !cluster.is_external() && site.is_some_and(|site| site.capabilities().has_layer_2_network)
    }

    /// How long a silent Node still counts as Ready. Simulated ones report rarely, so that
    /// thousands of them cost little.
    pub fn node_grace_seconds(&self, cluster: &Cluster) -> u32 {
        let site = self.sites.get(&cluster.spec.site);
        if site.is_some_and(|site| site.capabilities().is_simulated) { 300 } else { 50 }
    }
}
