//! How many Machines each of a pool's groups should have next.

use std::cmp::Reverse;

use super::Group;
use crate::{
    Workload,
    departure::{Standing, standing},
    machine::Progress,
    objects::count,
    pass::Pass,
};

/// A rollout adds this many Machines beyond the pool's size, and takes none away before that.
const SURGE: u32 = 1;

pub fn resize(pass: &Pass<'_>, wanted: u32, groups: &mut [Group<'_>], progress: &Progress) {
    while size(groups, Group::is_current) > wanted && shrink(groups, Group::is_current, progress) {}

    let outdated = |group: &Group<'_>| !group.is_current();
    let old_machines: u32 = (groups.iter().filter(|group| outdated(group)))
        .map(|group| group.replicas.max(count(&group.members)) + count(&group.leaving))
        .sum();
    let room = wanted.min((wanted + SURGE).saturating_sub(old_machines));
    for _ in size(groups, Group::is_current)..room {
        let smallest = groups.iter_mut().filter(|g| g.is_current()).min_by_key(|g| g.replicas);
        smallest.into_iter().for_each(|group| group.replicas += 1);
    }

    // With the cluster out of sight every Machine looks broken, which is no reason to remove one.
    if !matches!(pass.scope.workload, Workload::Seen(_)) && wanted > 0 {
        return;
    }
    let current = groups.iter().filter(|group| group.is_current());
    let new_in_service = count(current.flat_map(Group::staying).filter(|m| progress.has_joined(m)));
    while size(groups, outdated) + new_in_service > wanted && shrink(groups, outdated, progress) {}
}

fn size<'a>(groups: &[Group<'a>], among: impl Fn(&Group<'a>) -> bool) -> u32 {
    groups.iter().filter(|group| among(group)).map(|group| group.replicas).sum()
}

/// Takes one from the group that loses least by it, or else from the largest.
fn shrink<'a>(
    groups: &mut [Group<'a>],
    among: impl Fn(&Group<'a>) -> bool,
    progress: &Progress,
) -> bool {
    let loss = |group: &&mut Group<'_>| -> (Option<Standing>, Reverse<u32>) {
        (group.next_to_leave().map(|machine| standing(machine, progress)), Reverse(group.replicas))
    };
    let chosen =
        groups.iter_mut().filter(|group| among(group) && group.replicas > 0).min_by_key(loss);
    chosen.map(|group| group.replicas -= 1).is_some()
}
