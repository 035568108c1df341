//! How many Machines each MachineSet may make, and which it may delete for being too many.
//!
//! A manager that is hindered acts on any spec that the set has had since it last was not.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use stockman_api::{Machine, MachineSet};

use crate::{
    Facts,
    trace::is_leaving,
    violation::{Verdict, require},
};

#[derive(Default)]
pub struct Sets(BTreeMap<String, History>);

#[derive(Default)]
struct History {
    size: usize,
    generation: Option<i64>,
    /// The most members that those specs can account for.
    allowance: usize,
    /// Its members while it had too many, or was made smaller.
    surplus: BTreeSet<String>,
}

fn size(set: &MachineSet) -> usize {
    let scaling = set.status.as_ref().and_then(|status| status.autoscaling.as_ref());
    scaling.map_or(set.spec.replicas, |scaling| scaling.target) as usize
}

fn owner(machine: &Machine) -> Option<&String> {
    machine.owner_references().first().map(|owner| &owner.uid)
}

fn members<'a>(facts: &Facts<'a>, set: &'a Option<String>) -> impl Iterator<Item = &'a Machine> {
    facts.machines().filter(move |machine| owner(machine) == set.as_ref() && !is_leaving(*machine))
}

impl Sets {
    pub fn look(&mut self, facts: &Facts<'_>, was_hindered: bool) {
        if !was_hindered {
            self.0.clear();
        }
        facts.sets().for_each(|set| self.writes(facts, set));
    }

    pub fn writes(&mut self, facts: &Facts<'_>, set: &MachineSet) {
        let Some(uid) = set.uid() else { return };
        let size = size(set);
        let members = members(facts, &set.metadata.uid).collect::<Vec<_>>();
        let generation = set.metadata.generation;
        let first = || History {
            size,
            generation,
            allowance: size.max(members.len()),
            ..History::default()
        };
        let history = self.0.entry(uid).or_insert_with(first);
        if size < history.size || size < members.len() {
            history.surplus.extend(members.iter().filter_map(|member| member.uid()));
        }
        if (history.size, history.generation) != (size, generation) {
            history.size = size;
            history.generation = generation;
            history.allowance += size;
        }
    }

    pub fn creates(&mut self, facts: &Facts<'_>, machine: &Machine) -> Verdict {
        let Some(set) = facts.sets().find(|set| set.metadata.uid.as_ref() == owner(machine)) else {
            return Ok(());
        };
        self.writes(facts, set);
        let allowance =
            owner(machine).and_then(|uid| self.0.get(uid)).map_or(0, |history| history.allowance);
        let made = members(facts, &set.metadata.uid).count() + 1;
        require(made <= allowance, 7, || {
            format!("a repeated step made {made} Machines for a set of {}", size(set))
        })
    }

    pub fn may_be_surplus(&mut self, facts: &Facts<'_>, machine: &Machine) -> bool {
        let Some(set) = facts.sets().find(|set| set.metadata.uid.as_ref() == owner(machine)) else {
            return true;
        };
        self.writes(facts, set);
        let history = owner(machine).and_then(|uid| self.0.get(uid));
        facts.pool().is_none_or(is_leaving)
            || history
                .zip(machine.uid())
                .is_some_and(|(history, uid)| history.surplus.contains(&uid))
    }
}
