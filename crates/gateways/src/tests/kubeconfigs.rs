use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{AccessRole, Cluster, IssuedCredential, Kind, Object, Tenant};

use super::{
    fixture::{Client, Manager, assert_says, token_request},
    orders::{CLUSTERS, LOCATION, seca_cluster, with_workspace},
};
use crate::{Gateway, KubeconfigRequest, Revocation};

async fn with_cluster(manager: &Manager) -> (Client, String) {
    let admin = with_workspace(manager).await;
    let path = format!("{CLUSTERS}/web");
    admin.expect(201, "PUT", &path, &seca_cluster()).await;
    manager.make_ready();
    (admin, path)
}

fn records(manager: &Manager) -> Vec<IssuedCredential> {
    manager.store.list()
}

#[tokio::test(start_paused = true)]
async fn a_tokens_kubeconfigs_share_a_record_that_ends_with_it() {
    let manager = Manager::new();
    let (admin, path) = with_cluster(&manager).await;
    for _ in 0..2 {
        assert_says(&admin.get(200, &path).await["status"]["kubeConfig"], "client-key-data");
    }
    let token = manager.store.list::<Tenant>()[0].tokens()[0].clone();
    let [record] = &records(&manager)[..] else { panic!("each request made a record") };
    assert_eq!(record.spec.expires, token.expires);

    let revoked = manager.gateway.revoke(Revocation::User(record.holder())).await.unwrap();
    assert_eq!(revoked.ids, [token.id, record.name_any()].into());
    assert!(records(&manager).is_empty());
    // Nothing watches the store here, so the manager's own view still has the record.
    assert_eq!(Vec::from_iter(revoked.unconfirmed), ["the manager"]);
}

#[tokio::test(start_paused = true)]
async fn a_kubeconfig_that_is_fetched_again_after_its_revocation_has_another_issuer() {
    let manager = Manager::new();
    let (admin, path) = with_cluster(&manager).await;
    admin.get(200, &path).await;
    let first = records(&manager).remove(0);
    manager.gateway.revoke(Revocation::Id(first.name_any())).await.unwrap();
    manager.state.saw_gone(&Object::from(first.clone()).key(), None);
    admin.get(200, &path).await;
    let subject =
        |record: &IssuedCredential| stockman_pki::subject_of(&record.spec.verifier).unwrap();
    assert_ne!(subject(&records(&manager)[0]), subject(&first));
}

#[tokio::test]
async fn tenants_cannot_use_up_the_operators_share_of_kubeconfigs() {
    let manager = Manager::new();
    let (admin, path) = with_cluster(&manager).await;
    let namespace = manager.store.list::<Cluster>()[0].namespace().unwrap();
    let expires = Timestamp::now() + SignedDuration::from_hours(1);
    let ask = || {
        let (namespace, user) = (namespace.clone(), "ana".to_owned());
        manager.gateway.issue_kubeconfig(KubeconfigRequest {
            namespace,
            user,
            role: AccessRole::View,
            expires,
        })
    };
    ask().await.unwrap();
    let spec = records(&manager).remove(0).spec;
    for index in 1..500 {
        let record = IssuedCredential::new(&index.to_string(), spec.clone());
        manager.state.wrote(manager.store.put(&record).into());
    }
    let status = admin.get(200, &path).await["status"].take();
    assert_eq!(status["kubeConfig"], Value::Null);
    assert_says(&status["conditions"][1], "the limit of 500 kubeconfigs");
    ask().await.unwrap();
    assert_eq!(manager.state.keys(Kind::IssuedCredential).len(), 501);
}

#[tokio::test]
async fn a_token_outlives_the_managers_key_and_that_key_forges_none() {
    let manager = Manager::new();
    let viewer = token_request("acme", json!({ "role": "viewer" }));
    let token = manager.gateway.create_token(viewer).await.unwrap().token.0;
    let mut claims = jsonwebtoken::dangerous::insecure_decode::<Value>(&token).unwrap().claims;
    claims["iat"] = json!(0);
    let forged = manager.gateway.sign(&claims).unwrap().0;
    let status = async |has_leaked: Option<bool>, token: &str, status| {
        let mut view = manager.view.clone();
        if let Some(has_leaked) = has_leaked {
            view.credentials = Arc::new(view.credentials.rotate(2, 0, has_leaked).unwrap());
        }
        let routes = Gateway::new(view, manager.audit.path().to_owned()).routes();
        Client { routes, token: token.to_owned() }.get(status, LOCATION).await;
    };
    status(None, &forged, 401).await;
    status(Some(false), &token, 200).await;

    // The last release stored no checksum, so its tokens rest on the key.
    let mut tenant = manager.store.list::<Tenant>().remove(0);
    tenant.status.as_mut().unwrap().tokens[0].checksum = None;
    manager.state.wrote(manager.store.put(&tenant).into());
    for (rotation, expected) in [(None, 200), (Some(false), 200), (Some(true), 401)] {
        status(rotation, &token, expected).await;
    }
}
