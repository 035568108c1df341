//! A leak: the authorities and the keys rotate with no overlap, and every machine is replaced.
//! The authorities rotate first, and again once the last of the old machines has gone.
//!
//! This only sets the goals and sees that they are met. The two rotations do their parts as always.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{Cluster, ClusterStatus, KeyStage, Leak, keys, text};

use super::{key_rotation, rotation, safeguard};
use crate::{
    Occasion, Outcome, Waiting,
    objects::{Managed, whole_seconds},
    pass::Pass,
};

pub fn plan(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    issuers_are_pruned: Outcome,
    status: &mut ClusterStatus,
) -> Outcome {
    let declared = cluster.annotations().get(keys::LEAK).cloned().map(text::bounded);
    if let Some(id) = declared.filter(|id| cluster.leak().is_none_or(|known| known.id != *id)) {
        // Whatever is stored by now has leaked, even if a rotation has only just made it.
        let stored = pass.scope.authority().ok_or(Waiting::Preparing)?;
        status.leak = Some(Leak {
            id,
            authority: stored.generation.saturating_add(1),
            key_stage: KeyStage::settled_on(stored.keys.saturating_add(1)),
            ..Leak::default()
        });
        return Err(Waiting::ClosingLeak);
    }
    let Some(leak) = status.leak.as_mut().filter(|leak| !leak.closed) else { return Ok(()) };
    if !leak.safeguarded {
        let occasion = Occasion::Leak(leak.id.clone());
        safeguard::or_keep_disks(pass, cluster, occasion, &mut status.kept_disks)?;
        leak.safeguarded = true;
        return Err(Waiting::ClosingLeak);
    }
    replace_workers(pass, cluster, leak)?;
    if !leak.has_no_old_machines {
        // Until now the old machines' agents have had certificates from the new authorities too.
        let signing = pass.scope.authority().ok_or(Waiting::Preparing)?.generation;
        (leak.authority, leak.has_no_old_machines) = (signing.saturating_add(1), true);
    }
    let is_untouched = rotation::all_members(pass, cluster, |member| {
        member.authority >= leak.authority && member.key_stage >= leak.key_stage
    });
    let is_rewritten =
        cluster.key_rotation().is_some_and(|keys| keys.rewritten_after_restore.is_some());
    if !(is_untouched && is_rewritten) {
        return Err(Waiting::ClosingLeak);
    }
    issuers_are_pruned?;
    leak.closed = true;
    Ok(())
}

/// A worker's agent key cannot be changed. The workers go once the new key signs, so that their pods
/// come back with tokens that last, and the old key need not wait for those to be renewed.
fn replace_workers(pass: &mut Pass<'_>, cluster: &Cluster, leak: &mut Leak) -> Outcome {
    let new_key_signs = cluster.key_stage().next() >= leak.key_stage
        && key_rotation::has_reached_every_machine(pass, cluster);
    if new_key_signs {
        leak.workers_before.get_or_insert(Time(whole_seconds(pass.now)));
    }
    let before = leak.workers_before.as_ref().ok_or(Waiting::ClosingLeak)?.0;
    let old: Vec<_> = key_rotation::workers_before(pass, before).collect();
    for &machine in &old {
        let is_marked = machine.annotations().contains_key(keys::REPLACE);
        if machine.pool_name().is_some() && !machine.is_deleting() && !is_marked {
            pass.annotate(machine, keys::REPLACE, Some("its keys may have leaked"));
        }
    }
    old.first().map_or(Ok(()), |machine| Err(Waiting::LeakedKeys.on_machine(&machine.name_any())))
}
