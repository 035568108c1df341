//! Has the manager render each add-on that the manifests change, before anything is written.

use anyhow::{Context, Result};
use kube::ResourceExt;
use stockman_api::{Source, validation};
use stockman_planner::AddonRendering;
use stockman_server::operator::ADDON_CHECK;
use stockman_state::AddonDryRun;

use super::{Known, Manifests};
use crate::session::Session;

impl Manifests {
    pub async fn render_addons(
        &self,
        session: &Session,
        known: &Known,
    ) -> Result<Vec<AddonRendering>> {
        let mut renderings = Vec::new();
        let is_replaced = |stored: &&_| {
            self.clusters().any(|own| own.namespace() == ResourceExt::namespace(*stored))
        };
        for cluster in self.clusters().chain(known.clusters.iter().filter(|own| !is_replaced(own)))
        {
            let namespace = cluster.namespace().unwrap_or_default();
            let stored = known.clusters.iter().find(|own| own.namespace() == cluster.namespace());
            let entry = |kind: &str, name: &str| {
                let mut all =
                    self.entries.iter().filter(|own| own.document.namespace() == Some(&namespace));
                all.find(|own| (own.document.kind(), own.document.name()) == (kind, name))
            };
            for (index, addon) in cluster.spec.addons.iter().enumerate() {
                let given = |source: Source| {
                    entry(source.parts().0, source.parts().1).map(|found| (source, found))
                };
                let given: Vec<_> = addon.sources().filter_map(given).collect();
                let is_as_stored = stored.is_some_and(|own| own.spec.addons.contains(addon));
                let changed = entry("Cluster", &cluster.name_any()).filter(|_| !is_as_stored);
                let Some(cause) = changed.or(given.first().map(|(_, found)| *found)) else {
                    continue;
                };
                let sources = given
                    .iter()
                    .map(|(source, found)| (source.clone(), source.data(&found.document.value)));
                let asked = AddonDryRun {
                    namespace: namespace.clone(),
                    version: validation::version(cluster, &known.offer.releases)?,
                    addon: addon.clone(),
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
                let (namespace, addon) = (namespace.clone(), addon.name.clone());
                renderings.push(AddonRendering { namespace, addon, objects });
            }
        }
        Ok(renderings)
    }
}
