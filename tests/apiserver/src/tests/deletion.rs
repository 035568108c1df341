use k8s_openapi::{
    api::core::v1::{Namespace, Pod},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Preconditions},
};
use serde_json::{Value, json};

use super::fixtures::{merge, pod, refusal, widget, widget_crd, widgets};
use crate::ApiServer;

fn finalizers(names: &[&str]) -> Value {
    json!({ "metadata": { "finalizers": names } })
}

#[tokio::test]
async fn preconditions_and_finalizers_hold_a_deletion() {
    let server = ApiServer::new();
    let api = widgets(&server, "default");
    server.put(&widget("a", finalizers(&["x"])));
    let other = Preconditions { uid: Some("other".into()), resource_version: None };
    let only_other = DeleteParams::default().preconditions(other);
    assert_eq!(refusal(api.delete("a", &only_other).await), "409 Conflict");

    let held = api.delete("a", &DeleteParams::default()).await.unwrap().unwrap_left();
    assert!(held.metadata.deletion_timestamp.is_some());
    assert_eq!(api.delete("a", &DeleteParams::default()).await.unwrap().unwrap_left(), held);
    assert_eq!(refusal(merge(&api, "a", finalizers(&["x", "y"])).await), "422 Invalid");
    merge(&api, "a", finalizers(&[])).await.unwrap();
    assert_eq!(refusal(api.delete("a", &DeleteParams::default()).await), "404 NotFound");
}

#[tokio::test]
async fn an_object_goes_with_its_last_owner_unless_it_is_orphaned() {
    let server = ApiServer::new();
    let api = widgets(&server, "default");
    let put = |name: &str, owners: &[&DynamicObject]| {
        let reference = |owner: &&DynamicObject| json!({ "apiVersion": "test.dev/v1", "kind": "Widget", "name": owner.name_any(), "uid": owner.uid() });
        let references: Value = owners.iter().map(reference).collect();
        server.put(&widget(name, json!({ "metadata": { "ownerReferences": references } })))
    };
    let first = put("first", &[]);
    let second = put("second", &[]);
    put("grandchild", &[&put("child", &[&first])]);
    put("shared", &[&first, &second]);
    assert!(api.delete("first", &DeleteParams::background()).await.unwrap().is_right());
    api.delete("second", &DeleteParams::orphan()).await.unwrap();
    let left = api.list(&Default::default()).await.unwrap();
    assert_eq!(left.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), ["shared"]);
}

#[tokio::test]
async fn a_namespace_goes_once_its_contents_have() {
    let server = ApiServer::new();
    let api = widgets(&server, "default");
    server.put(&widget("free", json!({})));
    server.put(&widget("held", finalizers(&["x"])));
    server.delete::<Namespace>("default");
    assert_eq!(server.get_json("widgets", "default/free"), None);
    assert_eq!(server.get_json("namespaces", "default").unwrap()["status"]["phase"], "Terminating");
    let late = api.create(&Default::default(), &widget("late", json!({}))).await;
    assert_eq!(refusal(late), "403 Forbidden");
    merge(&api, "held", finalizers(&[])).await.unwrap();
    assert_eq!(server.get::<Namespace>("default"), None);
}

#[test]
fn a_crd_takes_its_objects_with_it() {
    let server = ApiServer::new();
    server.put(&widget_crd());
    server.put(&widget("a", json!({})));
    server.delete::<CustomResourceDefinition>("widgets.test.dev");
    assert_eq!(server.get_json("widgets", "default/a"), None);
    assert_eq!(server.list::<CustomResourceDefinition>(), []);
}

#[tokio::test]
async fn an_evicted_pod_waits_for_its_kubelet() {
    let server = ApiServer::new();
    let pods = Api::<Pod>::default_namespaced(server.client());
    server.put(&pod("bound", Some("n")));
    server.put(&pod("unbound", None));
    server.refuse_evictions("web needs 2 healthy pods");
    let Err(kube::Error::Api(status)) = pods.evict("bound", &Default::default()).await else {
        panic!("the eviction should be refused");
    };
    assert_eq!(status.code, 429);
    assert_eq!(status.details.unwrap().causes[0].message, "web needs 2 healthy pods");

    server.heal();
    pods.evict("bound", &Default::default()).await.unwrap();
    pods.evict("unbound", &Default::default()).await.unwrap();
    let [left] = &server.list::<Pod>()[..] else { panic!("one pod should be left") };
    assert_eq!(left.metadata.deletion_grace_period_seconds, Some(30));
    pods.delete("bound", &DeleteParams::default().grace_period(0)).await.unwrap();
    assert_eq!(server.list::<Pod>(), []);
}
