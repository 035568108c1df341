//! The rules that depend on where other pods are: affinity, anti-affinity and spread.

use std::collections::BTreeMap;

use super::{
    FailedPredicate, Pod, SchedulingSimulation, Slot,
    pod::{Spread, Term},
};

fn is_near(one: &Slot<'_>, other: &Slot<'_>, key: &str) -> bool {
    one.labels.get(key).is_some_and(|value| other.labels.get(key) == Some(value))
}

impl<'a> SchedulingSimulation<'a> {
    fn present(&self) -> impl Iterator<Item = &Slot<'a>> + Clone {
        self.slots.iter().filter(|slot| !slot.is_gone)
    }

    fn is_meant(&self, term: &Term, pod: &Pod) -> bool {
        term.matches(pod, self.demand.namespaces.get(&pod.namespace))
    }

    pub(super) fn check_neighbours(
        &self,
        pod: &Pod,
        slot: &Slot<'_>,
    ) -> Result<(), FailedPredicate> {
        let repels = |term: &Term| {
            let mut near = self
                .present()
                .filter(|other| is_near(slot, other, &term.key))
                .flat_map(|other| &other.pods);
            near.any(|other| self.is_meant(term, other))
        };
        let is_repelled_by = |(at, other): &(usize, &Pod)| {
            let theirs = &self.slots[*at];
            !theirs.is_gone
                && other
                    .anti_affinity
                    .iter()
                    .any(|term| is_near(slot, theirs, &term.key) && self.is_meant(term, pod))
        };
        if pod.anti_affinity.iter().any(repels) || self.repellers.iter().any(is_repelled_by) {
            return Err(FailedPredicate::AntiAffinity);
        }
        if !pod.affinity.is_empty() && !self.has_company(pod, slot) {
            return Err(FailedPredicate::Affinity);
        }
        match pod.spread.iter().find(|spread| !self.stays_even(pod, spread, slot)) {
            Some(broken) => Err(FailedPredicate::Spread(broken.term.key.clone())),
            None => Ok(()),
        }
    }

    /// Only a pod that meets every term counts. The first of a group that attracts itself may go anywhere.
    fn has_company(&self, pod: &Pod, slot: &Slot<'_>) -> bool {
        let attracts = |other: &Pod| pod.affinity.iter().all(|term| self.is_meant(term, other));
        let hosts: Vec<_> = self
            .present()
            .filter(|other| other.pods.iter().any(|placed| attracts(placed)))
            .collect();
        let mut keys = pod.affinity.iter().map(|term| &term.key);
        let is_first = || {
            attracts(pod)
                && !hosts.iter().any(|host| keys.clone().any(|key| host.labels.contains_key(key)))
        };
        keys.clone().all(|key| hosts.iter().any(|host| is_near(slot, host, key)))
            || is_first() && keys.all(|key| slot.labels.contains_key(key))
    }

    fn stays_even(&self, pod: &Pod, spread: &Spread, slot: &Slot<'_>) -> bool {
        let Some(domain) = slot.labels.get(&spread.term.key) else { return false };
        let is_eligible = |other: &&Slot<'_>| {
            pod.spread.iter().all(|constraint| other.labels.contains_key(&constraint.term.key))
                && (!spread.honours_affinity || pod.selects(&other.name, &other.labels))
                && (!spread.honours_taints || pod.barred_by(&other.taints).is_none())
        };
        // An empty selector counts no other pod.
        let counts = |other: &Pod| {
            !other.is_leaving
                && self.is_meant(&spread.term, other)
                && spread.term.pods.iter().all(|selector| !selector.selects_all())
        };
        let mut domains: BTreeMap<Option<&String>, u64> = BTreeMap::new();
        for other in self.present().filter(is_eligible) {
            *domains.entry(other.labels.get(&spread.term.key)).or_default() +=
                other.pods.iter().filter(|placed| counts(placed)).count() as u64;
        }
        let fewest = domains
            .values()
            .min()
            .filter(|_| domains.len() as u64 >= spread.min_domains)
            .unwrap_or(&0);
        domains.get(&Some(domain)).unwrap_or(&0) + u64::from(self.is_meant(&spread.term, pod))
            <= fewest + spread.max_skew
    }
}
