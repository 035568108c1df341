use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    discovery::{self, Scope},
    runtime::wait::{Condition, conditions::is_crd_established},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::fixtures::{merge, refusal, widget, widget_crd, widget_kind, widgets};
use crate::ApiServer;

fn labelled(tier: &str) -> Value {
    json!({ "metadata": { "labels": { "tier": tier } } })
}

#[tokio::test]
async fn selectors_choose_by_namespace_labels_and_fields() {
    let server = ApiServer::new();
    server.put(&widget("a", labelled("web")));
    server.put(&widget("b", labelled("db")));
    server.put(&widget("c", json!({ "spec": { "node": "n" } })));
    server.put(&widget("d", json!({ "metadata": { "namespace": "other" } })));
    let api = widgets(&server, "default");
    for (labels, fields, expected) in [
        ("", "", "abc"),
        ("tier=web", "", "a"),
        ("tier!=web", "", "bc"),
        ("tier", "", "ab"),
        ("!tier", "", "c"),
        ("tier in (web, db),tier notin (db)", "", "a"),
        ("", "spec.node=n", "c"),
        ("", "spec.node=,metadata.name!=a", "b"),
    ] {
        let listed = api.list(&ListParams::default().labels(labels).fields(fields)).await.unwrap();
        let names: String = listed.iter().map(ResourceExt::name_any).collect();
        assert_eq!(names, expected, "{labels} {fields}");
    }
    assert_eq!(refusal(api.list(&ListParams::default().labels("a=b,")).await), "400 BadRequest");
}

#[tokio::test]
async fn the_pages_of_a_list_show_one_moment() {
    let server = ApiServer::new();
    for name in ["b", "c", "d"] {
        server.put(&widget(name, json!({})));
    }
    let api = widgets(&server, "default");
    let first = api.list_metadata(&ListParams::default().limit(2)).await.unwrap();
    assert_eq!(first.items.len(), 2);
    server.put(&widget("a", json!({})));
    api.delete("d", &Default::default()).await.unwrap();
    let next = ListParams::default().limit(2).continue_token(&first.metadata.continue_.unwrap());
    let second = api.list(&next).await.unwrap();
    assert_eq!(second.iter().map(ResourceExt::name_any).collect::<String>(), "d");
    assert_eq!(second.metadata.continue_, None);
    server.compact();
    assert_eq!(refusal(api.list(&next).await), "410 Expired");
}

#[tokio::test(start_paused = true)]
async fn a_watch_replays_follows_and_ends_on_time() {
    let server = ApiServer::new();
    let api = widgets(&server, "default");
    let seen = server.put(&widget("old", labelled("web"))).resource_version().unwrap();
    server.put(&widget("a", labelled("web")));
    let started = Instant::now();
    let params = WatchParams::default().labels("tier=web").timeout(8);
    let events = api.watch(&params, &seen).await.unwrap().map_ok(|event| match event {
        WatchEvent::Added(object) => format!("+{}", object.name_any()),
        WatchEvent::Modified(object) => format!("~{}", object.name_any()),
        WatchEvent::Deleted(object) => format!("-{}", object.name_any()),
        other => panic!("{other:?}"),
    });
    let changes = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        merge(&api, "a", json!({ "spec": 1 })).await.unwrap();
        merge(&api, "a", labelled("db")).await.unwrap();
        api.delete("a", &Default::default()).await.unwrap();
        api.delete("old", &Default::default()).await.unwrap();
    };
    let (events, ()) = tokio::join!(events.try_collect::<Vec<_>>(), changes);
    assert_eq!(events.unwrap(), ["+a", "~a", "-a", "-old"]);
    assert_eq!(started.elapsed().as_secs(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_watch_from_no_version_starts_with_what_exists_and_a_compaction_ends_it() {
    let server = ApiServer::new();
    server.put(&widget("a", json!({})));
    let api = widgets(&server, "default");
    let events = api.watch(&WatchParams::default(), "0").await.unwrap();
    server.compact();
    let events: Vec<_> = events.map(Result::unwrap).collect().await;
    assert!(
        matches!(&events[..], [WatchEvent::Added(_), WatchEvent::Error(status)] if status.code == 410),
        "{events:?}"
    );
}

#[tokio::test]
async fn a_crd_brings_discovery_defaults_and_columns() {
    let server = ApiServer::new();
    let client = server.client();
    assert_eq!(refusal(discovery::pinned_kind(&client, &widget_kind()).await), "404 NotFound");
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let crd = serde_json::from_value(widget_crd()).unwrap();
    let crd = crds.create(&Default::default(), &crd).await.unwrap();
    assert!(is_crd_established().matches_object(Some(&crd)));
    let group = discovery::group(&client, "test.dev").await.unwrap();
    let (resource, capabilities) = group.recommended_kind("Widget").unwrap();
    assert_eq!((resource.plural.as_str(), capabilities.scope), ("widgets", Scope::Namespaced));
    let core = discovery::group(&client, "").await.unwrap();
    assert_eq!(core.recommended_kind("Node").unwrap().1.scope, Scope::Cluster);

    let born = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(3);
    let fields = json!({
        "metadata": { "labels": { "test.dev/tier": "web" }, "creationTimestamp": born },
        "spec": {},
        "status": { "conditions": [{ "type": "Other" }, { "type": "Ready", "status": "True" }] },
    });
    assert_eq!(server.put(&widget("a", fields)).data["spec"]["replicas"], 1);
    let request = http::Request::get("/apis/test.dev/v1/widgets")
        .header("accept", "application/json;as=Table;g=meta.k8s.io;v=v1");
    let table: Value = client.request(request.body(Vec::new()).unwrap()).await.unwrap();
    assert_eq!(table["rows"][0]["cells"], json!(["a", "web", "True", "3h"]));
    assert_eq!(table["columnDefinitions"][2]["priority"], 1);
    assert_eq!(client.apiserver_version().await.unwrap().major, "1");
}
