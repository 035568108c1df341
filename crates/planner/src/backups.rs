//! When each BackupPolicy backs up the store and each cluster, and which backups it keeps.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use stockman_api::{
    BackupPolicy, BackupPolicyStatus, Cluster, ClusterUid, Digest, Kind, LatestBackup, Object,
    Phase, Version, validation,
};

use crate::{Outcome, Snapshot, Task, Verb, Waiting, access, facts, objects::Managed, pass::Pass};

/// What a policy covers, by folder: a cluster's namespace, or `None` for the store.
pub fn covered(snapshot: &Snapshot, policy: &BackupPolicy) -> BTreeMap<String, Option<String>> {
    let named = &policy.spec.namespaces;
    let has_data = |cluster: &&Cluster| {
        cluster.is_founded() && !cluster.is_external() && !cluster.is_deleting()
    };
    let scopes =
        snapshot.scopes.iter().filter(|(name, _)| named.is_empty() || named.contains(name));
    let clusters = scopes.filter_map(|(name, scope)| {
        Some((scope.cluster().filter(has_data)?.backup_folder(), Some(name.clone())))
    });
    let store = snapshot.store_is_embedded.then(|| (snapshot.store.backup_folder(), None));
    clusters.chain(store).collect()
}

/// Returns the backups of one folder that go now that `newest` is stored, given all of them in the
/// order of their times. The new one always stays, even if a clock that was set back makes it look old.
pub fn expired<'a, Name: PartialEq>(
    policy: &BackupPolicy,
    stored: &'a [Name],
    newest: &Name,
) -> Vec<&'a Name> {
    // If the listing lacks it, the others may be all that there is.
    if !stored.contains(newest) {
        return Vec::new();
    }
    let others = stored.iter().rev().filter(|name| *name != newest);
    others.skip((policy.spec.keep as usize).saturating_sub(1)).collect()
}

/// For `plan`: a policy that may delete backups which it does not delete today.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Retention {
    pub policy: String,
    pub keep: u32,
}

