//! Has the manager render each add-on that the manifests change, before anything is written.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::ResourceExt;
use stockman_api::{AccessRole, AddonObject, Digest, Source, validation};
use stockman_planner::AddonRendering;
use stockman_server::operator::ADDON_CHECK;
use stockman_state::AddonDryRun;

use super::{
    collection::{Manifests, Rendered},
    known::Known,
};
use crate::session::Session;

impl Manifests {
    pub async fn render_addons(&self, session: &Session, known: &Known) -> Result<Vec<Rendered>> {
        let mut renderings = Vec::new();
        // A template's add-on is the same in each of its clusters, and Helm is slow.
        let mut rendered_before = BTreeMap::new();
        let changing = || self.clusters().chain(&self.followers);
        let is_replaced = |stored: &&_| {
            changing().any(|cluster| cluster.namespace() == ResourceExt::namespace(*stored))
        };
        for cluster in changing().chain(known.clusters.iter().filter(|stored| !is_replaced(stored)))
        {
            let namespace = cluster.namespace().unwrap_or_default();
            let stored =
                known.clusters.iter().find(|stored| stored.namespace() == cluster.namespace());
            let entry = |kind: &str, name: &str| {
                let mut all = self
                    .entries
                    .iter()
                    .filter(|entry| entry.document.namespace() == Some(&namespace));
                all.find(|entry| (entry.document.kind(), entry.document.name()) == (kind, name))
            };
            for (index, addon) in cluster.spec.addons.iter().enumerate() {
                let given = |source: Source| {
                    entry(source.parts().0, source.parts().1).map(|found| (source, found))
                };
                let first_given = addon.sources().find_map(given);
                let is_as_stored = stored.is_some_and(|stored| stored.spec.addons.contains(addon));
                let of_template = self.entries.iter().find(|entry| {
                    entry.document.kind() == "ClusterTemplate"
                        && cluster.spec.template.as_deref() == Some(entry.document.name())
                });
                let is_inherited = cluster.layers.as_ref().is_some_and(|layers| {
                    let own = layers.written["addons"].as_array();
                    own.is_none_or(|own| own.iter().all(|written| written["name"] != *addon.name))
                });
                let of_template = of_template.filter(|_| is_inherited);
                let changed =
                    of_template.or(entry("Cluster", &cluster.name_any())).filter(|_| !is_as_stored);
                let Some(cause) = changed.or(first_given.map(|(_, found)| found)) else {
                    continue;
                };
                let sources =
                    cluster.spec.addons.iter().flat_map(|addon| addon.sources()).filter_map(given);
                let sources = sources
                    .map(|(source, found)| (source.clone(), source.data(&found.document.value)));
                let others = cluster.spec.addons.iter().filter(|other| other.name != addon.name);
                let asked = AddonDryRun {
                    namespace: namespace.clone(),
                    version: validation::version(cluster, &known.offer.releases)?,
                    addon: addon.clone(),
                    others: others.cloned().collect(),
                    sources: sources.collect(),
                };
                let is_shared = is_inherited && addon.sources().next().is_none();
                let key =
                    Digest::of_json(&(addon, asked.version, (!is_shared).then_some(&namespace)));
                let needs_secret = addon.values_secret.is_some();
                let may_render =
                    !needs_secret || session.operator().await?.about.role == AccessRole::Admin;
                let objects: Vec<AddonObject> = match rendered_before.get(&key) {
                    _ if !may_render => Vec::new(),
                    Some(objects) => Vec::clone(objects),
                    None => {
                        session.operator().await?.post(ADDON_CHECK, &asked).await.with_context(
                            || {
                                let field =
                                    if of_template.is_some() { "spec.cluster" } else { "spec" };
                                format!(
                                    "{}: {field}.addons[{index}] ({}) does not render",
                                    cause.place(),
                                    addon.name
                                )
                            },
                        )?
                    }
                };
                rendered_before.insert(key, objects.clone());
                let rendering = AddonRendering {
                    namespace: namespace.clone(),
                    addon: addon.name.clone(),
                    objects,
                };
                renderings.push(Rendered { rendering, needs_secret });
            }
        }
        Ok(renderings)
    }
}
