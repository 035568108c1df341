//! The stages of a hibernation: the workers, the control plane, sleep, and waking.
//!
//! From the first stage until waking, no other rule runs in the namespace. The sets keep their sizes,
//! so they make their machines again as soon as they are planned.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use stockman_api::{
    Cluster, ClusterStatus, HibernationStage, HibernationStatus, Kind, Machine, MachineSet,
    NodePool,
};

use super::namespace;
use crate::{
    Outcome, Verb, Waiting, cost, facts,
    machine::Progress,
    objects::{count, whole_seconds},
    pass::Pass,
};

/// A deletion waits this long for the cluster to wake, and then says that it cannot be backed up.
const LONGEST_WAKING: SignedDuration = SignedDuration::from_mins(5);

fn entering(stage: HibernationStage, now: Timestamp) -> Option<HibernationStatus> {
    Some(HibernationStatus { stage, since: Time(whole_seconds(now)) })
}

/// For a cluster that is awake or waking. It goes to sleep only from a state that it can wake into.
pub fn begin_or_end(
    pass: &Pass<'_>,
    cluster: &Cluster,
    is_at_rest: bool,
    status: &mut ClusterStatus,
) -> Outcome {
    let is_up = is_at_rest && cluster.is_founded() && pass.nodes().is_ok();
    if facts::is_to_sleep(cluster, pass.now) {
        let is_changing = |machine: &Machine| {
            facts::revision_step(machine).is_some() || facts::is_to_reboot(machine)
        };
        if is_up && !pass.scope.machines.values().any(is_changing) {
            status.hibernation = entering(HibernationStage::StoppingWorkers, pass.now);
        }
        return Err(Waiting::Hibernating);
    }
    let is_serving = facts::control_plane_machines(pass).any(|own| facts::is_serving(pass, own));
    if is_serving && pass.nodes().is_ok() {
        status.hibernation = None;
    }
    status.hibernation.as_ref().map_or(Ok(()), |_| Err(Waiting::Waking))
}

/// A cluster that is deleted in its sleep wakes for its last backup.
pub fn is_awake_for_backup(pass: &Pass<'_>, status: &ClusterStatus) -> Outcome {
    let is_waking = status.hibernation.as_ref().is_some_and(|waking| {
        pass.now.duration_since(waking.since.0).abs() < LONGEST_WAKING && pass.nodes().is_err()
    });
    let needs_backup = facts::teardown_stage(pass) == facts::Teardown::Nothing;
    if is_waking && needs_backup { Err(Waiting::Waking) } else { Ok(()) }
}

/// For a cluster that sleeps, or is going to sleep.
pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster, progress: &Progress) {
    let mut status = cluster.status.clone().unwrap_or_default();
    status.observed_generation = cluster.metadata.generation;
    status.nodes = count(pass.scope.machines.values().filter(|own| !facts::is_control_plane(own)));
    status.ready_nodes = 0;
    status.cost = cost::of_cluster(pass.snapshot, pass.scope);
    let waiting = advance(pass, cluster, progress, &mut status);
    let outcome = namespace::protect_as_asked(pass, cluster).and(Err(waiting));
    pass.conclude(Kind::Cluster, cluster, &mut status.conditions, &outcome);
    if cluster.status.as_ref() != Some(&status) {
        pass.write(Verb::UpdateStatus, Cluster { status: Some(status), ..cluster.clone() });
    }
    report_pools_and_sets(pass);
    pass.plan.revisions = Some(Default::default());
    // Nothing but the schedule changes with time, and that can wait for the loop's idle look.
    if outcome == Err(Waiting::Hibernated) {
        pass.plan.look_again = false;
    }
}

fn advance(
    pass: &Pass<'_>,
    cluster: &Cluster,
    progress: &Progress,
    status: &mut ClusterStatus,
) -> Waiting {
    let Some(hibernation) = &mut status.hibernation else { return Waiting::Waking };
    if !facts::is_to_sleep(cluster, pass.now) {
        // Time spent asleep says nothing about its template's revision.
        let slept = whole_seconds(pass.now).duration_since(hibernation.since.0).abs();
        if let Some(since) = status.template.as_mut().and_then(|own| own.healthy_since.as_mut()) {
            since.0 = since.0.saturating_add(slept).unwrap_or(since.0);
        }
        status.hibernation = entering(HibernationStage::Waking, pass.now);
        return Waiting::Waking;
    }
    let is_workers_turn = hibernation.stage == HibernationStage::StoppingWorkers;
    let concerned = pass.scope.machines.values().filter(|machine| {
        facts::is_ours_to_run(pass, machine)
            && !(is_workers_turn && facts::is_control_plane(machine))
    });
    let running =
        progress.waits(concerned).into_iter().filter(|own| *own.root() != Waiting::Hibernated);
    if let Err(waiting) = Waiting::most_telling(running) {
        return waiting;
    }
    if is_workers_turn {
        hibernation.stage = HibernationStage::StoppingControlPlane;
        return Waiting::Hibernating;
    }
    hibernation.stage = HibernationStage::Asleep;
    Waiting::Hibernated
}

fn report_pools_and_sets(pass: &mut Pass<'_>) {
    let (scope, outcome) = (pass.scope, Err(Waiting::Hibernated));
    for pool in scope.pools.values() {
        let mut status = pool.status.clone().unwrap_or_default();
        let is_its = |machine: &&Machine| machine.pool_name() == pool.metadata.name.as_deref();
        status.observed_generation = pool.metadata.generation;
        status.replicas = count(scope.machines.values().filter(is_its));
        status.updated_replicas = status.updated_replicas.min(status.replicas);
        (status.desired_replicas, status.ready_replicas) = (0, 0);
        pass.conclude(Kind::NodePool, pool, &mut status.conditions, &outcome);
        if pool.status.as_ref() != Some(&status) {
            pass.write(Verb::UpdateStatus, NodePool { status: Some(status), ..pool.clone() });
        }
    }
    for set in scope.sets.values() {
        let mut status = set.status.clone().unwrap_or_default();
        status.replicas = count(pass.controlled_by(set));
        (status.ready_replicas, status.available_replicas) = (0, 0);
        pass.conclude(Kind::MachineSet, set, &mut status.conditions, &outcome);
        if set.status.as_ref() != Some(&status) {
            pass.write(Verb::UpdateStatus, MachineSet { status: Some(status), ..set.clone() });
        }
    }
    for set in scope.control_planes.values() {
        crate::control_plane::report_asleep(pass, set);
    }
}