/// A policy that is new, or has a new destination, counts too, since backups may lie there already.
pub fn forecast_retention(snapshot: &Snapshot, applied: &[Object]) -> Vec<Retention> {
    let tightened = |object: &Object| {
        let Object::BackupPolicy(policy) = object else { return None };
        let new = &policy.spec;
        let spares_as_many = snapshot.policies.get(&policy.name_any()).is_some_and(|stored| {
            let old = &stored.spec;
            old.keep <= new.keep && old.directory == new.directory && old.s3 == new.s3
        });
        (!spares_as_many).then(|| Retention { policy: policy.name_any(), keep: new.keep })
    };
    applied.iter().filter_map(tightened).collect()
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unrestorable {
    #[error("it is a backup of another cluster, named {0}, whose keys this one lacks")]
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
    if cluster.cluster_uid() != uid {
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

pub fn plan(pass: &mut Pass<'_>) {
    for policy in pass.snapshot.policies.values().filter(|policy| !policy.is_deleting()) {
        let mut status = policy.status.clone().unwrap_or_default();
        status.observed_generation = policy.metadata.generation;
        let outcome = back_up_what_is_due(pass, policy, &mut status)
            .and(access::list_beside_backups(pass, policy));
        pass.conclude(Kind::BackupPolicy, policy, &mut status.conditions, &outcome);
        if policy.status.as_ref() != Some(&status) {
            pass.write(Verb::UpdateStatus, BackupPolicy { status: Some(status), ..policy.clone() });
        }
    }
}

fn back_up_what_is_due(
    pass: &mut Pass<'_>,
    policy: &BackupPolicy,
    status: &mut BackupPolicyStatus,
) -> Outcome {
    let Some(every) = validation::backup_policy(policy)? else { return Ok(()) };
    let covered = covered(pass.snapshot, policy);
    status.latest.extend(pass.snapshot.backups.get(policy.uid_str()).cloned().unwrap_or_default());
    status.latest.retain(|folder, _| covered.contains_key(folder));

    let mut waits = Vec::new();
    for (folder, namespace) in covered {
        let (essentials, settled) =
            if namespace.is_none() { essentials(pass.snapshot) } else { (Vec::new(), true) };
        let destination = (&policy.spec.directory, &policy.spec.s3);
        let fingerprint = Digest::of_json(&(destination, essentials)).to_string()[..12].to_owned();
        let is_due = |latest: &LatestBackup| {
            pass.now.duration_since(latest.at.0).abs() >= every
                || settled && latest.fingerprint != fingerprint
        };
        if status.latest.get(&folder).is_none_or(is_due) {
            let task = Task::BackUp { policy: policy.name_any(), folder, namespace, fingerprint };
            waits.push(pass.wait_for(task, "back up", Waiting::BackingUp));
        }
    }
    Waiting::most_telling(waits)
}

/// Returns what a restored store cannot do without, which is its control-plane Machines and its
/// authorities, and whether those Machines are all Running.
fn essentials(snapshot: &Snapshot) -> (Vec<String>, bool) {
    let machines = snapshot.scopes.values().flat_map(|scope| scope.machines.values());
    let machines = machines.filter(|machine| facts::is_control_plane(machine));
    let authorities = snapshot
        .scopes
        .values()
        .filter_map(|scope| Some(scope.authority()?.generation.to_string()));
    let settled = machines.clone().all(|machine| machine.phase() == Some(Phase::Running));
    (
        machines.map(|machine| machine.machine_uid().to_string()).chain(authorities).collect(),
        settled,
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::*;

    fn expired_of(keep: u32, stored: &[u32], newest: u32) -> Vec<u32> {
        let spec = serde_json::from_value(json!({ "directory": "/b", "keep": keep })).unwrap();
        expired(&BackupPolicy::new("p", spec), stored, &newest).into_iter().copied().collect()
    }

    #[test]
    fn the_oldest_go_until_as_many_are_left_as_the_policy_keeps() {
        assert_eq!(expired_of(2, &[1, 2, 3, 4], 4), [2, 1]);
        assert_eq!(expired_of(4, &[1, 2, 3, 4], 4), [0; 0]);
    }

    #[test]
    fn the_new_backup_stays_even_if_it_looks_oldest_or_none_is_to_be_kept() {
        assert_eq!(expired_of(2, &[1, 2, 3], 1), [2]);
        assert_eq!(expired_of(0, &[1, 2], 2), [1]);
    }

    #[test]
    fn nothing_goes_while_the_listing_lacks_the_new_backup() {
        assert_eq!(expired_of(1, &[1, 2], 3), [0; 0]);
    }

    #[test]
    fn a_policy_shows_in_the_plan_when_it_could_delete_more_than_before() {
        let mut fleet = Fleet::new();
        let shown = |fleet: &Fleet, spec| {
            let applied = [backup_policy(json!({ "spec": spec })).into()];
            forecast_retention(&fleet.snapshot, &applied).pop().map(|retention| retention.keep)
        };
        assert_eq!(shown(&fleet, json!({ "keep": 5 })), Some(5));
        fleet.add(backup_policy(json!({ "spec": { "keep": 5 } })));
        assert_eq!(shown(&fleet, json!({ "keep": 5, "every": "2h" })), None);
        assert_eq!(shown(&fleet, json!({ "keep": 6 })), None);
        assert_eq!(shown(&fleet, json!({ "keep": 4 })), Some(4));
        assert_eq!(shown(&fleet, json!({ "keep": 6, "directory": "/elsewhere" })), Some(6));
    }

    /// Returns the namespaces that are backed up now, and notes them as done that many minutes ago.
    fn back_up(fleet: &mut Fleet, minutes: i64) -> Vec<Option<String>> {
        let mut namespaces = Vec::new();
        for task in fleet.plan_global().tasks {
            if let Task::BackUp { folder, namespace, fingerprint, .. } = task {
                let latest = parse(
                    json!({ "name": "b", "at": minutes_ago(minutes), "fingerprint": fingerprint }),
                );
                fleet
                    .snapshot
                    .backups
                    .get_or_default("nightly-uid".to_owned())
                    .insert(folder, latest);
                namespaces.push(namespace);
            }
        }
        namespaces
    }

    #[test]
    fn a_cluster_is_backed_up_when_its_period_is_over_or_the_destination_changes() {
        let mut fleet = Fleet::new();
        let demo = [Some(NAMESPACE.to_owned())];
        fleet.add(backup_policy(json!({})));
        assert_eq!(back_up(&mut fleet, 60), demo);
        assert_eq!(back_up(&mut fleet, 59), demo);
        assert_eq!(back_up(&mut fleet, 0), []);
        fleet.add(backup_policy(json!({ "spec": { "directory": "/elsewhere" } })));
        assert_eq!(back_up(&mut fleet, 0), demo);
    }

    #[test]
    fn the_store_is_backed_up_once_a_new_control_plane_machine_is_running() {
        let mut fleet = Fleet::new();
        fleet.snapshot.store_is_embedded = true;
        fleet.add(backup_policy(json!({ "spec": { "namespaces": ["other"] } })));
        assert_eq!(back_up(&mut fleet, 1), [None]);
        fleet.add(worker("w", 3, json!({})));
        assert_eq!(back_up(&mut fleet, 1), []);
        fleet.add(control_plane("cp", 2, json!({ "status": { "phase": "Provisioned" } })));
        assert_eq!(back_up(&mut fleet, 1), []);
        fleet.add(control_plane("cp", 2, json!({})));
        assert_eq!(back_up(&mut fleet, 1), [None]);
    }

    #[test]
    fn a_cluster_with_no_etcd_to_back_up_is_not_covered() {
        for patch in [
            json!({ "status": { "initialized": false } }),
            json!({ "spec": { "kubeconfigSecret": "external" } }),
            json!({ "metadata": { "deletionTimestamp": now() } }),
        ] {
            let mut fleet = Fleet::new();
            fleet.add(cluster(patch.clone()));
            assert!(covered(&fleet.snapshot, &backup_policy(json!({}))).is_empty(), "{patch}");
        }
    }

    #[test]
    fn a_backup_suits_its_own_cluster_at_the_same_minor_version_or_the_next() {
        let suits = |cluster: &Cluster| {
            ["1.32.0", "1.33.9", "1.34.5", "1.35.0"].map(|backup| {
                check_restore(cluster, "demo", &"demo-uid".into(), backup.parse().unwrap()).is_ok()
            })
        };
        assert_eq!(suits(&cluster(json!({}))), [false, true, true, false]);
        let upgrading =
            cluster(json!({ "status": { "upgrade": { "to": "1.35.0", "reached": "1.34.1" } } }));
        assert_eq!(suits(&upgrading), [false, false, true, true]);

        let of_another = check_restore(&cluster(json!({})), "shop", &"shop-uid".into(), version());
        assert_eq!(of_another, Err(Unrestorable::OtherCluster("shop".to_owned())));
        let new = cluster(json!({ "status": null }));
        assert_eq!(
            check_restore(&new, "demo", &"demo-uid".into(), version()),
            Err(Unrestorable::NeverRan)
        );
    }
}
