//! The fields that only a server sets.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::Value;
use stockman_api::{Cluster, Digest};

use super::messages::{Resource, ResourceCondition, ResourceState, ResourceStatus};
use crate::model::{Stamp, Standing, Stored};

pub fn state(standing: Standing) -> ResourceState {
    match standing {
        Standing::Pending | Standing::Creating => ResourceState::Provisioning,
        Standing::Active => ResourceState::Running,
        Standing::Updating => ResourceState::Reconciling,
        Standing::Degraded => ResourceState::Degraded,
        Standing::Deleting => ResourceState::Stopping,
        Standing::Failed => ResourceState::Error,
    }
}

pub fn etag(uid: &str, stamp: Stamp) -> String {
    format!("{:.24}", Digest::of(format!("{uid}/{}", stamp.version)).to_string())
}

pub fn etag_of(object: &impl Stored) -> String {
    etag(&object.uid().unwrap_or_default(), object.stamp())
}

pub fn stamped(
    settings: Value,
    name: &str,
    uid: &str,
    stamp: Stamp,
    standing: Standing,
) -> Resource {
    Resource {
        settings,
        name: name.to_owned(),
        uid: uid.to_owned(),
        etag: etag(uid, stamp),
        create_time: stamp.created,
        update_time: stamp.modified,
        delete_time: stamp.deleted,
        state: state(standing),
        reconciling: !matches!(standing, Standing::Active | Standing::Failed),
        status: None,
        local_name: None,
        endpoint: None,
        admin_cluster_name: None,
        fleet: None,
    }
}

pub fn complete(settings: Value, name: &str, object: &impl Stored) -> Resource {
    let standing = object.standing();
    let mut status = ResourceStatus::default();
    if let Some(ready) = object.ready() {
        status.conditions.push(ResourceCondition {
            type_: ready.type_.clone(),
            state: if ready.holds() { "STATE_TRUE" } else { "STATE_FALSE" },
            reason: ready.reason.clone(),
            message: ready.message.clone(),
            last_transition_time: ready.last_transition_time.clone(),
        });
        status.error_message = (standing == Standing::Failed).then(|| ready.message.clone());
    }
    let uid = object.uid().unwrap_or_default();
    Resource { status: Some(status), ..stamped(settings, name, &uid, object.stamp(), standing) }
}

/// Adds a false condition, about settings that the resource holds and that do not act.
pub fn add_notice(resource: &mut Resource, type_: &str, reason: &str, message: String) {
    resource.status.get_or_insert_default().conditions.push(ResourceCondition {
        type_: type_.to_owned(),
        state: "STATE_FALSE",
        reason: reason.to_owned(),
        message,
        last_transition_time: Time(resource.create_time),
    });
}

pub fn endpoint(cluster: &Cluster) -> Option<String> {
    cluster.endpoint().map(|endpoint| format!("{}:{}", endpoint.host, endpoint.port))
}
