//! An autoscaled pool or MachineSet, with its machines and those that it has ordered.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{
    Autoscaling, Kind, Machine, MachineSet, Measured, ObjectKey, Scaling, keys, quantity,
    validation::{self, Problem},
};

use super::{node_template::NodeTemplate, survey::Survey};
use crate::{
    Scope,
    facts::ready_for,
    machine::Progress,
    objects::{Managed, count},
    pass::Pass,
    pool,
};

/// A machine that is not in service after this long is no longer counted on.
const TO_ARRIVE: SignedDuration = SignedDuration::from_mins(15);
const REST_AFTER_FAILURE: SignedDuration = SignedDuration::from_mins(5);

pub struct Group<'a> {
    pub key: ObjectKey,
    pub bounds: Autoscaling,
    pub next: Scaling,
    /// One for each zone.
    pub shapes: Vec<NodeTemplate>,
    /// Without those that are being deleted.
    pub members: Vec<&'a Machine>,
    /// None of its machines is to be replaced.
    pub is_current: bool,
    /// How many machines each zone has or awaits.
    pub layout: BTreeMap<String, u32>,
}

pub fn bounds_of(scope: &Scope, set: &MachineSet) -> Result<Option<Autoscaling>, Problem> {
    if set.controller().is_some_and(|owner| owner.kind == "NodePool") {
        return Ok(None);
    }
    let mut living = scope
        .autoscalers
        .values()
        .filter(|own| !own.is_deleting() && validation::machine_autoscaler(own).is_ok());
    validation::set_bounds(set, living.find(|own| own.spec.scale_target_ref.name == set.name_any()))
}

/// Whether the cluster's pods need watching.
pub fn is_in_use(scope: &Scope) -> bool {
    scope.pools.values().any(|pool| pool.spec.autoscaling.is_some())
        || !scope.autoscalers.is_empty()
        || scope.sets.values().any(|set| set.annotations().contains_key(keys::MAX_SIZE))
}

pub fn all<'a>(pass: &Pass<'a>) -> Vec<Group<'a>> {
    let scope = pass.scope;
    let members = |sets: &[&MachineSet]| -> Vec<&'a Machine> {
        scope
            .machines
            .values()
            .filter(|own| !own.is_deleting() && sets.iter().any(|set| own.is_controlled_by(*set)))
            .collect()
    };
    let mut groups = Vec::new();
    for own in scope.pools.values().filter(|pool| !pool.is_deleting()) {
        let Some((bounds, cluster)) = own.spec.autoscaling.clone().zip(pass.live_cluster()) else {
            continue;
        };
        let Ok(placements) = validation::node_pool(own, cluster, &pass.snapshot.sites) else {
            continue;
        };
        let members = members(
            &scope.sets.values().filter(|set| set.is_controlled_by(own)).collect::<Vec<_>>(),
        );
        let is_current = pool::are_current(own, &placements, &members);
        let shapes = placements
            .iter()
            .map(|placement| NodeTemplate::new(pass, pool::machine_spec(own, placement), None))
            .collect();
        // A new pool starts at its minimum, and any other at the size that it had.
        let had = own.status.as_ref().map_or(0, |own| own.desired_replicas.max(own.replicas));
        let next = starting(own.scaling(), &bounds, had);
        groups.push(Group {
            key: own.key(Kind::NodePool),
            bounds,
            next,
            shapes,
            members,
            is_current,
            layout: [].into(),
        });
    }
    for set in scope.sets.values().filter(|set| !set.is_deleting()) {
        let Ok(Some(bounds)) = bounds_of(scope, set) else { continue };
        let next = starting(
            set.status.as_ref().and_then(|own| own.autoscaling.as_ref()),
            &bounds,
            set.spec.replicas,
        );
        let shapes = vec![NodeTemplate::new(pass, set.spec.template.spec.clone(), Some(set))];
        groups.push(Group {
            key: set.key(Kind::MachineSet),
            bounds,
            next,
            shapes,
            members: members(&[set]),
            is_current: true,
            layout: [].into(),
        });
    }
    for Group { next, members, is_current, .. } in &mut groups {
        let is_due = *is_current && count(&*members) > next.target;
        next.leaving.retain(|name| is_due && members.iter().any(|own| own.name_any() == *name));
        next.failed.retain(|_, at| pass.now.duration_since(at.0).abs() < REST_AFTER_FAILURE);
    }
    groups
}

fn starting(stored: Option<&Scaling>, bounds: &Autoscaling, replicas: u32) -> Scaling {
    let own = stored.cloned().unwrap_or(Scaling { target: replicas, ..Scaling::default() });
    Scaling { target: bounds.limit(own.target), ..own }
}

fn is_new(pass: &Pass<'_>, machine: &Machine) -> bool {
    machine.creation_timestamp().is_none_or(|made| pass.now.duration_since(made.0) < TO_ARRIVE)
}

/// However long its server took, a Node needs its own time to be linked and to publish its devices.
fn is_expected(pass: &Pass<'_>, machine: &Machine) -> bool {
    is_new(pass, machine) || ready_for(pass, machine).is_some_and(|time| time < TO_ARRIVE)
}

impl<'a> Group<'a> {
    pub fn shape_of(&self, machine: &Machine) -> Option<&NodeTemplate> {
        let zone = stockman_api::Placement::parse(&machine.spec.provider_spec)
            .and_then(|own| own.ok()?.zone);
        self.shapes.iter().find(|own| Some(&own.zone) == zone.as_ref()).or(self.shapes.first())
    }

