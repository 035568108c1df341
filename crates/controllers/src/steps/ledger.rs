//! Keeps the snapshot true to what has been seen, in whatever order that arrives.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use stockman_api::{
    Fault, Instance, Kind, MachineId, Object, ObjectKey, StoreIdentity,
    agent::{Health, Report},
};
use stockman_planner::{
    Absence, Attempt, ByUid, Failure, GLOBAL, Heard, Inventory, Plan, Scope, Snapshot, Subject,
    Unreadable, Workload,
};

/// Longer than any back-off, so only failures that nothing asks about any more are dropped.
const FORGET_FAILURES: SignedDuration = SignedDuration::from_mins(2);

pub struct Ledger {
    pub snapshot: Snapshot,
    /// The resource version that each kind's watch has reached.
    watched: BTreeMap<Kind, u64>,
    /// The resource version of each object that is held.
    held: BTreeMap<ObjectKey, u64>,
}

impl Ledger {
    pub fn new(store: StoreIdentity, home: String, now: Timestamp) -> Self {
        let snapshot = Snapshot {
            store,
            store_is_embedded: false,
            paused: false,
            home,
            started: now,
            releases: Vec::new(),
            fetched: [].into(),
            programs: [].into(),
            store_rejection: None,
            sites: [].into(),
            policies: [].into(),
            tenants: [].into(),
            backups: [].into(),
            inventories: [].into(),
            scopes: [(GLOBAL.to_owned(), Scope::default())].into(),
        };
        Self { snapshot, watched: BTreeMap::new(), held: BTreeMap::new() }
    }

    pub fn scope(&mut self, namespace: &str) -> &mut Scope {
        self.snapshot.scope(namespace)
    }

    pub fn keys(&self, kind: Kind) -> impl Iterator<Item = &ObjectKey> {
        self.held.keys().filter(move |key| key.kind == kind)
    }

    pub fn is_news(&self, key: &ObjectKey, version: u64) -> bool {
        self.held.get(key).is_none_or(|held| *held < version)
    }

    /// A watch's event. True when it was news.
    pub fn saw(
        &mut self,
        key: &ObjectKey,
        version: u64,
        object: Result<Object, Unreadable>,
    ) -> bool {
        self.advance(key.kind, version);
        let is_news = self.is_news(key, version);
        if is_news {
            self.held.insert(key.clone(), version);
            match object {
                Ok(object) => self.snapshot.insert(object),
                // What it said before is no guide to what it says now.
                Err(found) => {
                    self.snapshot.remove(key);
                    self.scope(&key.namespace).unreadable.insert(key.clone(), found);
                }
            }
        }
        is_news
    }

    /// `version` is `None` for an object that a fresh listing lacks.
    pub fn saw_gone(&mut self, key: &ObjectKey, version: Option<u64>) {
        self.advance(key.kind, version.unwrap_or(0));
        if self.held.get(key).is_some_and(|held| version.is_none_or(|version| *held <= version)) {
            self.held.remove(key);
            self.snapshot.remove(key);
        }
    }

    /// The watch has reached that version.
    pub fn advance(&mut self, kind: Kind, version: u64) {
        let watched = self.watched.entry(kind).or_default();
        *watched = version.max(*watched);
    }

    /// Takes in the reply to a write, unless the watch has got there first. So no pass works from
    /// a cache that is older than the last pass's writes.
    pub fn wrote(&mut self, object: Object) {
        let version = object.meta().resource_version.as_ref().and_then(|text| text.parse().ok());
        let (key, version) = (object.key(), version.unwrap_or_default());
        let known = self.watched.get(&key.kind).max(self.held.get(&key)).copied();
        // The write that ends an object leaves its version as it was.
        let has_ended =
            object.meta().deletion_timestamp.is_some() && self.held.get(&key) == Some(&version);
        if has_ended || known < Some(version) {
            self.held.insert(key, version);
            self.snapshot.insert(object);
        }
    }

    /// Returns the namespaces for which anything changed.
    pub fn listed(
        &mut self,
        site: &str,
        listing: Result<Vec<Instance>, Fault>,
    ) -> BTreeSet<String> {
        let (snapshot, mut changed) = (&mut self.snapshot, BTreeSet::new());
        if !snapshot.sites.contains_key(site) {
            return changed;
        }
        let overall = |own: &Inventory| (own.error.clone(), own.has_later_epoch);
        let before = snapshot.inventories.get(site).map(overall);
        let inventory = snapshot.inventories.entry(site.to_owned()).or_default();
        inventory.error = listing.as_ref().err().map(ToString::to_string);
        if let Ok(listed) = listing {
            inventory.has_later_epoch = has_later_epoch(&listed, &snapshot.store);
            let mut instances: ByUid<Vec<Instance>> = ByUid::new();
            for instance in listed {
                let uid = instance.owner.machine.uid.clone();
                inventory.absent.remove(&uid);
                instances.entry(uid).or_insert_with(|| Vec::with_capacity(1)).push(instance);
            }
            let (old, new) = (&inventory.instances, &instances);
            for (one, other) in [(old, new), (new, old)].into_iter().filter(|_| old != new) {
                let differing = one.iter().filter(|(uid, own)| other.get(*uid) != Some(own));
                let owners = differing.flat_map(|(_, own)| own).map(|own| &own.owner.machine);
                changed.extend(owners.map(|machine| machine.namespace.clone()));
                changed.insert(GLOBAL.to_owned());
            }
            inventory.instances = instances;
        }
        if before != Some(overall(inventory)) {
            return snapshot.scopes.keys().cloned().collect();
        }
        changed.retain(|namespace| snapshot.scopes.contains_key(namespace));
        changed
    }

