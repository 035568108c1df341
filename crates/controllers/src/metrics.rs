//! Prometheus metrics: counts of what the manager does, and the fleet as its snapshot has it.

use std::{collections::BTreeMap, time::Duration};

use kube::ResourceExt;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use stockman_api::{BackupPolicy, Condition, Conditions, Fault, Kind, keys, validation};
use stockman_planner::{Scope, Snapshot, Verb};

use crate::reconcile::Written;

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    writes: Family<Labels, Counter>,
    tasks: Family<Labels, Counter>,
    passes: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        let passes = Histogram::new(exponential_buckets(0.001, 4.0, 7));
        Self { writes: Family::default(), tasks: Family::default(), passes }
    }

    pub fn wrote(&self, verb: Verb, written: Written) {
        let labels = vec![("verb", format!("{verb:?}")), ("result", format!("{written:?}"))];
        self.writes.get_or_create(&labels).inc();
    }

    pub fn attempted(&self, step: &str, worked: bool) {
        let result = if worked { "Done" } else { "Failed" };
        self.tasks.get_or_create(&vec![("step", step.into()), ("result", result.into())]).inc();
    }

    pub fn planned(&self, cost: Duration) {
        self.passes.observe(cost.as_secs_f64());
    }
}

/// Each with its help.
const GAUGES: [(&str, &str); 21] = [
    ("stockman_leader", "1 on the manager that acts"),
    ("stockman_ready", "1 while the object's Ready condition holds"),
    ("stockman_needs_attention", "1 while the object is broken, and not just changing"),
    ("stockman_machines", "Machines, by pool and phase"),
    ("stockman_pool_machines", "A pool's desired, ready and updated machines"),
    ("stockman_cost", "The prices of a cluster's running machines, added up, with its tenant"),
    ("stockman_hibernated", "1 while a cluster sleeps, or is going to sleep"),
    (
        "stockman_template_clusters",
        "A template's clusters, by wave and by how far they are with its change",
    ),
    ("stockman_etcd_members", "A cluster's etcd voters, by health"),
    (
        "stockman_outdated_machines",
        "A cluster's machines that do not run this manager's agent and programs",
    ),
    (
        "stockman_revision_rejected",
        "1 while a cluster or the store is rolled back because new programs failed",
    ),
    ("stockman_unreadable_objects", "Stored objects that the manager cannot read"),
    ("stockman_backup_timestamp_seconds", "When the latest backup was taken"),
    (
        "stockman_backup_verified_timestamp_seconds",
        "When the newest backup that has been verified was taken",
    ),
    ("stockman_backups_verified", "1 while a policy's backups have all been verified in time"),
    ("stockman_deleted_clusters", "Deleted clusters that can be brought back"),
    ("stockman_held", "1 while a restore keeps this manager from acting"),
    ("stockman_runtime_tasks", "Tasks that are alive in the manager"),
    ("process_resident_memory_bytes", "Resident memory"),
    ("process_open_fds", "Open file descriptors"),
    ("process_max_fds", "The most that it may open"),
];

