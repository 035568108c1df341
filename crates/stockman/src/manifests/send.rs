//! Writes manifests to the store, after a dry run of all of them.

use std::{collections::BTreeSet, fmt};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::json;
use stockman_api::{Kind, keys, manifest::Document};

use super::collection::{Entry, Manifests};
use crate::terminal::say;

fn api(store: &Client, document: &Document) -> Api<DynamicObject> {
    let core = || ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", document.kind()));
    let resource = document.object.as_ref().map_or_else(core, |object| object.kind().resource());
    match document.namespace().filter(|_| document.is_namespaced()) {
        Some(namespace) => Api::namespaced_with(store.clone(), namespace, &resource),
        None => Api::all_with(store.clone(), &resource),
    }
}

pub async fn stored(store: &Client, document: &Document) -> kube::Result<Option<DynamicObject>> {
    api(store, document).get_opt(document.name()).await
}

async fn apply(store: &Client, document: &Document, dry_run: bool) -> kube::Result<DynamicObject> {
    let params = PatchParams {
        dry_run,
        ..PatchParams::apply(keys::FIELD_MANAGER).force().validation_strict()
    };
    api(store, document).patch(document.name(), &params, &Patch::Apply(&document.value)).await
}

/// What applying one document does.
pub struct Effect {
    pub title: String,
    pub namespace: Option<String>,
    pub verb: Verb,
    /// The object as the store would hold it, unless it is of a core kind.
    pub result: Option<(Kind, DynamicObject)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Created,
    Configured,
    Unchanged,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Created => "created",
            Self::Configured => "configured",
            Self::Unchanged => "unchanged",
        })
    }
}

/// All that a user can change, and nothing that the store or the manager does.
fn user_fields(object: &DynamicObject) -> impl PartialEq + use<> {
    let mut data = object.data.clone();
    data.as_object_mut().map(|fields| fields.remove("status"));
    (data, object.labels().clone(), object.annotations().clone())
}

async fn dry_run(store: &Client, entry: &Entry, missing: &mut BTreeSet<String>) -> Result<Effect> {
    let mut document = entry.document.clone();
    let namespace = entry.document.namespace().filter(|_| document.is_namespaced());
    let before = match namespace {
        Some(namespace) if !exists(store, namespace).await? => {
            missing.insert(namespace.to_owned());
            // A dry run needs a namespace that exists.
            document.set_namespace(keys::SYSTEM_NAMESPACE);
            None
        }
        _ => stored(store, &document).await?,
    };
    let mut after = apply(store, &document, true).await?;
    after.metadata.namespace = namespace.map(str::to_owned);
    let verb = match before {
        None => Verb::Created,
        Some(before) if user_fields(&before) == user_fields(&after) => Verb::Unchanged,
        Some(_) => Verb::Configured,
    };
    let result = document.object.as_ref().map(|object| (object.kind(), after));
    Ok(Effect { title: document.title(), namespace: namespace.map(str::to_owned), verb, result })
}

async fn exists(store: &Client, namespace: &str) -> Result<bool> {
    stockman_api::validation::dns_label("metadata.namespace", namespace, 63)?;
    Ok(Api::<Namespace>::all(store.clone()).get_opt(namespace).await?.is_some())
}

impl Manifests {
    /// A dry run: each document's effect, and the namespaces that are missing.
    pub async fn dry_run(&self, store: &Client) -> Result<(Vec<Effect>, BTreeSet<String>)> {
        self.refuse_exports(store).await?;
        let mut effects = Vec::new();
        let mut missing = BTreeSet::new();
        for entry in &self.entries {
            effects.push(dry_run(store, entry, &mut missing).await.with_context(|| entry.place())?);
        }
        Ok((effects, missing))
    }

    pub async fn send(&self, store: &Client) -> Result<()> {
        let (effects, missing) = self.dry_run(store).await?;
        for name in missing {
            let namespace =
                json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
            let namespaces = Api::<Namespace>::all(store.clone());
            namespaces
                .patch(&name, &PatchParams::apply(keys::FIELD_MANAGER), &Patch::Apply(namespace))
                .await?;
        }
        // Clusters go last: once one exists, `up` takes its manifest as applied in full.
        let mut entries: Vec<(&Entry, Effect)> = self.entries.iter().zip(effects).collect();
        entries.sort_by_key(|(entry, _)| match entry.document.kind() {
            "Site" | "Namespace" => 0,
            "Cluster" => 2,
            _ => 1,
        });
        for (entry, effect) in entries {
            apply(store, &entry.document, false).await.with_context(|| entry.place())?;
            say!("{} {}", effect.title, effect.verb)?;
        }
        Ok(())
    }
}