    /// The only way in which an instance comes to count as absent.
    pub fn looked_up(
        &mut self,
        site: &str,
        machine: &MachineId,
        found: Vec<Instance>,
        now: Timestamp,
    ) {
        let snapshot = &mut self.snapshot;
        let stored = snapshot
            .scopes
            .get(&machine.namespace)
            .and_then(|scope| scope.machines.get(&machine.name));
        let stored = stored.filter(|stored| stored.id() == *machine);
        let Some(inventory) = snapshot.inventories.get_mut(site) else { return };
        let is_absent = found.iter().all(|instance| instance.owner.store.id != snapshot.store.id);
        if let Some(stored) = stored.filter(|_| is_absent) {
            let before = inventory.absent.get(&machine.uid);
            let absence = Absence {
                since: before.map_or(now, |before| before.since.min(now)),
                confirmed: now,
                is_unexpected: stored.spec.provider_id.is_some()
                    && stored.metadata.deletion_timestamp.is_none(),
                follows_deletion: before.is_some_and(|before| before.follows_deletion),
            };
            inventory.absent.insert(machine.uid.clone(), absence);
        } else {
            inventory.absent.remove(&machine.uid);
        }
        inventory.has_later_epoch |= has_later_epoch(&found, &snapshot.store);
        if found.is_empty() {
            inventory.instances.remove(&machine.uid);
        } else {
            inventory.instances.insert(machine.uid.clone(), found);
        }
    }

    /// The provider has confirmed the deletion of an instance of that Machine.
    pub fn deleted(&mut self, site: &str, machine: &MachineId) {
        let inventory = self.snapshot.inventories.get_mut(site);
        if let Some(absence) = inventory.and_then(|found| found.absent.get_mut(&machine.uid)) {
            absence.follows_deletion = true;
        }
    }

    /// True unless it says what it has been saying.
    pub fn heard(&mut self, machine: &MachineId, report: Report, now: Timestamp) -> bool {
        let (report, agents) = (report.bounded(), &mut self.scope(&machine.namespace).agents);
        let unbroken = agents.get(&machine.uid).filter(|heard| heard.is_recent(now));
        let since = unbroken.map_or(now, |heard| heard.since);
        let is_news = unbroken.is_none_or(|heard| heard.report != report);
        // Silence ends a run of health, and not a run of failure.
        let is_healthy = report.health == Health::Healthy;
        let last = if is_healthy { unbroken } else { agents.get(&machine.uid) };
        let same = last.filter(|last| {
            last.is_healthy() == is_healthy && last.report.revision == report.revision
        });
        let health_since = same.map_or(now, |last| last.health_since.min(now));
        agents.insert(machine.uid.clone(), Heard { at: now, since, health_since, report });
        is_news
    }

    pub fn observed(&mut self, namespace: &str, workload: Workload, now: Timestamp) {
        let scope = self.scope(namespace);
        if !matches!(scope.workload, Workload::Seen(_)) {
            scope.seen_since = now;
        }
        scope.workload = workload;
    }

    /// Marks a plan's tasks as running. Nothing may change the snapshot between planning and this.
    pub fn begin(&mut self, namespace: &str, plan: &Plan, now: Timestamp) {
        let scope = self.scope(namespace);
        if let Some(standing) = &plan.revisions {
            scope.revisions = standing.clone();
        }
        if !scope.discarded.is_empty() {
            let status = scope.cluster().and_then(|cluster| cluster.status.as_ref());
            let listed = status.map(|status| status.kept_objects.clone()).unwrap_or_default();
            scope.discarded.retain(|object| listed.contains(object));
        }
        let attempts = &mut scope.attempts;
        for task in &plan.tasks {
            let before =
                attempts.remove(&task.subject()).filter(|before| before.step == task.step());
            let failure = before.and_then(|before| before.failure);
            attempts.insert(task.subject(), Attempt { step: task.step(), running: true, failure });
        }
        let recent = |failure: &Failure| now.duration_since(failure.at).abs() < FORGET_FAILURES;
        attempts
            .retain(|_, attempt| attempt.running || attempt.failure.as_ref().is_some_and(recent));
    }

    /// True unless the task failed just as it did the last time.
    pub fn finish(
        &mut self,
        namespace: &str,
        subject: Subject,
        result: &Result<(), Fault>,
        now: Timestamp,
    ) -> bool {
        let attempts = &mut self.scope(namespace).attempts;
        let (Some(before), Err(fault)) = (attempts.remove(&subject), result) else { return true };
        let count = before.failure.as_ref().map_or(1, |failure| failure.count.saturating_add(1));
        let failure = Some(Failure { fault: fault.clone(), at: now, count });
        attempts.insert(subject, Attempt { step: before.step, running: false, failure });
        before.failure.is_none_or(|failure| failure.fault != *fault)
    }
}

fn has_later_epoch(instances: &[Instance], store: &StoreIdentity) -> bool {
    instances.iter().any(|instance| instance.owner.store.succeeds(store))
}
