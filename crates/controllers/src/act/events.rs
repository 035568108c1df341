//! Writes what the manager has done to the store, as Events.
//!
//! They are for people, so no step waits for one, and one that cannot be written is dropped.

use std::{
    collections::{BTreeMap, btree_map},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use stockman_api::{Fault, Kind, ObjectKey, ScopeKey};
use stockman_planner::Snapshot;
use stockman_state::Event;
use stockman_store::{
    events::{Entry, Journal, OF_THE_FLEET},
    request_fault,
};

use super::limits::limited;
use crate::context::Context;

/// With this pause after each, Events cost the store at most 20 writes a second.
const BETWEEN_WRITES: Duration = Duration::from_millis(50);
/// A busy cluster's events make way for the others' after this many.
const IN_ONE_TURN: usize = 5;
/// How Kubernetes refuses a write that another has overtaken. The next try mends that, so it is no news.
const OVERTAKEN: &str = "the object has been modified";

pub async fn follow(context: Arc<Context>) {
    let mut journals = BTreeMap::new();
    loop {
        let taken = context.events.take(IN_ONE_TURN).await;
        let entries: Vec<_> = {
            let fleet = context.state.snapshot();
            journals
                .retain(|name: &String, _| name == OF_THE_FLEET || fleet.scopes.contains_key(name));
            taken.into_iter().filter_map(|(scope, event)| entry(&fleet, &scope, event)).collect()
        };
        for entry in entries {
            if let Err(fault) = limited(write(&context, &mut journals, entry)).await {
                tracing::debug!("cannot write an Event: {fault}");
            }
            tokio::time::sleep(BETWEEN_WRITES).await;
        }
    }
}

async fn write(
    context: &Context,
    journals: &mut BTreeMap<String, Journal>,
    entry: Entry,
) -> Result<(), Fault> {
    context.settings.leadership.check()?;
    let namespace = entry.about.namespace.clone().unwrap_or(OF_THE_FLEET.to_owned());
    let journal = match journals.entry(namespace) {
        btree_map::Entry::Occupied(known) => known.into_mut(),
        btree_map::Entry::Vacant(place) => {
            let opened = Journal::open(&context.store, place.key()).await;
            place.insert(opened.map_err(request_fault)?)
        }
    };
    journal.write(&context.store, entry).await.map_err(request_fault)
}

/// A step on anything that is not in the store, such as a pod, is told of its Cluster.
fn entry(fleet: &Snapshot, scope: &ScopeKey, event: Event) -> Option<Entry> {
    let Event { at, object, step, fault } = event;
    if fault.as_ref().is_some_and(|fault| fault.contains(OVERTAKEN)) {
        return None;
    }
    let (word, rest) = object.split_once('/').unwrap_or_default();
    let (name, detail) = rest.split_once(' ').unwrap_or((rest, ""));
    let (kind, name, detail) = match Kind::ALL.iter().find(|kind| kind.to_string() == word) {
        Some(kind) => (*kind, name.to_owned(), detail),
        None => {
            let detail = if object == "cluster" { "" } else { &object };
            (Kind::Cluster, fleet.cluster(scope.namespace()?)?.name_any(), detail)
        }
    };
    let key = ObjectKey { kind, scope: scope.clone(), name };
    let what = format!("{} {detail}", in_words(&step));
    let message = match &fault {
        Some(fault) => format!("{}: {fault}", what.trim_end()),
        None => what.trim_end().to_owned(),
    };
    let resource = kind.resource();
    let about = ObjectReference {
        api_version: Some(resource.api_version),
        kind: Some(resource.kind),
        namespace: scope.namespace().map(str::to_owned),
        uid: fleet.get(&key).and_then(|object| object.meta().uid.clone()),
        name: Some(key.name),
        ..ObjectReference::default()
    };
    Some(Entry { about, reason: step, message, is_failure: fault.is_some(), at })
}

/// Turns `CreateInstance` into `Create instance`.
fn in_words(step: &str) -> String {
    let mut words = String::new();
    for letter in step.chars() {
        if letter.is_ascii_uppercase() && !words.is_empty() {
            words.extend([' ', letter.to_ascii_lowercase()]);
        } else {
            words.push(letter);
        }
    }
    words
}
