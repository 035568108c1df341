use serde_json::{Value, json};
use stockman_api::{MachineSet, Scaling, keys};

use super::{explain_pod, plan};
use crate::{fixtures::*, machine, scheduling::Source};

/// A set that may have up to two workers, and has those that stay of these.
fn fleet(staying: &[&str], leaving: &[&str]) -> Fleet {
    let mut fleet = Fleet::new();
    let placement = stockman_api::Placement {
        site: SITE.to_owned(),
        machine_type: "small".to_owned(),
        ..Default::default()
    };
    let bounds = json!({ keys::MIN_SIZE: "0", keys::MAX_SIZE: "2" });
    let template = json!({ "spec": { "providerSpec": placement.to_provider_spec() } });
    let spec = json!({ "replicas": staying.len(), "template": template });
    let set = json!({ "metadata": metadata("set"), "spec": spec });
    fleet.add(patched::<MachineSet>(set, json!({ "metadata": { "annotations": bounds } })));

    let owner = json!({ "apiVersion": "v1", "kind": "MachineSet", "name": "set", "uid": "set-uid", "controller": true });
    let ready =
        json!({ "type": "Ready", "status": "True", "lastTransitionTime": minutes_ago(500) });
    for (name, host) in staying.iter().chain(leaving).zip(3..) {
        let deleted = leaving.contains(name).then(now);
        let metadata = json!({ "ownerReferences": [owner], "deletionTimestamp": deleted });
        fleet.add_running(worker(
            name,
            host,
            json!({ "metadata": metadata, "status": { "conditions": [ready] } }),
        ));
    }
    fleet.scope().demand = Some(Default::default());
    fleet
}

fn add_pod(fleet: &mut Fleet, name: &str, cpu: &str, patch: Value) {
    let pod = json!({
        "metadata": { "namespace": "shop", "name": name, "ownerReferences": [{ "controller": true }] },
        "spec": { "containers": [{ "resources": { "requests": { "cpu": cpu } } }] },
        "status": { "conditions": [{ "type": "PodScheduled", "reason": "Unschedulable" }] },
    });
    fleet.scope().demand.as_mut().unwrap().see(Source::Pod, &patched(pod, patch), true);
}

fn on(node: &str) -> Value {
    json!({ "spec": { "nodeName": node } })
}

fn decide(fleet: &Fleet) -> Scaling {
    let mut pass = fleet.pass();
    let machines = pass.scope.machines.values();
    let progress = machine::plan(&mut pass, machines);
    plan(&mut pass, &progress).into_values().next().unwrap()
}

fn unneeded(fleet: &Fleet) -> Vec<String> {
    decide(fleet).unneeded.into_keys().collect()
}

fn last_reason(fleet: &Fleet, pod: &str) -> String {
    let explanation = explain_pod(&fleet.snapshot, NAMESPACE, &format!("shop/{pod}"), now());
    explanation.unwrap().chain.pop().unwrap().reason
}

#[test]
fn the_last_empty_node_stays_for_a_pod_whose_own_is_leaving() {
    let mut fleet = fleet(&["empty"], &["leaving"]);
    assert_eq!(unneeded(&fleet), ["empty"]);
    add_pod(&mut fleet, "web", "1500m", on("leaving"));
    assert!(unneeded(&fleet).is_empty());
}

#[test]
fn an_underused_node_stays_for_a_pod_that_may_not_be_evicted() {
    let mut fleet = fleet(&["busy", "idle"], &[]);
    add_pod(&mut fleet, "db", "1", on("busy"));
    add_pod(&mut fleet, "web", "100m", on("idle"));
    assert_eq!(unneeded(&fleet), ["idle"]);
    for patch in [
        json!({ "metadata": { "ownerReferences": [] } }),
        json!({ "metadata": { "annotations": { "karpenter.sh/do-not-disrupt": "true" } } }),
        json!({ "spec": { "volumes": [{ "name": "cache", "emptyDir": {} }] } }),
    ] {
        add_pod(&mut fleet, "web", "100m", patched(on("idle"), patch.clone()));
        assert!(unneeded(&fleet).is_empty(), "{patch}");
    }
}

