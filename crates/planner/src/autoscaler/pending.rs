//! `why pod/NAME`: what each pool could do for a pending pod.

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{Kind, ScopeKey};

use super::{
    group::{self, ScalingGroup},
    grow,
    survey::Survey,
};
use crate::{Explanation, Link, Snapshot, machine, objects::Managed, pass::Pass, scheduling::Pod};

fn link(object: impl ToString, reason: &str, message: impl Into<String>) -> Link {
    Link { object: object.to_string(), reason: reason.to_owned(), message: message.into() }
}

/// The pod, and then each pool. `key` is its `namespace/name`.
pub fn explain_pod(
    snapshot: &Snapshot,
    namespace: &str,
    key: &str,
    now: Timestamp,
) -> Option<Explanation> {
    let mut pass = Pass::new(snapshot, &ScopeKey::namespaced(namespace), now)?;
    let machines = pass.scope.machines.values();
    let progress = machine::plan(&mut pass, machines);
    let mut groups = group::all(&pass);
    let mut survey = group::survey(&pass, &mut groups, &progress)?;
    let pod = survey.simulation.demand.pods.get(key)?;
    let title = format!("pod/{}", pod.name);
    let alone = |reason, message: &str| {
        Some(Explanation { chain: vec![link(&title, reason, message)], ..Explanation::default() })
    };
    match pod {
        Pod { node: Some(_), .. } => return Some(Explanation::default()),
        Pod { is_unschedulable: false, .. } => {
            return alone(
                "NotTried",
                "the scheduler has not found it unschedulable; see `kubectl describe`",
            );
        }
        _ if !pod.is_pending() => {
            return alone(
                "Ignored",
                "it is leaving, a DaemonSet's, or of a priority below -10, so it starts no machine",
            );
        }
        _ => {}
    }
    grow::schedule_pending(&mut survey);
    match survey
        .simulation
        .slots
        .iter()
        .position(|slot| slot.pods.iter().any(|placed| std::ptr::eq(*placed, pod)))
    {
        Some(at) if at >= survey.nodes.len() => {
            return alone("MachineComing", "a machine for it is on its way");
        }
        Some(at) => {
            return alone(
                "Fits",
                &format!(
                    "node {} seems to have room, so it starts no machine; see `kubectl describe`",
                    survey.simulation.slots[at].name
                ),
            );
        }
        None => {}
    }
    let mut chain = vec![link(&title, "Unschedulable", "no node has room for it")];
    chain.extend(groups.iter().map(|group| verdict(&mut survey, group, pod)));
    for pool in pass
        .scope
        .pools
        .values()
        .filter(|pool| groups.iter().all(|group| group.key != pool.key(Kind::NodePool)))
    {
        let message = if pool.spec.autoscaling.is_some() {
            "it is invalid, or being deleted"
        } else {
            "it has no spec.autoscaling"
        };
        chain.push(link(format!("nodepool/{}", pool.name_any()), "NotAutoscaled", message));
    }
    let advice =
        "change what the pod asks for, or give the cluster an autoscaled pool that offers it";
    Some(Explanation { chain, advice: Some(advice.to_owned()), console: None })
}

fn verdict<'a>(survey: &mut Survey<'a>, group: &ScalingGroup<'a>, pod: &'a Pod) -> Link {
    let simulation = &mut survey.simulation;
    let mut causes = Vec::new();
    let mut fitting = Vec::new();
    for template in &group.templates {
        let before = simulation.moment();
        let at = simulation.imagine(template.slot("new".to_owned()));
        match simulation.fits(pod, at) {
            Ok(()) => fitting.push(&template.zone),
            Err(failed_predicate) => causes.push(failed_predicate.to_string()),
        }
        simulation.rewind(before);
    }
    causes.dedup();
    if fitting.is_empty() {
        link(
            &group.key,
            "Misfit",
            format!("the pod would not fit on a new node: {}", causes.join("; in another zone, ")),
        )
    } else if let Some(cause) = group.declines(pod) {
        let message = format!(
            "its last new node did not take the pod, which therefore orders no more: {cause}; change the pool or create the pod anew to try again"
        );
        link(&group.key, "Declined", message)
    } else if group.next.target >= group.bounds.max {
        link(
            &group.key,
            "AtMaximum",
            format!(
                "the pod would fit on a new node, but the node group is at its maximum of {}",
                group.bounds.max
            ),
        )
    } else if fitting.iter().all(|zone| group.next.failed.contains_key(*zone)) {
        link(
            &group.key,
            "Resting",
            "the pod would fit on a new node, but the node group's last new machine failed to join; the autoscaler tries again after 5 minutes",
        )
    } else {
        link(&group.key, "Growing", "the pod would fit on a new node")
    }
}
