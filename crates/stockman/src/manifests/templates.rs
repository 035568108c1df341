//! Gives the manifests' Clusters the settings of their templates, and holds each template's change
//! against the clusters that follow it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::ResourceExt;
use stockman_api::{
    Cluster, ClusterTemplate, NodePool, Object, TemplateRevision,
    validation::{self, Problem},
};

use super::{collection::Manifests, known::Known};

fn pools_of<'a>(
    known: &'a Known,
    cluster: &'a Cluster,
) -> impl Iterator<Item = &'a NodePool> + Clone {
    known.pools.iter().filter(|pool| pool.metadata.namespace == cluster.metadata.namespace)
}

fn following(
    known: &Known,
    cluster: &Cluster,
    revision: &TemplateRevision,
) -> Result<Cluster, Problem> {
    let offer = &known.offer;
    validation::following(
        cluster,
        pools_of(known, cluster),
        revision,
        &offer.sites,
        &offer.releases,
    )
}

impl Manifests {
    pub(super) fn follow_templates(&mut self, known: &Known) -> Result<()> {
        let mut revisions: BTreeMap<String, TemplateRevision> = BTreeMap::new();
        for template in &known.templates {
            let accepted = template.status.as_ref().and_then(|status| status.current()).cloned();
            revisions
                .insert(template.name_any(), accepted.unwrap_or_else(|| template.spec.revision()));
        }
        let mut followers = Vec::new();
        for entry in &self.entries {
            let Some(Object::ClusterTemplate(template)) = &entry.document.object else { continue };
            let (sites, releases) = (&known.offer.sites, &known.offer.releases);
            validation::template(template, sites, releases).with_context(|| entry.place())?;
            let revision = template.spec.revision();
            if revisions
                .insert(template.name_any(), revision.clone())
                .is_none_or(|old| old.id != revision.id)
            {
                followers.extend(self.changed_by(template, known).with_context(|| entry.place())?);
            }
        }
        self.followers = followers;
        for entry in &mut self.entries {
            let place = entry.place();
            if let Some(Object::Cluster(cluster)) = &mut entry.document.object {
                **cluster = in_effect(cluster, known, &revisions).context(place)?;
            }
        }
        Ok(())
    }

    /// The stored clusters that follow the template, but for those that these manifests define anew.
    fn changed_by(
        &self,
        template: &ClusterTemplate,
        known: &Known,
    ) -> Result<Vec<Cluster>, Problem> {
        let followers = known.clusters.iter().filter(|stored| {
            stored.spec.template == template.metadata.name
                && stored.metadata.deletion_timestamp.is_none()
                && self.clusters().all(|given| given.namespace() != stored.namespace())
        });
        let (revision, offer) = (template.spec.revision(), &known.offer);
        let with_pools = followers.clone().map(|cluster| (cluster, pools_of(known, cluster)));
        validation::revision_for_all(&revision, with_pools, &offer.sites, &offer.releases)?;
        Ok(followers.filter_map(|cluster| following(known, cluster, &revision).ok()).collect())
    }
}

/// What is allowed depends on what the cluster runs now, so it gets its stored status too.
fn in_effect(
    given: &Cluster,
    known: &Known,
    revisions: &BTreeMap<String, TemplateRevision>,
) -> Result<Cluster> {
    let is_it = |other: &&Cluster| {
        (other.namespace(), other.name_any()) == (given.namespace(), given.name_any())
    };
    let cluster = given
        .with_status(known.clusters.iter().find(is_it).and_then(|stored| stored.status.clone()))?;
    let Some(name) = &cluster.spec.template else { return Ok(cluster) };
    let unknown = || Problem::unknown("spec.template", "ClusterTemplate", name, revisions.keys());
    Ok(following(known, &cluster, revisions.get(name).ok_or_else(unknown)?)?)
}
