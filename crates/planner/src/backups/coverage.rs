//! What each BackupPolicy covers.

use std::collections::BTreeMap;

use stockman_api::{BackupPolicy, Cluster, validation};

use crate::{Snapshot, objects::Managed};

/// By folder: a cluster's namespace, or `None` for the store.
pub type Covered = BTreeMap<String, Option<String>>;

pub fn covered(snapshot: &Snapshot, policy: &BackupPolicy) -> Covered {
    let has_data = |cluster: &&Cluster| {
        cluster.is_founded() && !cluster.is_external() && !cluster.is_deleting()
    };
    let scopes = snapshot.scopes.iter().filter(|(name, _)| policy.covers(name));
    let clusters = scopes.filter_map(|(name, scope)| {
        Some((scope.cluster().filter(has_data)?.backup_folder(), Some(name.clone())))
    });
    let store = snapshot.store_is_embedded.then(|| (snapshot.store.backup_folder(), None));
    clusters.chain(store).collect()
}

/// The policies that may hold backups of that namespace's cluster. The user's own come first, since
/// they are likelier to outlive this host, and the home's serves whatever namespaces it lists.
pub fn policies_for<'a>(snapshot: &'a Snapshot, namespace: &str) -> Vec<&'a BackupPolicy> {
    let serves = |policy: &&BackupPolicy| {
        (policy.is_homes() || policy.covers(namespace)) && validation::backup_policy(policy).is_ok()
    };
    let mut policies: Vec<_> = snapshot.policies.values().filter(serves).collect();
    policies.sort_by_key(|policy| (policy.is_homes(), !policy.is_off_disk()));
    policies
}
