//! Has the manager render each add-on that the manifests change, before anything is written.

use anyhow::{Context, Result};
use kube::ResourceExt;
use stockman_api::{Source, validation};
use stockman_planner::AddonRendering;
use stockman_server::operator::ADDON_CHECK;
use stockman_state::AddonDryRun;

use super::{collection::Manifests, known::Known};
use crate::session::Session;

impl Manifests {
    pub async fn render_addons(
        &self,
        session: &Session,
        known: &Known,
    ) -> Result<Vec<AddonRendering>> {
        let mut renderings = Vec::new();
        let is_replaced = |stored: &&_| {
            self.clusters().any(|cluster| cluster.namespace() == ResourceExt::namespace(*stored))
        };
        for cluster in
            self.clusters().chain(known.clusters.iter().filter(|stored| !is_replaced(stored)))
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
                let changed = entry("Cluster", &cluster.name_any()).filter(|_| !is_as_stored);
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
                let rendered = session.operator().await?.post(ADDON_CHECK, &asked).await;
                let objects = rendered.with_context(|| {
                    format!(
                        "{}: spec.addons[{index}] ({}) does not render",
                        cause.place(),
                        addon.name
                    )
                })?;
                renderings.push(AddonRendering {
                    namespace: namespace.clone(),
                    addon: addon.name.clone(),
                    objects,
                });
            }
        }
        Ok(renderings)
    }
}
