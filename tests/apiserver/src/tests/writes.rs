use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::fixtures::{merge, pod, refusal, widget, widgets};
use crate::ApiServer;

const POST: PostParams = PostParams { dry_run: false, field_manager: None };

#[tokio::test]
async fn a_creation_gets_an_identity_and_loses_its_status() {
    let server = ApiServer::new();
    let api = widgets(&server, "default");
    let asked = widget("a", json!({ "metadata": { "uid": "mine" }, "status": { "ok": true } }));
    let created = api.create(&POST, &asked).await.unwrap();
    assert_ne!(created.uid().unwrap(), "mine");
    assert!(created.creation_timestamp().is_some());
    assert_eq!(created.metadata.generation, Some(1));
    assert_eq!(created.data, json!({}));
    assert_eq!(api.get("a").await.unwrap(), created);
    assert_eq!(refusal(api.create(&POST, &asked).await), "409 AlreadyExists");

    let unnamed = widget("", json!({ "metadata": { "name": null, "generateName": "w-" } }));
    let first = api.create(&POST, &unnamed).await.unwrap().name_any();
    assert!(first.starts_with("w-"));
    assert_ne!(api.create(&POST, &unnamed).await.unwrap().name_any(), first);
}

#[tokio::test]
async fn bad_metadata_is_refused() {
    let server = ApiServer::new();
    for (namespace, metadata, expected) in [
        ("default", json!({ "name": "Upper" }), "422 Invalid"),
        ("default", json!({ "name": "a-" }), "422 Invalid"),
        ("default", json!({ "labels": { "a": "x".repeat(64) } }), "422 Invalid"),
        ("default", json!({ "labels": { "a b": "x" } }), "422 Invalid"),
        ("kube-system", json!({}), "400 BadRequest"),
        ("missing", json!({ "namespace": "missing" }), "404 NotFound"),
    ] {
        let asked = widget("a", json!({ "metadata": metadata }));
        assert_eq!(refusal(widgets(&server, namespace).create(&POST, &asked).await), expected);
    }
}

#[tokio::test]
async fn the_spec_and_the_status_are_written_apart_and_only_from_the_latest_version() {
    let server = ApiServer::new();
    let api = widgets(&server, "default");
    let mut first = server.put(&widget("a", json!({ "spec": 1, "status": 1 })));
    assert_eq!(api.replace("a", &POST, &first).await.unwrap(), first, "nothing changed");

    first.data = json!({ "spec": 2, "status": 2 });
    let mut second = api.replace("a", &POST, &first).await.unwrap();
    assert_eq!(second.data, json!({ "spec": 2, "status": 1 }));
    assert_eq!(refusal(api.replace_status("a", &POST, &first).await), "409 Conflict");
    let stale = json!({ "metadata": { "resourceVersion": first.resource_version() } });
    assert_eq!(refusal(merge(&api, "a", stale).await), "409 Conflict");

    second.data = json!({ "spec": 3, "status": 3 });
    let third = api.replace_status("a", &POST, &second).await.unwrap();
    assert_eq!(third.data, json!({ "spec": 2, "status": 3 }));
    assert_eq!(third.metadata.generation, Some(2));
    assert_eq!(refusal(api.replace("a", &POST, &widget("a", json!({}))).await), "422 Invalid");
}

#[tokio::test]
async fn an_apply_with_version_1_only_creates() {
    let api = widgets(&ApiServer::new(), "default");
    let creation = Patch::Apply(widget("a", json!({ "metadata": { "resourceVersion": "1" } })));
    api.patch("a", &PatchParams::apply("m"), &creation).await.unwrap();
    assert_eq!(refusal(api.patch("a", &PatchParams::apply("m"), &creation).await), "409 Conflict");
}

#[tokio::test]
async fn an_apply_removes_only_what_its_manager_alone_had_applied() {
    let api = widgets(&ApiServer::new(), "default");
    let apply = async |manager: &str, spec: Value| {
        let patch = Patch::Apply(widget("a", json!({ "spec": spec })));
        api.patch("a", &PatchParams::apply(manager).force(), &patch).await.unwrap()
    };
    apply("one", json!({ "dropped": 1, "shared": 1, "kept": 1 })).await;
    apply("two", json!({ "shared": 1, "other": 2 })).await;
    merge(&api, "a", json!({ "spec": { "patched": 3 } })).await.unwrap();
    let applied = apply("one", json!({ "kept": 1 })).await;
    assert_eq!(applied.data["spec"], json!({ "kept": 1, "shared": 1, "other": 2, "patched": 3 }));
    let managers = applied.managed_fields().iter().map(|entry| entry.manager.as_deref().unwrap());
    assert_eq!(managers.collect::<Vec<_>>(), ["two", "unknown", "one"]);
    assert_eq!(apply("one", json!({ "kept": 1 })).await, applied);

    let cleared = merge(&api, "a", json!({ "metadata": { "managedFields": [{}] } })).await;
    assert_eq!(cleared.unwrap().managed_fields(), []);
}

