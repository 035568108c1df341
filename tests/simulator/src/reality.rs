//! What is really so: servers, the cluster's Nodes and pods, and the faults in force.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use jiff::{SignedDuration, Timestamp};
use stockman_api::{ClusterUid, Digest, Machine, NodePool, Power, ProviderId, Role};
use stockman_checker::Checker;
use stockman_planner::{
    Contents, ManagedNodeFields, NamespaceState, Node, NodeCondition, NodeHealth, Signing, Verb,
    Write,
    enrolment::{self, Decision},
};

use crate::{
    Hiding, KubeletFault, Server, backup_storage::BackupStorage, cloud_state::Cloud,
    etcd_state::Etcd, helm_state::Helm, release::Release, store::Store,
};

/// In an autoscaled pool, where pods ask for 0.9 of a Node's 2 CPUs.
pub const PODS_PER_NODE: usize = 2;
const NODE_GRACE: SignedDuration = SignedDuration::from_secs(50);
const TOKEN_LIFETIME: SignedDuration = SignedDuration::from_mins(15);

pub struct Pod {
    pub id: u64,
    pub node: String,
    pub deadline: Option<Timestamp>,
}

#[derive(Default)]
pub struct Faults {
    pub cut_zone: Option<&'static str>,
    pub full_zone: Option<&'static str>,
    pub cut_cluster: bool,
    pub cut_provider: bool,
    pub load_balancers_are_refused: bool,
    pub flaky: bool,
    pub stale_cache: bool,
    /// Reading its members takes a second.
    pub slow_etcd: bool,
    pub lagging_listing: bool,
    pub duplicate: bool,
    pub bad_image: bool,
    /// Something in the cluster uses an API that 1.34 removes.
    pub has_old_client: bool,
    pub backups_are_away: bool,
    /// Each scheduled backup is stored damaged, and nothing says so.
    pub backups_are_spoiled: bool,
    pub clock_off: i64,
    /// While the provider throttles: the Machine of each creation that it has refused.
    pub throttled: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Reality {
    pub now: Timestamp,
    pub store: Store,
    /// The store's Namespace that holds the Cluster.
    pub namespace: NamespaceState,
    /// What the manager remembers for a last backup, which comes after the pool has gone.
    pub last_pool: Option<NodePool>,
    pub backups: Rc<RefCell<BackupStorage>>,
    pub servers: Vec<Server>,
    /// Set if the Site has firewalls, load balancers and spot machines.
    pub cloud: Option<Cloud>,
    pub etcd: Etcd,
    pub nodes: BTreeMap<String, Node>,
    pub pods: Vec<Pod>,
    pub wanted_pods: usize,
    pub keep_pods: usize,
    pub credentials: Vec<ClusterUid>,
    /// Once they have been rotated.
    pub authority: Option<Signing>,
    pub release: Release,
    pub helm: Helm,
    pub has_unreadable_pool: bool,
    pub contents: Contents,
    pub faults: Faults,
    /// The source of ids and versions.
    pub counter: u64,
}

impl Reality {
    pub fn fresh_id(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn workers(&self) -> Vec<&Machine> {
        let in_pool = |machine: &&Machine| {
            machine.metadata.labels.iter().flatten().any(|(_, value)| value == "worker")
        };
        let mut workers: Vec<&Machine> = self.store.machines().filter(in_pool).collect();
        workers.sort_by_key(|machine| &machine.metadata.creation_timestamp);
        workers
    }

    pub fn is_in_touch(&self, server: &Server) -> bool {
        let cut = match server.role {
            Role::Worker => self.faults.cut_zone == Some(&server.zone),
            Role::ControlPlane => server.kubelet_fault == Some(KubeletFault::Hung),
        };
        server.instance.power != Power::Stopped && server.hidden != Some(Hiding::Frozen) && !cut
    }

    pub fn is_ready(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| matches!(node.health, NodeHealth::Ready { .. }))
    }

    pub fn healthy_pods(&self) -> usize {
        self.pods.iter().filter(|pod| pod.deadline.is_none() && self.is_ready(&pod.node)).count()
    }

    pub fn pending_pods(&self) -> usize {
        self.wanted_pods
            .saturating_sub(self.pods.iter().filter(|pod| pod.deadline.is_none()).count())
    }

