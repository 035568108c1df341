//! `why`: follows a wait down to its cause, and says what to do about that.

use jiff::{SignedDuration, Timestamp};
use stockman_api::{Kind, ObjectKey, ScopeKey};

use crate::{Explanation, Link, Setback, Snapshot, Subject, Waiting, objects::Managed, template};

/// A step that has not been tried again for this long is no longer needed.
const LAST_TRIED: SignedDuration = SignedDuration::from_mins(1);
const MOST_FAILURES: usize = 3;

pub fn explain(snapshot: &Snapshot, asked: &ObjectKey, now: Timestamp) -> Explanation {
    if asked.kind == Kind::ClusterTemplate {
        return explain_template(snapshot, asked, now);
    }
    let mut explanation = explain_in_scope(snapshot, asked, now);
    let cluster = snapshot.scope_at(&asked.scope).and_then(|scope| scope.cluster());
    if let Some(cluster) =
        cluster.filter(|_| asked.kind == Kind::Cluster && explanation.chain.is_empty())
        && let Some(waiting) = template::awaited_wave(snapshot, cluster)
    {
        let reason: &str = (&waiting).into();
        explanation.chain.push(link(asked, reason, waiting.to_string()));
        explanation.advice = advice(&waiting, asked);
    }
    explanation
}

fn link(object: &ObjectKey, reason: &str, message: String) -> Link {
    Link { object: object.to_string(), reason: reason.to_owned(), message }
}

/// Goes on into the cluster that holds the rollout up.
fn explain_template(snapshot: &Snapshot, asked: &ObjectKey, now: Timestamp) -> Explanation {
    let mut explanation = explain_in_scope(snapshot, asked, now);
    let waiting = crate::plan(snapshot, &ScopeKey::Global, now).waiting.remove(asked);
    if let Some(
        Waiting::WaveUnfinished { namespace, .. } | Waiting::RolloutStopped { namespace, .. },
    ) = &waiting
        && let Some(cluster) = snapshot.cluster(namespace)
    {
        let inner = explain_in_scope(snapshot, &cluster.key(Kind::Cluster), now);
        explanation.chain.extend(inner.chain);
        let undo = format!("`stockman undo {asked}` takes the change back");
        let is_trouble = matches!(waiting, Some(Waiting::RolloutStopped { .. }));
        explanation.advice = match inner.advice {
            Some(advice) => Some(format!("{advice}; or {undo}")),
            None => is_trouble.then_some(undo),
        };
    }
    explanation
}

fn explain_in_scope(snapshot: &Snapshot, asked: &ObjectKey, now: Timestamp) -> Explanation {
    let mut plan = crate::plan(snapshot, &asked.scope, now);
    plan.waiting.extend(snapshot.hold().map(|hold| (asked.clone(), hold)));
    let sites = crate::plan(snapshot, &ScopeKey::Global, now).waiting;
    let cluster = snapshot.scope_at(&asked.scope).and_then(|scope| scope.cluster());
    let cluster = cluster.map(|cluster| cluster.key(Kind::Cluster));
    let near =
        |kind, name: &str| ObjectKey { kind, scope: asked.scope.clone(), name: name.to_owned() };

    let mut explanation = Explanation::default();
    let mut visited: Vec<ObjectKey> = Vec::new();
    let mut next = Some(asked.clone());
    while let Some(key) = next.take().filter(|key| !visited.contains(key)) {
        visited.push(key.clone());
        let mut add = |waiting: &Waiting, message: String| {
            explanation.chain.push(link(&key, waiting.root().into(), message));
            explanation.advice = advice(waiting, &key).or(explanation.advice.take());
        };
        let Some(waiting) = plan.waiting.get(&key).or(sites.get(&key)) else {
            // A cluster that is ready itself may still be waiting for a pool.
            let is_unreadable = |waiting: &Waiting| matches!(waiting, Waiting::Unreadable { .. });
            let mut parts = plan.waiting.iter();
            let part =
                parts.find(|(key, waiting)| key.kind == Kind::NodePool || is_unreadable(waiting));
            next = part
                .filter(|_| key == *asked && key.kind == Kind::Cluster)
                .map(|(key, _)| key.clone());
            continue;
        };
        match waiting {
            Waiting::OnMachine { name, cause }
                if !plan.waiting.contains_key(&near(Kind::Machine, name)) =>
            {
                // It is well itself, and it is its owner that waits.
                add(waiting, waiting.to_string());
                explanation.advice = advice(cause, &near(Kind::Machine, name));
                continue;
            }
            Waiting::OnMachine { name, .. } => {
                add(waiting, format!("waiting for machine/{name}"));
                next = Some(near(Kind::Machine, name));
                continue;
            }
            Waiting::RebootQueued(name) | Waiting::MemberDown(name) => {
                next = Some(near(Kind::Machine, name))
            }
            Waiting::SiteUnreachable { site, .. } => {
                next = Some(ObjectKey {
                    kind: Kind::Site,
                    scope: ScopeKey::Global,
                    name: site.clone(),
                });
            }
            Waiting::ClusterUnreachable(_)
            | Waiting::Provisioning
            | Waiting::Joining
            | Waiting::StillAMember
            | Waiting::LastBackup
            | Waiting::ControlPlaneStarting
            | Waiting::ControlPlaneFirst => next = cluster.clone(),
            _ => {}
        }
        add(waiting, waiting.to_string());
        if let Some(repair) = plan.repairs.get(&key).filter(|repair| *repair != waiting) {
            add(repair, repair.to_string());
        }
    }
    if !explanation.chain.is_empty() {
        add_failures(snapshot, &visited, now, &mut explanation);
    }
    explanation
}

