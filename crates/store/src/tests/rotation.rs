use serde_json::json;
use stockman_api::{Cluster, CredentialStanding, IssuedCredential, Tenant, keys};
use stockman_apiserver::ApiServer;
use stockman_backups::CurrentCredentials;

use super::open::open;
use crate::{backup_key, manager_credentials, rotation};

/// Each of the two kinds has one credential whose id ends in `kept`, and one other.
async fn with_credentials() -> ApiServer {
    let server = ApiServer::new();
    open(&server, "home").await.unwrap();
    let expires = "2999-01-01T00:00:00Z";
    let tokens = ["token-kept", "token"]
        .map(|id| json!({ "id": id, "subject": "ci", "role": "admin", "expires": expires }));
    let object = |kind: &str, name: &str, spec| json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": kind, "metadata": { "name": name }, "spec": spec });
    let mut tenant = object("Tenant", "acme", json!({}));
    tenant["status"] = json!({ "tokens": tokens });
    server.put(&tenant);
    for id in ["record-kept", "record"] {
        let spec = json!({ "user": "ana", "role": "view", "opens": "store", "expires": expires, "verifier": "" });
        server.put(&object("IssuedCredential", id, spec));
    }
    let mut cluster = object("Cluster", "demo", json!({ "site": "local", "version": "1.34" }));
    cluster["metadata"]["namespace"] = json!("demo");
    server.put(&cluster);
    server
}

fn ids(server: &ApiServer) -> Vec<String> {
    let tenant = server.list::<Tenant>().remove(0);
    let records =
        server.list::<IssuedCredential>().into_iter().map(|record| record.id().to_owned());
    tenant.tokens().iter().map(|token| token.id.clone()).chain(records).collect()
}

#[tokio::test(start_paused = true)]
async fn a_routine_rotation_ends_no_credential_and_keeps_the_backup_key() {
    let server = with_credentials().await;
    let client = server.client();
    let key = backup_key(&client).await.unwrap().text();
    assert_eq!(rotation::ask(&client, false).await.unwrap(), 2);
    assert_eq!(rotation::asked_beyond(&client, 1).await, 2);
    assert_eq!(open(&server, "home").await.unwrap().credentials.generation, 2);
    assert_eq!((ids(&server).len(), backup_key(&client).await.unwrap().text()), (4, key));
}

#[tokio::test(start_paused = true)]
async fn a_leaks_rotation_that_is_interrupted_is_finished_by_the_next_start_and_not_repeated() {
    let server = with_credentials().await;
    let client = server.client();
    let key = backup_key(&client).await.unwrap().text().0;
    rotation::ask(&client, true).await.unwrap();
    server.fail_next("patch clusters", 1, 500);
    assert!(open(&server, "home").await.is_err());
    assert_eq!(manager_credentials(&client).await.unwrap().generation, 1);

    let credentials = open(&server, "home").await.unwrap().credentials;
    assert_eq!((credentials.generation, credentials.previous_token_key), (2, None));
    assert_eq!(ids(&server), [""; 0]);
    let new_key = backup_key(&client).await.unwrap().text().0;
    assert!(new_key.ends_with(&key) && !new_key.starts_with(&key));
    let cluster = server.list::<Cluster>().remove(0);
    assert_eq!(cluster.metadata.annotations.unwrap()[keys::LEAK], "manager-2");
    server.take_writes();
    open(&server, "home").await.unwrap();
    assert_eq!(server.take_writes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_restored_store_drops_what_was_revoked_and_takes_the_later_keys() {
    let server = with_credentials().await;
    let client = server.client();
    let later = manager_credentials(&client).await.unwrap().rotate(3, 0, true).unwrap();
    let key = backup_key(&client).await.unwrap().successor();
    let kept = ["token-kept", "record-kept"].map(String::from);
    let uid = server.list::<Cluster>().remove(0).metadata.uid.unwrap();
    let standing =
        CredentialStanding { ids: kept.clone().into(), leaks: [(uid, "today".to_owned())].into() };
    let current = CurrentCredentials { standing, manager: later.to_files() };
    rotation::catch_up(&client, &current, &key).await.unwrap();
    assert_eq!(ids(&server), kept);
    let cluster = server.list::<Cluster>().remove(0);
    assert_eq!(cluster.metadata.annotations.unwrap()[keys::LEAK], "today");
    assert_eq!(
        server.get_json("configmaps", "stockman-system/store").unwrap()["data"]["format"],
        "2"
    );
    assert_eq!(open(&server, "home").await.unwrap().credentials.to_files(), later.to_files());
    assert_eq!(rotation::wanted(&client).await.unwrap(), 3);
    assert_eq!(backup_key(&client).await.unwrap().text(), key.text());
}
