//! All that the planner may know, as plain data.

mod node;
mod readings;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use stockman_api::{
    AddonObject, BackupPolicy, Cluster, ControlPlaneMachineSet, Digest, Instance, Kind,
    LatestBackup, Machine, MachineAutoscaler, MachineHealthCheck, MachineSet, NodePool, Object,
    ObjectKey, ProviderKind, Rejection, ResourceClass, ResourceClassParameters, Revision, Role,
    Source, StoreIdentity, Tenant, Version, validation::Sites,
};

pub use node::*;
pub use readings::*;

use crate::{Contents, EtcdUpkeep, RevisionStanding, Subject, Waiting, scheduling::Demand};

pub type ByName<T> = BTreeMap<String, T>;
pub type ByUid<T> = BTreeMap<String, T>;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub store: StoreIdentity,
    pub store_is_embedded: bool,
    /// The store was restored from a backup, and nobody has confirmed its plan yet.
    pub paused: bool,
    /// The id of the home that holds the machines which this manager can reach.
    pub home: String,
    /// When the manager began to observe.
    pub started: Timestamp,
    pub releases: Vec<Version>,
    /// The releases whose programs this manager has, and what their machines should run.
    pub fetched: BTreeMap<Version, Release>,
    /// Every program that this manager can hand to a machine, those of earlier revisions too.
    pub programs: BTreeSet<Digest>,
    /// Programs with which the embedded store did not start.
    pub store_rejection: Option<Rejection>,
    pub sites: Sites,
    pub policies: ByName<BackupPolicy>,
    pub tenants: ByName<Tenant>,
    /// What this manager has backed up, by policy and folder.
    pub backups: ByUid<ByName<LatestBackup>>,
    /// By Site. One that is missing has not been listed yet.
    pub inventories: ByName<Inventory>,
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

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub clusters: ByName<Cluster>,
    pub pools: ByName<NodePool>,
    pub control_planes: ByName<ControlPlaneMachineSet>,
    pub sets: ByName<MachineSet>,
    pub machines: ByName<Machine>,
    pub checks: ByName<MachineHealthCheck>,
    pub autoscalers: ByName<MachineAutoscaler>,
    pub classes: ByName<ResourceClass>,
    pub class_parameters: ByName<ResourceClassParameters>,
    /// Present while something autoscales, and the cluster has been listed in full.
    pub demand: Option<Demand>,
    /// Present while the cluster is in sight, once it has been listed in full.
    pub contents: Option<Contents>,
    /// Those that have been looked for, with `None` for one that does not exist.
    pub sources: BTreeMap<Source, Option<SourceOutline>>,
    pub addon_reports: ByName<AddonReport>,
    pub addon_surveys: ByName<AddonSurvey>,
    /// Objects that [`crate::Task::DiscardAddonObject`] has deleted, while the status lists them.
    pub discarded: BTreeSet<AddonObject>,
    pub revisions: RevisionStanding,
    pub etcd_upkeep: EtcdUpkeep,
    /// For whom [`crate::Task::Keep`] last worked, from what, and when.
    pub kept: ByUid<(Digest, Timestamp)>,
    /// Stored objects that did not parse. They are in none of the maps above.
    pub unreadable: BTreeMap<ObjectKey, Unreadable>,
    /// The uids of the Clusters whose credentials are stored.
    pub credentials: BTreeSet<String>,
    pub workload: Workload,
    /// Since when the cluster has been in sight without a break.
    pub seen_since: Timestamp,
    pub addons: Option<Addons>,
    /// By Cluster.
    pub authorities: ByUid<Signing>,
    /// Absent from the moment a change of members is tried, until they have been read again.
    pub member_list: Option<MemberListReading>,
    /// The request for a restore whose backup has been checked and is at hand.
    pub staged: Option<String>,
    /// By Machine: whether its outside remediation request was last created or deleted.
    pub remediations: ByUid<bool>,
    pub agents: ByUid<Heard>,
    /// By Machine, for those that are about to be repaired.
    pub node_readings: ByUid<NodeReading>,
    /// By Machine, for those whose agent is slow to take up a revision.
    pub agent_logs: ByUid<AgentLogReading>,
    /// The pods on each draining Machine.
    pub pods: ByUid<PodListing>,
    pub attempts: BTreeMap<Subject, Attempt>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// Why the latest listing failed. While it is set, nothing here can be trusted.
    pub error: Option<String>,
    /// The cloud account that was listed.
    pub account: Option<String>,
    /// By the Machine uid in their tags.
    pub instances: ByUid<Vec<Instance>>,
    /// Machines for which a direct look-up found nothing. A listing alone proves no absence.
    pub absent: ByUid<Absence>,
    /// Some instance carries the tags of a restored copy of this store.
    pub has_later_epoch: bool,
}

