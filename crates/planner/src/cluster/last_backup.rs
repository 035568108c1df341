//! The backups that a deleted cluster can be brought back from.
//!
//! The first is taken while all of it still runs, so nothing is destroyed unless backups work. The
//! last is taken once its workers are gone and its API servers have stopped, so it has every write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use stockman_api::{Cluster, DeletedCluster, DeletedClusterSpec, DeletionMode, Kind, keys};

use super::safeguard;
use crate::{
    Occasion, Outcome, Safeguard, Task, Verb, Waiting,
    facts::{self, Teardown},
    objects::{Managed, whole_seconds},
    pass::Pass,
};

/// `Ok` once the workers may go.
pub fn plan(pass: &mut Pass<'_>, cluster: &Cluster) -> Outcome {
    let record = facts::record_of(pass, cluster);
    let stage = facts::teardown_stage(pass);
    let fresh = DeletedCluster::of(cluster, &cluster.backup_folder(), until(pass)).spec;
    let spec = match (cluster.deletion_mode(), stage, record) {
        (DeletionMode::Purge, _, Some(record)) if !record.spec.purge => {
            DeletedClusterSpec { purge: true, ..record.spec.clone() }
        }
        (_, Teardown::All, _) => return Ok(()),
        (DeletionMode::Purge, ..) => DeletedClusterSpec { purge: true, ..fresh },
        (DeletionMode::LatestBackup, _, Some(record)) => {
            DeletedClusterSpec { preliminary: false, until: fresh.until, ..record.spec.clone() }
        }
        (DeletionMode::LatestBackup, _, None) => with_backup(fresh, latest(pass, cluster)?, false),
        (_, Teardown::Nothing, _) => with_backup(fresh, take(pass, cluster, true)?, true),
        (_, Teardown::Workers, _) => {
            if facts::has_workers(pass) {
                return Ok(());
            }
            stop_api_servers(pass)?;
            with_backup(fresh, take(pass, cluster, false)?, false)
        }
    };
    store(pass, cluster, spec)
}

fn until(pass: &Pass<'_>) -> Time {
    Time(whole_seconds(pass.now.saturating_add(DeletedCluster::UNDO_PERIOD).unwrap_or(pass.now)))
}

fn with_backup(
    spec: DeletedClusterSpec,
    taken: &Safeguard,
    preliminary: bool,
) -> DeletedClusterSpec {
    let size_mib = taken.bytes.div_ceil(1 << 20).min(i32::MAX as u64) as u32;
    DeletedClusterSpec { backup: Some(taken.backup.clone()), size_mib, preliminary, ..spec }
}

/// A failure ends a command's wait and names the ways on, so one that may pass is given some time.
fn explain(pass: &Pass<'_>, task: &Task, waiting: Waiting) -> Waiting {
    const TRIES: u32 = 7;
    match (waiting, pass.failure(&task.subject())) {
        (Waiting::StepFailed { fault, .. }, Some(failure)) if failure.count >= TRIES => {
            Waiting::NoLastBackup(fault.message)
        }
        _ => Waiting::LastBackup,
    }
}

fn take<'a>(
    pass: &mut Pass<'a>,
    cluster: &Cluster,
    preliminary: bool,
) -> Result<&'a Safeguard, Waiting> {
    let occasion = Occasion::Deletion { preliminary };
    let (uid, policies) = (cluster.cluster_uid().clone(), safeguard::policy_names(pass, cluster));
    await_backup(
        pass,
        cluster,
        &occasion,
        Task::Safeguard { uid, occasion: occasion.clone(), policies },
    )
}

fn latest<'a>(pass: &mut Pass<'a>, cluster: &Cluster) -> Result<&'a Safeguard, Waiting> {
    let task = Task::FindLatestBackup { policies: safeguard::policy_names(pass, cluster) };
    await_backup(pass, cluster, &Occasion::Deletion { preliminary: true }, task)
}

fn await_backup<'a>(
    pass: &mut Pass<'a>,
    cluster: &Cluster,
    occasion: &Occasion,
    task: Task,
) -> Result<&'a Safeguard, Waiting> {
    safeguard::taken(pass, cluster, occasion).ok_or_else(|| {
        let waiting = pass.wait_for(task.clone(), "back up", Waiting::LastBackup);
        explain(pass, &task, waiting)
    })
}

fn stop_api_servers(pass: &mut Pass<'_>) -> Outcome {
    let mut have_stopped = true;
    for machine in facts::control_plane_machines(pass) {
        pass.annotate(machine, keys::STANDING_DOWN, Some(""));
        have_stopped &= facts::has_stood_down(pass, machine);
    }
    if have_stopped { Ok(()) } else { Err(Waiting::LastBackup) }
}

fn store(pass: &mut Pass<'_>, cluster: &Cluster, spec: DeletedClusterSpec) -> Outcome {
    let folder = cluster.backup_folder();
    if pass.snapshot.global.is_unreadable(Kind::DeletedCluster, Some(&folder)) {
        let cause = format!("deletedcluster/{folder} cannot be read; delete that");
        return Err(Waiting::NoLastBackup(cause));
    }
    match pass.snapshot.deleted.get(&folder) {
        // This one is from before the cluster was last brought back, and its backups must not go with it.
        Some(earlier) if earlier.is_deleting() && !earlier.is_of(cluster) => {
            pass.write(Verb::Update, earlier.without_finalizer(keys::FINALIZER))
        }
        Some(stored) => pass.write(Verb::Update, DeletedCluster { spec, ..stored.clone() }),
        None => {
            let new = DeletedCluster::of(cluster, &folder, spec.until.clone());
            pass.write(Verb::Create, DeletedCluster { spec, ..new })
        }
    }
    pass.plan.look_again = true;
    Err(Waiting::LastBackup)
}
