//! A simulated API server: versions, finalizers, garbage collection and a log for watches.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use stockman_api::{
    Cluster, ClusterTemplate, DeletedCluster, Kind, Machine, MachineId, MachineUid, NodePool,
    Object, ObjectKey, ScopeKey,
};
use stockman_planner::{Verb, Write};

#[derive(Default)]
pub struct Store {
    pub objects: BTreeMap<ObjectKey, Object>,
    /// Of its latest write.
    pub version: u64,
    /// The clusters of a fleet are parts of one store, and count together.
    pub versions: Rc<Cell<u64>>,
    /// What no watch has delivered yet. `None` is a deletion.
    pub log: VecDeque<(ObjectKey, u64, Option<Object>)>,
}

/// Takes the status from one object and all else from the other. True when their specs differ.
fn splice(object: &mut Object, other: &Object, keep_own_status: bool) -> bool {
    // Like the real store, this one holds a Cluster's spec as it was written.
    if let (Object::Cluster(object), Object::Cluster(other)) = (&mut *object, other) {
        let has_changed = !keep_own_status && object.written_spec() != other.written_spec();
        let (whole, status) = if keep_own_status { (other, &*object) } else { (&*object, other) };
        **object = whole.with_status(status.status.clone()).unwrap();
        return has_changed;
    }
    macro_rules! each {
        ($($kind:ident),*) => {
            match (object, other) {
                $((Object::$kind(object), Object::$kind(other)) => {
                    if keep_own_status {
                        object.metadata.clone_from(&other.metadata);
                        object.spec.clone_from(&other.spec);
                    } else {
                        object.status.clone_from(&other.status);
                    }
                    object.spec != other.spec
                })*
                _ => false,
            }
        };
    }
    each!(
        Site,
        ClusterTemplate,
        NodePool,
        ControlPlaneMachineSet,
        MachineSet,
        Machine,
        MachineHealthCheck,
        MachineAutoscaler,
        ResourceClass,
        BackupPolicy,
        DeletedCluster
    )
}

impl Store {
    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.objects
            .values()
            .filter_map(|object| if let Object::Machine(m) = object { Some(&**m) } else { None })
    }

    /// As [`Store::machine`], without a search.
    pub fn machine_of(&self, id: &MachineId) -> Option<&Machine> {
        let key = ObjectKey {
            kind: Kind::Machine,
            scope: ScopeKey::namespaced(&id.namespace),
            name: id.name.clone(),
        };
        let Object::Machine(machine) = self.objects.get(&key)? else { return None };
        (*machine.machine_uid() == id.uid).then_some(machine)
    }

    pub fn machine(&self, uid: &MachineUid) -> Option<&Machine> {
        self.machines().find(|machine| machine.machine_uid() == uid)
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        self.objects
            .values()
            .find_map(|object| if let Object::Cluster(c) = object { Some(&**c) } else { None })
    }

    pub fn deleted_cluster(&self) -> Option<&DeletedCluster> {
        self.objects.values().find_map(|object| match object {
            Object::DeletedCluster(record) => Some(&**record),
            _ => None,
        })
    }

    pub fn template(&self) -> Option<&ClusterTemplate> {
        self.objects.values().find_map(|object| match object {
            Object::ClusterTemplate(template) => Some(&**template),
            _ => None,
        })
    }

    pub fn pool(&self) -> Option<&NodePool> {
        self.objects
            .values()
            .find_map(|object| if let Object::NodePool(p) = object { Some(&**p) } else { None })
    }

    pub fn accepts(&self, write: &Write) -> bool {
        let stored =
            self.objects.get(&write.object.key()).map(|stored| &stored.meta().resource_version);
        if write.verb == Verb::Create {
            stored.is_none()
        } else {
            stored == Some(&write.object.meta().resource_version)
        }
    }

    /// `None` when the write's condition fails.
    pub fn write(&mut self, write: &Write, now: Timestamp) -> Option<Object> {
        if !self.accepts(write) {
            return None;
        }
        let (key, mut object) = (write.object.key(), write.object.clone());
        let now = Time(Timestamp::from_second(now.as_second()).ok()?);
        match (write.verb, self.objects.get(&key)) {
            (Verb::Update, Some(stored)) => {
                if splice(&mut object, stored, false) {
                    object.meta_mut().generation =
                        stored.meta().generation.map(|generation| generation + 1);
                }
            }
            (Verb::UpdateStatus, Some(stored)) => _ = splice(&mut object, stored, true),
            (Verb::Delete, Some(stored)) => {
                object = stored.clone();
                object.meta_mut().deletion_timestamp.get_or_insert(now);
            }
            _ => {
                if let Object::Cluster(cluster) = &mut object {
                    **cluster = cluster.with_status(None).unwrap();
                }
                let meta = object.meta_mut();
                (meta.uid, meta.generation) =
                    (Some(format!("uid-{}", self.versions.get())), Some(1));
                meta.creation_timestamp = Some(now);
            }
        }
        if self.objects.get(&key) == Some(&object) {
            return Some(object);
        }
        self.version = self.versions.get() + 1;
        self.versions.set(self.version);
        object.meta_mut().resource_version = Some(self.version.to_string());
        let meta = object.meta();
        if meta.deletion_timestamp.is_some() && meta.finalizers.as_ref().is_none_or(Vec::is_empty) {
            self.objects.remove(&key);
            self.log.push_back((key, self.version, None));
        } else {
            self.log.push_back((key.clone(), self.version, Some(object.clone())));
            self.objects.insert(key, object.clone());
        }
        Some(object)
    }

    pub fn collect_garbage(&mut self, now: Timestamp) {
        let uids: BTreeSet<_> =
            self.objects.values().map(|object| object.meta().uid.as_ref()).collect();
        let is_garbage = |object: &&Object| {
            let meta = object.meta();
            meta.deletion_timestamp.is_none()
                && meta
                    .owner_references
                    .iter()
                    .flatten()
                    .any(|owner| !uids.contains(&Some(&owner.uid)))
        };
        for object in self.objects.values().filter(is_garbage).cloned().collect::<Vec<_>>() {
            self.write(&Write { verb: Verb::Delete, object }, now);
        }
    }
}
