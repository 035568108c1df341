//! When a policy backs up the store and each cluster.

use jiff::SignedDuration;
use kube::ResourceExt;
use stockman_api::{
    BackupPolicy, BackupPolicyStatus, Cluster, Digest, LatestBackup, Phase,
    validation::BackupSchedule,
};

use super::coverage::Covered;
use crate::{Destination, Snapshot, Task, Waiting, pass::Pass};

/// A backup that is lost or damaged is replaced after this long. Storage that spoils every backup
/// would otherwise have the cluster's volumes paused without end.
const REPLACEMENT_PAUSE: SignedDuration = SignedDuration::from_mins(5);
/// The home's own policy, which nobody has asked for, keeps out of the way of a fleet that is coming up.
const HOME_STORE_PAUSE: SignedDuration = SignedDuration::from_secs(20);
const HOME_START_UP_GRACE: SignedDuration = SignedDuration::from_mins(5);

pub fn plan(
    pass: &mut Pass<'_>,
    policy: &BackupPolicy,
    times: BackupSchedule,
    destination: &Destination,
    covered: &Covered,
    status: &mut BackupPolicyStatus,
) -> Vec<Waiting> {
    let Some(every) = times.every else {
        status.latest.clear();
        return Vec::new();
    };
    status.latest.retain(|folder, _| covered.contains_key(folder));
    let mut waits = Vec::new();
    for (folder, namespace) in covered {
        let known = destination.folders.get(folder);
        status
            .latest
            .extend(known.and_then(|known| Some((folder.clone(), known.scheduled.clone()?))));
        let cluster = namespace.as_ref().and_then(|namespace| pass.snapshot.cluster(namespace));
        // Its etcd is stopped, so it neither changes nor can be read.
        if cluster.is_some_and(|cluster| cluster.hibernation_stage().is_some()) {
            continue;
        }
        if policy.is_homes() && cluster.is_some_and(|cluster| is_starting_up(pass, cluster)) {
            continue;
        }
        let essentials = if namespace.is_none() { essentials(pass.snapshot) } else { Vec::new() };
        let place = (&policy.spec.directory, &policy.spec.s3);
        let fingerprint = Digest::of_json(&(place, essentials)).to_string()[..12].to_owned();
        let is_due = |latest: &LatestBackup| {
            let age = pass.now.duration_since(latest.at.0).abs();
            let mut listed = known.into_iter().flat_map(|known| &known.backups);
            let found = status.verified.get(folder);
            let is_lost = !listed.any(|backup| backup.taken >= latest.at.0)
                || found.is_some_and(|found| found.damaged.contains_key(&latest.name));
            let has_paused = !policy.is_homes() || age >= HOME_STORE_PAUSE;
            age >= every
                || latest.fingerprint != fingerprint && has_paused
                || is_lost && age >= REPLACEMENT_PAUSE
        };
        if status.latest.get(folder).is_none_or(is_due) {
            let (folder, namespace) = (folder.clone(), namespace.clone());
            let task = Task::BackUp { policy: policy.name_any(), folder, namespace, fingerprint };
            waits.push(pass.wait_for(task, "back up", Waiting::BackingUp));
        }
    }
    waits
}

fn is_starting_up(pass: &Pass<'_>, cluster: &Cluster) -> bool {
    let is_new = |created| pass.now.duration_since(created).abs() < HOME_START_UP_GRACE;
    cluster.status.iter().all(|status| !status.provisioned)
        && cluster.creation_timestamp().is_some_and(|created| is_new(created.0))
}

/// What a restored store cannot do without: its control-plane Machines, its authorities, and its
/// records of deleted clusters. A Machine counts once it runs, so one that never does holds up nothing.
fn essentials(snapshot: &Snapshot) -> Vec<String> {
    let machines = snapshot.scopes.values().flat_map(|scope| scope.etcd_members());
    let running = machines.filter(|machine| machine.phase() == Some(Phase::Running));
    let authorities = snapshot
        .scopes
        .values()
        .filter_map(|scope| Some(scope.authority()?.generation.to_string()));
    let uids = running.map(|machine| machine.machine_uid().to_string());
    uids.chain(authorities).chain(snapshot.deleted.keys().cloned()).collect()
}
