//! Restoring one of a cluster's own namespaces, while the others run on.
//!
//! Its pods may start only once the end of the first phase is stored. So a manager that is killed
//! never puts the backup over something that they have written.

use kube::ResourceExt;
use stockman_api::{Cluster, ClusterStatus, NamespaceRestore, NamespaceRestorePhase, keys};

use super::safeguard;
use crate::{Occasion, Outcome, Task, Verb, Waiting, pass::Pass};

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) -> Outcome {
    let asked = cluster.requested_namespace_restore();
    if asked.is_none() && cluster.annotations().contains_key(keys::RESTORE_NAMESPACE) {
        let mut answered = cluster.clone();
        answered.annotations_mut().remove(keys::RESTORE_NAMESPACE);
        pass.write(Verb::Update, answered);
    }
    if !cluster.is_founded() || cluster.requested_restore().is_some() {
        return Ok(());
    }
    let is_unfinished = |restore: &&NamespaceRestore| restore.phase != NamespaceRestorePhase::Done;
    if let Some(begun) = cluster.namespace_restore().filter(is_unfinished) {
        status.namespace_restore = Some(advance(pass, begun)?);
        return Err(Waiting::RestoringNamespace(begun.namespace.clone()));
    }
    let Some(asked) = asked else { return Ok(()) };
    let taken = safeguard::required(pass, cluster, Occasion::NamespaceRestore(asked.request()))?;
    let waiting = Waiting::RestoringNamespace(asked.namespace.clone());
    status.namespace_restore = Some(NamespaceRestore { undo: Some(taken.backup.clone()), ..asked });
    Err(waiting)
}

fn advance(pass: &mut Pass<'_>, begun: &NamespaceRestore) -> Result<NamespaceRestore, Waiting> {
    let is_this_phase =
        |done: &&NamespaceRestore| done.request() == begun.request() && done.phase == begun.phase;
    let Some(done) = pass.scope.restored_namespace.as_ref().filter(is_this_phase) else {
        let meanwhile = Waiting::RestoringNamespace(begun.namespace.clone());
        let task = Task::RestoreNamespace(begun.clone());
        return Err(pass.wait_for(task, "restore the namespace", meanwhile));
    };
    let phase = match begun.phase {
        NamespaceRestorePhase::Restoring => NamespaceRestorePhase::StartingPods,
        _ => NamespaceRestorePhase::Done,
    };
    Ok(NamespaceRestore { phase, ..done.clone() })
}

/// A restore of the whole cluster takes the place of one that has not finished.
pub fn abandon(status: &mut ClusterStatus) {
    if let Some(begun) = &mut status.namespace_restore
        && begun.phase != NamespaceRestorePhase::Done
    {
        begun.phase = NamespaceRestorePhase::Done;
        begun.problems.push("the whole cluster was restored meanwhile".to_owned());
    }
}
