//! Whether a cluster has come to run its template's revision, and has been healthy on it since.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{ClusterStatus, Condition, FollowedTemplate, Kind, Machine, validation};

use crate::{Outcome, Waiting, facts, objects::whole_seconds, pass::Pass, waiting};

/// A machine that was made or woken this recently may not work yet, and that is no failure.
const STARTING_UP: SignedDuration = SignedDuration::from_mins(10);

/// `ready` is what the Cluster's Ready condition is about to say. The pools have been planned by now.
pub fn report(pass: &Pass<'_>, ready: &Outcome, status: &mut ClusterStatus) {
    let is_waking = status.hibernation.is_some() || ready == &Err(Waiting::Waking);
    let Some(followed) = &mut status.template else { return };
    if is_waking && followed.applied {
        return;
    }
    let waits = waits(pass, ready, followed);
    let has_trouble = |waiting: &&Waiting| waiting.is_trouble() && !is_starting_up(pass, waiting);
    // An add-on or a machine is unready for a while in any change, so that alone is no failure at first.
    let is_overdue = status.conditions.get(Condition::TEMPLATE_APPLIED).is_some_and(|own| {
        !own.holds() && pass.now.duration_since(own.last_transition_time.0).abs() >= STARTING_UP
    });
    let failure =
        waits.iter().find(has_trouble).filter(|_| followed.applied || is_overdue).cloned();
    let outcome = match failure.clone() {
        Some(failure) => Err(failure),
        // A pool that only grows or shrinks does not start the soak time again.
        None if followed.healthy_since.is_some() => Ok(()),
        None => Waiting::most_telling(waits),
    };
    match &outcome {
        Ok(()) => {
            (followed.applied, followed.failing) = (true, false);
            followed.healthy_since.get_or_insert(Time(whole_seconds(pass.now)));
        }
        Err(waiting) => {
            followed.healthy_since = None;
            followed.failing = failure.is_some() || followed.applied || waiting.needs_attention();
        }
    }
    status.conditions.set(waiting::condition(Condition::TEMPLATE_APPLIED, &outcome, pass.now));
}

fn waits(pass: &Pass<'_>, ready: &Outcome, followed: &FollowedTemplate) -> Vec<Waiting> {
    let scope = pass.scope;
    let mut waits = Vec::from_iter(ready.clone().err());
    let of_workers = pass.plan.waiting.iter().filter_map(|(key, waiting)| match key.kind {
        Kind::NodePool => {
            Some(Waiting::OnPool { name: key.name.clone(), cause: Box::new(waiting.clone()) })
        }
        // A pool names only one of its machines, and that may be one that is just starting.
        Kind::Machine if waiting.is_trouble() => Some(waiting.on_machine(&key.name)),
        _ => None,
    });
    waits.extend(of_workers);
    let has_dropped_pool =
        scope.pools.values().any(|pool| validation::is_dropped(pool, &followed.pools));
    // An add-on whose new inputs have not been read yet still passes for healthy.
    let lacks_inputs = scope.wanted_sources().iter().any(|own| !scope.sources.contains_key(own));
    waits.extend((has_dropped_pool || lacks_inputs).then_some(Waiting::TakingTemplate));
    waits
}

fn is_starting_up(pass: &Pass<'_>, waiting: &Waiting) -> bool {
    let began = |machine: &Machine| {
        let woken = machine.status.as_ref().and_then(|own| own.conditions.get(facts::HIBERNATING));
        let woken =
            woken.map(|woken| if woken.holds() { pass.now } else { woken.last_transition_time.0 });
        woken.or(machine.creation_timestamp().map(|made| made.0))
    };
    match waiting {
        Waiting::OnPool { cause, .. } => is_starting_up(pass, cause),
        Waiting::OnMachine { name, cause } => {
            let began = pass.scope.machines.get(name).and_then(began);
            !cause.needs_attention()
                && began.is_some_and(|at| pass.now.duration_since(at).abs() < STARTING_UP)
        }
        _ => false,
    }
}
