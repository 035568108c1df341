//! When what the gateways made for tenants is removed: namespaces, operations and workspaces.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

/// A namespace takes a while to go, and a cluster of the same name cannot be made meanwhile. So one
/// that has just become empty stays for a tenant who deletes a cluster to make it again.
const EMPTY_NAMESPACE_GRACE: SignedDuration = SignedDuration::from_mins(10);
/// A client may come back this long after an operation ended to ask how it went.
const OPERATION_RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Every change leaves a record, so without a bound one tenant could fill the store.
const MAX_OPERATIONS_PER_TENANT: usize = 1000;

/// A namespace that a gateway made for a tenant's cluster.
#[derive(Debug, PartialEq)]
pub struct TenantNamespace {
    pub name: String,
    pub tenant: String,
    /// Whether the manager's state holds nothing in it.
    pub is_empty: bool,
}

/// Since when each namespace has been empty. A restart forgets it, which only delays a removal.
#[derive(Default)]
pub struct EmptyNamespaces(BTreeMap<String, Timestamp>);

impl EmptyNamespaces {
    /// Takes in a listing. A namespace that is in use, or gone, starts its wait afresh.
    pub fn after(&self, listed: &[TenantNamespace], now: Timestamp) -> Self {
        let mut empty_since = BTreeMap::new();
        for namespace in listed.iter().filter(|namespace| namespace.is_empty) {
            let since = self.0.get(&namespace.name).copied().unwrap_or(now);
            empty_since.insert(namespace.name.clone(), since);
        }
        Self(empty_since)
    }

    /// Returns the namespaces to remove, each once [`confirms_empty`] agrees.
    pub fn expired<'a>(
        &self,
        listed: &'a [TenantNamespace],
        now: Timestamp,
    ) -> Vec<&'a TenantNamespace> {
        let has_waited = |since: &Timestamp| now.duration_since(*since) > EMPTY_NAMESPACE_GRACE;
        listed
            .iter()
            .filter(|namespace| {
                namespace.is_empty && self.0.get(&namespace.name).is_some_and(has_waited)
            })
            .collect()
    }
}

/// The manager's state may lag, so the store has the last word on whether a namespace is empty. The
/// caller must keep the tenant from writing between counting its Clusters and removing it.
pub fn confirms_empty(clusters_in_store: usize) -> bool {
    clusters_in_store == 0
}

/// Returns the indices of the operations whose records go. `ends` says when each of one tenant's
/// operations ended, if it has, in the order in which they began.
pub fn expired_operations(ends: &[Option<Timestamp>], now: Timestamp) -> Vec<usize> {
    let surplus = ends.len().saturating_sub(MAX_OPERATIONS_PER_TENANT);
    let is_old = |end: Timestamp| now.duration_since(end) > OPERATION_RETENTION;
    (0..ends.len()).filter(|index| *index < surplus || ends[*index].is_some_and(is_old)).collect()
}

#[derive(Debug, PartialEq)]
pub enum WorkspaceStep {
    Keep,
    DeleteClusters,
    DeleteRecord,
}

/// A workspace's record outlives its clusters, so that a deletion survives the manager's restart.
/// `clusters` includes those that are still being deleted.
pub fn workspace_step(is_marked_for_deletion: bool, clusters: usize) -> WorkspaceStep {
    match (is_marked_for_deletion, clusters) {
        (false, _) => WorkspaceStep::Keep,
        (true, 0) => WorkspaceStep::DeleteRecord,
        (true, _) => WorkspaceStep::DeleteClusters,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn listing(is_empty: bool) -> [TenantNamespace; 1] {
        [TenantNamespace { name: "web".to_owned(), tenant: "acme".to_owned(), is_empty }]
    }

    #[test]
    fn a_namespace_goes_after_ten_minutes_of_being_empty_without_a_break() {
        let empty = listing(true);
        let seen = EmptyNamespaces::default().after(&empty, at(0)).after(&empty, at(300));
        assert!(seen.expired(&empty, at(600)).is_empty());
        assert_eq!(seen.expired(&empty, at(601)), [&empty[0]]);
        assert!(seen.expired(&listing(false), at(601)).is_empty());
        let used_meanwhile = seen.after(&listing(false), at(400)).after(&empty, at(500));
        assert!(used_meanwhile.expired(&empty, at(601)).is_empty());
        assert!(confirms_empty(0) && !confirms_empty(1));
    }

    #[test]
    fn operations_expire_a_week_after_their_end_or_beyond_the_newest_thousand() {
        let week = 7 * 24 * 3600;
        assert_eq!(expired_operations(&[None, Some(at(0)), Some(at(1))], at(week + 1)), [1]);
        assert!(expired_operations(&[None; 1000], at(0)).is_empty());
        assert_eq!(expired_operations(&[None; 1002], at(0)), [0, 1]);
    }

    #[test]
    fn a_workspace_goes_only_on_request_and_after_its_clusters() {
        assert_eq!(workspace_step(false, 0), WorkspaceStep::Keep);
        assert_eq!(workspace_step(false, 1), WorkspaceStep::Keep);
        assert_eq!(workspace_step(true, 1), WorkspaceStep::DeleteClusters);
        assert_eq!(workspace_step(true, 0), WorkspaceStep::DeleteRecord);
    }
}
