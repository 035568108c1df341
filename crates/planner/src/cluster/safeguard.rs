//! A backup is taken ahead of each step that could not otherwise be undone.

use jiff::SignedDuration;
use kube::ResourceExt;
use stockman_api::{BackupRef, Cluster, Machine, MachineUid, Phase};

use crate::{
    Occasion, Outcome, Safeguard, Subject, Task, Waiting, backups,
    facts::{self, quorum},
    pass::Pass,
};

/// The step follows within a pass or two. One that was put off needs a new backup.
const FRESH: SignedDuration = SignedDuration::from_mins(5);
/// These take some seconds, in which an election or a restarted agent can pass.
const TRIES_BEFORE_GOING_WITHOUT: u32 = 7;
/// Leaked credentials work meanwhile, and whoever has them could make each try slow.
const TRIES_AFTER_A_LEAK: u32 = 2;

pub fn has_data(cluster: &Cluster) -> bool {
    cluster.is_founded() && !cluster.is_external()
}

/// Returns true if a restore that is not known to be done may have started its API server, which
/// takes writes whether or not the manager can see it.
pub fn may_have_resumed(pass: &Pass<'_>, cluster: &Cluster) -> bool {
    let is_still_starting = |machine: &Machine| {
        let heard = pass.scope.agents.get(machine.machine_uid());
        machine.phase() == Some(Phase::Provisioned)
            && heard.is_some_and(|heard| heard.is_recent(pass.now) && !heard.is_healthy())
    };
    cluster.restore().is_some_and(|restore| !restore.done)
        && quorum::current_machines(pass)
            .any(|machine| quorum::may_hold_data(machine) && !is_still_starting(machine))
}

pub fn policy_names(pass: &Pass<'_>, cluster: &Cluster) -> Vec<String> {
    let policies = backups::policies_for(pass.snapshot, &cluster.namespace().unwrap_or_default());
    policies.into_iter().map(ResourceExt::name_any).collect()
}

pub fn taken<'a>(pass: &Pass<'a>, cluster: &Cluster, occasion: &Occasion) -> Option<&'a Safeguard> {
    pass.scope.safeguards.get(occasion).filter(|taken| {
        taken.cluster == *cluster.cluster_uid() && pass.now.duration_since(taken.at).abs() < FRESH
    })
}

pub fn required<'a>(
    pass: &mut Pass<'a>,
    cluster: &Cluster,
    occasion: Occasion,
) -> Result<&'a Safeguard, Waiting> {
    if let Some(taken) = taken(pass, cluster, &occasion) {
        return Ok(taken);
    }
    let policies = policy_names(pass, cluster);
    let task = Task::Safeguard { uid: cluster.cluster_uid().clone(), occasion, policies };
    Err(pass.wait_for(task, "take a backup first", Waiting::Safeguarding))
}

/// For a step that has to go on even if no backup can be taken. It then returns `None`, having
/// added the control plane's Machines to those whose disks are kept.
pub fn or_keep_disks(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    occasion: Occasion,
    kept_disks: &mut Vec<MachineUid>,
) -> Result<Option<BackupRef>, Waiting> {
    let is_leak = matches!(occasion, Occasion::Leak(_));
    let tries = if is_leak { TRIES_AFTER_A_LEAK } else { TRIES_BEFORE_GOING_WITHOUT };
    let failure = pass.failure(&Subject::Safeguard(occasion.clone()));
    if !has_data(cluster) && !may_have_resumed(pass, cluster) {
        return Ok(None);
    }
    if failure.is_none_or(|failure| failure.count < tries) {
        // Its failures are nothing that a person has to mend.
        let taken = required(pass, cluster, occasion).map_err(|_| Waiting::Safeguarding)?;
        return Ok(Some(taken.backup.clone()));
    }
    for machine in facts::control_plane_machines(pass).filter(|found| quorum::may_hold_data(found))
    {
        if !kept_disks.contains(machine.machine_uid()) {
            kept_disks.push(machine.machine_uid().clone());
        }
    }
    Ok(None)
}

/// A leak has one backup for all of its rotations.
pub fn before_rotation(pass: &mut Pass<'_>, cluster: &Cluster, occasion: Occasion) -> Outcome {
    match cluster.open_leak() {
        Some(leak) if leak.safeguarded => Ok(()),
        Some(_) => Err(Waiting::Safeguarding),
        None => required(pass, cluster, occasion).map(drop),
    }
}
