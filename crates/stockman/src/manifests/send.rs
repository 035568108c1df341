//! Writes manifests to the store, after a dry run of all of them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::json;
use stockman_api::{keys, manifest::Document};

use super::{Entry, Manifests};
use crate::say;

fn api(store: &Client, document: &Document) -> Api<DynamicObject> {
    let core = || ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", document.kind()));
    let resource = document.object.as_ref().map_or_else(core, |object| object.kind().resource());
    match document.namespace().filter(|_| document.is_namespaced()) {
        Some(namespace) => Api::namespaced_with(store.clone(), namespace, &resource),
        None => Api::all_with(store.clone(), &resource),
    }
}

async fn apply(store: &Client, document: &Document, dry_run: bool) -> kube::Result<DynamicObject> {
    let params = PatchParams {
        dry_run,
        ..PatchParams::apply(keys::FIELD_MANAGER).force().validation_strict()
    };
    api(store, document).patch(document.name(), &params, &Patch::Apply(&document.value)).await
}

impl Manifests {
    pub async fn send(&self, store: &Client) -> Result<()> {
        let namespaces = Api::<Namespace>::all(store.clone());
        let mut missing = BTreeSet::new();
        for entry in &self.0 {
            let mut document = entry.document.clone();
            if let Some(namespace) = entry.document.namespace().filter(|_| document.is_namespaced())
                && namespaces.get_opt(namespace).await.with_context(|| entry.place())?.is_none()
            {
                stockman_api::validation::dns_label("metadata.namespace", namespace, 63)
                    .with_context(|| entry.place())?;
                missing.insert(namespace);
                // A dry run needs a namespace that exists.
                document.set_namespace(keys::SYSTEM_NAMESPACE);
            }
            apply(store, &document, true).await.with_context(|| entry.place())?;
        }

        for name in missing {
            let namespace =
                json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
            namespaces
                .patch(name, &PatchParams::apply(keys::FIELD_MANAGER), &Patch::Apply(namespace))
                .await?;
        }
        // Clusters go last: once one exists, `up` takes its manifest as applied in full.
        let mut entries: Vec<&Entry> = self.0.iter().collect();
        entries.sort_by_key(|entry| match entry.document.kind() {
            "Site" | "Namespace" => 0,
            "Cluster" => 2,
            _ => 1,
        });
        for entry in entries {
            let document = &entry.document;
            let before = api(store, document).get_opt(document.name()).await?;
            let after = apply(store, document, false).await.with_context(|| entry.place())?;
            let essence = |object: &DynamicObject| {
                let version =
                    object.metadata.generation.map(|g| g.to_string()).or(object.resource_version());
                (version, object.labels().clone(), object.annotations().clone())
            };
            let verb = match before {
                None => "created",
                Some(before) if essence(&before) == essence(&after) => "unchanged",
                Some(_) => "configured",
            };
            say!("{} {verb}", document.title())?;
        }
        Ok(())
    }
}
