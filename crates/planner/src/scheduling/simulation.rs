//! Nodes, real and imagined, on which pods can be placed and taken back.

use std::{
    borrow::Cow,
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use stockman_api::{NodeSelector, StringMap, Taint, quantity::Resources};
use stockman_devices::Device;

use super::{Demand, Pod};
use crate::{ByName, Node};

#[derive(Clone, Default)]
pub struct Slot<'a> {
    pub name: String,
    pub labels: Cow<'a, StringMap>,
    pub taints: Cow<'a, [Taint]>,
    pub is_closed: bool,
    /// The node and its pods are left out, to see how the cluster would do without them.
    pub is_gone: bool,
    pub size: Cow<'a, Resources>,
    pub used: BTreeMap<&'a str, i64>,
    pub pods: Vec<&'a Pod>,
    pub devices: Vec<Arc<Device>>,
    /// The indexes in `devices` of those that are allocated.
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
    pub(super) moves: Vec<(usize, Grant<'a>)>,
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
            if let Some(at) = pod.node.as_ref().and_then(|node| places.get(node)) {
                simulation.put(*at, pod);
            }
        }
        let allocated: BTreeSet<[&String; 3]> =
            demand.claims.values().flat_map(|claim| &claim.holds).map(<[_; 3]>::each_ref).collect();
        for (slice, at) in
            demand.slices.values().filter_map(|slice| Some((slice, *places.get(&slice.node)?)))
        {
            let slot = &mut simulation.slots[at];
            for device in &slice.devices {
                if allocated.contains(&[&device.driver, &device.pool, &device.name]) {
                    slot.taken.insert(slot.devices.len());
                }
                slot.devices.push(device.clone());
            }
        }
        simulation
    }

    /// Puts the pod on that node, whether or not it fits.
    pub fn put(&mut self, at: usize, pod: &'a Pod) {
        self.slots[at].count(pod, 1);
        self.slots[at].pods.push(pod);
        if !pod.anti_affinity.is_empty() {
            self.repellers.push((at, pod));
        }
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

    /// Returns a point that [`Self::rewind`] can go back to.
    pub fn moment(&self) -> [usize; 3] {
        [self.slots.len(), self.moves.len(), self.repellers.len()]
    }

    /// Takes back all that was placed and imagined since.
    pub fn rewind(&mut self, [slots, moves, repellers]: [usize; 3]) {
        for (at, grant) in self.moves.drain(moves..).rev() {
            let slot = &mut self.slots[at];
            if let Some(pod) = slot.pods.pop() {
                slot.count(pod, -1);
            }
            slot.taken.retain(|device| !grant.devices.contains(device));
            grant.claims.iter().for_each(|claim| _ = self.granted.remove(claim));
        }
        self.slots.truncate(slots);
        self.repellers.truncate(repellers);
    }
}

/// By a selector's text and a device's address. It keeps the device, so no other can get that address.
pub type Memo<'a> = HashMap<(&'a str, usize), (Arc<Device>, Result<bool, String>)>;

/// What a pod's claims are given.
#[derive(Default)]
pub struct Grant<'a> {
    pub claims: Vec<&'a str>,
    pub devices: Vec<usize>,
}
