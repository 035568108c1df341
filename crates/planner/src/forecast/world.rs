//! A world in which every write lands and every task succeeds at once.

use std::{net::Ipv4Addr, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{
    Amount, BackupRef, Cluster, ClusterUid, Condition, Digest, Instance, Machine, Object,
    OwnerTags, Power, ProviderId, Revision, Role, ScopeKey,
    agent::{File, Health, Report},
    keys,
};

use super::etcd;
use crate::{
    Absence, Contents, Heard, InfrastructureReading, KeptInfrastructure, ManagedNodeFields,
    MemberListReading, MetricsApi, NamespaceState, Node, NodeHealth, Occasion, PodListing, Release,
    Safeguard, Snapshot, StagedBackup, Task, Verb, Workload, Write, facts,
};

/// A forecast ends after this many passes, which is far more than the largest pool needs.
const MAX_PASSES: usize = 2_000;

pub struct World {
    pub snapshot: Snapshot,
    pub now: Timestamp,
    /// How many objects it has stored, for their uids.
    pub made: u32,
}

impl World {
    pub fn settle(&mut self, namespace: &str) {
        for site in self.snapshot.sites.keys() {
            self.snapshot.inventories.get_or_default(site.clone());
        }
        self.list_cluster_on_sites(namespace);
        // These decide when a change happens, and never whether.
        let scope = self.snapshot.scope(namespace);
        scope.attempts.clear();
        scope.checks.clear();
        scope.member_list = None;
        // What the pods will ask of the autoscaler is not known.
        scope.demand = None;
        // A volume decides whether a hibernation deletes its machine, and only holds any other deletion up.
        let is_to_sleep =
            scope.cluster().is_some_and(|cluster| cluster.spec.hibernation.hibernated);
        let volumes = scope.contents.take().filter(|_| is_to_sleep).unwrap_or_default().volumes;
        scope.contents =
            Some(Contents { metrics_api: MetricsApi::Other, volumes, ..Contents::default() });
        for cluster in scope.clusters.values_mut() {
            cluster.spec.addons.clear();
            cluster.spec.maintenance.freezes.clear();
            cluster.spec.hibernation.schedule.clear();
            let version = cluster.spec.version.clone();
            cluster.annotations_mut().insert(keys::SKIP_UPGRADE_CHECKS.to_owned(), version);
            cluster
                .status
                .iter_mut()
                .for_each(|status| (status.addons, status.kept_objects) = Default::default());
            cluster.spec.certificates.overlap = "0".into();
            cluster.spec.control_plane.unhealthy_after = "87600h".into();
        }
        match &mut scope.workload {
            Workload::Seen(nodes) => nodes.values_mut().for_each(|node| {
                node.has_pod_range = true;
                node.shape.annotations.remove(keys::DO_NOT_DISRUPT);
            }),
            unseen => *unseen = Workload::Seen(Default::default()),
        }
        for pool in scope.pools.values_mut() {
            pool.spec.paused = false;
            pool.spec.repair.enabled = false;
            pool.spec.rollout.windows.clear();
            pool.spec.rollout.max_surge = Amount::Text("100%".to_owned());
        }
        for machine in scope.machines.values_mut() {
            machine.spec.lifecycle_hooks = None;
            // No time passes here, so no step of a revision would end. They are listed apart.
            machine
                .resolved_spec_mut()
                .into_iter()
                .for_each(|resolved| resolved.revision_step = None);
            machine.annotations_mut().remove(keys::REBOOT);
            if let Some(status) = &mut machine.status {
                status.conditions.set(Condition::new(
                    keys::ADOPTED,
                    true,
                    "",
                    String::new(),
                    self.now,
                ));
            }
        }
        // A new cluster's API server cannot be seen before its control plane is made.
        let unborn = scope
            .cluster()
            .is_some_and(|cluster| !cluster.is_initialized() && !cluster.is_external());
        let mut nodes = unborn.then(|| std::mem::take(&mut scope.workload));
        self.report(namespace);
        for _ in 0..MAX_PASSES {
            let plan = crate::plan(&self.snapshot, &ScopeKey::namespaced(namespace), self.now);
            if plan.writes.is_empty() && plan.tasks.is_empty() {
                match nodes.take() {
                    Some(seen) => self.snapshot.scope(namespace).workload = seen,
                    None => return,
                }
            }
            plan.writes.into_values().for_each(|write| self.write(write));
            plan.tasks.into_iter().for_each(|task| self.perform(namespace, task));
            self.upgrade_in_place(namespace);
            self.join(namespace);
            self.report(namespace);
        }
    }

    /// The global scope's planner would, and it does not run here.
    fn list_cluster_on_sites(&mut self, namespace: &str) {
        let Some(id) = self.snapshot.cluster(namespace).map(Cluster::id) else { return };
        let sites = Arc::make_mut(&mut self.snapshot.sites).values_mut();
        for site in sites.filter(|site| site.capabilities().is_remote) {
            let status = site.status.get_or_insert_default();
            status.account.get_or_insert_default();
            status.infrastructure_owners.insert(id.clone());
        }
    }

    pub fn store(&mut self, mut object: Object) {
        self.made += 1;
        let meta = object.meta_mut();
        meta.uid.get_or_insert_with(|| format!("forecast-{}", self.made));
        meta.creation_timestamp.get_or_insert(Time(self.now));
        let key = object.key();
        let meta = object.meta();
        if meta.deletion_timestamp.is_some() && meta.finalizers.as_ref().is_none_or(Vec::is_empty) {
            self.snapshot.remove(&key);
        } else {
            self.snapshot.insert(object);
        }
    }

    fn write(&mut self, Write { verb, mut object }: Write) {
        if verb == Verb::Delete {
            object.meta_mut().deletion_timestamp = Some(Time(self.now));
        }
        self.store(object);
    }

    fn perform(&mut self, namespace: &str, task: Task) {
        let now = self.now;
        let store = self.snapshot.store.clone();
        let scope = self.snapshot.scopes.get_or_default(namespace.to_owned());
        let inventories = &mut self.snapshot.inventories;
        match task {
            Task::FetchPrograms(version) => {
                let agent = File { sha256: Digest::of("not fetched yet"), size: 0 };
                let revision = Revision { agent, files: [].into(), images: None };
                let release = Release { control_plane: revision.clone(), worker: revision };
                self.snapshot.fetched.insert(version, release);
            }
            Task::CreateCredentials { uid, .. } | Task::ReadKubeconfig { uid, .. } => {
                scope.credentials.insert(uid);
            }
            Task::DeleteCredentials { uid, .. } => drop(scope.credentials.remove(&uid)),
            Task::KeepInfrastructure { site, cluster, wanted } => {
                let host = wanted.load_balancer.as_ref().map(|_| "not-made-yet".to_owned());
                let since = now - facts::HEALTH_CHECKS_TAKE;
                let kept = KeptInfrastructure { infrastructure: wanted, host, since, at: now };
                scope.infrastructure.insert((cluster, site), InfrastructureReading::Kept(kept));
            }
            Task::DeleteInfrastructure { site, cluster }
            | Task::SweepInfrastructure { site, cluster }
            | Task::ReleaseInfrastructure { site, cluster } => {
                scope.infrastructure.insert((cluster, site), InfrastructureReading::Gone);
            }
            Task::InstallAddons(addons) => scope.addons = Some(addons),
            Task::RotateAuthorities { uid, generation, .. } => {
                if let Some(signing) = scope.authorities.get_mut(&uid) {
                    (signing.generation, signing.since) = (generation, now);
                }
            }
            Task::AddKeys { uid, from } => {
                scope.authorities.get_mut(&uid).into_iter().for_each(|own| own.keys = from + 1);
            }
            Task::RewriteSecrets(rewrite) => scope.rewritten_secrets = Some(rewrite),
            Task::PruneIssuers { source, .. } => scope.pruned_issuers = Some(source),
            Task::Keep { uid, source, .. } => scope.kept.insert(uid, (source, now)),
            Task::StageBackup(restore) => {
                let snapshot = File { sha256: Digest::of("not staged yet"), size: 0 };
                let foundation = scope.cluster().and_then(Cluster::foundation);
                let staged =
                    |version| StagedBackup { request: restore.request(), snapshot, version };
                scope.staged = foundation.map(|foundation| staged(foundation.version));
            }
            Task::Safeguard { uid, occasion, .. } => {
                scope.safeguards.insert(occasion, imagined_safeguard(uid, now));
            }
            Task::FindLatestBackup { .. } => {
                let uid = scope.cluster().map(|cluster| cluster.cluster_uid().clone());
                let found = uid.map(|uid| imagined_safeguard(uid, now));
                scope
                    .safeguards
                    .extend(found.map(|it| (Occasion::Deletion { preliminary: true }, it)));
            }
            Task::RestoreVolumes(restore) => scope.restored_volumes = Some(restore.request()),
            Task::RestoreNamespace(restore) => scope.restored_namespace = Some(restore),
            Task::StopInstance { site, instance } => {
                let uid = instance.owner.machine.uid.clone();
                scope.stopped.insert(uid.clone());
                inventories
                    .get_or_default(site)
                    .instances
                    .insert(uid, vec![Instance { power: Power::Stopped, ..instance }]);
            }
            Task::ProtectNamespace(is_protected) => {
                let state = NamespaceState { is_protected, ..self.snapshot.namespace(namespace) };
                self.snapshot.set_namespace(namespace, state);
            }
            Task::ReadMemberList { restore_generation, .. } => {
                scope.member_list = Some(MemberListReading {
                    at: now,
                    restore_generation,
                    member_list: etcd::first_member_list(scope),
                });
            }
            Task::ChangeMembers { mut expected, change, .. } => {
                etcd::change(scope, &mut expected, change);
                scope.member_list = scope
                    .member_list
                    .take()
                    .map(|read| MemberListReading { member_list: expected, ..read });
            }
            Task::AdoptInstance { site, instance } => {
                let tagged = inventories
                    .get_or_default(site)
                    .instances
                    .get_or_default(instance.owner.machine.uid);
                tagged.iter_mut().for_each(|instance| instance.owner.store = store.clone());
            }
            Task::ForgetNode { machine, .. } => {
                if let Workload::Seen(nodes) = &mut scope.workload {
                    nodes.remove(&machine.name);
                }
            }
            Task::CreateInstance { machine, cluster, resolved_spec } => {
                let uid = machine.uid.clone();
                self.made += 1;
                let owner = OwnerTags { store, cluster, machine };
                let power = Power::Running { since: now };
                let instance = Instance {
                    provider_id: uid.as_str().into(),
                    owner,
                    address: Ipv4Addr::from_bits(self.made),
                    created: now,
                    power,
                };
                inventories
                    .get_or_default(resolved_spec.site)
                    .instances
                    .insert(uid, vec![instance]);
            }
            Task::StartInstance { site, instance } => {
                let running =
                    Instance { power: Power::Running { since: instance.created }, ..instance };
                inventories
                    .get_or_default(site)
                    .instances
                    .insert(running.owner.machine.uid.clone(), vec![running]);
            }
            Task::DeleteInstance { site, instance } | Task::ReleaseInstance { site, instance } => {
                let tagged = inventories
                    .get_or_default(site)
                    .instances
                    .get_or_default(instance.owner.machine.uid.clone());
                tagged.retain(|other| *other != instance);
            }
            Task::LookUpInstance { machine, site } => {
                let absence = Absence {
                    since: now,
                    confirmed: now,
                    is_unexpected: false,
                    follows_deletion: true,
                };
                inventories.get_or_default(site).absent.insert(machine.uid, absence);
            }
            Task::ListPods { machine } => {
                scope.pods.insert(machine.uid, PodListing::new(now, Vec::new(), None))
            }
            Task::UpdateNode { node, to, .. } => {
                if let Workload::Seen(nodes) = &mut scope.workload
                    && let Some(node) = nodes.get_mut(&node)
                {
                    node.shape = to;
                    node.attached_volumes = 0;
                }
            }
            Task::ReleaseWithNode { machine } => drop(scope.machines.remove(&machine.name)),
            Task::Evict(pod) | Task::EndPod(pod) => {
                scope.pods.retain(|_, listing| !listing.pods.contains(&pod))
            }
            Task::MarkUnreadable { key, condition } => {
                scope
                    .unreadable
                    .entry(key)
                    .and_modify(|found| found.says = Some(condition.message));
            }
            Task::RebootInstance { .. }
            | Task::TakeOverServer { .. }
            | Task::ReadNode { .. }
            | Task::SweepInstance { .. }
            | Task::Remediation { .. }
            | Task::KeepAddon { .. }
            | Task::SurveyAddon { .. }
            | Task::SurveyUpgrade(_)
            | Task::RemoveAddon { .. }
            | Task::DiscardAddonObject(_)
            | Task::ReadAgentLog { .. }
            | Task::ProvideVolume(_)
            | Task::DeleteVolume(_)
            | Task::PublishAddress { .. }
            | Task::WarnService { .. }
            | Task::SignRequest(_)
            | Task::SetMetricsApi { .. }
            | Task::AssignPodRanges
            | Task::ListCredentials { .. }
            | Task::ListBackups { .. }
            | Task::VerifyBackup { .. }
            | Task::ExpireBackups { .. }
            | Task::EraseBackups { .. }
            | Task::Inherit(_)
            | Task::BackUp { .. } => {}
        }
    }

    /// Every agent has enrolled and is well. A control plane's serves while its member is in etcd.
    fn report(&mut self, namespace: &str) {
        let now = self.now;
        let scope = self.snapshot.scope(namespace);
        let authority = scope.authority().map_or(1, |signing| signing.generation);
        let clients = scope.cluster().and_then(|cluster| cluster.allowed_clients());
        // No time passes here, so a load balancer's health checks have to be over already.
        let is_balanced = !scope.infrastructure.is_empty();
        let health_since = if is_balanced { now - facts::HEALTH_CHECKS_TAKE } else { now };
        for machine in
            scope.machines.values_mut().filter(|machine| machine.spec.provider_id.is_some())
        {
            let (Some(resolved_spec), id) = (machine.resolved_spec(), machine.id()) else {
                continue;
            };
            let is_member = |read: &MemberListReading| {
                read.member_list.members.iter().any(|member| member.name == id.member_name())
            };
            let serves = resolved_spec.etcd_membership.is_none()
                || scope.member_list.as_ref().is_none_or(is_member)
                    && !machine.annotations().contains_key(keys::STANDING_DOWN);
            let health = if serves { Health::Healthy } else { Health::Starting };
            let report = Report {
                health,
                authority,
                clients: clients.clone(),
                protocol_minor: stockman_api::agent::PROTOCOL_MINOR,
                ..Report::default()
            };
            scope
                .agents
                .insert(id.uid.clone(), Heard { at: now, since: now, health_since, report });
            if let Some(resolved) =
                machine.resolved_spec_mut().filter(|resolved| resolved.etcd_membership.is_some())
            {
                resolved.agent_key.get_or_insert(Digest::of(id.uid.as_str()));
            }
        }
    }

    /// No time passes here, so no trial of new programs would end.
    fn upgrade_in_place(&mut self, namespace: &str) {
        let scope = self.snapshot.scope(namespace);
        let target =
            |machine: &Machine| Some((machine.name_any(), facts::in_place_target(scope, machine)?));
        for (name, version) in scope.machines.values().filter_map(target).collect::<Vec<_>>() {
            if let Some(resolved) =
                scope.machines.get_mut(&name).and_then(Machine::resolved_spec_mut)
            {
                resolved.version = Some(version);
            }
        }
    }

    /// Every worker that has an instance gets a Node, and one that is joining turns Ready.
    fn join(&mut self, namespace: &str) {
        let now = self.now;
        let scope = self.snapshot.scope(namespace);
        let Workload::Seen(nodes) = &mut scope.workload else { return };
        for (name, machine) in
            scope.machines.iter().filter(|(_, machine)| machine.node_name().is_none())
        {
            if let Some(id) = machine.spec.provider_id.clone()
                && machine.resolved_spec().is_some_and(|resolved| resolved.role == Role::Worker)
                && !nodes.contains_key(name)
            {
                nodes.insert(name.clone(), ready_node(id, now));
            }
        }
    }
}

fn imagined_safeguard(cluster: ClusterUid, at: Timestamp) -> Safeguard {
    let backup = BackupRef { policy: String::new(), backup: "not taken yet".to_owned() };
    Safeguard { cluster, backup, at, bytes: 0 }
}

fn ready_node(provider_id: ProviderId, now: Timestamp) -> Node {
    Node {
        uid: provider_id.to_string(),
        resource_version: String::new(),
        provider_id: Some(provider_id),
        address: None,
        conditions: Vec::new(),
        attached_volumes: 0,
        has_pod_range: true,
        allocatable: [].into(),
        health: NodeHealth::Ready { since: now, heartbeat: now },
        shape: ManagedNodeFields::default(),
    }
}
