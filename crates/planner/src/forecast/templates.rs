//! What clusters and their pools become once the templates' changes have reached every wave.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use stockman_api::{
    Cluster, ClusterTemplate, Kind, Object, TemplateRevision,
    validation::{self, Problem},
};

use crate::{Snapshot, objects::Managed, template};

/// A cluster that takes a revision of a template.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateChange {
    pub template: String,
    /// Counting from 1.
    pub wave: usize,
    pub namespace: String,
    pub cluster: String,
    pub deleted_pools: Vec<String>,
}

/// Adds to `applied` each Cluster and NodePool that a template among them would change, and gives each
/// applied Cluster its template's settings. A pool that would go is added as one that is being deleted.
pub fn follow_templates(
    snapshot: &Snapshot,
    applied: &mut Vec<Object>,
    now: Timestamp,
) -> Result<Vec<TemplateChange>, Problem> {
    let mut after = snapshot.clone();
    applied.iter().cloned().for_each(|object| after.insert(object));
    let keys: std::collections::BTreeSet<_> = applied.iter().map(Object::key).collect();
    let is_applied = |key| keys.contains(&key);
    let mut results: Vec<Object> = Vec::new();
    let mut changes = Vec::new();
    for (name, template) in &after.templates {
        let is_edited = is_applied(template.key(Kind::ClusterTemplate));
        let newest = template.spec.revision();
        for (cluster, scope) in after.followers(name) {
            let followed = cluster
                .followed_template()
                .filter(|own| own.name == *name && !cluster.awaits_template());
            let joins = followed.is_none() && is_applied(cluster.key(Kind::Cluster));
            let revision = match joins && !is_edited {
                true => template::first_revision(template, cluster).unwrap_or(&newest),
                false => &newest,
            };
            if !(joins || is_edited) || followed.is_some_and(|own| own.revision == revision.id) {
                continue;
            }
            let pools = scope.pools.values();
            let Ok(next) =
                validation::following(cluster, pools, revision, &after.sites, &after.releases)
            else {
                // `apply` names those that refuse the change. Any other has a mistake of its own.
                continue;
            };
            changes.push(follow(&after, template, next, revision, &mut results, now)?);
        }
    }
    applied.retain(|object| results.iter().all(|result| result.key() != object.key()));
    applied.extend(results);
    changes.sort_by(|one, other| (&one.template, one.wave).cmp(&(&other.template, other.wave)));
    Ok(changes)
}

fn follow(
    snapshot: &Snapshot,
    template: &ClusterTemplate,
    cluster: Cluster,
    revision: &TemplateRevision,
    results: &mut Vec<Object>,
    now: Timestamp,
) -> Result<TemplateChange, Problem> {
    let namespace = cluster.namespace().unwrap_or_default();
    let pools =
        snapshot.scopes.get(&namespace).map(|scope| scope.pools.clone()).unwrap_or_default();
    for wanted in &revision.pools {
        let stored = pools.get(&wanted.name);
        if stored.is_none_or(validation::follows_a_template) {
            results.push(validation::pool_from(&cluster, wanted, stored)?.into());
        }
    }
    let mut deleted_pools = Vec::new();
    for pool in pools.values().filter(|pool| validation::is_dropped(pool, &revision.pools)) {
        let mut deleted = pool.clone();
        deleted.metadata.deletion_timestamp.get_or_insert(Time(now));
        deleted_pools.push(pool.name_any());
        results.push(deleted.into());
    }
    let wave = validation::waves(template)?.of(&cluster) + 1;
    let change = TemplateChange {
        template: template.name_any(),
        wave,
        namespace,
        cluster: cluster.name_any(),
        deleted_pools,
    };
    results.push(cluster.into());
    Ok(change)
}