/// Adds what keeps failing for those objects, and is in none of their conditions.
fn add_failures(
    snapshot: &Snapshot,
    visited: &[ObjectKey],
    now: Timestamp,
    explanation: &mut Explanation,
) {
    let Some(asked) = visited.first() else { return };
    let Some(scope) = snapshot.scope_at(&asked.scope) else { return };
    let concerns_them = |subject: &Subject| match subject {
        Subject::Machine(uid) | Subject::Node(uid) => visited.iter().any(|key| {
            let machine = scope.machines.get(&key.name).filter(|_| key.kind == Kind::Machine);
            machine.is_some_and(|machine| machine.machine_uid() == uid)
        }),
        Subject::Pod(_) => false,
        _ => visited.iter().any(|key| key.kind == Kind::Cluster),
    };
    let mut failures = Vec::new();
    // A control plane that stops for its sleep breaks every watch.
    let is_asleep = scope.cluster().is_some_and(|cluster| cluster.is_hibernating());
    for (what, setback) in &scope.setbacks {
        if !is_asleep && now.duration_since(setback.at).abs() < Setback::RECENT {
            failures.push((format!("cannot {what}"), &setback.cause));
        }
    }
    for (_, attempt) in scope.attempts.iter().filter(|(subject, _)| concerns_them(subject)) {
        if let Some(failure) = attempt.failure.as_ref().filter(|failure| {
            failure.is_lasting() && now.duration_since(failure.at).abs() < LAST_TRIED
        }) {
            failures
                .push((format!("its step {} last failed", attempt.step), &failure.fault.message));
        }
    }
    let longest = explanation.chain.len() + MOST_FAILURES;
    for (what, cause) in failures {
        let chain = &mut explanation.chain;
        if chain.len() < longest && !chain.iter().any(|link| link.message.contains(cause)) {
            let (object, reason) = ("manager".to_owned(), "StepFailed".to_owned());
            chain.push(Link { object, reason, message: format!("{what}: {cause}") });
        }
    }
}

