//! Takes each Machine through the next step of its life cycle, and writes its status.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{HibernationStage, Kind, Machine, MachineStatus, Phase, Role, keys};

use super::{
    adopt, foreign, hibernate,
    hooks::{self, note_hooks},
    lifecycle::Lifecycle,
    progress::Progress,
    resolve,
};
use crate::{
    Outcome, Verb, Waiting,
    facts::{self, is_ours_to_run, was_given_up},
    objects::Managed,
    pass::Pass,
};

pub fn plan<'a>(pass: &mut Pass<'a>, machines: impl IntoIterator<Item = &'a Machine>) -> Progress {
    let machines = machines.into_iter();
    let mut has_local_volumes = BTreeMap::new();
    let mut nodes = None;
    let mut outcomes = HashMap::with_capacity(machines.size_hint().0);
    for machine in machines {
        let outcome = if is_ours_to_run(pass, machine) {
            run(pass, machine)
        } else {
            let nodes = nodes.get_or_insert_with(|| foreign::Nodes::new(pass));
            foreign::link(pass, machine, nodes)
        };
        outcomes.insert(machine.name_any(), outcome);
        if let Some(loss) = pass.local_volumes.loses(machine) {
            has_local_volumes.insert(machine.name_any(), loss);
        }
    }
    let of_sets =
        pass.scope.sets.values().filter_map(|set| set.status.as_ref()?.autoscaling.as_ref());
    let scalings = pass.scope.pools.values().filter_map(|pool| pool.scaling()).chain(of_sets);
    Progress {
        outcomes,
        dismissed: scalings.flat_map(|scaling| scaling.leaving.clone()).collect(),
        has_local_volumes,
    }
}

fn run<'a>(pass: &mut Pass<'a>, machine: &'a Machine) -> Outcome {
    let mut status = machine.status.clone().unwrap_or_default();
    status.observed_generation = machine.metadata.generation;
    let outcome = step(pass, machine, &mut status);
    note_hooks(pass, &mut status, "Drainable", machine.pre_drain_hooks());
    note_hooks(pass, &mut status, "Terminable", machine.pre_terminate_hooks());
    pass.conclude(Kind::Machine, machine, &mut status.conditions, &outcome);
    if machine.status.as_ref() != Some(&status) {
        if status.phase != machine.phase() {
            status.last_updated = Some(Time(pass.now));
        }
        pass.write(Verb::UpdateStatus, Machine { status: Some(status), ..machine.clone() });
    }
    outcome
}

fn step_towards_sleep<'a>(
    pass: &mut Pass<'a>,
    machine: &'a Machine,
    status: &mut MachineStatus,
    stage: HibernationStage,
) -> Outcome {
    match machine.resolved_spec().map(Cow::Borrowed) {
        Some(resolved_spec) => {
            Lifecycle { pass, machine, resolved_spec, status }.hibernate(stage)?
        }
        None if hibernate::is_replaceable(machine) => pass.delete(machine),
        None => {}
    }
    Err(Waiting::Hibernated)
}

fn step<'a>(pass: &mut Pass<'a>, machine: &'a Machine, status: &mut MachineStatus) -> Outcome {
    if let Some(stage) = facts::sleep_stage(pass) {
        // A worker can be retired only while there is an API server for its drain.
        let retires = machine.is_deleting()
            && stage == HibernationStage::StoppingWorkers
            && !facts::is_control_plane(machine);
        if !retires {
            return step_towards_sleep(pass, machine, status, stage);
        }
    }
    if machine.is_deleting() {
        status.phase = Some(Phase::Deleting);
        return match machine.resolved_spec().map(Cow::Borrowed) {
            _ if !machine.has_finalizer(keys::MACHINE_FINALIZER) => Err(Waiting::Terminating),
            Some(resolved_spec) => Lifecycle { pass, machine, resolved_spec, status }.retire(),
            None => hooks::release_unresolved(pass, machine),
        };
    }
    if facts::is_to_be_adopted(machine) && machine.resolved_spec().is_none() {
        adopt::resolved_spec(pass, machine)?;
    }
    if !machine.has_finalizer(keys::MACHINE_FINALIZER) {
        pass.write(Verb::Update, machine.with_finalizer(keys::MACHINE_FINALIZER));
        return Err(Waiting::Provisioning);
    }
    if status.phase == Some(Phase::Failed) {
        if let Some(resolved_spec) = machine.resolved_spec().filter(|_| was_given_up(machine))
            && (Lifecycle { pass, machine, resolved_spec: Cow::Borrowed(resolved_spec), status })
                .take_back()
                == Ok(true)
        {
            return Err(Waiting::Provisioning);
        }
        pass.annotate(machine, keys::INSTANCE_STATE, Some("Unknown"));
        return Err(Waiting::Failed(status.error_message.clone().unwrap_or_default()));
    }
    let Some(resolved_spec) = machine.resolved_spec().map(Cow::Borrowed) else {
        return Err(resolve::resolve(pass, machine, status));
    };
    // Its set orders another as soon as it is being deleted, while it is still being drained.
    if is_interrupted(pass, machine) {
        pass.delete(machine);
        return Err(Waiting::Interrupted);
    }
    let mut lifecycle = Lifecycle { pass, machine, resolved_spec, status };
    lifecycle.take_over()?;
    let (instance, booted) = lifecycle.launch()?;
    lifecycle.wake()?;
    lifecycle.reboot_if_asked(instance, booted)?;
    match lifecycle.resolved_spec.role {
        Role::ControlPlane => lifecycle.control_plane_readiness(booted),
        Role::Worker => lifecycle.worker_readiness(booted),
    }
}

/// An agent's word counts only for its own machine, and only if that is a spot worker.
fn is_interrupted(pass: &Pass<'_>, machine: &Machine) -> bool {
    let heard = pass.scope.agents.get(machine.machine_uid());
    heard.is_some_and(|heard| heard.report.interrupted)
        && machine.resolved_spec().is_some_and(|own| own.spot && own.role == Role::Worker)
}
