//! Writes to the store. Each is conditional on the version that the planner saw.

use std::sync::Arc;

use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::json;
use stockman_api::{Kind, Object};
use stockman_planner::{Verb, Write};

use crate::{Fleet, describe, observe::objects};

/// Apart from the command line's, so that `apply` never takes over the controllers' fields.
const FIELD_MANAGER: &str = "stockman-manager";

#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    Done,
    /// The object changed first, and the watch is about to say how.
    Overtaken,
    Failed,
}

/// An empty `namespace` means all of them.
pub fn store_api(store: &Client, kind: Kind, namespace: &str) -> Api<DynamicObject> {
    if namespace.is_empty() || !kind.is_namespaced() {
        Api::all_with(store.clone(), &kind.resource())
    } else {
        Api::namespaced_with(store.clone(), namespace, &kind.resource())
    }
}

/// Answers 409 when the name is taken.
///
/// For five seconds after a CRD is installed, the API server holds each POST for two. An apply is
/// not held, and one with a version that no object can have succeeds only as a creation.
pub async fn create(store: &Client, object: &Object) -> kube::Result<DynamicObject> {
    let key = object.key();
    let mut body = json!(object);
    body["metadata"]["resourceVersion"] = json!("1");
    let api = store_api(store, key.kind, &key.namespace);
    api.patch(&key.name, &PatchParams::apply(FIELD_MANAGER), &Patch::Apply(body)).await
}

async fn send(
    store: &Client,
    Write { verb, object }: &Write,
) -> kube::Result<Option<DynamicObject>> {
    let key = object.key();
    let api = store_api(store, key.kind, &key.namespace);
    let post =
        PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
    let body = || serde_json::from_value(json!(object)).map_err(kube::Error::SerdeError);
    match verb {
        Verb::Create => create(store, object).await.map(Some),
        Verb::Update => api.replace(&key.name, &post, &body()?).await.map(Some),
        Verb::UpdateStatus => api.replace_status(&key.name, &post, &body()?).await.map(Some),
        Verb::Delete => {
            let (uid, resource_version) =
                (object.meta().uid.clone(), object.meta().resource_version.clone());
            let params =
                DeleteParams::background().preconditions(Preconditions { uid, resource_version });
            Ok(api.delete(&key.name, &params).await?.left())
        }
    }
}

pub async fn write(fleet: &Arc<Fleet>, write: Write) -> Written {
    let key = write.object.key();
    let sent = tokio::time::timeout(super::REQUEST_LIMIT, send(&fleet.store, &write)).await;
    let cause = match sent {
        Ok(Ok(reply)) => {
            if matches!(write.verb, Verb::Create | Verb::Delete) {
                tracing::info!("{}: {:?} {key}", key.namespace, write.verb);
            }
            // An unchanged version means that the object is gone, or that nothing was to change.
            let changed = |reply: &DynamicObject| {
                reply.metadata.resource_version != write.object.meta().resource_version
            };
            let Some(reply) = reply.filter(changed) else { return Written::Overtaken };
            objects::written(fleet, key.kind, reply);
            return Written::Done;
        }
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {
            return Written::Overtaken;
        }
        Ok(Err(error)) => describe(&error),
        Err(_) => "the request timed out".to_owned(),
    };
    tracing::warn!("{}: {:?} {key}: {cause}", key.namespace, write.verb);
    Written::Failed
}
