//! A Machine's life, one file a step: admit, launch, link_node, then drain and retire.

mod admit;
pub mod adopt;
pub mod disks;
mod drain;
mod foreign;
mod hosts;
mod launch;
mod link_node;
mod readiness;
mod reboot;
mod retire;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use jiff::SignedDuration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{
    Condition, FaultKind, Instance, Kind, LifecycleHook, Machine, MachineSpec, MachineStatus,
    Phase, Placement, ResolvedSpec, Role, Site, Stamp, keys,
};

pub use drain::{drain, drain_limit};
pub use link_node::{first_taints, reshape, shape as node_shape};
pub use readiness::{is_misconfigured_bootstrap_member, is_ready_since, is_serving, ready_for};
pub use reboot::is_to_reboot;

use crate::{Outcome, Verb, Waiting, objects::Managed, pass::Pass};

/// Until then, a simulated machine that is joining needs no status that says so.
const MOMENT: SignedDuration = SignedDuration::from_secs(60);

/// How each Machine is doing, by name.
pub struct Progress {
    outcomes: HashMap<String, Outcome>,
    /// Those that the autoscaler has given up.
    dismissed: BTreeSet<String>,
    /// Those with a volume on their disk.
    has_local_volumes: BTreeMap<String, Waiting>,
}

impl Progress {
    fn of(&self, machine: &Machine) -> Option<&Outcome> {
        self.outcomes.get(machine.metadata.name.as_ref()?)
    }

    pub fn outcome(&self, machine: &Machine) -> Outcome {
        self.of(machine).cloned().unwrap_or(Ok(()))
    }

    pub fn is_ready(&self, machine: &Machine) -> bool {
        self.of(machine).is_some_and(Result::is_ok)
    }

    /// It has done all that Stockman can make it do. Only a CNI plugin may be missing.
    pub fn has_joined(&self, machine: &Machine) -> bool {
        matches!(self.of(machine), Some(Ok(()) | Err(Waiting::NoPodNetwork)))
    }

    /// It has a Node, and nothing shows that it has stopped working. Being out of sight does not.
    pub fn may_be_serving(&self, machine: &Machine) -> bool {
        use Waiting::*;
        let is_down = matches!(
            self.of(machine),
            Some(Err(Failed(_) | Stopped | NodeNotReady(_) | ComponentFailing(_)))
        );
        machine.node_name().is_some() && !is_down
    }

    pub fn is_dismissed(&self, machine: &Machine) -> bool {
        machine.metadata.name.as_ref().is_some_and(|name| self.dismissed.contains(name))
    }

    pub fn holds_a_volume(&self, machine: &Machine) -> bool {
        self.loss(machine).is_some()
    }

    /// A volume that would go with it.
    pub fn loss(&self, machine: &Machine) -> Option<&Waiting> {
        self.has_local_volumes.get(machine.metadata.name.as_ref()?)
    }

    /// It will get no server for a while, if ever.
    pub fn has_failed(&self, machine: &Machine) -> bool {
        match self.of(machine) {
            Some(Err(Waiting::StepFailed { fault, .. })) => {
                matches!(fault.kind, FaultKind::ZoneFull | FaultKind::Quota | FaultKind::NoCapacity)
            }
            Some(Err(Waiting::NoFreeHost(_))) => true,
            _ => machine.phase() == Some(Phase::Failed),
        }
    }

    pub fn found_its_zone_full(&self, machine: &Machine) -> bool {
        matches!(self.of(machine), Some(Err(Waiting::StepFailed { fault, .. })) if fault.kind == FaultKind::ZoneFull)
    }

    pub fn waits<'a>(&self, machines: impl IntoIterator<Item = &'a Machine>) -> Vec<Waiting> {
        let wait = |machine: &Machine| {
            Some(self.of(machine)?.as_ref().err()?.on_machine(&machine.name_any()))
        };
        machines.into_iter().filter_map(wait).collect()
    }
}

