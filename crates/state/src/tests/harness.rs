//! A state, and the events that the tests feed it.

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::Value;
use stockman_api::ScopeKey;
use stockman_fixtures::objects::{identity, object};
use stockman_planner::Snapshot;

use crate::state::State;

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn namespace(name: &str) -> ScopeKey {
    ScopeKey::namespaced(name)
}

pub fn state_with(objects: &[Value]) -> State {
    let state = State::new(Snapshot::new(identity(1), "home".into(), at(0)));
    for value in objects {
        see(&state, value, 1);
    }
    state
}

pub fn see(state: &State, value: &Value, version: u64) {
    let mut object = object(value);
    object.meta_mut().resource_version = Some(version.to_string());
    state.saw(&object.key(), version, || Ok(object));
}

pub fn see_gone(state: &State, value: &Value, version: u64) {
    state.saw_gone(&object(value).key(), Some(version));
}

/// Returns the scopes whose loops `change` wakes, and those whose agents it wakes.
pub fn woken_by(state: &State, change: impl FnOnce()) -> [Vec<String>; 2] {
    let mut waiting = Vec::new();
    let snapshot = state.snapshot();
    let namespaces = snapshot.scopes.keys().map(|name| namespace(name));
    for scope in std::iter::once(ScopeKey::Global).chain(namespaces) {
        let changes = state.changes(&scope).unwrap();
        let name = scope.namespace().unwrap_or("global").to_owned();
        changes.until_worth_planning().now_or_never();
        waiting.push((name, changes.subscribe_agent("bystander"), changes));
    }
    change();
    let mut woken = [Vec::new(), Vec::new()];
    for (name, agent, changes) in waiting {
        if changes.until_worth_planning().now_or_never().is_some() {
            woken[0].push(name.clone());
        }
        if agent.has_changed() {
            woken[1].push(name);
        }
    }
    woken
}
