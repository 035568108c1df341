//! How many Machines each of a pool's groups should have next.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};
use stockman_api::{
    Cluster, Machine, NodePool,
    validation::{self, Budget},
};

use super::group::{Group, is_marked};
use crate::{
    Waiting,
    departure::{Standing, standing},
    facts,
    machine::Progress,
    objects::count,
    pass::Pass,
};

/// A Machine waits this long in a full zone, so that a pool does not race from zone to zone when
/// all are full.
const TRY_A_ZONE_FOR: SignedDuration = SignedDuration::from_secs(30);

/// Returns what holds replacements back, if anything does.
pub fn resize(
    pass: &Pass<'_>,
    pool: &NodePool,
    wanted: u32,
    groups: &mut [Group<'_>],
    progress: &Progress,
) -> Result<Option<Waiting>, Waiting> {
    let budget = validation::budget(pool)?;
    // With the cluster out of sight every Machine looks broken, which is no reason to remove one.
    let held = hold_on_replacements(pass.cluster, pool, &budget, pass.now).or(pass.nodes().err());
    if move_from_full_zone(groups, progress, pass.now) {
        return Ok(held);
    }
    cancel_deletion(groups, wanted.saturating_sub(budget.unavailable), progress);
    if held.is_some() {
        hold(wanted, &budget, groups, progress);
    } else {
        roll(wanted, &budget, groups, progress);
    }
    Ok(held)
}

pub fn hold_on_replacements(
    cluster: Option<&Cluster>,
    pool: &NodePool,
    budget: &Budget,
    now: Timestamp,
) -> Option<Waiting> {
    if pool.spec.paused {
        Some(Waiting::Paused)
    } else if let Some(Err(frozen)) = cluster.map(|cluster| facts::is_unfrozen(cluster, now)) {
        Some(frozen)
    } else if !budget.is_open(now) {
        Some(Waiting::OutsideWindow)
    } else {
        (budget.surge == 0 && budget.unavailable == 0).then_some(Waiting::NoBudget)
    }
}

/// Moves one Machine that its zone has no room for to the next zone. True if there was one.
fn move_from_full_zone(groups: &mut [Group<'_>], progress: &Progress, now: Timestamp) -> bool {
    let is_stuck = |machine: &Machine| {
        let made = machine.metadata.creation_timestamp.as_ref();
        progress.found_its_zone_full(machine)
            && made.is_some_and(|made| now.duration_since(made.0) > TRY_A_ZONE_FOR)
    };
    let mut current: Vec<_> = groups.iter_mut().filter(|group| group.is_current()).collect();
    current
        .sort_by_key(|group| group.placement.as_ref().and_then(|placement| placement.zone.clone()));
    let full = current.iter().position(|group| {
        count(&group.members) == group.replicas && group.next_to_leave().is_some_and(is_stuck)
    });
    let Some(full) = full.filter(|_| current.len() > 1) else { return false };
    let next = (full + 1) % current.len();
    current[full].replicas -= 1;
    current[next].replicas += 1;
    true
}

/// A Machine that was given up while it was down can be back before its set has deleted it.
fn cancel_deletion(groups: &mut [Group<'_>], least: u32, progress: &Progress) {
    let is_worth_keeping = |group: &&mut Group<'_>| {
        let given_up = group.members.iter().rev().nth(group.replicas as usize);
        given_up.is_some_and(|machine| is_needed(machine, progress))
    };
    while total(groups, Group::serving) < least
        && let Some(group) = groups.iter_mut().find(is_worth_keeping)
    {
        group.replicas += 1;
    }
}

/// Whether losing it counts against the budget. It does not once a user has marked it for deletion.
fn is_needed(machine: &Machine, progress: &Progress) -> bool {
    let marked_for_deletion =
        !is_marked(machine) && standing(machine, progress) == Standing::MarkedForDeletion;
    progress.may_be_serving(machine) && !marked_for_deletion
}

/// The pool follows its size, and replaces nothing. A surge that is under way stays.
fn hold(wanted: u32, budget: &Budget, groups: &mut [Group<'_>], progress: &Progress) {
    for _ in total(groups, Group::planned)..wanted {
        grow(groups);
    }
    let least = wanted;
    let most = |groups: &[Group<'_>]| {
        wanted
            + budget
                .surge
                .min(wanted)
                .min(total(groups, Group::due))
                .min(total(groups, Group::fresh))
    };
    while total(groups, Group::planned) > most(groups)
        && (shrink(groups, Group::due, least, progress)
            || shrink(groups, Group::fresh, least, progress))
    {}
}

fn roll(wanted: u32, budget: &Budget, groups: &mut [Group<'_>], progress: &Progress) {
    // A marked Machine shares its set with its replacement, so one step must land before the next.
    let lagging = |group: &Group<'_>| {
        group.members.iter().any(|machine| is_marked(machine))
            && count(&group.members) != group.replicas
    };
    if groups.iter().any(lagging) {
        return;
    }
    let least = wanted.saturating_sub(budget.unavailable);
    let surplus = |groups: &[Group<'_>]| total(groups, Group::fresh) > wanted;
    while surplus(groups)
        && (shrink(groups, Group::marked, least, progress)
            || shrink(groups, Group::fresh, least, progress))
    {}

    // Until an old Machine has gone for good, it counts against the surge.
    let room =
        wanted.saturating_add(budget.surge).saturating_sub(total(groups, Group::old_instances));
    let before: Vec<u32> = groups.iter().map(|group| group.replicas).collect();
    for _ in total(groups, Group::fresh)..wanted.min(room) {
        grow(groups);
    }

    let in_service = |machine: &&&Machine| !is_marked(machine) && progress.has_joined(machine);
    let fresh = groups.iter().filter(|group| group.is_current()).flat_map(Group::staying);
    let fresh_in_service = count(fresh.filter(in_service));
    // A set cannot gain and lose a Machine in one change of size, so the loss waits a pass.
    if groups.iter().zip(before).any(|(group, before)| group.replicas > before) {
        return;
    }
    while total(groups, Group::due) + fresh_in_service > least
        && shrink(groups, Group::due, least, progress)
    {}
}

fn total<'a>(groups: &[Group<'a>], measure: impl Fn(&Group<'a>) -> u32) -> u32 {
    groups.iter().map(measure).sum()
}

/// Ranks a zone by how far it is over its share. The lowest gets the next machine.
pub fn excess(has: u32, share: u32, zone: Option<&String>) -> impl Ord + use<> {
    (i64::from(has) - i64::from(share), zone.filter(|_| share > 0).cloned())
}

fn grow(groups: &mut [Group<'_>]) {
    let rank = |group: &&mut Group<'_>| {
        excess(
            group.fresh(),
            group.share,
            group.placement.as_ref().and_then(|placement| placement.zone.as_ref()),
        )
    };
    if let Some(emptiest) = groups.iter_mut().filter(|group| group.is_current()).min_by_key(rank) {
        emptiest.replicas += 1;
    }
}

/// Takes one from the group that loses least by it, or else from the fullest. It never leaves
/// fewer than `least` Machines in service that are needed.
fn shrink<'a>(
    groups: &mut [Group<'a>],
    among: impl Fn(&Group<'a>) -> u32,
    least: u32,
    progress: &Progress,
) -> bool {
    let has_spare = total(groups, Group::serving) > least;
    let can_spare = |machine: &Machine| has_spare || !is_needed(machine, progress);
    let loss = |group: &&mut Group<'_>| -> (Option<Standing>, Reverse<u32>) {
        (group.next_to_leave().map(|machine| standing(machine, progress)), Reverse(group.replicas))
    };
    let candidates = groups
        .iter_mut()
        .filter(|group| among(group) > 0 && group.next_to_leave().is_none_or(can_spare));
    let Some(group) = candidates.min_by_key(loss) else { return false };
    group.replicas -= 1;
    true
}

impl Group<'_> {
    fn planned(&self) -> u32 {
        self.replicas
    }

    /// Of a current group's planned Machines, those that a user has asked to replace.
    fn marked(&self) -> u32 {
        if self.is_current() { self.tally_of_staying().marked } else { 0 }
    }

    fn serving(&self) -> u32 {
        self.tally_of_staying().serving
    }

    /// The planned Machines that are to be replaced.
    fn due(&self) -> u32 {
        if self.is_current() { self.marked() } else { self.replicas }
    }

    fn fresh(&self) -> u32 {
        self.replicas - self.due()
    }

    fn old_instances(&self) -> u32 {
        let old = count(self.machines().filter(|machine| !self.is_current() || is_marked(machine)));
        old.max(self.due())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::fixtures::*;

    /// The planned size of a set of two ready Machines, once their pool has this spec.
    fn size_after(spec: Value) -> u32 {
        let mut fleet = Fleet::new();
        let workers = vec![worker("one", 3, json!({})), worker("two", 4, json!({}))];
        let set = fleet.add_pool(pool(json!({ "spec": { "replicas": 2 } })), workers);
        fleet.add(pool(json!({ "spec": spec })));
        resized(&fleet.plan(NAMESPACE), &set).unwrap_or(2)
    }

    #[test]
    fn a_pool_that_has_its_machines_waits_for_nothing() {
        let mut fleet = Fleet::new();
        let set = fleet.add_pool(pool(json!({})), vec![worker("one", 3, json!({}))]);
        let plan = fleet.plan(NAMESPACE);
        assert_eq!(plan.waiting.iter().find(|(key, _)| key.name == "workers"), None);
        assert_eq!(resized(&plan, &set), None);
    }

    #[test]
    fn a_pool_follows_its_size_even_while_it_is_paused() {
        for (replicas, paused) in [(1, false), (3, false), (1, true), (3, true)] {
            assert_eq!(size_after(json!({ "replicas": replicas, "paused": paused })), replicas);
        }
    }

    #[test]
    fn a_rollout_takes_a_machine_before_its_replacement_only_within_the_budget() {
        let rollout = |unavailable: u32, paused: bool| {
            size_after(json!({
                "replicas": 2,
                "paused": paused,
                "rootVolume": { "sizeGB": 50 },
                "rollout": { "maxSurge": 1 - unavailable, "maxUnavailable": unavailable },
            }))
        };
        assert_eq!([rollout(0, false), rollout(1, false), rollout(1, true)], [2, 1, 2]);
    }
}
