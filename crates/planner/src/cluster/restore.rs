//! Restoring a cluster's etcd and volumes. Nothing changes until the backup has been read and
//! checked in full, and the present state has been backed up in its turn.

use kube::ResourceExt;
use stockman_api::{Cluster, ClusterStatus, MachineId, Restore, etcd, keys};

use super::safeguard;
use crate::{
    NodeHealth, Occasion, Outcome, StagedBackup, Subject, Task, Verb, Waiting,
    facts::{self, quorum},
    pass::Pass,
};

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) -> Outcome {
    status.kept_disks.retain(|uid| {
        pass.scope.etcd_members().any(|machine| machine.machine_uid() == uid)
            || !pass.scope.unreadable.is_empty()
    });
    if let Some(asked) = cluster.requested_restore() {
        return begin(pass, cluster, asked, status);
    }
    if cluster.annotations().contains_key(keys::RESTORE) {
        let mut answered = cluster.clone();
        answered.annotations_mut().remove(keys::RESTORE);
        pass.write(Verb::Update, answered);
    }
    let Some(restore) = cluster.restore() else { return Ok(()) };
    if restore.done {
        forget_departed_nodes(pass, cluster);
        return Ok(());
    }
    if restore.awaits_volumes {
        restore_volumes(pass, restore)?;
        status.restore = Some(Restore { awaits_volumes: false, ..restore.clone() });
        return Err(Waiting::Restoring);
    }
    if quorum::current_machines(pass)
        .any(|bootstrap_member| facts::is_serving(pass, bootstrap_member))
    {
        status.restore = Some(Restore { done: true, ..restore.clone() });
    } else {
        // A manager that did not begin this restore has to stage the backup again.
        stage(pass, restore)?;
    }
    Err(Waiting::Restoring)
}

fn begin(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    asked: Restore,
    status: &mut ClusterStatus,
) -> Outcome {
    let version = stage(pass, &asked)?.version;
    // A step of the restore before must not land in the middle of this one.
    if pass.is_busy(&Subject::Restore) || pass.is_busy(&Subject::NamespaceRestore) {
        return Err(Waiting::Restoring);
    }
    let occasion = Occasion::Restore(asked.request());
    let taken = safeguard::or_keep_disks(pass, cluster, occasion, &mut status.kept_disks)?;
    // Nothing has been written since a restore whose API server never started.
    let unfinished = cluster
        .restore()
        .filter(|restore| !restore.done && !safeguard::may_have_resumed(pass, cluster));
    let undo = taken.or_else(|| unfinished?.undo.clone());
    // With the spec back at the backup's release, this undoes an upgrade.
    if let Some(foundation) = &mut status.foundation
        && version.is_named(&cluster.spec.version)
        && version < foundation.version
    {
        foundation.version = version;
    }
    status.upgrade.take_if(|upgrade| {
        version.is_named(&cluster.spec.version) && !upgrade.to.is_named(&cluster.spec.version)
    });
    super::namespace_restore::abandon(status);
    status.restore = Some(Restore { undo, ..started(pass, cluster, asked) });
    Err(Waiting::Restoring)
}

pub fn started(pass: &Pass<'_>, cluster: &Cluster, asked: Restore) -> Restore {
    let last = cluster.restore().map_or(0, |restore| restore.etcd_revision);
    let etcd_revision = etcd::first_revision_after_restore(pass.now, last);
    Restore { etcd_revision, awaits_volumes: pass.snapshot.stands_in_for_cloud(cluster), ..asked }
}

/// With no API server left, no kubelet can start a pod on a volume that is about to be replaced.
fn restore_volumes(pass: &mut Pass<'_>, restore: &Restore) -> Outcome {
    if facts::control_plane_machines(pass).next().is_some() {
        return Err(Waiting::Restoring);
    }
    if pass.scope.restored_volumes == Some(restore.request()) {
        return Ok(());
    }
    let task = Task::RestoreVolumes(restore.clone());
    Err(pass.wait_for(task, "restore its volumes", Waiting::Restoring))
}

fn stage<'a>(pass: &mut Pass<'a>, restore: &Restore) -> Result<&'a StagedBackup, Waiting> {
    if let Some(staged) = pass.scope.staged.as_ref().filter(|own| own.request == restore.request())
    {
        return Ok(staged);
    }
    Err(pass.wait_for(Task::StageBackup(restore.clone()), "use the backup", Waiting::Restoring))
}

/// A backup brings back the Nodes of machines that have been deleted since.
fn forget_departed_nodes(pass: &mut Pass<'_>, cluster: &Cluster) {
    let namespace = cluster.namespace().unwrap_or_default();
    for (name, node) in pass.nodes().into_iter().flatten() {
        let was_ours =
            node.shape.annotations.get(keys::NODE_MACHINE) == Some(&format!("{namespace}/{name}"));
        if was_ours
            && node.health == NodeHealth::Unreachable
            && !pass.scope.machines.contains_key(name)
        {
            // The Machine's uid has gone with it. The Node's tells this task from all others as well.
            let machine = MachineId {
                namespace: namespace.clone(),
                name: name.clone(),
                uid: node.uid.as_str().into(),
            };
            pass.start(Task::ForgetNode { machine, provider_id: node.provider_id.clone() });
        }
    }
}
