//! Which backups a cluster that exists can be restored from.

use stockman_api::{Cluster, ClusterUid, Version};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unrestorable {
    #[error(
        "it is a backup of another cluster, named {0}, whose keys this one lacks; `--as` makes a new cluster of it"
    )]
    OtherCluster(String),
    #[error("the cluster has never run")]
    NeverRan,
    #[error("it is from Kubernetes {backup}, whose data {cluster} may not read")]
    Version { backup: Version, cluster: Version },
}

/// Checks that a backup, taken of the cluster of that name and uid at that version, suits `cluster`.
pub fn check_restore(
    cluster: &Cluster,
    name: &str,
    uid: &ClusterUid,
    backup: Version,
) -> Result<(), Unrestorable> {
    if !cluster.is_or_was(uid) {
        return Err(Unrestorable::OtherCluster(name.to_owned()));
    }
    let upgrading_to = cluster.upgrade().map(|upgrade| upgrade.to);
    let runs = upgrading_to.or(cluster.foundation().map(|foundation| foundation.version));
    let runs = runs.ok_or(Unrestorable::NeverRan)?;
    // An API server reads what its own minor and the one before have stored.
    if (backup.minor..=backup.minor.saturating_add(1)).contains(&runs.minor) {
        Ok(())
    } else {
        Err(Unrestorable::Version { backup, cluster: runs })
    }
}
