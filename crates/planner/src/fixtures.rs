//! A small fleet for tests: the Site `lab`, and in namespace `demo` a running Cluster with no Machines.
//!
//! Each function that takes a `patch` applies it, as a JSON merge patch, to a healthy object.

use std::net::Ipv4Addr;

use jiff::{SignedDuration, Timestamp};
use kube::{Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use stockman_api::{
    BackupPolicy, Cluster, Digest, Instance, Machine, MachineId, MachineSpec, NodePool, Object,
    OwnerTags, Power, ProviderId, Revision, ScopeKey, Site, StoreIdentity, Version, agent::File,
    keys, validation,
};
// A Site can only name a provider that is linked.
use stockman_providers as _;

use crate::{
    ByName, Contents, ManagedNodeFields, Node, NodeCondition, NodeHealth, Plan, Release, Scope,
    Snapshot, TaskKind, Verb, Workload, machine::wanted_node_fields, objects::count, pass::Pass,
    pool::new_set,
};

pub const NAMESPACE: &str = "demo";
pub const SITE: &str = "lab";

pub fn now() -> Timestamp {
    "2026-01-01T12:00:00Z".parse().unwrap()
}

pub fn minutes_ago(minutes: i64) -> Timestamp {
    now() - SignedDuration::from_mins(minutes)
}

pub fn version() -> Version {
    "1.34.1".parse().unwrap()
}

pub fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub fn patched<T: DeserializeOwned>(object: impl Serialize, patch: Value) -> T {
    let mut value = json!(object);
    json_patch::merge(&mut value, &patch);
    parse(value)
}

pub fn metadata(name: &str) -> Value {
    json!({
        "name": name,
        "namespace": NAMESPACE,
        "uid": format!("{name}-uid"),
        "resourceVersion": "1",
        "creationTimestamp": minutes_ago(600),
        "finalizers": [keys::FINALIZER],
    })
}

fn machine_type() -> Value {
    json!({ "name": "small", "cpus": 2, "memoryMiB": 4096 })
}

pub fn site(patch: Value) -> Site {
    let subnet = json!({ "name": "nodes", "cidr": "10.0.1.0/24", "endpoints": "10.0.1.248/29" });
    let spec = json!({
        "provider": "local",
        "zones": ["a"],
        "machineTypes": [machine_type()],
        "networks": [{ "name": "lan", "cidr": "10.0.0.0/16", "subnets": [subnet] }],
    });
    patched(json!({ "metadata": { "name": SITE }, "spec": spec }), patch)
}

pub fn cluster(patch: Value) -> Cluster {
    let foundation = json!({
        "version": version(),
        "pods": "10.244.0.0/16",
        "services": "10.96.0.0/16",
        "endpoint": { "host": "10.0.1.249", "port": 6443, "site": SITE, "subnet": "nodes" },
    });
    let cluster = json!({
        "metadata": metadata("demo"),
        "spec": { "site": SITE, "version": "1.34" },
        "status": { "initialized": true, "foundation": foundation },
    });
    patched(cluster, patch)
}

/// The pool `workers`.
pub fn pool(patch: Value) -> NodePool {
    patched(json!({ "metadata": metadata("workers"), "spec": { "machineType": "small" } }), patch)
}

pub fn backup_policy(patch: Value) -> BackupPolicy {
    let metadata = json!({ "name": "nightly", "uid": "nightly-uid" });
    patched(json!({ "metadata": metadata, "spec": { "directory": "/b", "every": "1h" } }), patch)
}

/// Programs that differ from those of any other `name`.
pub fn revision(name: &str) -> Revision {
    let file = |program: &str| File { sha256: Digest::of(format!("{name}/{program}")), size: 1 };
    let files = [("bin/kubelet".to_owned(), file("kubelet"))].into();
    Revision { agent: file("agent"), files, images: None }
}

/// A Running Machine of the pool `workers`, at 10.0.1.`host`, that is linked to a Node of its name.
pub fn worker(name: &str, host: u8, patch: Value) -> Machine {
    let resolved_spec = json!({
        "kind": "Admission",
        "role": "Worker",
        "site": SITE,
        "zone": "a",
        "subnet": "nodes",
        "machineType": machine_type(),
        "version": version(),
        "agentKey": Digest::of(name),
        "revision": revision("new"),
    });
    let labels = json!({
        keys::POOL_LABEL: "workers",
        keys::REGION_LABEL: SITE,
        keys::ZONE_LABEL: "a",
        keys::INSTANCE_TYPE_LABEL: "small",
    });
    let extra = json!({
        "finalizers": [keys::MACHINE_FINALIZER],
        "labels": labels,
        "annotations": { keys::INSTANCE_STATE: "running" },
    });
    let machine = json!({
        "metadata": patched::<Value>(metadata(name), extra),
        "spec": { "providerID": provider_id(name) },
        "status": {
            "phase": "Running",
            "nodeRef": { "name": name },
            "addresses": [{ "type": "InternalIP", "address": Ipv4Addr::new(10, 0, 1, host) }],
            "providerStatus": resolved_spec,
        },
    });
    patched(machine, patch)
}

/// The Machine that started the cluster's etcd.
pub fn control_plane(name: &str, host: u8, patch: Value) -> Machine {
    let membership = json!({ "founder": true, "lineage": 0, "authority": 1 });
    let resolved_spec = json!({ "role": "ControlPlane", "seat": membership });
    let role = json!({
        "metadata": { "labels": null },
        "status": { "nodeRef": null, "providerStatus": resolved_spec },
    });
    patched(worker(name, host, role), patch)
}

pub fn machine_id(name: &str) -> MachineId {
    MachineId {
        namespace: NAMESPACE.to_owned(),
        name: name.to_owned(),
        uid: format!("{name}-uid").into(),
    }
}

fn provider_id(name: &str) -> ProviderId {
    format!("test://{name}").into()
}

pub fn steps(plan: &Plan) -> Vec<TaskKind> {
    plan.tasks.iter().map(|task| task.step()).collect()
}

/// Returns the Machine of that name as the plan would store it.
pub fn written<'a>(plan: &'a Plan, name: &str) -> Option<&'a Machine> {
    plan.writes.values().find_map(|write| match &write.object {
        Object::Machine(machine) if machine.id().name == name => Some(&**machine),
        _ => None,
    })
}

