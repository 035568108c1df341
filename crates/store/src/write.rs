//! Writes to the store. Each is conditional on the version that the planner saw.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams,
        Preconditions,
    },
    core::{DynamicResourceScope, Request},
};
use serde_json::{Value, json};
use stockman_api::{Condition, Fault, FaultKind, Kind, Object, ObjectKey, keys};
use stockman_planner::{Verb, Write};

use crate::{
    error::{ignore_not_found, request_fault},
    raw::{FIELD_MANAGER, Raw},
};

/// With no `namespace`, it reaches the objects of all of them.
pub fn store_api(store: &Client, kind: Kind, namespace: Option<&str>) -> Api<DynamicObject> {
    api_of(store, kind, namespace)
}

/// The same, for objects that are read as [`Raw`] or as their metadata.
pub fn api_of<K>(store: &Client, kind: Kind, namespace: Option<&str>) -> Api<K>
where
    K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
{
    match namespace.filter(|_| kind.is_namespaced()) {
        Some(namespace) => Api::namespaced_with(store.clone(), namespace, &kind.resource()),
        None => Api::all_with(store.clone(), &kind.resource()),
    }
}

/// For five seconds after a CRD is installed, the API server holds each POST for two.
const POSTS_ARE_HELD: Duration = Duration::from_secs(6);

/// An apply is never held, and one with a version that no object can have succeeds only as a creation.
fn as_creation(object: &Object) -> Patch<Value> {
    let mut body = json!(object);
    body["metadata"]["resourceVersion"] = json!("1");
    Patch::Apply(body)
}

/// Answers 409 when the name is taken.
pub async fn create(store: &Client, object: &Object) -> kube::Result<DynamicObject> {
    let key = object.key();
    let api = store_api(store, key.kind, key.scope.namespace());
    api.patch(&key.name, &PatchParams::apply(FIELD_MANAGER), &as_creation(object)).await
}

async fn request(
    store: &Client,
    opened: Instant,
    Write { verb, object }: &Write,
) -> kube::Result<Option<Raw>> {
    let key = object.key();
    let namespace = key.scope.namespace().filter(|_| key.kind.is_namespaced());
    let at = Request::new(Raw::url_path(&key.kind.resource(), namespace));
    let post =
        PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
    let body = || serde_json::to_vec(object).map_err(kube::Error::SerdeError);
    let request = match verb {
        // A POST costs the API server less.
        Verb::Create if opened.elapsed() > POSTS_ARE_HELD => at.create(&post, body()?),
        Verb::Create => {
            at.patch(&key.name, &PatchParams::apply(FIELD_MANAGER), &as_creation(object))
        }
        Verb::Update => at.replace(&key.name, &post, body()?),
        Verb::UpdateStatus => at.replace_subresource("status", &key.name, &post, body()?),
        Verb::Delete => {
            let (uid, resource_version) =
                (object.meta().uid.clone(), object.meta().resource_version.clone());
            let params =
                DeleteParams::background().preconditions(Preconditions { uid, resource_version });
            at.delete(&key.name, &params)
        }
    };
    let reply: Raw = store.request(request.map_err(kube::Error::BuildRequest)?).await?;
    // For what is gone at once, the reply is a Status.
    Ok(reply.meta().name.is_some().then_some(reply))
}

/// Returns the object as stored, or `None` if it had changed or is gone. `opened` is when the
/// store's definitions were installed.
pub async fn send(store: &Client, opened: Instant, write: &Write) -> Result<Option<Object>, Fault> {
    match request(store, opened, write).await {
        Ok(Some(reply)) => reply.parse(write.object.kind()).map(Some).map_err(Fault::transient),
        Ok(None) => {
            let mut ended = write.object.clone();
            ended.meta_mut().deletion_timestamp = Some(Time(Timestamp::now()));
            Ok(Some(ended))
        }
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
        Err(kube::Error::Api(status)) if matches!(status.code, 429 | 503 | 504) => {
            Err(Fault::new(FaultKind::Throttled, status.message))
        }
        Err(error) => Err(request_fault(error)),
    }
}

/// For an object that cannot be read. Its other conditions would say what may no longer be so.
pub async fn set_condition(
    store: &Client,
    key: &ObjectKey,
    condition: Condition,
) -> Result<(), Fault> {
    let stalled = condition.restated(Condition::STALLED, true, condition.last_transition_time.0);
    // With an earlier generation in it, the status would pass for one that is still to come.
    let status = json!({ "observedGeneration": null, "conditions": [condition, stalled] });
    let status = Patch::Merge(json!({ "status": status }));
    let api = store_api(store, key.kind, key.scope.namespace());
    ignore_not_found(api.patch_status(&key.name, &PatchParams::default(), &status).await)
        .map_err(request_fault)
}

/// Applies one of the product's own manifests, which may hold any kind.
pub async fn apply(client: &Client, object: &DynamicObject, overwrite: bool) -> kube::Result<()> {
    let types = object.types.clone().unwrap_or_default();
    let (group, version) = types.api_version.split_once('/').unwrap_or(("", &types.api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &types.kind));
    let api: Api<DynamicObject> = match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    if overwrite || api.get_opt(&object.name_any()).await?.is_none() {
        api.patch(
            &object.name_any(),
            &PatchParams::apply(keys::FIELD_MANAGER).force(),
            &Patch::Apply(object),
        )
        .await?;
    }
    Ok(())
}