#[test]
fn pending_pods_are_packed_onto_new_machines_up_to_the_maximum() {
    let mut fleet = fleet(&[], &[]);
    for (pod, target) in [("a", 1), ("b", 1), ("c", 2), ("d", 2), ("e", 2)] {
        add_pod(&mut fleet, pod, "1", json!({}));
        assert_eq!(decide(&fleet).target, target, "with pod {pod}");
    }
}

#[test]
fn why_says_what_a_new_machine_would_do_for_a_pod() {
    let mut empty = fleet(&[], &[]);
    add_pod(&mut empty, "small", "1", json!({}));
    add_pod(&mut empty, "huge", "64", json!({}));
    add_pod(&mut empty, "expendable", "1", json!({ "spec": { "priority": -11 } }));
    assert_eq!(
        ["small", "huge", "expendable"].map(|pod| last_reason(&empty, pod)),
        ["Growing", "Misfit", "Ignored"]
    );

    let mut full = fleet(&["one", "two"], &[]);
    add_pod(&mut full, "first", "2", on("one"));
    add_pod(&mut full, "pending", "1", json!({}));
    assert_eq!(last_reason(&full, "pending"), "Fits");
    add_pod(&mut full, "second", "2", on("two"));
    assert_eq!(last_reason(&full, "pending"), "AtMaximum");
}

fn store(fleet: &mut Fleet, scaling: &Scaling) {
    let set = fleet.scope().sets.get("set").unwrap().clone();
    fleet.add(patched::<MachineSet>(set, json!({ "status": { "autoscaling": scaling } })));
}

#[test]
fn a_chosen_node_is_closed_and_stays_if_a_pod_that_may_not_be_evicted_has_landed_on_it() {
    let mut fleet = fleet(&["a"], &[]);
    let mut scaling = decide(&fleet);
    scaling.unneeded.values_mut().for_each(|since| since.0 = minutes_ago(60));
    store(&mut fleet, &scaling);
    let mut scaling = decide(&fleet);
    assert_eq!(
        (scaling.target, Vec::from_iter(scaling.closing.keys())),
        (1, vec![&"a".to_owned()])
    );

    scaling.closing.values_mut().for_each(|since| since.0 = minutes_ago(1));
    store(&mut fleet, &scaling);
    assert!(steps(&fleet.plan(NAMESPACE)).contains(&crate::TaskKind::UpdateNode));
    fleet.add_node("a").shape.taints =
        parse(json!([{ "key": keys::CLOSING_TAINT, "effect": "NoSchedule" }]));
    let list = |fleet: &mut Fleet, pods| {
        fleet.scope().pods.insert(machine_id("a").uid, crate::PodListing::new(now(), pods, None));
    };
    list(&mut fleet, Vec::new());
    assert_eq!(decide(&fleet).target, 0);

    // The listing shows it before the watch does.
    list(
        &mut fleet,
        vec![crate::Pod {
            namespace: "shop".to_owned(),
            name: "late".to_owned(),
            ..Default::default()
        }],
    );
    assert_eq!(decide(&fleet).target, 1);
    let pinned = json!({ "metadata": { "annotations": { keys::SAFE_TO_EVICT: "false" } } });
    add_pod(&mut fleet, "late", "10m", patched(on("a"), pinned));
    let scaling = decide(&fleet);
    assert!(scaling.target == 1 && scaling.closing.is_empty(), "{scaling:?}");
}

#[test]
fn a_pod_that_a_new_node_did_not_take_orders_no_more_but_a_younger_one_gets_its_try() {
    let made = |minutes| json!({ "metadata": { "creationTimestamp": minutes_ago(minutes) } });
    let mut fleet = fleet(&["a"], &[]);
    fleet.add_node("a").shape.taints =
        parse(json!([{ "key": "example.com/odd", "effect": "NoSchedule" }]));
    add_pod(&mut fleet, "web", "100m", made(100_000));
    let scaling = decide(&fleet);
    assert_eq!((scaling.target, scaling.declined.len()), (1, 1));
    store(&mut fleet, &scaling);
    let explanation = explain_pod(&fleet.snapshot, NAMESPACE, "shop/web", now()).unwrap();
    assert!(format!("{explanation:?}").contains("example.com/odd"), "{explanation:?}");

    add_pod(&mut fleet, "web", "100m", made(1));
    assert_eq!(decide(&fleet).target, 2);
}
