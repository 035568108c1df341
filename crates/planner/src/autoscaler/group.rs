//! An autoscaled pool or MachineSet, with its machines and those that it has ordered.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{
    Autoscaling, Kind, Machine, MachineSet, Measured, ObjectKey, Scaling, keys, quantity,
    validation::{self, Problem},
};

use super::{allocatable::spelled, node_template::NodeTemplate, survey::Survey};
use crate::{
    Scope,
    facts::ready_for,
    machine::Progress,
    objects::{Managed, count},
    pass::Pass,
    pool,
    scheduling::Pod,
};

/// A machine that is not in service after this long is no longer counted on.
const TO_ARRIVE: SignedDuration = SignedDuration::from_mins(15);
/// A zone whose last machine did not come is not ordered from for this long.
const REST_AFTER_FAILURE: SignedDuration = SignedDuration::from_mins(5);

pub struct ScalingGroup<'a> {
    pub key: ObjectKey,
    pub bounds: Autoscaling,
    pub next: Scaling,
    /// One for each zone.
    pub templates: Vec<NodeTemplate>,
    /// Its Machines, without those that are being deleted.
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
    let mut living = scope.autoscalers.values().filter(|autoscaler| {
        !autoscaler.is_deleting() && validation::machine_autoscaler(autoscaler).is_ok()
    });
    validation::set_bounds(
        set,
        living.find(|autoscaler| autoscaler.spec.scale_target_ref.name == set.name_any()),
    )
}

/// Whether the cluster's pods need watching.
pub fn is_in_use(scope: &Scope) -> bool {
    scope.pools.values().any(|pool| pool.spec.autoscaling.is_some())
        || !scope.autoscalers.is_empty()
        || scope.sets.values().any(|set| set.annotations().contains_key(keys::MAX_SIZE))
}

pub fn all<'a>(pass: &Pass<'a>) -> Vec<ScalingGroup<'a>> {
    let scope = pass.scope;
    let members = |sets: &[&MachineSet]| -> Vec<&'a Machine> {
        scope
            .machines
            .values()
            .filter(|machine| {
                !machine.is_deleting() && sets.iter().any(|set| machine.is_controlled_by(*set))
            })
            .collect()
    };
    let mut groups = Vec::new();
    for pool in scope.pools.values().filter(|pool| !pool.is_deleting()) {
        let Some((bounds, cluster)) = pool.spec.autoscaling.clone().zip(pass.live_cluster()) else {
            continue;
        };
        let Ok(placements) = validation::node_pool(pool, cluster, &pass.snapshot.sites) else {
            continue;
        };
        let members = members(
            &scope.sets.values().filter(|set| set.is_controlled_by(pool)).collect::<Vec<_>>(),
        );
        let is_current = pool::are_current(scope, pool, &placements, &members);
        let templates = placements
            .iter()
            .map(|placement| NodeTemplate::new(pass, pool::machine_spec(pool, placement), None))
            .collect();
        // A new pool starts at its minimum, and any other at the size that it had.
        let had =
            pool.status.as_ref().map_or(0, |status| status.desired_replicas.max(status.replicas));
        let next = starting(pool.scaling(), &bounds, had);
        groups.push(ScalingGroup {
            key: pool.key(Kind::NodePool),
            bounds,
            next,
            templates,
            members,
            is_current,
            layout: [].into(),
        });
    }
    for set in scope.sets.values().filter(|set| !set.is_deleting()) {
        let Ok(Some(bounds)) = bounds_of(scope, set) else { continue };
        let next = starting(
            set.status.as_ref().and_then(|status| status.autoscaling.as_ref()),
            &bounds,
            set.spec.replicas,
        );
        let templates = vec![NodeTemplate::new(pass, set.spec.template.spec.clone(), Some(set))];
        groups.push(ScalingGroup {
            key: set.key(Kind::MachineSet),
            bounds,
            next,
            templates,
            members: members(&[set]),
            is_current: true,
            layout: [].into(),
        });
    }
    for ScalingGroup { next, members, is_current, .. } in &mut groups {
        let is_due = *is_current && count(&*members) > next.target;
        next.leaving
            .retain(|name| is_due && members.iter().any(|machine| machine.name_any() == *name));
        next.closing.retain(|name, _| members.iter().any(|machine| machine.name_any() == *name));
        next.failed.retain(|_, at| pass.now.duration_since(at.0).abs() < REST_AFTER_FAILURE);
    }
    groups
}

fn starting(stored: Option<&Scaling>, bounds: &Autoscaling, replicas: u32) -> Scaling {
    let scaling = stored.cloned().unwrap_or(Scaling { target: replicas, ..Scaling::default() });
    Scaling { target: bounds.limit(scaling.target), ..scaling }
}

fn is_new(pass: &Pass<'_>, machine: &Machine) -> bool {
    machine.creation_timestamp().is_none_or(|made| pass.now.duration_since(made.0) < TO_ARRIVE)
}

/// However long its server took, a Node needs its own time to be linked and to publish its devices.
fn is_expected(pass: &Pass<'_>, machine: &Machine) -> bool {
    is_new(pass, machine) || ready_for(pass, machine).is_some_and(|time| time < TO_ARRIVE)
}

impl<'a> ScalingGroup<'a> {
    pub fn template_of(&self, machine: &Machine) -> Option<&NodeTemplate> {
        let zone = stockman_api::Placement::parse(&machine.spec.provider_spec)
            .and_then(|placement| placement.ok()?.zone);
        self.templates
            .iter()
            .find(|template| Some(&template.zone) == zone.as_ref())
            .or(self.templates.first())
    }

