//! Empties a leaving Node by eviction, so that every PodDisruptionBudget holds.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use stockman_api::{Machine, Period, keys};

use super::{
    lifecycle::Lifecycle,
    link_node::{failed_update, update_node},
};
use crate::{
    ManagedNodeFields, Node, NodeHealth, Outcome, Pod, Task, Waiting, facts, objects::Managed,
    pass::Pass, pool,
};

/// How often the pods of a draining Node are listed.
const RELIST: SignedDuration = SignedDuration::from_millis(400);
/// When more Nodes than this are draining, each is listed less often, to spare the API server.
const LISTED_AT_ONCE: usize = 32;
/// A pod that tolerates the cordon can land here again. After this many returns it has shown that
/// it goes nowhere else, and it ends with its machine, as a DaemonSet's pod does.
const MOST_RETURNS: u32 = 2;
/// If its PodDisruptionBudget forbids that, it gets another chance to move this often.
const EVICT_AGAIN_AFTER: SignedDuration = SignedDuration::from_mins(1);
/// A pod that has longer than this left to end is named. Naming each would be a write for each.
const LONG_GRACE: SignedDuration = SignedDuration::from_mins(1);
/// A kubelet, and the owners of finalizers, usually finish within this of a pod's deadline.
const OVERDUE: SignedDuration = SignedDuration::from_secs(10);
/// The controller manager's lease outlives its machine by 15 seconds, and its successor needs a few more.
const CONTROLLERS_HANDOVER: SignedDuration = SignedDuration::from_secs(25);

impl Lifecycle<'_, '_> {
    pub(super) fn drain(&mut self, node: &Node, began: Timestamp) -> Outcome {
        let name = self.node_name();
        drain(self.pass, self.machine, (&name, node), began)
    }
}

/// Returns how long the Machine's drain may take, or `None` if there is no limit.
pub fn drain_limit(machine: &Machine) -> Result<Option<SignedDuration>, Waiting> {
    let Some(limit) = machine.annotations().get(keys::DRAIN_TIMEOUT) else { return Ok(None) };
    let limit = Period(limit.clone()).length(&format!("annotation {}", keys::DRAIN_TIMEOUT))?;
    Ok(Some(limit).filter(|limit| !limit.is_zero()))
}

pub fn drain(
    pass: &mut Pass<'_>,
    machine: &Machine,
    (name, node): (&str, &Node),
    began: Timestamp,
) -> Outcome {
    // Only a listing made after the cordon can show that the Node is empty for good.
    let cordoned = ManagedNodeFields { cordoned: true, ..node.shape.clone() };
    if !update_node(pass, machine, name, node, cordoned) {
        return Err(failed_update(pass, machine).unwrap_or(Waiting::Draining));
    }
    let Some(listing) = pass.scope.pods.get(machine.machine_uid()) else {
        return Err(list_pods(pass, machine));
    };
    let now = pass.now;
    // A dead kubelet never confirms that its pods have ended.
    let is_abandoned = |pod: &Pod| {
        node.health == NodeHealth::Unreachable && pod.deadline.is_some_and(|end| now > end)
    };
    let movable = listing.pods.iter().filter(|pod| !pod.belongs_to_node && !is_abandoned(pod));
    let (returned, leaving): (Vec<&Pod>, Vec<&Pod>) =
        movable.partition(|pod| pod.returns >= MOST_RETURNS && pod.deadline.is_none());

    let mut waits = Vec::new();
    let is_asked_to_stay = node_hold(name, node).is_some()
        || listing.pods.iter().any(|pod| pod.do_not_disrupt.is_some());
    // No pod has anywhere to go, so none could ever be evicted within its budget.
    let ends_all = facts::sleep_stage(pass).is_some();
    let honours_requests =
        is_asked_to_stay && !ends_all && honours_annotations(pass, machine, node, began)?;
    let hold =
        |pod: &Pod| node_hold(name, node).or_else(|| pod_hold(pod)).filter(|_| honours_requests);
    let lacks_controllers = may_lack_controllers(pass);
    for pod in leaving {
        waits.push(match (pod.deadline, hold(pod)) {
            (Some(deadline), _) => ending(pod, deadline, now),
            (None, Some(hold)) => hold,
            (None, None) if ends_all => {
                pass.wait_for(Task::EndPod(pod.clone()), "end a pod", Waiting::Draining)
            }
            (None, None) if lacks_controllers => Waiting::ControllersHandover,
            (None, None) => evict(pass, pod),
        });
    }
    for pod in &returned {
        if let Some(hold) = hold(pod) {
            waits.push(hold);
        } else if let Some(budget) = budget_that_needs(pod, &returned).filter(|_| !ends_all) {
            if now.duration_since(pod.first_seen).abs() >= EVICT_AGAIN_AFTER {
                evict(pass, pod);
            }
            waits.push(Waiting::PodReturns { pod: pod.title(), budget: budget.clone() });
        }
    }
    if waits.is_empty() {
        // The pods that stay keep their volumes, and a silent Node lets go of none.
        let kept: usize = listing.pods.iter().map(|pod| pod.claims).sum();
        let detached = node.attached_volumes <= kept || node.health == NodeHealth::Unreachable;
        return if detached { Ok(()) } else { Err(Waiting::VolumesAttached) };
    }
    let turns = pass.scope.pods.len().div_ceil(LISTED_AT_ONCE);
    let every = RELIST.saturating_mul(turns.try_into().unwrap_or(i32::MAX));
    if now.duration_since(listing.at).abs() >= every {
        waits.push(list_pods(pass, machine));
    }
    waits.retain(|waiting| *waiting != Waiting::Draining);
    Waiting::most_telling(waits).and(Err(Waiting::Draining))
}

