//! Stockman's own kinds, from watches and from the replies to its own writes.
//!
//! Taking in those replies means that no pass ever works from a cache older than the last pass's
//! writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::{
    Api, ResourceExt,
    api::DynamicObject,
    runtime::watcher::{Config, Event},
};
use serde_json::json;
use stockman_api::{Kind, Object, ObjectKey};
use tokio::sync::oneshot;

use crate::{Fleet, fleet::State};

/// Resource versions, which order what the two sources say.
#[derive(Default)]
pub struct Marks {
    /// How far each kind's watch has got.
    watched: BTreeMap<Kind, u64>,
    held: BTreeMap<ObjectKey, u64>,
}

fn identify(kind: Kind, raw: &DynamicObject) -> (ObjectKey, u64) {
    let key =
        ObjectKey { kind, namespace: raw.namespace().unwrap_or_default(), name: raw.name_any() };
    (key, raw.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default())
}

pub fn follow(fleet: Arc<Fleet>, kind: Kind) -> oneshot::Receiver<()> {
    let api = Api::<DynamicObject>::all_with(fleet.store.clone(), &kind.resource());
    // While listing: the objects that were held before, and that the list has not shown yet.
    let mut unlisted = BTreeSet::new();
    super::watch(api, Config::default(), move |event| {
        let (raw, exists) = match event {
            Event::Init => {
                unlisted = fleet
                    .state()
                    .marks
                    .held
                    .keys()
                    .filter(|key| key.kind == kind)
                    .cloned()
                    .collect();
                return;
            }
            Event::InitDone => {
                for key in std::mem::take(&mut unlisted) {
                    remove(&mut fleet.state(), &key);
                    announce(&fleet, &key);
                }
                return;
            }
            Event::InitApply(raw) | Event::Apply(raw) => (raw, true),
            Event::Delete(raw) => (raw, false),
        };
        let (key, version) = identify(kind, &raw);
        unlisted.remove(&key);
        let mut state = fleet.state();
        let watched = state.marks.watched.entry(kind).or_default();
        *watched = version.max(*watched);
        match state.marks.held.get(&key) {
            Some(held) if *held > version || (*held == version && exists) => return,
            _ if exists => insert(&mut state, &key, version, raw),
            _ => remove(&mut state, &key),
        }
        drop(state);
        announce(&fleet, &key);
    })
}

/// Takes in the reply to a write, unless the watch has got there first.
pub fn written(fleet: &Arc<Fleet>, kind: Kind, raw: DynamicObject) {
    let (key, version) = identify(kind, &raw);
    let mut state = fleet.state();
    let known = [state.marks.watched.get(&kind), state.marks.held.get(&key)];
    if known.into_iter().flatten().all(|known| *known < version) {
        insert(&mut state, &key, version, raw);
        drop(state);
        announce(fleet, &key);
    }
}

fn announce(fleet: &Arc<Fleet>, key: &ObjectKey) {
    match key.kind {
        Kind::Site => {
            fleet.sites_changed.notify_one();
            fleet.wake_all();
        }
        Kind::Cluster | Kind::Machine => {
            fleet.assignments.send_replace(());
            fleet.wake(&key.namespace);
        }
        _ => fleet.wake(&key.namespace),
    }
}

fn insert(state: &mut State, key: &ObjectKey, version: u64, mut raw: DynamicObject) {
    state.marks.held.insert(key.clone(), version);
    raw.metadata.managed_fields = None;
    let name = key.name.clone();
    let scope = state.scope(&key.namespace);
    scope.unreadable.remove(key);
    match key.kind.parse(&json!(raw)) {
        Ok(Object::Site(site)) => drop(state.snapshot.sites.insert(name, *site)),
        Ok(Object::Cluster(cluster)) => drop(scope.clusters.insert(name, *cluster)),
        Ok(Object::NodePool(pool)) => drop(scope.pools.insert(name, *pool)),
        Ok(Object::ControlPlaneMachineSet(set)) => drop(scope.control_planes.insert(name, *set)),
        Ok(Object::MachineSet(set)) => drop(scope.sets.insert(name, *set)),
        Ok(Object::Machine(machine)) => drop(scope.machines.insert(name, *machine)),
        Err(error) => {
            tracing::error!(
                "cannot read {key}, so nothing in namespace {:?} will change: {error}",
                key.namespace
            );
            scope.unreadable.insert(key.clone());
        }
    }
}

fn remove(state: &mut State, key: &ObjectKey) {
    state.marks.held.remove(key);
    let scope = state.scope(&key.namespace);
    scope.unreadable.remove(key);
    match key.kind {
        Kind::Site => {
            state.snapshot.sites.remove(&key.name);
            state.snapshot.inventories.remove(&key.name);
        }
        Kind::Cluster => drop(scope.clusters.remove(&key.name)),
        Kind::NodePool => drop(scope.pools.remove(&key.name)),
        Kind::ControlPlaneMachineSet => drop(scope.control_planes.remove(&key.name)),
        Kind::MachineSet => drop(scope.sets.remove(&key.name)),
        Kind::Machine => {
            let Some(uid) = scope.machines.remove(&key.name).and_then(|machine| machine.uid())
            else {
                return;
            };
            scope.agents.remove(&uid);
            scope.pods.remove(&uid);
            for inventory in state.snapshot.inventories.values_mut() {
                inventory.absent.remove(&uid);
            }
        }
    }
}