#[tokio::test]
async fn a_strategic_patch_merges_lists_of_built_in_kinds() {
    let server = ApiServer::new();
    let mut stored = pod("p", None);
    stored["metadata"]["finalizers"] = json!(["a", "b"]);
    stored["spec"]["containers"] = json!([{ "name": "x", "image": "1" }, { "name": "y" }]);
    server.put(&stored);
    let patch = Patch::Strategic(json!({
        "metadata": { "$deleteFromPrimitiveList/finalizers": ["a"], "finalizers": ["c"] },
        "spec": { "containers": [{ "name": "y", "$patch": "delete" }, { "name": "z" }] },
    }));
    let pods = Api::<Pod>::default_namespaced(server.client());
    let patched = pods.patch("p", &PatchParams::default(), &patch).await.unwrap();
    assert_eq!(patched.finalizers(), ["b", "c"]);
    let containers = json!(patched.spec.unwrap().containers);
    assert_eq!(containers, json!([{ "name": "x", "image": "1" }, { "name": "z" }]));

    server.put(&widget("a", json!({})));
    let custom = widgets(&server, "default").patch("a", &PatchParams::default(), &patch).await;
    assert_eq!(refusal(custom), "415 UnsupportedMediaType");
}

#[tokio::test]
async fn a_json_patch_is_all_or_nothing() {
    let server = ApiServer::new();
    server.put(&widget("a", json!({ "spec": 1 })));
    let send = async || {
        let steps = json!([
            { "op": "test", "path": "/spec", "value": 1 },
            { "op": "replace", "path": "/spec", "value": 2 },
        ]);
        let request = http::Request::patch("/apis/test.dev/v1/namespaces/default/widgets/a")
            .header("content-type", "application/json-patch+json");
        server.client().request::<Value>(request.body(steps.to_string().into()).unwrap()).await
    };
    assert_eq!(send().await.unwrap()["spec"], 2);
    assert_eq!(refusal(send().await), "422 Invalid");
}

#[tokio::test]
async fn a_dry_run_answers_and_stores_nothing() {
    let server = ApiServer::new();
    let api = widgets(&server, "default");
    let stored = server.put(&widget("a", json!({ "spec": 1 })));
    let params = PatchParams::apply("m").dry_run();
    for name in ["a", "b"] {
        let patch = Patch::Apply(widget(name, json!({ "spec": 2 })));
        assert_eq!(api.patch(name, &params, &patch).await.unwrap().data["spec"], 2);
    }
    api.delete("a", &kube::api::DeleteParams::default().dry_run()).await.unwrap();
    assert_eq!(api.list(&Default::default()).await.unwrap().items, [stored]);
    assert_eq!(server.take_writes(), [""; 0]);
}

#[tokio::test]
async fn scaling_changes_only_the_replicas() {
    let server = ApiServer::new();
    server.put(&widget("a", json!({ "spec": { "replicas": 1, "size": "s" } })));
    let api = widgets(&server, "default");
    let patch = Patch::Merge(json!({ "spec": { "replicas": 4 } }));
    api.patch_scale("a", &PatchParams::default(), &patch).await.unwrap();
    assert_eq!(api.get_scale("a").await.unwrap().spec.unwrap().replicas, Some(4));
    let stored = server.get_json("widgets", "default/a").unwrap();
    assert_eq!(stored["spec"], json!({ "replicas": 4, "size": "s" }));
}

#[tokio::test]
async fn a_secrets_string_data_becomes_data() {
    let server = ApiServer::new();
    let asked = json!({ "metadata": { "name": "s" }, "stringData": { "key": "text" } });
    let secrets = Api::<Secret>::default_namespaced(server.client());
    secrets.create(&POST, &serde_json::from_value(asked).unwrap()).await.unwrap();
    let stored = server.get::<Secret>("default/s").unwrap();
    assert_eq!(stored.string_data, None);
    assert_eq!(stored.data.unwrap()["key"].0, b"text");
    assert_eq!(server.list::<ConfigMap>(), []);
}