/// Returns the size that the plan gives to the MachineSet of that name, if it changes its spec.
pub fn resized(plan: &Plan, set: &str) -> Option<u32> {
    plan.writes.iter().find_map(|(key, write)| match &write.object {
        Object::MachineSet(written) if key.name == set && write.verb != Verb::UpdateStatus => {
            Some(written.spec.replicas)
        }
        _ => None,
    })
}

pub struct Fleet {
    pub snapshot: Snapshot,
}

impl Fleet {
    pub fn new() -> Self {
        let store = StoreIdentity { id: "0123456789abcdef".into(), epoch: 1 };
        let mut snapshot = Snapshot::new(store, "home".into(), minutes_ago(600));
        snapshot.releases = vec![version()];
        let release = Release { control_plane: revision("new"), worker: revision("new") };
        snapshot.fetched.insert(version(), release);
        snapshot.inventories.get_or_default(SITE.to_owned());
        let mut fleet = Self { snapshot };
        fleet.add(site(json!({})));
        fleet.add(cluster(json!({})));
        let scope = fleet.scope();
        scope.credentials.insert("demo-uid".into());
        scope.workload = Workload::Seen(ByName::new());
        scope.contents = Some(Contents::default());
        fleet
    }

    /// Replaces any object of the same kind and name.
    pub fn add(&mut self, object: impl Into<Object>) {
        self.snapshot.insert(object.into());
    }

    /// Adds a worker with its instance and a Ready Node.
    pub fn add_running(&mut self, machine: Machine) {
        let name = machine.id().name;
        self.add(machine);
        self.add_instance(&name);
        self.add_node(&name);
    }

    /// Adds the pool, and a MachineSet of its spec that owns those workers, ready. Returns the
    /// set's name. To start a resize or a rollout, `add` the pool again with another spec.
    pub fn add_pool(&mut self, pool: NodePool, workers: Vec<Machine>) -> String {
        let cluster = self.pass().cluster.unwrap();
        let placements = validation::node_pool(&pool, cluster, &self.snapshot.sites).unwrap();
        let mut set = new_set(&pool, "demo", &placements[0], count(&workers));
        let name = set.name_any();
        set.metadata = patched(&set.metadata, metadata(&name));
        for mut worker in workers {
            worker.labels_mut().extend(set.spec.template.metadata.labels.clone());
            worker.owner_references_mut().extend(set.controller_owner_ref(&()));
            let provider_id = worker.spec.provider_id;
            worker.spec = MachineSpec { provider_id, ..set.spec.template.spec.clone() };
            let shape = wanted_node_fields(&worker, worker.resolved_spec(), &Default::default());
            let node = worker.name_any();
            self.add_running(worker);
            self.add_node(&node).shape = shape;
        }
        self.add(set);
        self.add(pool);
        name
    }

    pub fn add_instance(&mut self, machine: &str) -> &mut Instance {
        let id = machine_id(machine);
        let stored = self.snapshot.machine(&id).and_then(Machine::internal_address);
        let store = self.snapshot.store.clone();
        let instance = Instance {
            provider_id: provider_id(machine),
            owner: OwnerTags { store, cluster: "demo".to_owned(), machine: id.clone() },
            address: stored.unwrap_or(Ipv4Addr::new(10, 0, 1, 99)),
            created: minutes_ago(600),
            power: Power::Running { since: minutes_ago(600) },
        };
        let inventory = self.snapshot.inventories.get_or_default(SITE.to_owned());
        let tagged = inventory.instances.get_or_default(id.uid);
        *tagged = vec![instance];
        &mut tagged[0]
    }

    pub fn add_node(&mut self, name: &str) -> &mut Node {
        let since = minutes_ago(590);
        let ready = NodeCondition { type_: "Ready".to_owned(), status: "True".to_owned(), since };
        let node = Node {
            uid: format!("{name}-node"),
            resource_version: "1".to_owned(),
            provider_id: Some(provider_id(name)),
            address: None,
            conditions: vec![ready],
            attached_volumes: 0,
            has_pod_range: true,
            allocatable: [("cpu".to_owned(), 2000), ("pods".to_owned(), 110_000)].into(),
            health: NodeHealth::Ready { since, heartbeat: now() },
            shape: ManagedNodeFields::default(),
        };
        let Workload::Seen(nodes) = &mut self.scope().workload else {
            panic!("it is out of sight")
        };
        nodes.insert(name.to_owned(), node);
        nodes.get_mut(name).unwrap()
    }

    pub fn scope(&mut self) -> &mut Scope {
        self.snapshot.scope(NAMESPACE)
    }

    pub fn pass(&self) -> Pass<'_> {
        Pass::new(&self.snapshot, &ScopeKey::namespaced(NAMESPACE), now()).unwrap()
    }

    pub fn plan(&self, namespace: &str) -> Plan {
        crate::plan(&self.snapshot, &ScopeKey::namespaced(namespace), now())
    }

    pub fn plan_global(&self) -> Plan {
        crate::plan(&self.snapshot, &ScopeKey::Global, now())
    }
}
