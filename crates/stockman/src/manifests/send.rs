//! Writes manifests to the store, after a dry run of all of them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, api::ObjectMeta};
use stockman_api::validation;
use stockman_store::{
    documents::{self, Effect, Sight},
    ignore_conflict,
};

use super::collection::{Entry, Manifests};
use crate::terminal::say;

impl Manifests {
    /// A dry run: each document's effect, and the namespaces that are missing.
    pub async fn dry_run(&self, store: &Client) -> Result<(Vec<Effect>, BTreeSet<String>)> {
        self.refuse_exports(store).await?;
        let (mut effects, mut missing) = (Vec::new(), BTreeSet::new());
        for entry in &self.entries {
            if let Some(namespace) = documents::title(&entry.document).namespace {
                validation::dns_label("metadata.namespace", &namespace, 63)
                    .with_context(|| entry.place())?;
            }
            let tried = documents::dry_run(store, &entry.document, Sight::Full).await;
            let tried = tried.with_context(|| entry.place())?;
            missing.extend(tried.effect.title.namespace.clone().filter(|_| tried.lacks_namespace));
            effects.push(tried.effect);
        }
        Ok((effects, missing))
    }

    pub async fn send(&self, store: &Client) -> Result<()> {
        self.send_as_planned(store, &[]).await
    }

    /// `planned` begins with each document's effect, or is empty if there is no plan to keep to.
    pub async fn send_as_planned(&self, store: &Client, planned: &[Effect]) -> Result<()> {
        let (effects, mut missing) = self.dry_run(store).await?;
        let namespaces = self.entries.iter().filter(|entry| entry.document.kind() == "Namespace");
        for entry in namespaces {
            missing.remove(entry.document.name());
        }
        for name in missing {
            let metadata = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
            let namespace = Namespace { metadata, ..Namespace::default() };
            ignore_conflict(Api::all(store.clone()).create(&Default::default(), &namespace).await)?;
        }
        // Clusters go last: once one exists, `up` takes its manifest as applied in full.
        let mut entries: Vec<(usize, (&Entry, Effect))> =
            self.entries.iter().zip(effects).enumerate().collect();
        entries.sort_by_key(|(_, (entry, _))| match entry.document.kind() {
            "Site" | "Namespace" => 0,
            "Cluster" => 2,
            _ => 1,
        });
        for (index, (entry, effect)) in entries {
            let applied = match planned.get(index) {
                Some(planned) => documents::apply_as_planned(store, &entry.document, planned).await,
                None => documents::apply(store, &entry.document).await.map(|()| true),
            };
            ensure!(
                applied.with_context(|| entry.place())?,
                "{}: somebody has just changed it, so the rest of the plan was not applied; plan again",
                entry.place()
            );
            say!("{} {}", effect.title.object, effect.change)?;
        }
        Ok(())
    }
}
