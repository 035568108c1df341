//! Writes to the store. Each is conditional on the version that the planner saw.

use kube::{
    Api, Client, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams,
        Preconditions,
    },
};
use serde_json::json;
use stockman_api::{Fault, Kind, Object, keys};
use stockman_planner::{Verb, Write};

use crate::{fault, observe::objects};

/// Apart from the command line's, so that `apply` never takes over the controllers' fields.
pub const FIELD_MANAGER: &str = "stockman-manager";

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

async fn request(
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

pub async fn send(store: &Client, write: &Write) -> Result<Option<Object>, Fault> {
    match request(store, write).await {
        Ok(reply) => reply
            .map(|raw| objects::parse(write.object.kind(), raw))
            .transpose()
            .map_err(Fault::transient),
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
        Err(error) => Err(fault(error)),
    }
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