/// An admitted Machine, and the status that this pass is drafting for it.
struct Life<'a, 'p> {
    pass: &'p mut Pass<'a>,
    machine: &'a Machine,
    resolved_spec: Cow<'a, ResolvedSpec>,
    status: &'p mut MachineStatus,
}

pub fn is_ours(machine: &Machine) -> bool {
    let spec = &machine.spec.provider_spec;
    machine.resolved_spec().is_some() || Placement::is_kind_of(spec) || Stamp::of(spec).is_some()
}

/// The cluster's Site, if this is its cloud's own `providerSpec`.
pub fn native_site<'a>(pass: &Pass<'a>, spec: &MachineSpec) -> Option<&'a Site> {
    let site = pass.snapshot.sites.get(&pass.cluster?.spec.site)?;
    site.spec.provider.speaks(&spec.provider_spec).then_some(site)
}

/// With those that are about to be. One that has a server already is left until it is adopted.
pub fn is_ours_to_run(pass: &Pass<'_>, machine: &Machine) -> bool {
    is_ours(machine)
        || adopt::is_asked(machine)
        || machine.spec.provider_id.is_none()
            && !is_control_plane(machine)
            && native_site(pass, &machine.spec).is_some()
}

/// A new Machine, with the finalizer if it is Stockman's to run.
pub fn with_own_finalizer(machine: Machine) -> Machine {
    if is_ours(&machine) { machine.with_finalizer(keys::MACHINE_FINALIZER) } else { machine }
}

pub fn is_control_plane(machine: &Machine) -> bool {
    match machine.resolved_spec() {
        Some(resolved_spec) => resolved_spec.role == Role::ControlPlane,
        None => machine.controller().is_some_and(|owner| owner.kind == "ControlPlaneMachineSet"),
    }
}

pub fn plan<'a>(pass: &mut Pass<'a>, machines: impl IntoIterator<Item = &'a Machine>) -> Progress {
    let (machines, mut has_local_volumes, mut nodes) =
        (machines.into_iter(), BTreeMap::new(), None);
    let mut outcomes = HashMap::with_capacity(machines.size_hint().0);
    for machine in machines {
        let outcome = if is_ours_to_run(pass, machine) {
            run(pass, machine)
        } else {
            let nodes = nodes.get_or_insert_with(|| foreign::Nodes::new(pass));
            foreign::link(pass, machine, nodes)
        };
        outcomes.insert(machine.name_any(), outcome);
        has_local_volumes.extend(pass.disks.loses(machine).map(|loss| (machine.name_any(), loss)));
    }
    let of_sets =
        pass.scope.sets.values().filter_map(|set| set.status.as_ref()?.autoscaling.as_ref());
    let scalings = pass.scope.pools.values().filter_map(|pool| pool.scaling()).chain(of_sets);
    Progress {
        outcomes,
        dismissed: scalings.flat_map(|own| own.leaving.clone()).collect(),
        has_local_volumes,
    }
}

fn run<'a>(pass: &mut Pass<'a>, machine: &'a Machine) -> Outcome {
    let mut status = machine.status.clone().unwrap_or_default();
    let outcome = step(pass, machine, &mut status);
    note_hooks(pass, &mut status, "Drainable", machine.pre_drain_hooks());
    note_hooks(pass, &mut status, "Terminable", machine.pre_terminate_hooks());
    pass.conclude(Kind::Machine, machine, &mut status.conditions, &outcome);
    let is_passing = outcome == Err(Waiting::Joining) && is_new_and_simulated(pass, machine);
    if !is_passing && machine.status.as_ref() != Some(&status) {
        if status.phase != machine.phase() {
            status.last_updated = Some(Time(pass.now));
        }
        pass.write(Verb::UpdateStatus, Machine { status: Some(status), ..machine.clone() });
    }
    outcome
}

/// No agent waits for its address, and it will be Running at once.
fn is_new_and_simulated(pass: &Pass<'_>, machine: &Machine) -> bool {
    let admitted = machine.status.as_ref().and_then(|status| status.last_updated.as_ref());
    machine.resolved_spec().is_some_and(|resolved_spec| resolved_spec.simulated)
        && machine.phase() == Some(Phase::Provisioning)
        && admitted.is_some_and(|at| pass.now.duration_since(at.0).abs() < MOMENT)
}

