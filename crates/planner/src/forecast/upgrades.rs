//! The checks before each upgrade that some manifests would begin.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use stockman_api::{Object, ScopeKey, Version, validation};

use crate::{
    Obstacle, Snapshot, UpgradeFindings, UpgradeQuery, cluster::upgrade_checks, pass::Pass,
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradePreview {
    pub namespace: String,
    /// The release that it runs, and then each that it goes through.
    pub path: Vec<Version>,
    pub obstacles: Vec<Obstacle>,
    /// Why the checks inside the cluster could not be made, if they could not.
    pub unchecked: Option<String>,
    /// The Cluster's annotation lets it go ahead whatever they find.
    pub skipped: bool,
}

/// Returns the fleet with those objects stored, and by namespace what to survey for each upgrade.
pub fn upgrade_queries(
    snapshot: &Snapshot,
    applied: &[Object],
    now: Timestamp,
) -> (Snapshot, Vec<(String, UpgradeQuery)>) {
    let mut after = snapshot.clone();
    applied.iter().cloned().for_each(|object| after.insert(object));
    let query = |object: &Object| {
        let Object::Cluster(cluster) = object else { return None };
        let to = validation::version(cluster, &after.releases).ok()?;
        let is_ahead = to != cluster.foundation()?.version && cluster.upgrade().is_none();
        let pass = Pass::new(&after, &object.key().scope, now)?;
        (is_ahead && cluster.is_founded() && !cluster.is_external()).then(|| {
            (cluster.namespace().unwrap_or_default(), upgrade_checks::query(&pass, cluster, to))
        })
    };
    let queries = applied.iter().filter_map(query).collect();
    (after, queries)
}

pub fn preview_upgrade(
    snapshot: &Snapshot,
    namespace: &str,
    to: Version,
    findings: Result<UpgradeFindings, String>,
    now: Timestamp,
) -> Option<UpgradePreview> {
    let pass = Pass::new(snapshot, &ScopeKey::namespaced(namespace), now)?;
    let cluster = pass.cluster?;
    let from = cluster.foundation()?.version;
    let between = (from.minor..to.minor).skip(1).map(|minor| Version { minor, ..to }.minor_name());
    let between = between.filter_map(|minor| Version::resolve(&minor, &snapshot.releases));
    let unchecked = findings.as_ref().err().cloned();
    let mut obstacles =
        upgrade_checks::obstacles(&pass, cluster, to, &findings.unwrap_or_default());
    // A stopped etcd is no fault of a cluster that sleeps.
    obstacles.retain(|obstacle| {
        obstacle.check != upgrade_checks::Check::Etcd || !cluster.is_hibernating()
    });
    Some(UpgradePreview {
        namespace: namespace.to_owned(),
        path: [from].into_iter().chain(between).chain([to]).collect(),
        obstacles,
        unchecked,
        skipped: upgrade_checks::is_waived(cluster, to),
    })
}
