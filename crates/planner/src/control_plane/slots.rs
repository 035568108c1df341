//! A set's Machines by index, and what each index should run.

use std::collections::BTreeMap;

use kube::ResourceExt;
use stockman_api::{Machine, ProviderSpec};

use super::domains::{Domain, is_same};
use crate::objects::Managed;

pub struct Slot<'a> {
    pub index: usize,
    /// The template, in this index's failure domain.
    pub wanted: ProviderSpec,
    /// Oldest first.
    pub members: Vec<Occupant<'a>>,
    /// The set has more indexes than replicas, and this is one to give up.
    pub surplus: bool,
}

#[derive(Clone, Copy)]
pub struct Occupant<'a> {
    pub machine: &'a Machine,
    pub ready: bool,
    pub outdated: bool,
}

impl<'a> Slot<'a> {
    pub fn staying(&self) -> impl Iterator<Item = Occupant<'a>> + Clone {
        self.members.iter().copied().filter(|member| !member.machine.is_deleting())
    }

    pub fn is_up_to_date(&self) -> bool {
        self.staying().any(|member| !member.outdated)
    }
}

/// The number that ends its name, or else the place of its failure domain.
fn index(machine: &Machine, domains: &[Domain]) -> usize {
    let numbered = machine.name_any().rsplit('-').next().and_then(|end| end.parse::<u16>().ok());
    numbered.map(usize::from).or_else(|| domain_of(machine, domains)).unwrap_or(0)
}

fn domain_of(machine: &Machine, domains: &[Domain]) -> Option<usize> {
    domains.iter().position(|domain| domain.holds(&machine.spec.provider_spec))
}

pub fn slots<'a>(
    replicas: usize,
    template: &ProviderSpec,
    domains: &[Domain],
    machines: &[&'a Machine],
    is_ready: impl Fn(&Machine) -> bool,
) -> Vec<Slot<'a>> {
    let mut by_index: BTreeMap<usize, Vec<Occupant<'a>>> = BTreeMap::new();
    for &machine in machines {
        let occupant = Occupant { machine, ready: is_ready(machine), outdated: false };
        by_index.entry(index(machine, domains)).or_default().push(occupant);
    }
    let first = by_index.keys().next().copied().unwrap_or(0);
    let lacking = replicas.saturating_sub(by_index.len());
    // Indexes need not start at zero, and a gap among them is filled first.
    let from = if first > 1 && by_index.len() > 1 { first } else { 0 };
    let free: Vec<usize> =
        (from..).filter(|index| !by_index.contains_key(index)).take(lacking).collect();
    by_index.extend(free.into_iter().map(|index| (index, Vec::new())));

    let slot = |(index, mut members): (usize, Vec<Occupant<'a>>)| {
        members.sort_by_key(|member| member.machine.creation_timestamp());
        Slot { index, wanted: template.clone(), members, surplus: false }
    };
    let mut slots: Vec<Slot<'a>> = by_index.into_iter().map(slot).collect();
    // The indexes that have working Machines come first, so they stay and keep their failure
    // domains.
    slots.sort_by_key(|slot| (slot.staying().next().is_none(), slot.members.is_empty()));
    if slots.len() > replicas {
        slots.sort_by_key(|slot| !slot.staying().any(|member| member.ready));
    }
    let (kept, surplus) = slots.split_at_mut(replicas);
    surplus.iter_mut().for_each(|slot| slot.surplus = true);
    spread(kept, domains);
    slots.sort_by_key(|slot| slot.index);
    slots
}

/// Gives each index a failure domain. It keeps the one it has, unless that is gone or holds more
/// than its share. The other indexes go to the emptiest.
fn spread(slots: &mut [Slot<'_>], domains: &[Domain]) {
    let share = slots.len().div_ceil(domains.len().max(1));
    let mut load = vec![0; domains.len()];
    let mut keep = |slot: &Slot<'_>| {
        let present =
            domain_of(slot.members.last()?.machine, domains).filter(|&at| load[at] < share)?;
        load[present] += 1;
        Some(present)
    };
    let kept: Vec<Option<usize>> = slots.iter().map(&mut keep).collect();
    for (slot, kept) in slots.iter_mut().zip(kept) {
        let emptiest = || (0..load.len()).min_by_key(|&at| load[at]);
        if let Some(at) = kept.or_else(emptiest) {
            load[at] += usize::from(kept.is_none());
            slot.wanted = domains[at].inject(&slot.wanted);
        }
        for member in &mut slot.members {
            member.outdated = !is_same(&member.machine.spec.provider_spec, &slot.wanted);
        }
    }
}
