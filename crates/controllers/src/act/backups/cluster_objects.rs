//! Reads, removes and makes again the objects inside a cluster, whatever their kind.

use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
    },
};
use serde_json::{Value, json};
use stockman_store::ignore_not_found;

const PAGE_SIZE: u32 = 500;

/// A kind, and the client of the cluster that has it.
#[derive(Clone)]
pub struct Objects {
    pub client: Client,
    pub resource: ApiResource,
}

pub fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

pub fn has_controller(object: &Value) -> bool {
    let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.any(|owner| owner["controller"] == true)
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Removes those keys of the object at `pointer`, if there is one.
pub fn strip(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// The object as its author would send it, with no identity, owner or status.
pub fn as_new(object: &Value) -> Value {
    let mut new = object.clone();
    strip(&mut new, "", &["status"]);
    if let Some(metadata) = new["metadata"].as_object_mut() {
        metadata.retain(|key, _| {
            ["name", "namespace", "labels", "annotations", "finalizers"].contains(&&**key)
        });
    }
    new
}

/// Returns the pod that is to take the place of one which no controller would make again.
pub fn rescheduled(pod: &Value) -> Option<Value> {
    let has_ended = ["Succeeded", "Failed"].iter().any(|phase| pod["status"]["phase"] == *phase);
    if has_controller(pod) || has_ended || is_deleting(pod) {
        return None;
    }
    let mut new = as_new(pod);
    strip(&mut new, "/spec", &["nodeName", "ephemeralContainers"]);
    Some(new)
}

/// A claim that has yet to be bound: to that volume, or with `None` to a new one.
pub fn unbound_claim(claim: &Value, volume: Option<&str>) -> Value {
    let mut new = as_new(claim);
    let of_binding = [
        "pv.kubernetes.io/bind-completed",
        "pv.kubernetes.io/bound-by-controller",
        "volume.kubernetes.io/selected-node",
        "volume.kubernetes.io/storage-provisioner",
        "volume.beta.kubernetes.io/storage-provisioner",
    ];
    strip(&mut new, "/metadata/annotations", &of_binding);
    new["spec"]["volumeName"] = json!(volume);
    new
}

/// Kubernetes puts a new token into it, for the ServiceAccount that has that name then.
pub fn empty_token(secret: &Value) -> Value {
    let mut new = as_new(secret);
    strip(&mut new, "", &["data", "immutable"]);
    strip(&mut new, "/metadata/annotations", &["kubernetes.io/service-account.uid"]);
    new
}

pub fn is_token(secret: &Value) -> bool {
    secret["type"] == "kubernetes.io/service-account-token"
}

impl Objects {
    /// For a kind whose plural is regular. `version` is an object's `apiVersion`.
    pub fn of(client: &Client, version: &str, kind: &str) -> Self {
        let (group, version) = version.split_once('/').unwrap_or(("", version));
        Self {
            client: client.clone(),
            resource: ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)),
        }
    }

    /// An empty `namespace` stands for all of them, or for none.
    pub fn api(&self, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(self.client.clone(), &self.resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, &self.resource),
        }
    }

    fn value(&self, object: DynamicObject) -> Value {
        let mut value = json!(object);
        (value["apiVersion"], value["kind"]) =
            (json!(self.resource.api_version), json!(self.resource.kind));
        value
    }

    /// A kind that the cluster lacks has no objects.
    pub async fn list(&self, namespace: &str, fields: &str) -> kube::Result<Vec<Value>> {
        let (mut all, mut params) =
            (Vec::new(), ListParams::default().limit(PAGE_SIZE).fields(fields));
        loop {
            let page = match self.api(namespace).list(&params).await {
                Err(kube::Error::Api(status)) if status.code == 404 => return Ok(all),
                other => other?,
            };
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            all.extend(page.items.into_iter().map(|object| self.value(object)));
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn get(&self, namespace: &str, name: &str) -> kube::Result<Option<Value>> {
        Ok(self.api(namespace).get_opt(name).await?.map(|object| self.value(object)))
    }

    pub async fn create(&self, object: &Value) -> kube::Result<Value> {
        let body = serde_json::from_value(object.clone()).map_err(kube::Error::SerdeError)?;
        Ok(self
            .value(self.api(text(object, "namespace")).create(&Default::default(), &body).await?))
    }

    pub async fn replace(&self, object: &Value) -> kube::Result<Value> {
        let body = serde_json::from_value(object.clone()).map_err(kube::Error::SerdeError)?;
        let api = self.api(text(object, "namespace"));
        Ok(self.value(api.replace(text(object, "name"), &Default::default(), &body).await?))
    }

    pub async fn merge(&self, object: &Value, patch: Value) -> kube::Result<()> {
        let api = self.api(text(object, "namespace"));
        ignore_not_found(
            api.patch(text(object, "name"), &PatchParams::default(), &Patch::Merge(patch)).await,
        )
    }

    pub async fn delete(&self, object: &Value) -> kube::Result<()> {
        let api = self.api(text(object, "namespace"));
        ignore_not_found(api.delete(text(object, "name"), &DeleteParams::background()).await)
    }

    /// Only for a scratch API server, where nothing runs that a finalizer could wait for.
    pub async fn erase(&self, object: &Value) -> kube::Result<()> {
        if !object["metadata"]["finalizers"].is_null() {
            self.merge(object, json!({ "metadata": { "finalizers": null } })).await?;
        }
        let (api, at_once) =
            (self.api(text(object, "namespace")), DeleteParams::background().grace_period(0));
        ignore_not_found(api.delete(text(object, "name"), &at_once).await)
    }
}
