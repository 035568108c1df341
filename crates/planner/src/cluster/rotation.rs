//! Rotating a cluster's authorities: new ones sign at once, and the old ones go after the overlap.

use kube::ResourceExt;
use stockman_api::{Cluster, ClusterStatus, Condition, Machine, Phase};

use crate::{
    Outcome, Task, Waiting,
    facts::{self, quorum},
    pass::Pass,
};

const ROTATING: &str = "Rotating";

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) -> Outcome {
    let Some(signing) = pass.scope.authority() else { return Ok(()) };
    let asked = &cluster.spec.certificates;
    let trusted = cluster.trusted_authority();
    if signing.generation <= trusted {
        if status.conditions.holds(ROTATING) {
            status.conditions.set(Condition::new(ROTATING, false, "Done", String::new(), pass.now));
        }
        return if asked.authority > signing.generation { begin(pass, cluster) } else { Ok(()) };
    }
    let overlap = asked.overlap.length("spec.certificates.overlap")?;
    let end = signing.since.saturating_add(overlap).unwrap_or(signing.since);
    let message = format!("the old authorities are trusted until {end}");
    status.conditions.set(Condition::new(ROTATING, true, "Overlap", message, pass.now));

    // Dropping the old authorities would cut off a machine that still shows their certificates.
    let is_behind = |machine: &&Machine| {
        let runs = quorum::may_hold_data(machine) && machine.phase() != Some(Phase::Failed);
        let heard = pass.scope.agents.get(machine.machine_uid());
        runs && heard.map_or(pass.now >= end, |heard| heard.report.authority < signing.generation)
    };
    if let Some(behind) = pass.scope.machines.values().find(is_behind) {
        return Err(Waiting::Reissuing.on_machine(&behind.name_any()));
    }
    if pass.now < end {
        return Ok(());
    }
    status.authority = Some(signing.generation);
    Err(Waiting::Rotating)
}

/// Only one earlier generation is kept, so no machine may still rest on the one before.
fn begin(pass: &mut Pass<'_>, cluster: &Cluster) -> Outcome {
    let is_current = |machine: &Machine| {
        machine
            .etcd_membership()
            .is_some_and(|membership| membership.authority == cluster.trusted_authority())
    };
    if !(cluster.is_founded() && facts::control_plane_machines(pass).all(is_current)) {
        return Err(Waiting::Rolling);
    }
    let task = Task::RotateAuthorities {
        cluster: cluster.name_any(),
        uid: cluster.cluster_uid().clone(),
        from: cluster.trusted_authority(),
        generation: cluster.spec.certificates.authority,
    };
    Err(pass.wait_for(task, "make new authorities", Waiting::Rotating))
}