/// Made afresh for each scrape, so that nothing which is gone leaves a series behind.
#[derive(Default)]
struct Gauges(BTreeMap<&'static str, Family<Labels, Gauge>>);

impl Gauges {
    fn add(&mut self, name: &'static str, labels: &[(&'static str, &str)], by: impl TryInto<i64>) {
        let labels = labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect();
        self.0.entry(name).or_default().get_or_create(&labels).inc_by(by.try_into().unwrap_or(0));
    }

    fn object(&mut self, kind: Kind, object: &impl ResourceExt, conditions: Option<&Conditions>) {
        let kind = kind.to_string();
        let name = object.name_any();
        let namespace = object.namespace().unwrap_or_default();
        let labels = [("kind", &*kind), ("namespace", &namespace), ("name", &name)];
        let ready = conditions.and_then(|conditions| conditions.get(Condition::READY));
        self.add("stockman_ready", &labels, ready.is_some_and(Condition::holds));
        self.add("stockman_needs_attention", &labels, ready.is_some_and(Condition::is_a_fault));
    }

    fn scope(&mut self, namespace: &str, scope: &Scope) {
        let place = ("namespace", namespace);
        self.add("stockman_unreadable_objects", &[], scope.unreadable.len());
        if let Some(rollout) =
            scope.cluster().and_then(|cluster| cluster.status.as_ref()?.revision.as_ref())
        {
            self.add("stockman_outdated_machines", &[place], rollout.outdated);
            self.add("stockman_revision_rejected", &[place], rollout.rejected.is_some());
        }
        if let Some(cluster) = scope.cluster() {
            self.add("stockman_hibernated", &[place], cluster.is_hibernating());
            if let Some(cost) = cluster.status.as_ref().and_then(|status| status.cost) {
                self.add(
                    "stockman_cost",
                    &[place, ("tenant", cluster.tenant_name().unwrap_or_default())],
                    cost,
                );
            }
        }
        for cluster in scope.clusters.values() {
            self.object(
                Kind::Cluster,
                cluster,
                cluster.status.as_ref().map(|status| &status.conditions),
            );
        }
        for (name, pool) in &scope.pools {
            self.object(
                Kind::NodePool,
                pool,
                pool.status.as_ref().map(|status| &status.conditions),
            );
            let Some(status) = &pool.status else { continue };
            let counts = [status.desired_replicas, status.ready_replicas, status.updated_replicas];
            for (state, count) in ["desired", "ready", "updated"].into_iter().zip(counts) {
                self.add(
                    "stockman_pool_machines",
                    &[place, ("pool", name), ("state", state)],
                    count,
                );
            }
        }
        for machine in scope.machines.values() {
            let pool = machine.labels().get(keys::POOL_LABEL).map_or("", String::as_str);
            let phase = machine.phase().map_or("Pending".to_owned(), |phase| format!("{phase:?}"));
            self.add("stockman_machines", &[place, ("pool", pool), ("phase", &phase)], 1);
        }
        for member in scope.member_list.iter().flat_map(|read| &read.member_list.members) {
            for (health, is) in [("true", true), ("false", false)] {
                let counts = !member.learner && member.healthy == is;
                self.add("stockman_etcd_members", &[place, ("healthy", health)], counts);
            }
        }
    }

    fn fleet(&mut self, snapshot: &Snapshot) {
        self.add("stockman_leader", &[], 1);
        self.add("stockman_held", &[], snapshot.hold().is_some());
        let store = [("namespace", keys::SYSTEM_NAMESPACE)];
        self.add("stockman_revision_rejected", &store, snapshot.store_rejection.is_some());
        self.add("stockman_unreadable_objects", &[], snapshot.global.unreadable.len());
        snapshot.scopes.iter().for_each(|(namespace, scope)| self.scope(namespace, scope));
        for site in snapshot.sites.values() {
            self.object(Kind::Site, site, site.status.as_ref().map(|status| &status.conditions));
        }
        for (name, template) in &snapshot.templates {
            let status = template.status.as_ref();
            self.object(Kind::ClusterTemplate, template, status.map(|status| &status.conditions));
            for (wave, number) in status.iter().flat_map(|status| &status.waves).zip(1_u32..) {
                let counts = [
                    ("all", wave.clusters),
                    ("updating", wave.updating),
                    ("updated", wave.updated),
                    ("failing", wave.failing),
                ];
                for (state, count) in counts {
                    self.add(
                        "stockman_template_clusters",
                        &[("template", name), ("wave", &number.to_string()), ("state", state)],
                        count,
                    );
                }
            }
        }
        let restorable = snapshot.deleted.values().filter(|record| record.is_restorable());
        self.add("stockman_deleted_clusters", &[], restorable.count());
        for (name, policy) in &snapshot.policies {
            let status = policy.status.as_ref();
            self.object(Kind::BackupPolicy, policy, status.map(|status| &status.conditions));
            for (folder, latest) in status.iter().flat_map(|status| &status.latest) {
                let labels = [("policy", name.as_str()), ("folder", folder)];
                self.add("stockman_backup_timestamp_seconds", &labels, latest.at.0.as_second());
            }
            for (folder, found) in status.iter().flat_map(|status| &status.verified) {
                let Some(backup) = found.passed() else { continue };
                let labels = [("policy", name.as_str()), ("folder", folder)];
                self.add(
                    "stockman_backup_verified_timestamp_seconds",
                    &labels,
                    backup.taken.as_second(),
                );
            }
            let is_scheduled = validation::backup_policy(policy)
                .is_ok_and(|times| times.every.and(times.verify_every).is_some());
            if is_scheduled {
                let holds =
                    status.is_some_and(|status| status.conditions.holds(BackupPolicy::VERIFIED));
                self.add("stockman_backups_verified", &[("policy", name)], holds);
            }
        }
    }

    fn process(&mut self) -> procfs::ProcResult<()> {
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        self.add("stockman_runtime_tasks", &[], tasks);
        let process = procfs::process::Process::myself()?;
        self.add(
            "process_resident_memory_bytes",
            &[],
            process.statm()?.resident * procfs::page_size(),
        );
        self.add("process_open_fds", &[], process.fd_count()?);
        if let procfs::process::LimitValue::Value(most) =
            process.limits()?.max_open_files.soft_limit
        {
            self.add("process_max_fds", &[], most);
        }
        Ok(())
    }
}

impl Metrics {
    /// In the OpenMetrics text format.
    pub fn encode(&self, snapshot: &Snapshot) -> Result<String, Fault> {
        let mut registry = Registry::default();
        let mut gauges = Gauges::default();
        registry.register(
            "stockman_store_writes",
            "Planned writes to the store",
            self.writes.clone(),
        );
        registry.register("stockman_tasks", "Steps outside the store", self.tasks.clone());
        registry.register(
            "stockman_pass_seconds",
            "The time of a planning pass",
            self.passes.clone(),
        );
        let panics: Counter = Counter::default();
        panics.inc_by(stockman_tasks::panics());
        registry.register("stockman_panics", "Panics, each of which is in the log", panics);
        gauges.fleet(snapshot);
        gauges.process().map_err(Fault::transient)?;
        for (name, help) in GAUGES {
            registry.register(name, help, gauges.0.remove(name).unwrap_or_default());
        }
        let mut text = String::new();
        text::encode(&mut text, &registry).map_err(Fault::transient)?;
        Ok(text)
    }
}
