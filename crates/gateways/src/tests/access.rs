use std::time::Duration;

use axum::http::Request;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    fixture::{Client, Manager, assert_says, token_request},
    orders::{CLUSTERS, LOCATION, WORKSPACE, seca_cluster, seca_pool, sign_in, with_workspace},
};
use crate::{Cause, Invitation};

#[tokio::test]
async fn a_token_works_until_it_is_revoked_or_expires() {
    let manager = Manager::new();
    let gateway = &manager.gateway;
    let client = |token: String| Client { routes: gateway.clone().routes(), token };
    let viewer = || token_request("acme", json!({ "role": "viewer" }));
    let issued = gateway.create_token(viewer()).await.unwrap();
    let holder = client(issued.token.0);
    holder.get(200, &format!("{LOCATION}?validateOnly=true&quotaUser=secret")).await;
    let line = manager.audit_log().remove(0);
    assert_eq!(
        (&line["tenant"], &line["token"], &line["path"]),
        (&json!("acme"), &json!(issued.id), &json!(LOCATION))
    );
    assert_eq!(line["switches"], json!(["validateOnly"]));
    gateway.revoke_token(&issued.id).await.unwrap();
    assert_says(&holder.get(401, LOCATION).await, "revoked");
    assert_eq!(gateway.revoke_token(&issued.id).await.unwrap_err().cause, Cause::NotFound);

    let mut old = viewer();
    old.expires = Timestamp::now() - SignedDuration::from_secs(5);
    let expired = client(gateway.create_token(old).await.unwrap().token.0);
    assert_says(&expired.get(401, LOCATION).await, "expired");
    let invitation = Invitation::Operator { expires: viewer().expires, person: None };
    client(gateway.token_for(invitation).await.unwrap().0).get(401, LOCATION).await;

    let stranger = client("nonsense".to_owned());
    assert_eq!(
        stranger.get(200, "/.wellknown/secapi").await["endpoints"][0]["url"],
        "https://manager.test/providers/seca.region"
    );
    let (status, headers, _) = stranger.send(Request::get("/nothing"), &Value::Null).await;
    assert_eq!(status, 401);
    assert_eq!(headers["www-authenticate"], "Bearer");
    assert_eq!(headers["cache-control"], "no-store");
}

#[tokio::test]
async fn a_role_holds_only_in_its_workspaces_and_its_tenant() {
    let manager = Manager::new();
    let admin = with_workspace(&manager).await;
    let cluster = format!("{CLUSTERS}/web");
    let grant = json!({ "role": "editor", "workspaces": ["dev"] });
    let editor = manager.client(admin.routes.clone(), "acme", grant).await;
    editor.expect(201, "PUT", &cluster, &seca_cluster()).await;
    editor.expect(403, "DELETE", WORKSPACE, &Value::Null).await;
    editor.get(403, &CLUSTERS.replace("dev", "prod")).await;
    editor.get(403, LOCATION).await;
    admin.expect(201, "PUT", &WORKSPACE.replace("dev", "prod"), &json!({ "spec": {} })).await;
    let workspaces = editor.get(200, WORKSPACE.trim_end_matches("/dev")).await;
    assert_eq!(workspaces["items"].as_array().unwrap().len(), 1);
    let assignments = "/providers/seca.authorization/v1/tenants/acme/role-assignments";
    editor.get(403, assignments).await;
    assert_says(&admin.get(200, assignments).await, "seca.workspace-editor");

    let viewer = sign_in(&manager, "acme", "viewer").await;
    viewer.expect(403, "DELETE", &cluster, &Value::Null).await;
    viewer.expect(403, "POST", &format!("{LOCATION}/unknown"), &Value::Null).await;
    viewer.get(403, &format!("{LOCATION}/vmwareClusters/web:kubeconfig")).await;
    viewer
        .expect(200, "POST", &format!("{LOCATION}/vmwareClusters:queryVersionConfig"), &json!({}))
        .await;

    let other = sign_in(&manager, "other", "admin").await;
    for path in [cluster.as_str(), LOCATION, &format!("{CLUSTERS}/a/b/c/d")] {
        assert_says(&other.get(403, path).await, "this token is not for");
    }
    other.get(404, &cluster.replace("acme", "other")).await;
    assert_eq!(other.get(200, &CLUSTERS.replace("acme", "other")).await["items"], json!([]));
}

#[tokio::test]
async fn quotas_count_clusters_and_machines() {
    let manager = Manager::new();
    manager.add_tenant("acme", json!({ "quota": { "clusters": 1, "machines": 3 } }));
    let acme = with_workspace(&manager).await;
    acme.expect(201, "PUT", &format!("{CLUSTERS}/web"), &seca_cluster()).await;
    assert_says(
        &acme.expect(403, "PUT", &format!("{CLUSTERS}/more"), &seca_cluster()).await,
        "quota of 1 clusters",
    );
    let pool = format!("{CLUSTERS}/web/node-pools/front");
    acme.expect(201, "PUT", &pool, &seca_pool(2)).await;
    assert_says(&acme.expect(403, "PUT", &pool, &seca_pool(3)).await, "it has 3, and this adds 1");
    acme.expect(200, "PUT", &pool, &seca_pool(1)).await;
}

#[tokio::test(start_paused = true)]
async fn one_tenants_rate_limit_spares_the_others_and_comes_before_the_body_limit() {
    let manager = Manager::new();
    manager.add_tenant("acme", json!({ "requestsPerSecond": 1 }));
    let acme = sign_in(&manager, "acme", "admin").await;
    let large = json!("x".repeat(256 << 10));
    acme.expect(413, "PUT", WORKSPACE, &large).await;
    for _ in 0..9 {
        acme.get(200, LOCATION).await;
    }
    let (status, headers, _) = acme.send(Request::put(WORKSPACE), &large).await;
    assert_eq!((status, headers["retry-after"].as_bytes()), (429, b"1".as_slice()));
    assert_eq!(manager.audit_log()[10]["tenant"], "acme");
    sign_in(&manager, "other", "viewer").await.get(200, "/v1/projects/other/locations").await;
    tokio::time::advance(Duration::from_secs(1)).await;
    acme.get(200, LOCATION).await;
    acme.get(429, LOCATION).await;
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_away_or_paused_asks_for_a_retry() {
    let manager = Manager::new();
    let acme = with_workspace(&manager).await;
    manager.store.set_away(true);
    assert_says(&acme.get(503, CLUSTERS).await, "does not answer");
    assert_eq!(
        acme.get(503, &format!("{LOCATION}/vmwareClusters")).await["error"]["status"],
        "UNAVAILABLE"
    );
    manager.store.set_away(false);
    manager.state.update_unscoped(|snapshot| snapshot.paused = true);
    acme.get(200, CLUSTERS).await;
    acme.expect(503, "DELETE", WORKSPACE, &Value::Null).await;
    assert!(manager.gateway.turn("acme").await.unwrap_err().is_retryable());
}
