//! A state, and the events that the tests feed it.

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::Value;
use stockman_fixtures::objects::{identity, object};
use stockman_planner::Snapshot;

use crate::state::State;

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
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

/// Returns the namespaces whose loops `change` wakes, and those whose agents it wakes.
pub fn woken_by(state: &State, change: impl FnOnce()) -> [Vec<String>; 2] {
    let mut waiting = Vec::new();
    for namespace in state.snapshot().scopes.keys() {
        let changes = state.changes(namespace).unwrap();
        changes.until_worth_planning().now_or_never();
        waiting.push((namespace.clone(), changes.subscribe_agent("bystander"), changes));
    }
    change();
    let mut woken = [Vec::new(), Vec::new()];
    for (namespace, agent, changes) in waiting {
        if changes.until_worth_planning().now_or_never().is_some() {
            woken[0].push(namespace.clone());
        }
        if agent.has_changed() {
            woken[1].push(namespace);
        }
    }
    woken
}
