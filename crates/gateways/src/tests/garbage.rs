use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::Cluster;
use stockman_planner::garbage::EmptyNamespaces;

use super::{
    fixture::{Manager, key},
    orders::{CLUSTERS, LOCATION, WORKSPACE, seca_cluster, sign_in, with_workspace},
};
use crate::garbage::collect;

fn in_minutes(minutes: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_mins(minutes)
}

#[tokio::test]
async fn a_workspace_and_a_namespace_go_only_after_their_cluster() {
    let manager = Manager::new();
    let acme = with_workspace(&manager).await;
    acme.expect(201, "PUT", &format!("{CLUSTERS}/web"), &seca_cluster()).await;
    acme.expect(202, "DELETE", WORKSPACE, &Value::Null).await;
    acme.expect(409, "PUT", &format!("{CLUSTERS}/more"), &seca_cluster()).await;
    let cluster = manager.store.list::<Cluster>().remove(0);
    assert!(cluster.metadata.deletion_timestamp.is_some());

    // The state has never seen this Cluster, so only the store knows that the namespace is in use.
    let mut empty = EmptyNamespaces::default();
    for minutes in [0, 11] {
        collect(&manager.gateway, &mut empty, in_minutes(minutes)).await;
    }
    assert_eq!(acme.get(200, WORKSPACE).await["status"]["state"], "deleting");
    let namespace = || manager.store.get::<Namespace>(&cluster.namespace().unwrap());
    assert!(namespace().unwrap().metadata.deletion_timestamp.is_none());

    manager.store.remove::<Cluster>(&key(&cluster));
    collect(&manager.gateway, &mut empty, in_minutes(12)).await;
    acme.get(404, WORKSPACE).await;
    assert_eq!(namespace(), None);
}

#[tokio::test]
async fn a_namespace_that_cannot_be_removed_holds_up_no_other() {
    let manager = Manager::new();
    for name in ["a", "b"] {
        let labels = json!({ "stockman.dev/api": "seca", "stockman.dev/tenant": "acme" });
        manager.store.put(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name, "labels": labels } }));
    }
    manager.store.fail_next("delete namespaces a", 1, 500);
    let mut empty = EmptyNamespaces::default();
    let remaining = || ["a", "b"].map(|name| manager.store.get::<Namespace>(name).is_some());
    for (minutes, expected) in [(0, [true, true]), (11, [true, false]), (12, [false, false])] {
        collect(&manager.gateway, &mut empty, in_minutes(minutes)).await;
        assert_eq!(remaining(), expected);
    }
}

#[tokio::test]
async fn an_old_operation_is_removed_even_if_the_first_try_fails() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    acme.expect(
        200,
        "DELETE",
        &format!("{LOCATION}/vmwareClusters/web?allowMissing=true"),
        &Value::Null,
    )
    .await;
    manager.store.fail_next("delete configmaps", 1, 500);
    for expected in [1, 0] {
        collect(&manager.gateway, &mut EmptyNamespaces::default(), in_minutes(8 * 24 * 60)).await;
        let listed = acme.get(200, &format!("{LOCATION}/operations")).await;
        assert_eq!(listed["operations"].as_array().unwrap().len(), expected);
    }
}
