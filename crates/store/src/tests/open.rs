use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use stockman_api::Kind;
use stockman_apiserver::ApiServer;

use crate::{Error, MachinesHome, Store, backup_key, begin_epoch, close, is_paused, unpause};

pub async fn open(server: &ApiServer, home: &str) -> Result<Store, Error> {
    let machines = MachinesHome {
        id: home.into(),
        network: "10.9.0.0/20".parse().unwrap(),
        dir: "/home".into(),
    };
    crate::open(&server.client(), machines, |_| Vec::new()).await
}

fn put_record(server: &ApiServer, data: serde_json::Value) {
    let metadata = json!({ "namespace": "stockman-system", "name": "store" });
    server.put(
        &json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data }),
    );
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_first_open_carries_on_and_a_later_one_writes_nothing() {
    let server = ApiServer::new();
    server.fail_next("create configmaps store", 1, 500);
    assert!(open(&server, "first").await.err().unwrap().is_retryable());
    let key = backup_key(&server.client()).await.unwrap().text().0;

    let opened = open(&server, "second").await.unwrap();
    assert_eq!(
        (opened.machines.id.as_str(), opened.identity.epoch, opened.paused),
        ("first", 1, false)
    );
    assert_eq!(backup_key(&server.client()).await.unwrap().text().0, key);
    assert!(crate::ensure_usable(&server.client()).await.unwrap());

    server.take_writes();
    assert_eq!(open(&server, "third").await.unwrap().identity, opened.identity);
    assert!(server.take_writes().is_empty());

    server.remove::<Secret>("stockman-system/manager-credentials");
    assert!(matches!(crate::manager_credentials(&server.client()).await, Err(Error::Damaged(_))));
    for _ in 0..2 {
        close(&server.client()).await.unwrap();
    }
    assert!(server.list::<ConfigMap>().is_empty());
}

#[tokio::test]
async fn a_newer_or_damaged_store_is_refused_untouched() {
    let server = ApiServer::new();
    put_record(&server, json!({ "format": "3" }));
    assert!(matches!(open(&server, "home").await, Err(Error::Newer(3))));
    put_record(&server, json!({ "format": "1", "id": "x", "epoch": "soon" }));
    let damaged = open(&server, "home").await.err().unwrap();
    assert!(matches!(damaged, Error::Damaged(_)));
    assert_eq!(stockman_api::Fault::from(damaged).kind, stockman_api::FaultKind::Invalid);
    assert!(server.take_writes().is_empty());
}

#[tokio::test]
async fn another_operators_definition_is_refused_untouched() {
    let server = ApiServer::new();
    assert!(!crate::ensure_usable(&server.client()).await.unwrap());
    let mut foreign = Kind::MachineSet.crd();
    foreign.metadata.labels = None;
    server.put(&foreign);
    let error = open(&server, "home").await.err().unwrap();
    assert!(matches!(error, Error::Foreign(name) if name == Kind::MachineSet.crd_name()));
    assert!(server.take_writes().is_empty());
}

#[tokio::test]
async fn a_new_epoch_is_paused_and_later_than_both_the_clock_and_the_last() {
    let server = ApiServer::new();
    let client = server.client();
    let epoch_after = async |last: u64| {
        put_record(&server, json!({ "format": "1", "id": "x", "epoch": last.to_string() }));
        begin_epoch(&client).await.unwrap();
        crate::record::identity(server.get("stockman-system/store").unwrap()).unwrap().epoch
    };
    let now = jiff::Timestamp::now().as_second().unsigned_abs();
    assert!(epoch_after(1).await >= now);
    assert_eq!(epoch_after(2 * now).await, 2 * now + 1);
    assert!(is_paused(&client).await.unwrap());
    unpause(&client).await.unwrap();
    assert!(!is_paused(&client).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_definition_is_labelled_empty_only_while_it_has_no_objects() {
    let server = ApiServer::new();
    server.put(&Kind::Tenant.crd());
    let is_labelled = || {
        let definition = server.get_json("customresourcedefinitions", &Kind::Tenant.crd_name());
        definition.unwrap()["metadata"]["labels"]["stockman.dev/empty"] == "true"
    };
    crate::label_empty_kinds(&server.client()).await.unwrap();
    assert!(is_labelled());

    tokio::spawn(crate::follow_empty_kinds(server.client()));
    tokio::time::sleep(Duration::from_secs(1)).await;
    let api_version = Kind::Tenant.resource().api_version;
    server.put(&json!({ "apiVersion": api_version, "kind": "Tenant", "metadata": { "name": "t" }, "spec": {} }));
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(!is_labelled());
    server.remove::<stockman_api::Tenant>("t");
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(is_labelled());
}
