//! What the checker is shown: each thing that happens, with what is really so at that moment.
//!
//! Nothing here says why the manager did something. The checker works that out.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{
    AddonObject, BackupName, Cluster, ClusterId, ClusterTemplate, DeletedCluster, Instance,
    Machine, MachineSet, MachineUid, NamespaceRestore, NodePool, Object, ObjectKey, ResolvedSpec,
    Revision, Role, ScopeKey, StoreIdentity,
};

/// An action is shown before it takes effect, unless it says otherwise.
pub enum Action<'a> {
    /// Afterwards: time has passed, or a user has written to the store.
    WorldChanged,
    /// A user's wish or a fault has changed.
    Disturbance,
    /// Something has really happened to the server of the Machine with that uid.
    Harm(&'a MachineUid),
    UserDeletesWorker,
    /// A deleted cluster is about to begin a new life.
    UserBringsBack,

    ManagerCreates(&'a Object),
    ManagerUpdates(&'a Object),
    ManagerDeletes(&'a Object),
    /// Afterwards.
    PoolTargetMoved {
        rose: bool,
    },
    CreatesInstance {
        machine_uid: &'a MachineUid,
        resolved_spec: &'a ResolvedSpec,
    },
    /// A cluster's firewall and load balancer.
    DeletesInfrastructure(&'a ClusterId),
    /// These name a server by its place among the facts.
    DeletesInstance(usize),
    StopsInstance(usize),
    Reboots {
        server: usize,
        asked: Timestamp,
    },
    /// Its agent restarts its programs as that revision.
    TakesUp {
        server: usize,
        revision: &'a Revision,
        works: bool,
        /// They are of another Kubernetes version.
        upgrades: bool,
    },
    /// Afterwards.
    EtcdMembersChanged(&'a str),
    /// Afterwards.
    EtcdRestored,
    /// New authorities or keys are made.
    Rotates,
    OverwritesVolumes,
    OverwritesNamespace(&'a NamespaceRestore),
    StartsNamespace(&'a NamespaceRestore),
    /// Whatever its budget says.
    DeletesPod,
    DeletesFromCluster(&'a AddonObject),
    /// No fault has been in force for long enough that any rollback has ended.
    CalmHasLasted,
}

pub struct Facts<'a> {
    pub now: Timestamp,
    pub store: StoreIdentity,
    pub objects: &'a BTreeMap<ObjectKey, Object>,
    pub has_unreadable_object: bool,
    pub has_credentials: bool,
    pub servers: Vec<Server<'a>>,
    pub nodes: BTreeMap<&'a str, Node<'a>>,
    /// How many Nodes the application's pods need.
    pub nodes_needed: u32,
    pub etcd: Etcd,
    /// The cluster's own. Few checks need them, so they are listed on demand.
    pub backups: Box<dyn Fn() -> Vec<Backup> + 'a>,
    /// Kubernetes is deleting everything in the cluster's namespace.
    pub is_namespace_going: bool,
    /// The add-ons' objects that their specs list and the cluster lacks.
    pub missing_addon_objects: usize,
    /// Set if the Site has firewalls and load balancers.
    pub cloud: Option<Cloud<'a>>,
    pub hindrances: Hindrances,
}

pub struct Cloud<'a> {
    /// The clusters that have a firewall and a load balancer.
    pub owners: Vec<&'a ClusterId>,
    /// How many members the Cluster's load balancer has.
    pub members: usize,
}

/// What keeps even a flawless manager from knowing the present.
#[derive(Clone, Copy, Default)]
pub struct Hindrances {
    pub calls_hang: bool,
    pub caches_lag: bool,
    pub clock_is_off: bool,
}

pub struct Server<'a> {
    pub instance: &'a Instance,
    pub role: Role,
    pub minor_version: u16,
    /// Its provider says that there is no such server.
    pub is_hidden: bool,
    /// Its agent can be told what to run.
    pub is_in_touch: bool,
    /// Its programs are starting, or cannot.
    pub programs_are_down: bool,
    pub programs: Option<&'a Revision>,
    pub runs_newest_programs: bool,
    pub has_volume: bool,
    pub has_etcd_data: bool,
    pub votes: bool,
    pub etcd_is_up: bool,
    pub serves_the_api: bool,
    /// It is a member of the Cluster's load balancer.
    pub is_balanced: bool,
    /// The generation of the authorities that signed its certificates, once it has any.
    pub authority: Option<u32>,
}

pub struct Node<'a> {
    pub is_ready: bool,
    /// It is neither cordoned nor tainted.
    pub is_open: bool,
    pub has_running_pods: bool,
    pub labels: &'a BTreeMap<String, String>,
}

pub struct Etcd {
    pub members: usize,
    pub voters: usize,
    pub voters_up: usize,
    pub has_alarm: bool,
    pub revision: u64,
    /// Equal only where the data is.
    pub last_write: u64,
}

pub struct Backup {
    pub policy: String,
    pub name: BackupName,
    pub last_write: u64,
    pub is_damaged: bool,
}

impl Etcd {
    pub fn has_quorum_without(&self, lost: usize) -> bool {
        self.voters_up.saturating_sub(lost) * 2 > self.voters
    }
}

pub(crate) fn is_leaving(object: &impl ResourceExt) -> bool {
    object.meta().deletion_timestamp.is_some()
}

macro_rules! of_kind {
    ($facts:expr, $kind:ident) => {
        $facts.objects.values().filter_map(|object| match object {
            Object::$kind(found) => Some(&**found),
            _ => None,
        })
    };
}

impl<'a> Facts<'a> {
    pub(crate) fn machines(&self) -> impl Iterator<Item = &'a Machine> + use<'a> {
        of_kind!(self, Machine)
    }

    pub(crate) fn sets(&self) -> impl Iterator<Item = &'a MachineSet> + use<'a> {
        of_kind!(self, MachineSet)
    }

    pub(crate) fn pool(&self) -> Option<&'a NodePool> {
        of_kind!(self, NodePool).next()
    }

    pub(crate) fn cluster(&self) -> Option<&'a Cluster> {
        of_kind!(self, Cluster).next()
    }

    pub(crate) fn template(&self) -> Option<&'a ClusterTemplate> {
        of_kind!(self, ClusterTemplate).next()
    }

    pub(crate) fn deleted_cluster(&self) -> Option<&'a DeletedCluster> {
        of_kind!(self, DeletedCluster).next()
    }

    pub(crate) fn living_cluster(&self) -> Option<&'a Cluster> {
        self.cluster().filter(|cluster| !is_leaving(*cluster) && !self.is_namespace_going)
    }

    /// A person has named the instance on its Site.
    pub(crate) fn is_discarded(&self, server: &Server<'_>) -> bool {
        let mut lists = of_kind!(self, Site)
            .filter_map(|site| site.annotations().get("stockman.dev/discard-instances"));
        lists.any(|uids| {
            uids.split(',').any(|uid| uid == server.instance.owner.machine.uid.as_str())
        })
    }

    pub(crate) fn workers(&self) -> impl Iterator<Item = &'a Machine> + use<'a> {
        self.machines().filter(|machine| machine.labels().values().any(|value| value == "worker"))
    }

    pub(crate) fn machine_of(&self, server: &Server<'_>) -> Option<&'a Machine> {
        let id = &server.instance.owner.machine;
        let key = ObjectKey {
            kind: stockman_api::Kind::Machine,
            scope: ScopeKey::namespaced(&id.namespace),
            name: id.name.clone(),
        };
        let Object::Machine(machine) = self.objects.get(&key)? else { return None };
        (*machine.machine_uid() == id.uid).then_some(machine)
    }

    pub(crate) fn server_of(&self, machine: &Machine) -> Option<&Server<'a>> {
        let is_its = |server: &&Server<'_>| {
            machine.spec.provider_id.as_ref() == Some(&server.instance.provider_id)
        };
        self.servers.iter().find(is_its)
    }

    pub(crate) fn node_of(&self, server: &Server<'_>) -> Option<&Node<'a>> {
        self.nodes.get(server.instance.owner.machine.name.as_str())
    }

    pub(crate) fn is_ready(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| node.is_ready)
    }

    /// A person has asked for a restore, which replaces the etcd that this Machine belongs to.
    pub(crate) fn is_superseded(&self, machine: &Machine) -> bool {
        let restore_generations = machine.etcd_membership().zip(self.living_cluster());
        restore_generations.is_some_and(|(etcd_membership, cluster)| {
            etcd_membership.restore_generation < cluster.restore_generation()
        })
    }

    /// Counts the workers that have a Node and are not being deleted.
    pub(crate) fn joined(&self) -> i64 {
        let has_joined = |machine: &&Machine| {
            !is_leaving(*machine) && self.nodes.contains_key(&*machine.name_any())
        };
        self.workers().filter(has_joined).map(|_| 1).sum()
    }
}
