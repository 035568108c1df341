//! The Namespace of the store that a Cluster is in. Deleting that deletes the Cluster.

use kube::ResourceExt;
use stockman_api::{Cluster, Kind};

use crate::{Outcome, Task, Verb, Waiting, objects::Managed, pass::Pass};

pub fn is_going(pass: &Pass<'_>, cluster: &Cluster) -> bool {
    pass.snapshot.namespace(&cluster.namespace().unwrap_or_default()).deleted.is_some()
}

/// Kubernetes deletes a namespace's objects in no order. If the pools went first, their nodes would
/// be drained before the last backup. So nothing else is planned until the Cluster is going too.
pub fn delete_cluster_first(pass: &mut Pass<'_>, cluster: &Cluster) {
    if !cluster.spec.deletion_protection {
        return pass.delete(cluster);
    }
    let mut status = cluster.status.clone().unwrap_or_default();
    pass.conclude(Kind::Cluster, cluster, &mut status.conditions, &Err(Waiting::Protected));
    if cluster.status.as_ref() != Some(&status) {
        pass.write(Verb::UpdateStatus, Cluster { status: Some(status), ..cluster.clone() });
    }
}

/// An admission policy sees only the Namespace, so that is labelled as its Cluster's spec says.
pub fn protect_as_asked(pass: &mut Pass<'_>, cluster: &Cluster) -> Outcome {
    let wanted =
        cluster.spec.deletion_protection && !cluster.is_deleting() && !cluster.is_detaching();
    if pass.snapshot.namespace(&cluster.namespace().unwrap_or_default()).is_protected == wanted {
        return Ok(());
    }
    Err(pass.wait_for(Task::ProtectNamespace(wanted), "label its namespace", Waiting::Preparing))
}
