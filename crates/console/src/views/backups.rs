//! A cluster's backups, and the deleted clusters that can be brought back from theirs.

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{BackupName, Cluster, DeletedCluster, TenantRole};
use stockman_gateways::Call;
use stockman_planner::{Snapshot, backups::covered};

use super::summary::{Place, needs_a_look, unmet};
use crate::visibility::may_on;

pub struct StoredBackup {
    pub policy: String,
    pub name: BackupName,
    /// `None` if it has not been verified.
    is_whole: Option<bool>,
}

/// The latest first, under every policy.
pub fn stored_backups(snapshot: &Snapshot, cluster: &Cluster) -> Vec<StoredBackup> {
    let (folder, mut all) = (cluster.backup_folder(), Vec::new());
    for (policy, own) in &snapshot.policies {
        let Some(held) = snapshot.destination(own).and_then(|found| found.folders.get(&folder))
        else {
            continue;
        };
        let passed = own.status.as_ref().and_then(|status| status.verified.get(&folder)?.passed());
        all.extend(held.backups.iter().map(|name| {
            let verdict = held.verdicts.get(name).map(|verdict| verdict.damage.is_none());
            let is_whole =
                verdict.or(passed.iter().any(|own| own.taken == name.taken).then_some(true));
            StoredBackup { policy: policy.clone(), name: name.clone(), is_whole }
        }));
    }
    all.sort_by(|one, other| other.name.cmp(&one.name));
    all
}

pub fn of_cluster(call: &Call, snapshot: &Snapshot, cluster: &Cluster) -> Value {
    let folder = cluster.backup_folder();
    let covering =
        snapshot.policies.values().filter(|own| covered(snapshot, own).contains_key(&folder));
    let policies = covering.map(|policy| {
        let failing = unmet(policy.status.as_ref().map(|own| &own.conditions))
            .filter(|own| needs_a_look(own));
        json!({
            "name": policy.name_any(), "every": policy.spec.every, "keep": policy.spec.keep,
            "isOffDisk": policy.is_off_disk(), "isFailing": failing.is_some(),
            // It may name the destination, and other tenants' folders.
            "waiting": failing.filter(|_| call.caller.is_operator()).map(|own| &own.message),
        })
    });
    let backups = stored_backups(snapshot, cluster).into_iter().map(|StoredBackup { policy, name, is_whole }| {
        json!({ "policy": policy, "taken": name.taken, "before": name.before, "name": name, "isWhole": is_whole })
    });
    json!({ "policies": Value::from_iter(policies), "backups": Value::from_iter(backups) })
}

/// One whose Cluster is still there is shown as that.
pub fn is_shown_as_deleted(snapshot: &Snapshot, record: &DeletedCluster) -> bool {
    let resident = snapshot.cluster(&record.spec.namespace);
    record.is_restorable()
        && resident.is_none_or(|cluster| cluster.backup_folder() != record.folder())
}

pub fn deleted(call: &Call, snapshot: &Snapshot) -> Value {
    let view = |record: &DeletedCluster| {
        let cluster = record.outline();
        may_on(call, &cluster, TenantRole::Viewer).then(|| {
            json!({
                "id": record.folder(), "place": Place::of(&cluster), "until": record.spec.until,
                "sizeMiB": record.spec.size_mib, "mayEdit": may_on(call, &cluster, TenantRole::Editor),
            })
        })
    };
    snapshot
        .deleted
        .values()
        .filter(|own| is_shown_as_deleted(snapshot, own))
        .filter_map(view)
        .collect()
}
