use std::time::{Duration, Instant};

use serde_json::json;
use stockman_api::{FaultKind, Kind, Object};
use stockman_apiserver::ApiServer;
use stockman_planner::{Verb, Write};

use crate::Raw;

fn machine(server: &ApiServer) -> Object {
    server.add_namespace("a");
    let metadata = json!({ "namespace": "a", "name": "m" });
    Kind::Machine.parse(&json!({ "metadata": metadata, "spec": {} })).unwrap()
}

async fn send(
    server: &ApiServer,
    verb: Verb,
    object: &Object,
) -> Result<Option<Object>, FaultKind> {
    let write = Write { verb, object: object.clone() };
    crate::send(&server.client(), Instant::now(), &write).await.map_err(|fault| fault.kind)
}

#[tokio::test]
async fn every_write_is_conditional_on_the_version_that_was_read() {
    let server = ApiServer::new();
    let new = machine(&server);
    let created = send(&server, Verb::Create, &new).await.unwrap().unwrap();
    let mut labelled = created.clone();
    labelled.meta_mut().labels = Some([("a".to_owned(), "b".to_owned())].into());
    let updated = send(&server, Verb::Update, &labelled).await.unwrap().unwrap();
    assert_eq!(updated.meta().labels, labelled.meta().labels);

    server.take_writes();
    for verb in [Verb::Create, Verb::Update, Verb::UpdateStatus, Verb::Delete] {
        assert!(send(&server, verb, &created).await.unwrap().is_none(), "{verb:?}");
    }
    let writes = [
        "patch machines a/m",
        "update machines a/m",
        "update machines/status a/m",
        "delete machines a/m",
    ];
    assert_eq!(server.take_writes(), writes);

    let ended = send(&server, Verb::Delete, &updated).await.unwrap().unwrap();
    assert!(ended.meta().deletion_timestamp.is_some());
    assert!(send(&server, Verb::Delete, &updated).await.unwrap().is_none());
}

#[tokio::test]
async fn a_creation_is_a_post_once_the_definitions_have_settled() {
    let server = ApiServer::new();
    let write = Write { verb: Verb::Create, object: machine(&server) };
    let opened = Instant::now() - Duration::from_secs(7);
    assert!(crate::send(&server.client(), opened, &write).await.unwrap().is_some());
    assert_eq!(server.take_writes(), ["create machines a/m"]);
}

#[tokio::test]
async fn only_a_busy_store_counts_as_throttling() {
    let server = ApiServer::new();
    for (code, kind) in [
        (429, FaultKind::Throttled),
        (503, FaultKind::Throttled),
        (504, FaultKind::Throttled),
        (500, FaultKind::Transient),
    ] {
        server.fail_next("write", 1, code);
        assert_eq!(send(&server, Verb::Create, &machine(&server)).await.err(), Some(kind));
    }
}

#[tokio::test]
async fn a_manifest_overwrites_an_object_only_if_asked_to() {
    let server = ApiServer::new();
    let apply = async |value: &str, overwrite| {
        let metadata = json!({ "namespace": "default", "name": "c" });
        let object = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": { "k": value } });
        crate::apply(&server.client(), &serde_json::from_value(object).unwrap(), overwrite)
            .await
            .unwrap();
        server.get_json("configmaps", "default/c").unwrap()["data"]["k"].clone()
    };
    assert_eq!(
        [apply("1", false).await, apply("2", false).await, apply("3", true).await],
        ["1", "1", "3"]
    );
}

#[test]
fn of_an_unreadable_object_its_controller_and_its_last_message_are_kept() {
    let owners = json!([{ "uid": "other" }, { "uid": "set", "controller": true }]);
    let text = json!({
        "metadata": { "namespace": "a", "name": "m", "resourceVersion": "7", "ownerReferences": owners },
        "spec": 1,
        "status": { "conditions": [{ "type": "Other", "message": "no" }, { "type": "Ready", "message": "said" }] },
    });
    let raw: Raw = serde_json::from_str(&text.to_string()).unwrap();
    let (key, version) = raw.identify(Kind::Machine);
    assert_eq!((key.scope.namespace(), &*key.name, version), (Some("a"), "m", 7));
    let unreadable = raw.unreadable(&raw.parse(Kind::Machine).unwrap_err());
    assert_eq!(
        (unreadable.controller.as_deref(), unreadable.says.as_deref()),
        (Some("set"), Some("said"))
    );
}