    /// `slow` says whether a given Node takes until the next step to recover.
    pub fn pass_time(
        &mut self,
        checker: &mut Checker,
        seconds: u32,
        mut slow: impl FnMut() -> bool,
    ) {
        self.now += SignedDuration::from_secs(seconds.into());
        self.store.collect_garbage(self.now);
        let is_taken = |server: &Server, now| server.taken_away_at.is_some_and(|at| at <= now);
        while let Some(index) = self.servers.iter().position(|own| is_taken(own, self.now)) {
            self.destroy(index);
        }
        for index in 0..self.servers.len() {
            self.enrol(index);
        }
        self.run_agents(checker);
        self.run_etcd(checker);
        // A Node that took minutes to recover with nothing in its way would be a broken one.
        for index in 0..self.servers.len() {
            self.beat(index, slow() && seconds <= 60);
        }
        let nodes = &self.nodes;
        let answers =
            |pod: &Pod| nodes.get(&pod.node).map(|node| node.health != NodeHealth::Unreachable);
        self.pods
            .retain(|pod| answers(pod).is_some_and(|answers| pod.deadline.is_none() || !answers));
        let mut kept = 0;
        self.pods.retain(|pod| {
            kept += usize::from(pod.deadline.is_none());
            pod.deadline.is_some() || kept <= self.wanted_pods
        });
        let is_autoscaled = self.store.pool().is_some_and(|pool| pool.spec.autoscaling.is_some());
        while self.pending_pods() > 0 {
            let load = |name: &String| self.pods.iter().filter(|pod| pod.node == *name).count();
            let open = self.nodes.iter().filter(|(name, node)| {
                self.is_ready(name)
                    && (!is_autoscaled || load(name) < PODS_PER_NODE)
                    && !node.shape.cordoned
                    && node.shape.taints.iter().all(|taint| taint.effect != "NoSchedule")
            });
            let Some((node, _)) =
                open.min_by_key(|(name, node)| (node.shape.taints.len(), load(name)))
            else {
                break;
            };
            let node = node.clone();
            let id = self.fresh_id();
            self.pods.push(Pod { id, node, deadline: None });
        }
    }

    /// As the manager's server does it: the first key wins, while the token lasts.
    fn enrol(&mut self, index: usize) {
        let server = &self.servers[index];
        let in_time = self.now.duration_since(server.instance.created) < TOKEN_LIFETIME;
        if server.enrolled || !in_time || !self.is_in_touch(server) {
            return;
        }
        let Some(machine) = self.store.machine_of(&server.instance.owner.machine) else { return };
        let key = Digest::of(server.instance.provider_id.as_str());
        if enrolment::decide(machine, key) == Decision::Bind {
            let mut machine = machine.clone();
            machine.resolved_spec_mut().unwrap().agent_key = Some(key);
            self.store.write(&Write { verb: Verb::UpdateStatus, object: machine.into() }, self.now);
            self.servers[index].enrolled = true;
        }
    }

    fn beat(&mut self, index: usize, slow: bool) {
        let (server, now) = (&self.servers[index], self.now);
        let (name, id) =
            (server.instance.owner.machine.name.clone(), Some(server.instance.provider_id.clone()));
        let recorded = self
            .store
            .machine_of(&server.instance.owner.machine)
            .is_some_and(|m| m.spec.provider_id == id);
        if server.role != Role::Worker || !server.enrolled || !recorded || !self.cluster_runs() {
            return;
        }
        let is_new_boot = matches!(server.instance.power, Power::Running { since } if since >= server.last_heartbeat);
        let alive = self.is_in_touch(server)
            && server.kubelet_fault.is_none()
            && !server.has_broken_programs();
        let health = match self.nodes.get(&name).map(|node| &node.health) {
            Some(NodeHealth::Ready { since, .. }) if alive && is_new_boot => {
                NodeHealth::Ready { since: *since, heartbeat: now }
            }
            Some(NodeHealth::Ready { .. })
                if !alive && now.duration_since(server.last_heartbeat) > NODE_GRACE =>
            {
                NodeHealth::Unreachable
            }
            None | Some(NodeHealth::Unreachable) if alive && !slow => {
                NodeHealth::Ready { since: now, heartbeat: now }
            }
            _ => {
                self.servers[index].last_heartbeat =
                    if alive { now } else { server.last_heartbeat };
                return;
            }
        };
        if alive {
            self.servers[index].last_heartbeat = now;
        }
        let is_new = !self.nodes.contains_key(&name);
        self.set_health(name.clone(), id, health);
        if is_new {
            self.nodes.get_mut(&name).unwrap().shape.taints = stockman_planner::first_taints(None);
        }
    }

    pub fn set_health(
        &mut self,
        name: String,
        provider_id: Option<ProviderId>,
        health: NodeHealth,
    ) {
        let version = self.fresh_id().to_string();
        let (status, since) = if let NodeHealth::Ready { since, .. } = health {
            ("True", since)
        } else {
            ("Unknown", self.now)
        };
        let node = self.nodes.entry(name).or_insert_with(|| Node {
            uid: version.clone(),
            resource_version: String::new(),
            provider_id,
            address: None,
            conditions: Vec::new(),
            attached_volumes: 0,
            has_pod_range: true,
            allocatable: [("cpu".to_owned(), 2000), ("pods".to_owned(), 110_000)].into(),
            health: health.clone(),
            shape: ManagedNodeFields::default(),
        });
        node.conditions =
            vec![NodeCondition { type_: "Ready".to_owned(), status: status.to_owned(), since }];
        (node.health, node.resource_version) = (health, version);
    }
}
