//! Rotating a cluster's authorities: new ones sign at once, and the old ones go after the overlap.

use jiff::SignedDuration;
use kube::ResourceExt;
use stockman_api::{
    Cluster, ClusterStatus, Condition, EtcdMembership, Machine, Phase, validation::Problem,
};

use super::safeguard;
use crate::{
    Occasion, Outcome, Task, Waiting,
    facts::{self, quorum},
    pass::Pass,
};

const ROTATING: &str = "Rotating";

/// After a leak, a worker that is silent or lies keeps the old authorities trusted no longer than
/// this. It gets new certificates from the manager as soon as it asks.
const WORKERS_GRACE: SignedDuration = SignedDuration::from_mins(2);

pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, status: &mut ClusterStatus) -> Outcome {
    let Some(signing) = pass.scope.authority() else { return Ok(()) };
    let after_leak = cluster.open_leak().map_or(0, |leak| leak.authority);
    let wanted = cluster.spec.certificates.authority.max(after_leak);
    let trusted = cluster.trusted_authority();
    if signing.generation <= trusted {
        if status.conditions.holds(ROTATING) {
            status.conditions.set(Condition::new(ROTATING, false, "Done", String::new(), pass.now));
        }
        return if wanted > signing.generation { begin(pass, cluster, wanted) } else { Ok(()) };
    }
    let end = signing.since.saturating_add(overlap(cluster)?).unwrap_or(signing.since);
    let message = format!("the old authorities are trusted until {end}");
    status.conditions.set(Condition::new(ROTATING, true, "Overlap", message, pass.now));

    // Dropping the old authorities would cut off a machine that still shows their certificates.
    let spares_workers =
        cluster.open_leak().is_none() || pass.now.duration_since(signing.since) < WORKERS_GRACE;
    let is_behind = |machine: &&Machine| {
        let runs = quorum::may_hold_data(machine) && machine.phase() != Some(Phase::Failed);
        let runs = runs && (spares_workers || facts::is_control_plane(machine));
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

/// How long the old credentials stay trusted beside the new. Those that have leaked get no time.
pub fn overlap(cluster: &Cluster) -> Result<SignedDuration, Problem> {
    match cluster.open_leak() {
        Some(_) => Ok(SignedDuration::ZERO),
        None => cluster.spec.certificates.overlap.length("spec.certificates.overlap"),
    }
}

/// Returns true if etcd runs, and every control-plane Machine is like that. Those that are leaving
/// count, since their API servers may still answer.
pub fn all_members(
    pass: &Pass<'_>,
    cluster: &Cluster,
    is_so: impl Fn(EtcdMembership) -> bool,
) -> bool {
    cluster.is_founded()
        && facts::control_plane_machines(pass)
            .all(|machine| machine.etcd_membership().is_some_and(&is_so))
}

/// Only one earlier generation is kept, so no machine may still rest on the one before.
fn begin(pass: &mut Pass<'_>, cluster: &Cluster, generation: u32) -> Outcome {
    if !all_members(pass, cluster, |member| member.authority == cluster.trusted_authority()) {
        return Err(Waiting::Rolling);
    }
    safeguard::before_rotation(pass, cluster, Occasion::Authorities(generation))?;
    let task = Task::RotateAuthorities {
        cluster: cluster.name_any(),
        uid: cluster.cluster_uid().clone(),
        from: cluster.trusted_authority(),
        generation,
    };
    Err(pass.wait_for(task, "make new authorities", Waiting::Rotating))
}