/// With no controller manager, an evicted pod would stay in its Services after it has ended. Each of
/// these times may be when a control-plane machine left: the next is made, or the set is done.
fn may_lack_controllers(pass: &Pass<'_>) -> bool {
    let of_machines = facts::control_plane_machines(pass).filter_map(|machine| {
        let meta = &machine.metadata;
        meta.deletion_timestamp.as_ref().or(meta.creation_timestamp.as_ref())
    });
    let of_sets = pass.scope.control_planes.values().filter_map(|set| {
        Some(&set.status.as_ref()?.conditions.get("Progressing")?.last_transition_time)
    });
    of_machines.chain(of_sets).any(|at| pass.now.duration_since(at.0).abs() < CONTROLLERS_HANDOVER)
}

fn list_pods(pass: &mut Pass<'_>, machine: &Machine) -> Waiting {
    pass.wait_for(
        Task::ListPods { machine: machine.id() },
        "list the node's pods",
        Waiting::Draining,
    )
}

fn evict(pass: &mut Pass<'_>, pod: &Pod) -> Waiting {
    pass.start(Task::Evict(pod.clone())).map_or(Waiting::Draining, |fault| {
        Waiting::EvictionRefused { pod: pod.title(), cause: fault.message.clone() }
    })
}

fn ending(pod: &Pod, deadline: Timestamp, now: Timestamp) -> Waiting {
    // A pod that has just been evicted has this deadline until the next listing.
    if deadline == Timestamp::MAX {
        return Waiting::Draining;
    }
    let is_overdue = now.duration_since(deadline) > OVERDUE;
    match pod.finalizer.clone() {
        Some(finalizer) if is_overdue => Waiting::PodFinalizer { pod: pod.title(), finalizer },
        None if is_overdue => Waiting::PodStuck(pod.title()),
        _ if deadline.duration_since(now) > LONG_GRACE => Waiting::PodEnding(pod.title()),
        _ => Waiting::Draining,
    }
}

/// Returns the pod's budget, if that cannot afford to lose all of its pods among `staying` at once.
fn budget_that_needs<'p>(pod: &'p Pod, staying: &[&Pod]) -> Option<&'p String> {
    let (name, allowed) = pod.budget.as_ref()?;
    let peers = staying
        .iter()
        .filter(|other| other.namespace == pod.namespace && other.budget == pod.budget);
    (peers.count() > *allowed).then_some(name)
}

pub fn node_hold(name: &str, node: &Node) -> Option<Waiting> {
    let annotation = keys::DO_NOT_DISRUPT;
    node.shape.annotations.get(annotation).filter(|value| *value == "true")?;
    Some(Waiting::DoNotDisrupt { object: format!("node {name}"), annotation })
}

pub fn pod_hold(pod: &Pod) -> Option<Waiting> {
    let annotation = pod.do_not_disrupt.filter(|_| !pod.belongs_to_node)?;
    Some(Waiting::DoNotDisrupt { object: format!("pod {}", pod.title()), annotation })
}

