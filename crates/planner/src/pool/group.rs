//! A pool's Machines, grouped by the MachineSet that they belong to.

use kube::ResourceExt;
use stockman_api::{Machine, MachineSet, NodePool, Placement, keys};

use crate::{departure, machine::Progress, objects::Managed, pass::Pass};

/// One revision in one zone: its MachineSet, if it has one yet, and the size planned for it.
pub struct Group<'a> {
    pub set: Option<&'a MachineSet>,
    /// `None` when the group no longer matches the pool.
    pub placement: Option<Placement>,
    pub replicas: u32,
    /// How many the autoscaler wants in its zone.
    pub share: u32,
    /// The Machines that are not being deleted, in the order in which they would leave.
    pub members: Vec<&'a Machine>,
    pub leaving: Vec<&'a Machine>,
    /// Of its last `n` members, how many are marked for replacement, and how many may be serving.
    /// Sizes change by one at a time, and counting afresh for each would take minutes.
    pub tallies: Vec<Tally>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub marked: u32,
    pub serving: u32,
}

impl<'a> Group<'a> {
    pub fn new(set: Option<&'a MachineSet>) -> Self {
        let replicas = set.map_or(0, |set| set.spec.replicas);
        Self {
            set,
            placement: None,
            replicas,
            share: 0,
            members: Vec::new(),
            leaving: Vec::new(),
            tallies: Vec::new(),
        }
    }

    pub fn is_current(&self) -> bool {
        self.placement.is_some()
    }

    pub fn machines(&self) -> impl Iterator<Item = &'a Machine> {
        self.members.iter().chain(&self.leaving).copied()
    }

    /// The members that the planned size keeps.
    pub fn staying(&self) -> &[&'a Machine] {
        &self.members[self.members.len().saturating_sub(self.replicas as usize)..]
    }

    pub fn tally_of_staying(&self) -> Tally {
        self.tallies.get(self.staying().len()).copied().unwrap_or_default()
    }

    /// The Machine that would go if the group shrank by one. `None` if it is not even made yet.
    pub fn next_to_leave(&self) -> Option<&'a Machine> {
        self.staying().first().copied().filter(|_| self.staying().len() == self.replicas as usize)
    }
}

pub fn existing_groups<'a>(
    pass: &Pass<'a>,
    pool: &NodePool,
    progress: &Progress,
) -> Vec<Group<'a>> {
    let group = |set: &'a MachineSet| {
        let owned = pass.controlled_by(set).iter().copied();
        let (leaving, mut members): (Vec<_>, Vec<_>) =
            owned.partition(|machine| machine.is_deleting());
        departure::sort(&mut members, set.spec.delete_policy, progress);
        let mut sum = Tally::default();
        let mut tallies = vec![sum];
        for machine in members.iter().rev() {
            sum.marked += u32::from(is_marked(machine));
            sum.serving += u32::from(progress.may_be_serving(machine));
            tallies.push(sum);
        }
        Group { members, leaving, tallies, ..Group::new(Some(set)) }
    };
    pass.scope.sets.values().filter(|set| set.is_controlled_by(pool)).map(group).collect()
}

/// Returns true if someone has asked for the Machine to be replaced.
pub fn is_marked(machine: &Machine) -> bool {
    machine.annotations().get(keys::REPLACE).is_some_and(|value| !value.is_empty())
}
