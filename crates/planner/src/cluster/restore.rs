//! Restoring a cluster's etcd. Nothing changes until the backup has been read and checked in full.

use kube::ResourceExt;
use stockman_api::{Cluster, ClusterStatus, MachineId, Restore, etcd, keys};

use crate::{NodeHealth, Outcome, Task, Verb, Waiting, facts, pass::Pass};

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) -> Outcome {
    if let Some(request) = cluster.annotations().get(keys::RESTORE) {
        if let Some(asked) = Restore::from_request(request)
            .filter(|restore| restore.number == cluster.restore_generation() + 1)
        {
            stage(pass, &asked)?;
            let last = cluster.restore().map_or(0, |restore| restore.etcd_revision);
            let etcd_revision = etcd::first_revision_after_restore(pass.now, last);
            status.restore = Some(Restore { etcd_revision, ..asked });
            return Err(Waiting::Restoring);
        }
        let mut answered = cluster.clone();
        answered.annotations_mut().remove(keys::RESTORE);
        pass.write(Verb::Update, answered);
    }
    let Some(restore) = cluster.restore() else { return Ok(()) };
    if restore.done {
        forget_departed_nodes(pass, cluster);
        return Ok(());
    }
    let mut bootstrap_members = facts::control_plane_machines(pass).filter(|machine| {
        machine
            .etcd_membership()
            .is_some_and(|membership| membership.restore_generation == restore.number)
    });
    if bootstrap_members.any(|bootstrap_member| facts::is_serving(pass, bootstrap_member)) {
        status.restore = Some(Restore { done: true, ..restore.clone() });
    } else {
        // A manager that did not begin this restore has to stage the backup again.
        stage(pass, restore)?;
    }
    Err(Waiting::Restoring)
}

fn stage(pass: &mut Pass<'_>, restore: &Restore) -> Outcome {
    if pass.scope.staged.as_ref().is_some_and(|staged| staged.request == restore.request()) {
        return Ok(());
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