impl Scope {
    /// The namespace's one Cluster. Should there be several, the first keeps its place.
    pub fn cluster(&self) -> Option<&Cluster> {
        self.clusters.values().min_by_key(|cluster| {
            (cluster.foundation().is_none(), &cluster.metadata.creation_timestamp)
        })
    }

    /// The authorities that sign for that Cluster.
    pub fn authority(&self) -> Option<Signing> {
        self.authorities.get(self.cluster()?.metadata.uid.as_ref()?).copied()
    }

    /// The ConfigMaps and Secrets that its settings name.
    pub fn wanted_sources(&self) -> BTreeSet<Source> {
        let of_pools =
            self.pools.values().flat_map(|pool| pool.spec.node.proxy_and_registries.secrets());
        let addons = self.cluster().into_iter().flat_map(|cluster| &cluster.spec.addons);
        of_pools
            .cloned()
            .map(Source::Secret)
            .chain(addons.flat_map(|addon| addon.sources()))
            .collect()
    }

    pub fn is_unreadable(&self, kind: Kind, name: Option<&str>) -> bool {
        self.unreadable.keys().any(|key| key.kind == kind && Some(key.name.as_str()) == name)
    }

    pub fn is_empty(&self) -> bool {
        self.clusters.is_empty()
            && self.pools.is_empty()
            && self.control_planes.is_empty()
            && self.sets.is_empty()
            && self.checks.is_empty()
            && self.autoscalers.is_empty()
            && self.classes.is_empty()
            && self.class_parameters.is_empty()
            && self.machines.is_empty()
            && self.unreadable.is_empty()
            && self.credentials.is_empty()
            && self.attempts.values().all(|attempt| !attempt.running)
    }
}

impl Snapshot {
    pub fn scope(&mut self, namespace: &str) -> &mut Scope {
        self.scopes.entry(namespace.to_owned()).or_default()
    }

    /// A copy with only that namespace and its instances.
    pub fn only(&mut self, namespace: &str) -> Self {
        let (scopes, inventories) =
            (std::mem::take(&mut self.scopes), std::mem::take(&mut self.inventories));
        let mut part = self.clone();
        (self.scopes, self.inventories) = (scopes, inventories);
        part.scopes
            .insert(namespace.to_owned(), self.scopes.get(namespace).cloned().unwrap_or_default());
        for (site, whole) in &self.inventories {
            let is_own =
                |all: &[Instance]| all.iter().any(|own| own.owner.machine.namespace == namespace);
            let own = whole.instances.iter().filter(|(_, all)| is_own(all));
            let Inventory { error, account, absent, has_later_epoch, .. } = whole;
            let inventory = Inventory {
                instances: own.map(|(uid, all)| (uid.clone(), all.clone())).collect(),
                error: error.clone(),
                account: account.clone(),
                absent: absent.clone(),
                has_later_epoch: *has_later_epoch,
            };
            part.inventories.insert(site.clone(), inventory);
        }
        part
    }

