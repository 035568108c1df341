//! The fields that only a server sets.

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Condition, Digest};

use crate::model::{Stamp, Standing, Stored};

pub fn state(standing: Standing) -> &'static str {
    match standing {
        Standing::Pending | Standing::Creating => "PROVISIONING",
        Standing::Active => "RUNNING",
        Standing::Updating => "RECONCILING",
        Standing::Degraded => "DEGRADED",
        Standing::Deleting => "STOPPING",
        Standing::Failed => "ERROR",
    }
}

pub fn etag(uid: &str, stamp: Stamp) -> String {
    format!("{:.24}", Digest::of(format!("{uid}/{}", stamp.version)).to_string())
}

pub fn etag_of(object: &impl Stored) -> String {
    etag(&object.uid().unwrap_or_default(), object.stamp())
}

pub fn stamped(mut shown: Value, name: &str, uid: &str, stamp: Stamp, standing: Standing) -> Value {
    shown["name"] = json!(name);
    shown["uid"] = json!(uid);
    shown["etag"] = json!(etag(uid, stamp));
    shown["createTime"] = json!(stamp.created);
    shown["updateTime"] = json!(stamp.modified);
    stamp.deleted.into_iter().for_each(|at| shown["deleteTime"] = json!(at));
    shown["state"] = json!(state(standing));
    shown["reconciling"] = json!(![Standing::Active, Standing::Failed].contains(&standing));
    shown
}

pub fn complete(shown: Value, name: &str, object: &impl Stored) -> Value {
    let standing = object.standing();
    let mut view =
        stamped(shown, name, &object.uid().unwrap_or_default(), object.stamp(), standing);
    let condition = |ready: &Condition| {
        json!({
            "type": ready.type_,
            "state": if ready.holds() { "STATE_TRUE" } else { "STATE_FALSE" },
            "reason": ready.reason,
            "message": ready.message,
            "lastTransitionTime": ready.last_transition_time,
        })
    };
    view["status"] = json!({ "conditions": Vec::from_iter(object.ready().map(condition)) });
    if let Some(ready) = object.ready().filter(|_| standing == Standing::Failed) {
        view["status"]["errorMessage"] = json!(ready.message);
    }
    view
}