/// Only a drain that can be put off waits for them: a rollout's, an update's or a reboot's. One for
/// a repair does not, nor one for a machine that its user or its cloud has given up.
fn honours_annotations(
    pass: &Pass<'_>,
    machine: &Machine,
    node: &Node,
    began: Timestamp,
) -> Result<bool, Waiting> {
    // The last tenth of the time is the pod's, to end in.
    let is_in_time = drain_limit(machine)?
        .is_none_or(|limit| pass.now.duration_since(began) < limit - (limit / 10).min(LONG_GRACE));
    let pool = machine.pool_name().and_then(|name| pass.scope.pools.get(name));
    let is_outdated = pool.zip(pass.live_cluster()).is_some_and(|(pool, cluster)| {
        !pool.is_deleting() && !pool::is_up_to_date(pass.snapshot, cluster, pool)(machine)
    });
    let heard = pass.scope.agents.get(machine.machine_uid());
    let works = matches!(node.health, NodeHealth::Ready { .. })
        && heard.is_none_or(|heard| !heard.report.interrupted);
    Ok(is_in_time && works && (is_outdated || !machine.is_deleting()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{PodListing, TaskKind, fixtures::*};

    fn pod(uid: u32) -> Pod {
        let text = str::to_owned;
        Pod {
            namespace: text("shop"),
            name: text("web"),
            uid: uid.to_string(),
            family: text("web"),
            ..Pod::default()
        }
    }

    /// Drains a worker that was listed with each of those pods in turn. Says whether it evicts.
    fn drain_after(listings: &[Pod], metadata: serde_json::Value, minutes: i64) -> (Outcome, bool) {
        let mut fleet = Fleet::new();
        let machine = worker("w", 3, json!({ "metadata": metadata }));
        fleet.add_running(machine.clone());
        let node = fleet.add_node("w");
        node.shape.cordoned = true;
        let node = node.clone();
        let listing = listings.iter().fold(None, |earlier: Option<PodListing>, pod| {
            Some(PodListing::new(now(), vec![pod.clone()], earlier.as_ref()))
        });
        fleet.scope().pods.insert(machine.machine_uid().clone(), listing.unwrap());
        let mut pass = fleet.pass();
        let outcome = drain(&mut pass, &machine, ("w", &node), minutes_ago(minutes));
        (outcome, steps(&pass.plan).contains(&TaskKind::Evict))
    }

    #[test]
    fn a_pod_that_keeps_returning_ends_with_its_machine_unless_its_budget_needs_it() {
        let drain = |listings: &[Pod]| drain_after(listings, json!({}), 0);
        assert_eq!(drain(&[pod(1), pod(2)]), (Err(Waiting::Draining), true));
        assert_eq!(drain(&[pod(1), pod(2), pod(3)]), (Ok(()), false));
        let needed = |allows| Pod { budget: Some(("web".to_owned(), allows)), ..pod(3) };
        assert_eq!(drain(&[pod(1), pod(2), needed(1)]), (Ok(()), false));
        assert!(matches!(
            drain(&[pod(1), pod(2), needed(0)]),
            (Err(Waiting::PodReturns { .. }), false)
        ));
    }

    #[test]
    fn a_pod_that_does_not_end_is_named_with_the_cause() {
        let ending = |minutes, finalizer: Option<&str>| {
            let pod = Pod {
                deadline: Some(minutes_ago(minutes)),
                finalizer: finalizer.map(str::to_owned),
                ..pod(1)
            };
            drain_after(&[pod], json!({}), 0).0.unwrap_err().to_string()
        };
        assert!(
            ending(1, Some("example.com/keep"))
                .contains("waits for its finalizer example.com/keep")
        );
        assert!(ending(1, None).contains("grace period is over"));
        assert!(ending(-5, None).contains("is using its grace period"));
    }

    #[test]
    fn a_request_to_stay_holds_only_a_drain_that_can_wait_and_leaves_time_to_end() {
        let pods = [Pod { do_not_disrupt: Some(keys::DO_NOT_DISRUPT), ..pod(1) }];
        let limited = json!({ "annotations": { keys::DRAIN_TIMEOUT: "10m" } });
        assert!(matches!(
            drain_after(&pods, limited.clone(), 8),
            (Err(Waiting::DoNotDisrupt { .. }), false)
        ));
        assert!(drain_after(&pods, limited, 9).1);
        assert!(drain_after(&pods, json!({ "deletionTimestamp": now() }), 0).1);
    }
}