    /// Why nothing at all may be done, if that is so.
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
        let (scope, name) = (self.scopes.get(&key.namespace)?, &key.name);
        Some(match key.kind {
            Kind::Site => self.sites.get(name)?.clone().into(),
            Kind::BackupPolicy => self.policies.get(name)?.clone().into(),
            Kind::Tenant => self.tenants.get(name)?.clone().into(),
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
        let key = object.key();
        let scope = self.scope(&key.namespace);
        scope.unreadable.remove(&key);
        match object {
            Object::Site(site) => drop(self.sites.insert(key.name, *site)),
            Object::BackupPolicy(policy) => drop(self.policies.insert(key.name, *policy)),
            Object::Tenant(tenant) => drop(self.tenants.insert(key.name, *tenant)),
            Object::Cluster(cluster) => drop(scope.clusters.insert(key.name, *cluster)),
            Object::NodePool(pool) => drop(scope.pools.insert(key.name, *pool)),
            Object::ControlPlaneMachineSet(set) => {
                drop(scope.control_planes.insert(key.name, *set))
            }
            Object::MachineSet(set) => drop(scope.sets.insert(key.name, *set)),
            Object::Machine(machine) => drop(scope.machines.insert(key.name, *machine)),
            Object::MachineHealthCheck(check) => drop(scope.checks.insert(key.name, *check)),
            Object::MachineAutoscaler(own) => drop(scope.autoscalers.insert(key.name, *own)),
            Object::ResourceClass(class) => drop(scope.classes.insert(key.name, *class)),
            Object::ResourceClassParameters(own) => {
                drop(scope.class_parameters.insert(key.name, *own))
            }
        }
    }

    /// With all that was known about it besides.
    pub fn remove(&mut self, key: &ObjectKey) {
        let (scope, name) = (self.scope(&key.namespace), &key.name);
        scope.unreadable.remove(key);
        match key.kind {
            Kind::Site => drop((self.sites.remove(name), self.inventories.remove(name))),
            Kind::BackupPolicy => drop(self.policies.remove(name)),
            Kind::Tenant => drop(self.tenants.remove(name)),
            Kind::Cluster => {
                scope.clusters.remove(name);
                scope.addon_reports.clear();
                scope.addon_surveys.clear();
                scope.revisions = RevisionStanding::default();
                (scope.member_list, scope.staged) = (None, None);
            }
            Kind::NodePool => drop(scope.pools.remove(name)),
            Kind::ControlPlaneMachineSet => drop(scope.control_planes.remove(name)),
            Kind::MachineSet => drop(scope.sets.remove(name)),
            Kind::MachineHealthCheck => drop(scope.checks.remove(name)),
            Kind::MachineAutoscaler => drop(scope.autoscalers.remove(name)),
            Kind::ResourceClassParameters => drop(scope.class_parameters.remove(name)),
            Kind::ResourceClass => {
                scope.classes.remove(name).and_then(|own| scope.kept.remove(&own.metadata.uid?));
            }
            Kind::Machine => {
                let Some(uid) = scope.machines.remove(name).and_then(|m| m.metadata.uid) else {
                    return;
                };
                scope.agents.remove(&uid);
                scope.agent_logs.remove(&uid);
                scope.pods.remove(&uid);
                scope.kept.remove(&uid);
                scope.node_readings.remove(&uid);
                scope.remediations.remove(&uid);
                for inventory in self.inventories.values_mut() {
                    inventory.absent.remove(&uid);
                }
            }
        }
    }

    /// Stockman stands in for its cloud, with volumes and load balancers.
    pub fn is_local(&self, cluster: &Cluster) -> bool {
        let site = self.sites.get(&cluster.spec.site);
        !cluster.is_external() && site.is_some_and(|site| site.spec.provider == ProviderKind::Local)
    }

    /// How long a silent Node still counts as Ready. Simulated ones report rarely, so that
    /// thousands of them cost little.
    pub fn node_grace_seconds(&self, cluster: &Cluster) -> u32 {
        match self.sites.get(&cluster.spec.site).map(|site| site.spec.provider) {
            Some(ProviderKind::Sim) => 300,
            _ => 50,
        }
    }
}
