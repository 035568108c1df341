use serde_json::{Value, json};
use stockman_api::{Cluster, ClusterTemplate, ClusterTemplateStatus, Condition, Object};

use crate::fixtures::*;

fn template(overlap: &str, patch: Value) -> ClusterTemplate {
    let wave = |stage: &str| json!({ "selector": { "matchLabels": { "stage": stage } }, "maxConcurrent": 2 });
    let cluster =
        json!({ "site": SITE, "version": "1.34", "certificates": { "overlap": overlap } });
    let spec = json!({ "cluster": cluster, "waves": [wave("dev"), wave("prod")] });
    patched(json!({ "metadata": { "name": "standard" }, "spec": spec }), patch)
}

/// Its name begins with its stage. `followed` is merged into its `status.template`.
fn follower(name: &str, overlap: &str, followed: Value, spec: Value) -> Cluster {
    let revision = template(overlap, json!({})).spec.revision();
    let settled = json!({ "name": "standard", "revision": revision.id, "cluster": revision.cluster, "applied": true, "healthySince": minutes_ago(60) });
    let metadata =
        json!({ "name": name, "namespace": name, "labels": { "stage": name.split('-').next() } });
    let status = json!({ "template": patched::<Value>(settled, followed) });
    let own = patched::<Value>(json!({ "template": "standard" }), spec);
    cluster(json!({ "metadata": metadata, "spec": own, "status": status }))
}

fn old(name: &str) -> Cluster {
    follower(name, "1h", json!({}), json!({}))
}

fn new(name: &str, followed: Value) -> Cluster {
    follower(name, "2h", followed, json!({}))
}

fn rollout(patch: Value, clusters: impl IntoIterator<Item = Cluster>) -> ClusterTemplateStatus {
    let mut fleet = Fleet::new();
    fleet.add(template("2h", patch));
    clusters.into_iter().for_each(|cluster| fleet.add(cluster));
    let status = |write: crate::Write| match write.object {
        Object::ClusterTemplate(template) => template.status,
        _ => None,
    };
    fleet.plan_global().writes.into_values().find_map(status).unwrap()
}

fn admitted(clusters: impl IntoIterator<Item = Cluster>) -> Vec<String> {
    rollout(json!({}), clusters).admitted
}

const NONE: [&str; 0] = [];

#[test]
fn the_first_wave_goes_first_and_only_so_many_at_once() {
    assert_eq!(admitted(["dev-1", "dev-2", "dev-3", "prod"].map(old)), ["dev-1", "dev-2"]);
    let changing = json!({ "applied": false, "healthySince": null, "previousRevision": "earlier" });
    assert_eq!(admitted([new("dev-1", changing), old("dev-2"), old("dev-3")]), ["dev-2"]);
}

#[test]
fn a_wave_waits_for_the_soak_time_and_unselected_clusters_go_last() {
    let healthy_for = |minutes| new("dev", json!({ "healthySince": minutes_ago(minutes) }));
    assert_eq!(admitted([healthy_for(9), old("prod"), old("other")]), NONE);
    assert_eq!(admitted([healthy_for(10), old("prod"), old("other")]), ["prod"]);
    assert_eq!(admitted([healthy_for(30), new("prod", json!({})), old("other")]), ["other"]);
}

#[test]
fn a_failure_or_a_pause_admits_nobody() {
    let mut failing = new("dev-1", json!({ "failing": true, "healthySince": null }));
    let condition = json!({ "type": Condition::TEMPLATE_APPLIED, "status": "False", "message": "add-on shop", "lastTransitionTime": now() });
    failing = patched(failing, json!({ "status": { "conditions": [condition] } }));
    assert_eq!(admitted([failing, old("dev-2")]), NONE);
    assert_eq!(rollout(json!({ "spec": { "paused": true } }), [old("dev")]).admitted, NONE);
}

#[test]
fn a_closed_window_holds_a_change_but_not_its_undoing() {
    let nights = json!({ "maintenance": { "windows": [{ "start": "02:00", "duration": "1h" }] } });
    assert_eq!(admitted([follower("dev", "1h", json!({}), nights.clone()), old("prod")]), NONE);
    let goes_back = json!({ "previousRevision": template("2h", json!({})).spec.revision().id });
    assert_eq!(admitted([old("dev"), follower("prod", "1h", goes_back, nights)]), ["dev", "prod"]);
}

#[test]
fn a_change_that_one_cluster_cannot_take_reaches_none() {
    let moved = json!({ "spec": { "cluster": { "network": { "pods": ["10.50.0.0/16"] } } } });
    let status = rollout(moved, ["dev", "prod"].map(old));
    let message = &status.conditions.get("Ready").unwrap().message;
    assert!(
        message.contains("invalid for dev, prod") && message.contains("spec.network"),
        "{message}"
    );
    assert_eq!((status.revision, status.admitted), (None, Vec::new()));
}
