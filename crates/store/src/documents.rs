//! Users' documents in the store: what applying one would do, applying it, and finding it again.

use std::fmt;

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, Patch,
        PatchParams, Preconditions,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::{
    Kind, ObjectKey, ScopeKey,
    diff::{self, FieldChange},
    keys,
    manifest::Document,
};
use stockman_planner::prune::{Title, applied_from};

use crate::error::ignore_not_found;

/// A Namespace is never pruned, since all that others have put in it would go too.
const PRUNED_CORE_KINDS: [&str; 2] = ["Secret", "ConfigMap"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verb {
    Created,
    Configured,
    Unchanged,
    Deleted,
    /// It exists, and whoever asks may not learn whether their values are the stored ones.
    Unknown,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Even "unchanged" tells a Secret's value to someone who guesses.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Sight {
    Full,
    NoSecrets,
}

/// What applying one document, or pruning one object, does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    #[serde(flatten)]
    pub title: Title,
    pub change: Verb,
    pub fields: Vec<FieldChange>,
    /// The stored object that this was worked out from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<StoredVersion>,
}

/// It changes with a user's edit, and not with the status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredVersion {
    pub uid: String,
    pub edition: String,
}

impl StoredVersion {
    fn of(object: &ObjectMeta) -> Self {
        let generation = object.generation.map(|number| number.to_string());
        Self {
            uid: object.uid.clone().unwrap_or_default(),
            edition: generation.or(object.resource_version.clone()).unwrap_or_default(),
        }
    }
}

impl Effect {
    pub fn deletion(title: Title, stored: &ObjectMeta) -> Self {
        let before = Some(StoredVersion::of(stored));
        Self { title, change: Verb::Deleted, fields: Vec::new(), before }
    }

    /// Returns `None` for a core kind.
    pub fn key(&self) -> Option<ObjectKey> {
        let (word, name) = self.title.object.split_once('/')?;
        let kind = *Kind::ALL.iter().find(|kind| kind.to_string() == word)?;
        let scope = self.title.namespace.as_deref().map_or(ScopeKey::Global, ScopeKey::namespaced);
        Some(ObjectKey { kind, scope, name: name.to_owned() })
    }
}

pub struct DryRun {
    pub effect: Effect,
    /// The object as the store would hold it.
    pub result: DynamicObject,
    pub lacks_namespace: bool,
}

pub fn title(document: &Document) -> Title {
    let namespace = document.namespace().filter(|_| document.is_namespaced());
    Title { object: document.title(), namespace: namespace.map(str::to_owned) }
}

fn core(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind))
}

fn api_in(store: &Client, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(store.clone(), namespace, resource),
        None => Api::all_with(store.clone(), resource),
    }
}

fn api(store: &Client, document: &Document) -> Api<DynamicObject> {
    let own = document.object.as_ref().map(|object| object.kind().resource());
    api_in(
        store,
        &own.unwrap_or_else(|| core(document.kind())),
        title(document).namespace.as_deref(),
    )
}

pub async fn stored(store: &Client, document: &Document) -> kube::Result<Option<DynamicObject>> {
    api(store, document).get_opt(document.name()).await
}

async fn patch(store: &Client, document: &Document, dry_run: bool) -> kube::Result<DynamicObject> {
    let params = PatchParams::apply(keys::FIELD_MANAGER).force().validation_strict();
    let params = PatchParams { dry_run, ..params };
    api(store, document).patch(document.name(), &params, &Patch::Apply(&document.value)).await
}

pub async fn apply(store: &Client, document: &Document) -> kube::Result<()> {
    patch(store, document, false).await.map(drop)
}

/// Returns false, and changes nothing, if somebody has edited the object since `planned` was worked out.
pub async fn apply_as_planned(
    store: &Client,
    document: &Document,
    planned: &Effect,
) -> kube::Result<bool> {
    let mut document = document.clone();
    loop {
        let present = stored(store, &document).await?.map(|object| object.metadata);
        if present.as_ref().map(StoredVersion::of) != planned.before {
            return Ok(false);
        }
        // With a version that no object can have, it succeeds only as a creation.
        let version = present.and_then(|own| own.resource_version).unwrap_or("1".to_owned());
        document.value["metadata"]["resourceVersion"] = version.into();
        match apply(store, &document).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            applied => return applied.map(|()| true),
        }
    }
}