fn step<'a>(pass: &mut Pass<'a>, machine: &'a Machine, status: &mut MachineStatus) -> Outcome {
    if machine.is_deleting() {
        status.phase = Some(Phase::Deleting);
        return match machine.resolved_spec().map(Cow::Borrowed) {
            _ if !machine.has_finalizer(keys::MACHINE_FINALIZER) => Err(Waiting::Terminating),
            Some(resolved_spec) => Life { pass, machine, resolved_spec, status }.retire(),
            None => retire::never_admitted(pass, machine),
        };
    }
    if adopt::is_asked(machine) && machine.resolved_spec().is_none() {
        adopt::resolved_spec(pass, machine)?;
    }
    if !machine.has_finalizer(keys::MACHINE_FINALIZER) {
        pass.write(Verb::Update, machine.with_finalizer(keys::MACHINE_FINALIZER));
        return Err(Waiting::Provisioning);
    }
    if status.phase == Some(Phase::Failed) {
        if let Some(resolved_spec) = machine.resolved_spec().filter(|_| was_given_up(machine))
            && (Life { pass, machine, resolved_spec: Cow::Borrowed(resolved_spec), status })
                .take_back()
                == Ok(true)
        {
            return Err(Waiting::Provisioning);
        }
        pass.annotate(machine, keys::INSTANCE_STATE, Some("Unknown"));
        return Err(Waiting::Failed(status.error_message.clone().unwrap_or_default()));
    }
    let Some(resolved_spec) = machine.resolved_spec().map(Cow::Borrowed) else {
        return Err(admit::admit(pass, machine, status));
    };
    let mut life = Life { pass, machine, resolved_spec, status };
    life.take_over()?;
    let (instance, booted) = life.launch()?;
    life.reboot_if_asked(instance, booted)?;
    match life.resolved_spec.role {
        Role::ControlPlane => life.control_plane_readiness(booted),
        Role::Worker => life.worker_readiness(instance, booted),
    }
}

fn note_hooks(pass: &Pass<'_>, status: &mut MachineStatus, type_: &str, hooks: &[LifecycleHook]) {
    let held: Vec<String> =
        hooks.iter().map(|h| format!("{} (owner {})", h.name, h.owner)).collect();
    status.conditions.set(if held.is_empty() {
        Condition::new(type_, true, "", String::new(), pass.now)
    } else {
        Condition {
            severity: Some("Warning".to_owned()),
            ..Condition::new(type_, false, "HookPresent", held.join(", "), pass.now)
        }
    });
}

/// Its instance was missing for so long that it was marked as failed.
pub fn was_given_up(machine: &Machine) -> bool {
    let status = machine.status.as_ref();
    status.is_some_and(|status| status.error_message.is_some() && status.error_reason.is_none())
}

/// As its stored status says, which may be a pass behind.
pub fn is_ready(machine: &Machine) -> bool {
    machine.status.as_ref().is_some_and(|status| status.conditions.holds(Condition::READY))
}

/// Failed is left only by deletion, or by the return of a missing instance.
fn fail(status: &mut MachineStatus, reason: Option<&str>, message: String) -> Waiting {
    status.phase = Some(Phase::Failed);
    status.error_reason = reason.map(str::to_owned);
    let message = stockman_api::text::bounded(message);
    status.error_message = Some(message.clone());
    Waiting::Failed(message)
}

impl<'a> Life<'a, '_> {
    fn instances(&self) -> Result<Vec<&'a Instance>, Waiting> {
        let tagged =
            self.pass.inventory(&self.resolved_spec.site)?.instances.get(self.machine.uid_str());
        Ok(tagged.into_iter().flatten().filter(|instance| self.pass.owns(instance)).collect())
    }

    fn note(&mut self, type_: &str, holds: bool, reason: &str) {
        self.status.conditions.set(Condition::new(
            type_,
            holds,
            reason,
            String::new(),
            self.pass.now,
        ));
    }
}
