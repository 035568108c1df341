//! When each BackupPolicy backs up the store and each cluster.

use std::collections::BTreeMap;

use kube::ResourceExt;
use stockman_api::{
    BackupPolicy, BackupPolicyStatus, Cluster, Digest, Kind, LatestBackup, Phase, validation,
};

use crate::{Outcome, Snapshot, Task, Verb, Waiting, machine, objects::Managed, pass::Pass};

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

pub fn plan(pass: &mut Pass<'_>) {
    for policy in pass.snapshot.policies.values().filter(|policy| !policy.is_deleting()) {
        let mut status = policy.status.clone().unwrap_or_default();
        status.observed_generation = policy.metadata.generation;
        let outcome = keep_up(pass, policy, &mut status);
        pass.conclude(Kind::BackupPolicy, policy, &mut status.conditions, &outcome);
        if policy.status.as_ref() != Some(&status) {
            pass.write(Verb::UpdateStatus, BackupPolicy { status: Some(status), ..policy.clone() });
        }
    }
}

fn keep_up(pass: &mut Pass<'_>, policy: &BackupPolicy, status: &mut BackupPolicyStatus) -> Outcome {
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

/// What a restored store cannot do without: its control-plane Machines and authorities. Also
/// whether they are at rest.
fn essentials(snapshot: &Snapshot) -> (Vec<String>, bool) {
    let machines = snapshot.scopes.values().flat_map(|scope| scope.machines.values());
    let machines = machines.filter(|machine| machine::is_control_plane(machine));
    let authorities = snapshot
        .scopes
        .values()
        .filter_map(|scope| Some(scope.authority()?.generation.to_string()));
    let settled = machines.clone().all(|machine| machine.phase() == Some(Phase::Running));
    (machines.map(|machine| machine.uid_str().to_owned()).chain(authorities).collect(), settled)
}