/// All that a user can change, and nothing that the store, the manager or `apply` itself does.
fn user_fields(object: &Value) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.retain(|name, _| !["apiVersion", "kind", "metadata", "status"].contains(&name.as_str()));
    let mut fields = Value::Object(fields);
    for map in ["labels", "annotations"] {
        let entries = object["metadata"][map].as_object().into_iter().flatten();
        for (key, value) in entries.filter(|(key, _)| *key != keys::APPLIED_FROM) {
            fields["metadata"][map][key] = value.clone();
        }
    }
    fields
}

/// The document's name and namespace must have been checked, since they become part of a URL.
pub async fn dry_run(store: &Client, document: &Document, sight: Sight) -> kube::Result<DryRun> {
    let (title, mut tried) = (title(document), document.clone());
    let lacks_namespace = match &title.namespace {
        Some(name) => Api::<Namespace>::all(store.clone()).get_opt(name).await?.is_none(),
        None => false,
    };
    let before = if lacks_namespace { None } else { stored(store, document).await? };
    let is_secret = document.kind() == "Secret";
    let is_closed = |stored: &DynamicObject| {
        is_secret || document.kind() == "ConfigMap" && applied_from(&stored.metadata).is_none()
    };
    let is_unknown = sight == Sight::NoSecrets && before.as_ref().is_some_and(is_closed);
    if lacks_namespace {
        // A dry run needs a namespace that exists.
        tried.set_namespace(keys::SYSTEM_NAMESPACE);
    }
    if is_unknown || lacks_namespace && document.object.is_none() {
        // Under a name that nothing has, neither the result nor a refusal tells what is stored.
        tried.value["metadata"]["name"] = uuid::Uuid::new_v4().to_string().into();
    }
    let mut result = patch(store, &tried, true).await?;
    result.metadata.namespace.clone_from(&title.namespace);
    let (change, mut fields) = match &before {
        _ if is_unknown => (Verb::Unknown, Vec::new()),
        // The defaults would bury what the user has written.
        None => (Verb::Created, diff::between("", &json!({}), &user_fields(&document.value))),
        Some(old) => {
            match diff::between("", &user_fields(&json!(old)), &user_fields(&json!(result))) {
                fields if fields.is_empty() => (Verb::Unchanged, fields),
                fields => (Verb::Configured, fields),
            }
        }
    };
    if is_secret {
        // kubectl keeps a copy of the values in an annotation.
        fields = fields.into_iter().map(FieldChange::hide).collect();
    }
    let before = before.map(|object| StoredVersion::of(&object.metadata));
    Ok(DryRun { effect: Effect { title, change, fields, before }, result, lacks_namespace })
}

fn pruned_kinds() -> impl Iterator<Item = ApiResource> {
    let own = Kind::ALL.iter().filter(|kind| !kind.is_record()).map(|kind| kind.resource());
    own.chain(PRUNED_CORE_KINDS.map(core))
}

/// Every object that `apply` has written from a file.
pub async fn applied(store: &Client) -> kube::Result<Vec<(Title, ObjectMeta)>> {
    let mut found = Vec::new();
    for resource in pruned_kinds() {
        let mut params = ListParams::default().limit(500);
        loop {
            let page = api_in(store, &resource, None).list_metadata(&params).await?;
            for object in page.items.into_iter().filter(|own| applied_from(&own.metadata).is_some())
            {
                let name = format!("{}/{}", resource.kind.to_lowercase(), object.name_any());
                found
                    .push((Title { object: name, namespace: object.namespace() }, object.metadata));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
    }
    Ok(found)
}

/// Deletes the very object that was planned, and no later one of its name.
pub async fn delete(store: &Client, planned: &Effect, dry_run: bool) -> kube::Result<()> {
    let (word, name) = planned.title.object.split_once('/').unwrap_or_default();
    let Some(resource) = pruned_kinds().find(|own| own.kind.to_lowercase() == word) else {
        return Ok(());
    };
    let uid = planned.before.as_ref().map(|before| before.uid.clone());
    let params =
        DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
    let api = api_in(store, &resource, planned.title.namespace.as_deref());
    ignore_not_found(api.delete(name, &DeleteParams { dry_run, ..params }).await)
}
