//! Marks Machines for replacement though their set is up to date.

use kube::ResourceExt;
use stockman_api::{Cluster, Machine, NodePool, keys, validation};

use super::{
    group::{Group, is_marked},
    resize::hold_on_replacements,
    up_to_date::is_on_unlisted_host,
};
use crate::{Outcome, Waiting, facts, machine::Progress, pass::Pass};

/// The value of the mark, by which `plan` tells the cause.
pub const TOO_OLD: &str = "it is older than maxAge";

/// The mark decides who leaves, so this waits until it is stored before any size changes.
pub fn apply(
    pass: &mut Pass<'_>,
    cluster: &Cluster,
    pool: &NodePool,
    groups: &[Group<'_>],
    progress: &Progress,
) -> Outcome {
    let mut marks = Vec::new();
    for group in groups {
        for &machine in group.members.iter().filter(|machine| !is_marked(machine)) {
            if is_on_unlisted_host(pool, machine) {
                marks.push((machine, "its host is not listed"));
            } else if !pool.spec.upgrades_in_place() && has_other_version(group, machine) {
                marks.push((machine, "it was not upgraded in place"));
            }
        }
    }
    if marks.is_empty() && pool.spec.max_age.is_some() {
        marks.extend(expired(pass, cluster, pool, groups, progress)?.map(|old| (old, TOO_OLD)));
    }
    for (machine, cause) in &marks {
        pass.annotate(machine, keys::REPLACE, Some(cause));
    }
    if marks.is_empty() { Ok(()) } else { Err(Waiting::Rolling) }
}

/// Only a Machine of a set that has been upgraded in place can differ from that set.
pub fn has_other_version(group: &Group<'_>, machine: &Machine) -> bool {
    let wanted = group.placement.as_ref().and_then(|placement| placement.version);
    let runs = machine.resolved_spec().and_then(|resolved| resolved.version);
    wanted.zip(runs).is_some_and(|(wanted, runs)| wanted != runs)
}

/// The oldest Machines, as many as the budget replaces at once. The next are marked only once the
/// pool is whole again, so a window that closes or a new machine that fails stops the rest.
fn expired<'a>(
    pass: &Pass<'_>,
    cluster: &Cluster,
    pool: &NodePool,
    groups: &[Group<'a>],
    progress: &Progress,
) -> Result<impl Iterator<Item = &'a Machine> + use<'a>, Waiting> {
    let budget = validation::budget(pool)?;
    let is_whole = |group: &Group<'_>| {
        group.leaving.is_empty()
            && group.members.len() == group.replicas as usize
            && group.members.iter().all(|machine| {
                group.is_current() && !is_marked(machine) && progress.has_joined(machine)
            })
    };
    let may_begin = groups.iter().all(is_whole)
        && hold_on_replacements(Some(cluster), pool, &budget, pass.now).is_none()
        && facts::is_open_for_maintenance(cluster, pass.now).is_ok()
        && pass.scope.contents.is_some();
    let is_due = |machine: &&Machine| {
        let age = machine.creation_timestamp().map(|made| pass.now.duration_since(made.0));
        may_begin && age > budget.max_age && !progress.holds_a_volume(machine)
    };
    let mut due: Vec<&Machine> =
        groups.iter().flat_map(|group| &group.members).copied().filter(is_due).collect();
    due.sort_by_key(|machine| (machine.creation_timestamp(), machine.name_any()));
    Ok(due.into_iter().take(budget.surge.saturating_add(budget.unavailable) as usize))
}
