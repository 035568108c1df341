//! Nodes, real and imagined, on which pods can be placed and taken back.

use std::{
    borrow::Cow,
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use stockman_api::{NodeSelector, StringMap, Taint, quantity::Resources};
use stockman_devices::Device;

use super::{
    Demand, FailedPredicate, Pod,
    demand::VolumeClaim,
    devices::{Grant, Memo},
};
use crate::{ByName, Node};

#[derive(Clone, Default)]
pub struct Slot<'a> {
    pub name: String,
    pub labels: Cow<'a, StringMap>,
    pub taints: Cow<'a, [Taint]>,
    pub is_closed: bool,
    /// It is imagined away, with its pods.
    pub is_gone: bool,
    pub size: Cow<'a, Resources>,
    pub used: BTreeMap<&'a str, i64>,
    pub pods: Vec<&'a Pod>,
    pub devices: Vec<Arc<Device>>,
    /// The places of those that are allocated.
    pub taken: BTreeSet<usize>,
}

pub struct SchedulingSimulation<'a> {
    pub demand: &'a Demand,
    pub slots: Vec<Slot<'a>>,
    /// By DeviceClass.
    pub(super) suitable: BTreeMap<&'a str, &'a NodeSelector>,
    /// The slot of each claim that has been allocated here, and not yet in the cluster.
    pub(super) granted: BTreeMap<&'a str, usize>,
    /// The pods that have anti-affinity, with their slots.
    pub(super) repellers: Vec<(usize, &'a Pod)>,
    pub(super) memo: RefCell<Memo<'a>>,
    moves: Vec<(usize, Grant<'a>)>,
}

impl<'a> Slot<'a> {
    pub fn free(&self, resource: &str) -> i64 {
        self.size.get(resource).unwrap_or(&0).saturating_sub(*self.used.get(resource).unwrap_or(&0))
    }

    pub fn lacks<'p>(&self, pod: &'p Pod) -> Option<&'p String> {
        pod.requests.iter().find(|(name, amount)| self.free(name) < **amount).map(|(name, _)| name)
    }

    fn count(&mut self, pod: &'a Pod, sign: i64) {
        for (name, amount) in &pod.requests {
            let used = self.used.entry(name).or_default();
            *used = used.saturating_add(sign * amount);
        }
    }
}

impl<'a> SchedulingSimulation<'a> {
    /// The Nodes, in the order of their names, with the pods and devices that they have.
    pub fn new(
        demand: &'a Demand,
        nodes: &'a ByName<Node>,
        suitable: BTreeMap<&'a str, &'a NodeSelector>,
    ) -> Self {
        let slot = |(name, node): (&String, &'a Node)| Slot {
            name: name.clone(),
            labels: Cow::Borrowed(&node.shape.labels),
            taints: Cow::Borrowed(&node.shape.taints),
            is_closed: node.shape.cordoned,
            size: Cow::Borrowed(&node.allocatable),
            ..Slot::default()
        };
        let slots = nodes.iter().map(slot).collect();
        let mut simulation = Self {
            demand,
            slots,
            suitable,
            granted: [].into(),
            repellers: Vec::new(),
            memo: RefCell::default(),
            moves: Vec::new(),
        };
        let places: BTreeMap<&String, usize> = nodes.keys().zip(0..).collect();
        for pod in demand.pods.values() {
            pod.node
                .as_ref()
                .and_then(|node| places.get(node))
                .into_iter()
                .for_each(|at| simulation.put(*at, pod));
        }
        let allocated: BTreeSet<[&String; 3]> =
            demand.claims.values().flat_map(|claim| &claim.holds).map(<[_; 3]>::each_ref).collect();
        for (slice, at) in
            demand.slices.values().filter_map(|slice| Some((slice, *places.get(&slice.node)?)))
        {
            let slot = &mut simulation.slots[at];
            for device in &slice.devices {
                slot.taken.extend(
                    allocated
                        .contains(&[&device.driver, &device.pool, &device.name])
                        .then_some(slot.devices.len()),
                );
                slot.devices.push(device.clone());
            }
        }
        simulation
    }

    /// Whether or not it fits.
    pub fn put(&mut self, at: usize, pod: &'a Pod) {
        self.slots[at].count(pod, 1);
        self.slots[at].pods.push(pod);
        self.repellers.extend((!pod.anti_affinity.is_empty()).then_some((at, pod)));
    }

    /// Adds a node that is yet to come, with the DaemonSets' pods that it would get.
    pub fn imagine(&mut self, slot: Slot<'a>) -> usize {
        let at = self.slots.len();
        self.slots.push(slot);
        for daemon in self.demand.daemons.values() {
            let slot = &self.slots[at];
            if daemon.selects(&slot.name, &slot.labels)
                && daemon.barred_by(&slot.taints).is_none()
                && slot.lacks(daemon).is_none()
            {
                self.put(at, daemon);
            }
        }
        at
    }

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
            nodes.as_ref().is_none_or(|own| own.matches(&slot.name, &slot.labels))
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

    /// For [`Self::rewind`].
    pub fn moment(&self) -> [usize; 3] {
        [self.slots.len(), self.moves.len(), self.repellers.len()]
    }

    /// Takes back all that was placed and imagined since.
    pub fn rewind(&mut self, [slots, moves, repellers]: [usize; 3]) {
        for (at, grant) in self.moves.drain(moves..).rev() {
            let slot = &mut self.slots[at];
            slot.pods.pop().into_iter().for_each(|pod| slot.count(pod, -1));
            slot.taken.retain(|device| !grant.devices.contains(device));
            grant.claims.iter().for_each(|claim| _ = self.granted.remove(claim));
        }
        self.slots.truncate(slots);
        self.repellers.truncate(repellers);
    }
}