fn advice(waiting: &Waiting, key: &ObjectKey) -> Option<String> {
    let name = &key.name;
    let flag =
        key.scope.namespace().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
    let there = format!("{key}{flag}");
    let logs = |component: &str| format!("read `stockman logs {name} {component}{flag}`");
    Some(match waiting {
        Waiting::Invalid(_) => format!("correct {key}, and apply it again"),
        Waiting::Failed(_) | Waiting::WrongInstance | Waiting::NoController => {
            format!("fix the cause, then `stockman delete {there}`")
        }
        Waiting::GaveUp(_) | Waiting::BackingOff => {
            format!("{}; then `stockman delete {there}` tries a new machine at once", logs("agent"))
        }
        Waiting::NotEnrolled => format!("{} for its console; correct the pool's image, or the Site", logs("agent")),
        Waiting::SiteUnreachable { site, .. } => format!("`stockman site check {site}`"),
        Waiting::StepFailed { .. } => "fix that cause; Stockman retries the step until it works".to_owned(),
        Waiting::Hook { stage, name: hook, owner } => format!(
            "ask {owner}, or remove {hook} from spec.lifecycleHooks.{stage} with `kubectl edit {there}`"
        ),
        Waiting::EvictionRefused { .. } => {
            "give the workload more healthy pods, loosen its PodDisruptionBudget, or set the pool's drainTimeout".to_owned()
        }
        Waiting::DoNotDisrupt { .. } => {
            "let its work end, remove the annotation, or set the pool's drainTimeout".to_owned()
        }
        Waiting::PodFinalizer { pod, .. } => {
            let (namespace, pod) = pod.split_once('/')?;
            format!(
                "check the controller that owns the finalizer; if that is gone for good, remove the finalizer with `kubectl edit -n {namespace} pod/{pod}` in the cluster; or set the pool's drainTimeout"
            )
        }
        Waiting::PodEnding(_) => "wait, or set the pool's drainTimeout".to_owned(),
        Waiting::PodStuck(_) => format!("{}, or set the pool's drainTimeout", logs("kubelet")),
        Waiting::PodReturns { .. } => {
            "narrow the pod's tolerations, loosen that budget, or set the pool's drainTimeout".to_owned()
        }
        Waiting::StartupTaint(_) => "check the program in the cluster that is to remove it".to_owned(),
        Waiting::Impaired(_) if key.kind == Kind::Machine => logs("agent"),
        Waiting::OnAddon { cause, .. } if matches!(**cause, Waiting::HookRunning(_)) => "read that hook's logs in the cluster; a correction of the add-on takes over at once".to_owned(),
        Waiting::HoldsVolume { .. } => format!(
            "move its data and delete the volume; or, to lose it, set the pool's discardVolumes or run `kubectl annotate {there} {}=true`",
            stockman_api::keys::DISCARD_VOLUMES
        ),
        Waiting::OnAddon { cause, .. } if matches!(**cause, Waiting::AddonFailed(_)) => "correct the add-on; it is retried until it works".to_owned(),
        Waiting::VolumesAttached => "check the cluster's CSI driver, or set the pool's drainTimeout".to_owned(),
        Waiting::ControlPlaneLost => format!("`stockman restore cluster {name}`, or delete the cluster"),
        Waiting::NoQuorum(_) => "bring its machines back; if most are lost for good, `stockman restore cluster NAME`".to_owned(),
        Waiting::UnknownMember(_) => "restore a later backup of the store, or stop that member's machine".to_owned(),
        Waiting::NoLastBackup(_) => format!(
            "fix that cause; or go on with `stockman delete {there} --use-latest-backup`, or keep nothing with `--purge`"
        ),
        Waiting::Protected => "set spec.deletionProtection to false; the Cluster then goes, and `stockman restore cluster` brings it back".to_owned(),
        Waiting::BackupDamaged { .. } => "check the destination's storage; Stockman takes a new backup, and verifies that".to_owned(),
        Waiting::Unconfirmed => "`stockman restore store` shows the plan, and asks".to_owned(),
        Waiting::Superseded => "`stockman stop` here, and use the restored home".to_owned(),
        Waiting::NodeTooOld { .. } => "let its pool finish rolling out, or replace the machine".to_owned(),
        Waiting::NoFreeHost(_) => "add a host to the Site, or see with `stockman site check` which can be freed; or, to replace a pool's machines on their own hosts, set maxSurge to 0 and maxUnavailable to 1".to_owned(),
        Waiting::Unreadable { object, .. } => format!("correct that field with `kubectl edit {object}`, or apply the object again"),
        Waiting::EtcdFull(_) => "delete objects that the cluster does not need; etcd then accepts writes again by itself".to_owned(),
        Waiting::EtcdCorrupt(_) => "`stockman restore cluster NAME`".to_owned(),
        Waiting::InstanceMissing(_) | Waiting::ManyMissing(_) => format!("check the provider and its storage; if the instance is really gone, `stockman delete {there}`"),
        Waiting::InstanceKept { uid, .. } => format!(
            "save what you need from it; `kubectl annotate --overwrite {key} {}={uid}` then destroys it",
            stockman_api::keys::DISCARD_INSTANCES
        ),
        Waiting::RevisionRejected { .. } => format!(
            "correct catalogue.yaml or install another release, and restart the manager; to try the same programs again, annotate any running Machine of that cluster with {}=true",
            stockman_api::keys::RETRY_REVISION
        ),
        Waiting::UpgradeBlocked { to, .. } => format!("fix each of those; to go ahead regardless, run `stockman upgrade {name}{flag} --skip-checks --to {}`. A client counts for 24 hours after its last request", to.minor_name()),
        Waiting::Frozen(_) => "wait, or change the Cluster's spec.maintenance.freezes".to_owned(),
        Waiting::Hibernated => format!("`stockman wake{flag}`"),
        Waiting::AwaitingWave { template, .. } => format!("`stockman why clustertemplate/{template}` says how far the rollout is"),
        Waiting::Soaking { wave, .. } => format!("wait, or shorten spec.waves[{}].soak", wave - 1),
        Waiting::OnAddon { cause, .. } if matches!(**cause, Waiting::AddonUnhealthy(_)) => "look at that object in the cluster, and correct the add-on".to_owned(),
        Waiting::Paused | Waiting::TemplatePaused => format!("`stockman resume {there}`"),
        Waiting::OutsideWindow => "wait, or change spec.rollout.windows".to_owned(),
        Waiting::NoBudget => "raise spec.rollout.maxSurge or maxUnavailable".to_owned(),
        Waiting::SuspectedPartition(_) | Waiting::OutOfSight => format!("check the network; if the machine is really lost, `stockman replace {there}`"),
        Waiting::TooManyUnhealthy { .. } => "find what they have in common, or raise maxUnhealthy".to_owned(),
        Waiting::LeakedKeys => "let its pool roll out; a machine that is in no pool needs `stockman replace`".to_owned(),
        Waiting::NoPodNetwork => "install a CNI plugin in the cluster".to_owned(),
        Waiting::NoCloudController => "install your cloud's controller in the cluster, or read its logs".to_owned(),
        Waiting::NodeNotReady(_) => logs("kubelet"),
        Waiting::AgentSilent | Waiting::ComponentFailing(_) => logs("agent"),
        Waiting::OutsideController | Waiting::OutsideRepair => "check that controller's logs".to_owned(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::*;

    fn why(fleet: &Fleet) -> (Vec<String>, String) {
        let asked = worker("w", 3, json!({})).key(Kind::Machine);
        let explanation = explain(&fleet.snapshot, &asked, now());
        let reasons =
            explanation.chain.iter().map(|link| format!("{} {}", link.object, link.reason));
        (reasons.collect(), explanation.advice.unwrap_or_default())
    }

    #[test]
    fn a_machines_wait_is_followed_to_its_site() {
        let mut fleet = Fleet::new();
        fleet.add_running(worker("w", 3, json!({})));
        fleet.snapshot.inventories.get_mut(SITE).unwrap().error = Some("it timed out".to_owned());
        let (chain, advice) = why(&fleet);
        assert_eq!(chain[0], "machine/w SiteUnreachable");
        assert!(chain[1].starts_with("site/lab "), "{chain:?}");
        assert_eq!(advice, "`stockman site check lab`");
    }

    #[test]
    fn a_hook_is_named_with_its_owner() {
        let mut fleet = Fleet::new();
        let hooks = json!({ "preDrain": [{ "name": "backup", "owner": "the operator" }] });
        fleet.add_running(worker("w", 3, json!({ "metadata": { "deletionTimestamp": now() }, "spec": { "lifecycleHooks": hooks } })));
        let (chain, advice) = why(&fleet);
        assert_eq!(chain, ["machine/w Hook"]);
        assert!(
            advice.starts_with(
                "ask the operator, or remove backup from spec.lifecycleHooks.preDrain"
            )
        );
    }

    #[test]
    fn a_store_that_may_not_act_says_so_of_any_object() {
        let mut fleet = Fleet::new();
        fleet.snapshot.paused = true;
        assert_eq!(why(&fleet).0, ["machine/w Unconfirmed"]);
        fleet.snapshot.inventories.get_mut(SITE).unwrap().has_later_epoch = true;
        assert_eq!(why(&fleet).0, ["machine/w Superseded"]);
    }
}
