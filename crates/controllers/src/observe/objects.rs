//! Stockman's own kinds, from watches.

use std::{collections::BTreeSet, sync::Arc};

use kube::{
    Api, ResourceExt,
    api::DynamicObject,
    runtime::watcher::{Config, Event},
};
use serde_json::json;
use stockman_api::{FieldError, Kind, Object, ObjectKey};
use tokio::sync::oneshot;

use crate::Fleet;

pub fn parse(kind: Kind, mut raw: DynamicObject) -> Result<Object, FieldError> {
    raw.metadata.managed_fields = None;
    kind.parse(&json!(raw))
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
    super::watch(api, Config::default(), move |event| match event {
        Event::Init => unlisted = fleet.state().keys(kind).cloned().collect(),
        Event::InitDone => {
            for key in std::mem::take(&mut unlisted) {
                fleet.state().saw_gone(&key, None);
                announce(&fleet, &key);
            }
        }
        Event::InitApply(raw) | Event::Apply(raw) => {
            let (key, version) = identify(kind, &raw);
            unlisted.remove(&key);
            let object = parse(kind, raw).inspect_err(|error| {
                tracing::error!(
                    "cannot read {key}, so nothing in namespace {:?} will change: {error}",
                    key.namespace
                );
            });
            // No agent's assignment rests on a simulated machine, and there may be thousands.
            let is_simulated = matches!(&object, Ok(Object::Machine(own)) if own.admission().is_some_and(|a| a.simulated));
            fleet.state().saw(&key, version, object.ok());
            if is_simulated { fleet.wake(&key.namespace) } else { announce(&fleet, &key) }
        }
        Event::Delete(raw) => {
            let (key, version) = identify(kind, &raw);
            fleet.state().saw_gone(&key, Some(version));
            announce(&fleet, &key);
        }
    })
}

fn announce(fleet: &Arc<Fleet>, key: &ObjectKey) {
    match key.kind {
        Kind::Site => {
            fleet.sites_changed.send_replace(());
            fleet.assignments.send_replace(());
            fleet.wake_all();
        }
        Kind::Cluster | Kind::NodePool | Kind::Machine | Kind::ResourceClass => {
            fleet.assignments.send_replace(());
            fleet.wake(&key.namespace);
        }
        _ => fleet.wake(&key.namespace),
    }
}
