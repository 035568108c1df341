//! Whether a pod fits on a node, by each of the scheduler's filters in turn.

use super::{
    FailedPredicate, Pod,
    demand::VolumeClaim,
    simulation::{Grant, SchedulingSimulation, Slot},
};

impl<'a> SchedulingSimulation<'a> {
    fn check(&self, pod: &'a Pod, at: usize) -> Result<Grant<'a>, FailedPredicate> {
        let slot = &self.slots[at];
        if slot.is_closed || slot.is_gone {
            return Err(FailedPredicate::Closed);
        }
        if !pod.selects(&slot.name, &slot.labels) {
            return Err(FailedPredicate::Selector);
        }
        if let Some(taint) = pod.barred_by(&slot.taints) {
            return Err(FailedPredicate::Taint(taint.key.clone()));
        }
        if let Some(resource) = slot.lacks(pod) {
            return Err(FailedPredicate::Resource(resource.clone()));
        }
        let is_taken =
            |port| slot.pods.iter().flat_map(|other| &other.ports).any(|other| other.clashes(port));
        if let Some(port) = pod.ports.iter().find(|port| is_taken(*port)) {
            return Err(FailedPredicate::Port(port.number));
        }
        pod.volume_claims.iter().try_for_each(|claim| self.check_volume(claim, slot))?;
        self.check_neighbours(pod, slot)?;
        self.allocate(pod, at)
    }

    fn check_volume(&self, name: &String, slot: &Slot<'_>) -> Result<(), FailedPredicate> {
        let reach = match self.demand.volume_claims.get(name) {
            None => return Err(FailedPredicate::Missing(format!("volume claim {name}"))),
            Some(VolumeClaim::Bound(volume)) => self.demand.volumes.get(volume),
            Some(VolumeClaim::OfClass(class)) => self.demand.storage_classes.get(class),
        };
        let reaches = reach.is_some_and(|nodes| {
            nodes.as_ref().is_none_or(|selector| selector.matches(&slot.name, &slot.labels))
        });
        if reaches { Ok(()) } else { Err(FailedPredicate::Volume(name.clone())) }
    }

    pub fn fits(&self, pod: &'a Pod, at: usize) -> Result<(), FailedPredicate> {
        self.check(pod, at).map(drop)
    }

    pub fn place(&mut self, pod: &'a Pod, at: usize) -> Result<(), FailedPredicate> {
        let grant = self.check(pod, at)?;
        self.put(at, pod);
        self.slots[at].taken.extend(&grant.devices);
        self.granted.extend(grant.claims.iter().map(|claim| (*claim, at)));
        self.moves.push((at, grant));
        Ok(())
    }
}
