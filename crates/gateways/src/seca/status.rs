//! States and conditions.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::model::{Standing, Stored};

pub fn of(object: &impl Stored, standing: Standing) -> Value {
    let state = match standing {
        Standing::Pending => "pending",
        Standing::Creating => "creating",
        Standing::Active => "active",
        Standing::Updating | Standing::Degraded => "updating",
        Standing::Deleting => "deleting",
        Standing::Failed => "error",
    };
    let stamp = object.stamp();
    let since = object.ready().map_or(stamp.modified, |ready| ready.last_transition_time.0);
    let mut status = plain(state, stamp.deleted.unwrap_or(since));
    if let Some(ready) = object.ready() {
        let condition = &mut status["conditions"][0];
        (condition["reason"], condition["message"]) = (json!(ready.reason), json!(ready.message));
    }
    status
}

pub fn plain(state: &str, since: Timestamp) -> Value {
    json!({ "state": state, "conditions": [{ "type": "Ready", "state": state, "lastTransitionAt": since }] })
}

/// Adds a condition that leaves the resource's state as it is.
pub fn note(status: &mut Value, reason: &str, message: &str) {
    let mut condition = status["conditions"][0].clone();
    condition["type"] = json!(reason);
    (condition["reason"], condition["message"]) = (json!(reason), json!(message));
    status["conditions"].as_array_mut().into_iter().for_each(|all| all.push(condition.clone()));
}
