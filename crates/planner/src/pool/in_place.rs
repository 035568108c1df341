//! What a pool says of the machines that are upgraded where they stand. `revision` does the work.

use kube::ResourceExt;
use stockman_api::{Machine, NodePool, validation};

use super::{group::Group, marks::has_other_version, resize::hold_on_replacements};
use crate::{Waiting, facts, pass::Pass};

/// One whose new version is still on trial has not been upgraded yet.
pub fn is_pending(group: &Group<'_>, machine: &Machine) -> bool {
    has_other_version(group, machine)
        || facts::revision_step(machine).is_some_and(|step| step.from_version.is_some())
}

pub fn wait(pass: &Pass<'_>, pool: &NodePool, groups: &[Group<'_>]) -> Option<Waiting> {
    let pending = groups
        .iter()
        .flat_map(|group| group.members.iter().filter(move |machine| is_pending(group, machine)));
    let next = pending.min_by_key(|machine| facts::revision_step(machine).is_none())?;
    let status = pass.cluster.and_then(|cluster| cluster.status.as_ref());
    let rejection = status.and_then(|status| status.revision.as_ref()?.rejected.as_ref());
    let held = hold_on_replacements(pass.cluster, pool, &validation::budget(pool).ok()?, pass.now);
    let held =
        held.filter(|held| *held != Waiting::NoBudget && facts::revision_step(next).is_none());
    let under_way = || Waiting::UpgradingInPlace.on_machine(&next.name_any());
    Some(rejection.map(Waiting::from).or(held).unwrap_or_else(under_way))
}