    fn staying(&self) -> Vec<&'a Machine> {
        self.members
            .iter()
            .copied()
            .filter(|own| !self.next.leaving.contains(&own.name_any()))
            .collect()
    }

    /// Puts on the board the nodes that it is waiting for.
    fn add_awaited_nodes(&mut self, pass: &Pass<'a>, survey: &mut Survey<'a>, progress: &Progress) {
        self.measure(pass, progress);
        let (staying, mut layout) = (self.staying(), BTreeMap::new());
        for (machine, shape) in staying.iter().filter_map(|own| Some((own, self.shape_of(own)?))) {
            *layout.entry(shape.zone.clone()).or_default() += 1;
            let name = machine.node_name().map_or_else(|| machine.name_any(), str::to_owned);
            let real = survey.nodes.get(name.as_str()).map(|at| &mut survey.simulation.slots[*at]);
            // Its driver may need minutes yet, which is no reason for another machine.
            let has_arrived = real.as_ref().is_some_and(|slot| {
                progress.is_ready(machine)
                    && shape
                        .devices
                        .iter()
                        .all(|wanted| slot.devices.iter().any(|own| own.driver == wanted.driver))
                    && shape
                        .promised
                        .iter()
                        .all(|name| slot.size.get(name).is_some_and(|amount| *amount > 0))
            });
            if !has_arrived && is_expected(pass, machine) && !progress.has_failed(machine) {
                let there = real.map(|slot| {
                    slot.is_gone = true;
                    slot.pods.clone()
                });
                let at = survey.simulation.imagine(shape.slot(name));
                there
                    .into_iter()
                    .flatten()
                    .filter(|pod| !pod.belongs_to_node)
                    .for_each(|pod| survey.simulation.put(at, pod));
            }
        }
        for ordered in count(&staying)..self.next.target {
            let Some(shape) = self.shapes.iter().min_by_key(|own| {
                let of = |all: &BTreeMap<String, u32>| *all.get(&own.zone).unwrap_or(&0);
                pool::excess(of(&layout), of(&self.next.zones), Some(&own.zone))
            }) else {
                break;
            };
            *layout.entry(shape.zone.clone()).or_default() += 1;
            survey.simulation.imagine(shape.slot(format!("{}/{ordered}", self.key)));
        }
        self.layout = layout;
    }

    /// Or else a pod that just misses a real Node would have a machine made again and again.
    fn measure(&mut self, pass: &Pass<'_>, progress: &Progress) {
        let Some(origin) = self.shapes.first().map(|own| own.origin.clone()) else { return };
        self.next.measured.take_if(|own| own.of != origin);
        let ready = self.members.iter().filter(|own| self.is_current && progress.is_ready(own));
        let newest = ready
            .max_by_key(|own| own.creation_timestamp())
            .and_then(|own| pass.nodes().ok()?.get(own.node_name()?));
        if let Some(node) = newest.filter(|node| node.allocatable.contains_key("pods")) {
            let plain = node
                .allocatable
                .iter()
                .filter(|(name, amount)| !name.contains('/') && **amount > 0);
            let spell = |(name, amount): (&String, &i64)| {
                (
                    name.clone(),
                    if amount % 1000 == 0 {
                        (amount / 1000).to_string()
                    } else {
                        format!("{amount}m")
                    },
                )
            };
            self.next.measured =
                Some(Measured { of: origin, allocatable: plain.map(spell).collect() });
        }
        for (shape, measured) in
            self.shapes.iter_mut().filter_map(|shape| Some((shape, self.next.measured.as_ref()?)))
        {
            shape.size.extend(quantity::resources(&measured.allocatable));
        }
    }

    /// Takes back the machines that will not come, so that their pods can look elsewhere. True while
    /// any machine is about to be deleted.
    pub fn gives_up(&mut self, pass: &Pass<'_>, progress: &Progress) -> bool {
        let is_stuck = |own: &&Machine| {
            // Its Node can be there, and running pods, a moment before it is linked.
            let has_just_joined = pass.nodes().is_ok_and(|all| all.contains_key(&own.name_any()));
            let is_late = !is_new(pass, own) && !has_just_joined;
            own.node_name().is_none() && (progress.has_failed(own) || is_late)
        };
        for machine in self.staying().into_iter().filter(is_stuck) {
            let zone = self.shape_of(machine).map(|own| own.zone.clone()).unwrap_or_default();
            self.next.failed.entry(zone).or_insert(Time(pass.now));
            // In a rollout it replaces a machine that is needed.
            if self.is_current
                && self.next.target > self.bounds.min
                && count(self.staying()) == self.next.target
            {
                self.dismiss(machine);
            }
        }
        !self.next.leaving.is_empty()
    }

    pub fn dismiss(&mut self, machine: &Machine) {
        self.next.target -= 1;
        self.next.leaving.push(machine.name_any());
        let zone = self.shape_of(machine).map(|own| own.zone.clone()).unwrap_or_default();
        self.layout.entry(zone).and_modify(|own| *own = own.saturating_sub(1));
        self.next.zones.clone_from(&self.layout);
    }

    pub fn order(&mut self, zone: String) {
        self.next.target += 1;
        *self.layout.entry(zone).or_default() += 1;
        self.next.zones.clone_from(&self.layout);
    }
}

/// Returns the cluster with the nodes that these groups are waiting for. Returns `None` while it is
/// out of sight, or if nothing in it autoscales.
pub fn survey<'a>(
    pass: &Pass<'a>,
    groups: &mut [Group<'a>],
    progress: &Progress,
) -> Option<Survey<'a>> {
    if groups.is_empty() {
        return None;
    }
    let mut survey = Survey::new(pass, progress)?;
    for group in groups {
        group.add_awaited_nodes(pass, &mut survey, progress);
    }
    Some(survey)
}