    /// Every machine that it wants is there and ready, and none is to be replaced.
    pub fn is_settled(&self, progress: &Progress) -> bool {
        self.is_current
            && count(&self.members) == self.next.target
            && self.members.iter().all(|machine| progress.is_ready(machine))
    }

    /// With their indexes. A zone in which a machine has lately failed is left out.
    pub fn usable_templates(&self) -> impl Iterator<Item = (usize, &NodeTemplate)> {
        let all = self.templates.iter().enumerate();
        all.filter(|(_, template)| !self.next.failed.contains_key(&template.zone))
    }

    pub fn scale_down_delay(&self) -> SignedDuration {
        self.bounds
            .scale_down_after
            .length("spec.autoscaling.scaleDownAfter")
            .unwrap_or(SignedDuration::MAX)
    }

    /// Returns why the pod orders no machine of this group, if a new one has not taken it.
    pub fn declines(&self, pod: &Pod) -> Option<&str> {
        let declined = self.next.declined.get(&pod.family)?;
        (pod.created <= declined.at.0).then_some(&declined.cause)
    }

    fn staying(&self) -> Vec<&'a Machine> {
        self.members
            .iter()
            .copied()
            .filter(|machine| !self.next.leaving.contains(&machine.name_any()))
            .collect()
    }

    /// Adds to the simulation the nodes that this group is waiting for.
    fn add_awaited_nodes(&mut self, pass: &Pass<'a>, survey: &mut Survey<'a>, progress: &Progress) {
        self.measure(pass, progress);
        let staying = self.staying();
        let mut layout = BTreeMap::new();
        for (machine, template) in
            staying.iter().filter_map(|machine| Some((machine, self.template_of(machine)?)))
        {
            *layout.entry(template.zone.clone()).or_default() += 1;
            let name = machine.node_name().map_or_else(|| machine.name_any(), str::to_owned);
            let real = survey.nodes.get(name.as_str()).map(|at| &mut survey.simulation.slots[*at]);
            // Its driver may need minutes yet, which is no reason for another machine.
            let has_arrived = real.as_ref().is_some_and(|slot| {
                progress.is_ready(machine)
                    && template.devices.iter().all(|wanted| {
                        slot.devices.iter().any(|device| device.driver == wanted.driver)
                    })
                    && template
                        .promised
                        .iter()
                        .all(|name| slot.size.get(name).is_some_and(|amount| *amount > 0))
            });
            if !has_arrived && is_expected(pass, machine) && !progress.has_failed(machine) {
                let there = real.map(|slot| {
                    slot.is_gone = true;
                    slot.pods.clone()
                });
                let at = survey.simulation.imagine(template.slot(name));
                there
                    .into_iter()
                    .flatten()
                    .filter(|pod| !pod.belongs_to_node)
                    .for_each(|pod| survey.simulation.put(at, pod));
            }
        }
        for ordered in count(&staying)..self.next.target {
            let Some(template) = self.templates.iter().min_by_key(|template| {
                let of = |all: &BTreeMap<String, u32>| *all.get(&template.zone).unwrap_or(&0);
                pool::excess(of(&layout), of(&self.next.zones), Some(&template.zone))
            }) else {
                break;
            };
            *layout.entry(template.zone.clone()).or_default() += 1;
            survey.simulation.imagine(template.slot(format!("{}/{ordered}", self.key)));
        }
        self.layout = layout;
    }

    /// Corrects the templates by what a real Node offers. Otherwise a pod that just misses a real
    /// Node would have a machine made again and again.
    fn measure(&mut self, pass: &Pass<'_>, progress: &Progress) {
        let Some(origin) = self.templates.first().map(|template| template.origin.clone()) else {
            return;
        };
        self.next.measured.take_if(|measured| measured.of != origin);
        let ready =
            self.members.iter().filter(|machine| self.is_current && progress.is_ready(machine));
        let newest = ready
            .max_by_key(|machine| machine.creation_timestamp())
            .and_then(|machine| pass.nodes().ok()?.get(machine.node_name()?));
        if let Some(node) = newest.filter(|node| node.allocatable.contains_key("pods")) {
            let plain = node
                .allocatable
                .iter()
                .filter(|(name, amount)| !name.contains('/') && **amount > 0);
            self.next.measured = Some(Measured { of: origin, allocatable: spelled(plain) });
        }
        for (template, measured) in self
            .templates
            .iter_mut()
            .filter_map(|template| Some((template, self.next.measured.as_ref()?)))
        {
            // What the Node lacks, the next will lack too.
            template.size.retain(|name, _| name.contains('/'));
            template.size.extend(quantity::resources(&measured.allocatable));
        }
    }

    /// Cancels the machines that will not come, so that their pods can look elsewhere. Returns true
    /// while any machine is about to be deleted.
    pub fn gives_up(&mut self, pass: &Pass<'_>, progress: &Progress) -> bool {
        let is_stuck = |machine: &&Machine| {
            // Its Node can be there, and running pods, a moment before it is linked.
            let has_just_joined =
                pass.nodes().is_ok_and(|all| all.contains_key(&machine.name_any()));
            let is_late = !is_new(pass, machine) && !has_just_joined;
            machine.node_name().is_none() && (progress.has_failed(machine) || is_late)
        };
        for machine in self.staying().into_iter().filter(is_stuck) {
            let zone =
                self.template_of(machine).map(|template| template.zone.clone()).unwrap_or_default();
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
        let zone =
            self.template_of(machine).map(|template| template.zone.clone()).unwrap_or_default();
        self.layout.entry(zone).and_modify(|machines| *machines = machines.saturating_sub(1));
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
    groups: &mut [ScalingGroup<'a>],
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
