use serde_json::{Value, json};

use super::{fixture::Manager, orders::*};

fn last_line(manager: &Manager) -> Value {
    manager.audit_log().pop().unwrap()
}

#[tokio::test]
async fn a_line_says_who_changed_what_on_which_cluster_and_holds_no_free_text() {
    let manager = Manager::new();
    let acme = with_workspace(&manager).await;
    let made = json!([{ "action": "create", "kind": "Workspace", "name": "local/dev" }]);
    assert_eq!(last_line(&manager)["changes"], made);
    let cluster = format!("{CLUSTERS}/web.shop");
    let pool = format!("{cluster}/node-pools/front");
    let noted = with(&seca_cluster(), "/annotations", json!({ "password": "open-sesame" }));
    acme.expect(201, "PUT", &cluster, &noted).await;
    acme.expect(201, "PUT", &pool, &seca_pool(3)).await;

    acme.expect(200, "PUT", &pool, &seca_pool(1)).await;
    let line = last_line(&manager);
    assert_eq!((&line["api"], &line["tenant"]), (&json!("seca"), &json!("acme")));
    let shrunk = json!([{
        "action": "update", "kind": "NodePool", "name": "front", "cluster": "web.shop",
        "namespace": line["changes"][0]["namespace"].as_str().unwrap(),
        "fields": [{ "path": "spec.replicas", "old": 3, "new": 1 }],
    }]);
    assert_eq!(line["changes"], shrunk);
    acme.expect(200, "PUT", &pool, &seca_pool(1)).await;
    assert_eq!(last_line(&manager).get("changes"), None);

    manager.store.lose_next_reply("update nodepools");
    acme.expect(503, "PUT", &pool, &seca_pool(2)).await;
    assert_eq!(last_line(&manager)["changes"][0]["unconfirmed"], true);

    acme.expect(202, "DELETE", WORKSPACE, &Value::Null).await;
    let deleted = last_line(&manager)["changes"][1].take();
    assert_eq!((&deleted["action"], &deleted["cluster"]), (&json!("delete"), &json!("web.shop")));
    assert!(!json!(manager.audit_log()).to_string().contains("open-sesame"));
}

#[tokio::test]
async fn googles_api_logs_each_object_that_a_request_changes_and_no_dry_run() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let cluster = format!("{LOCATION}/vmwareClusters/web");
    acme.expect(200, "PATCH", &format!("{cluster}?allowMissing=true"), &vmware_cluster()).await;
    let pools = format!("{cluster}/vmwareNodePools?vmwareNodePoolId=front");
    acme.expect(200, "POST", &pools, &json!({ "config": { "imageType": "cos" } })).await;
    let edit = json!({ "autoRepairConfig": { "enabled": false } });
    acme.expect(200, "PATCH", &format!("{cluster}?validateOnly=true"), &edit).await;
    assert_eq!(last_line(&manager).get("changes"), None);

    acme.expect(200, "PATCH", &cluster, &edit).await;
    let changes = last_line(&manager)["changes"].take();
    assert_eq!(
        [&changes[1]["fields"], &changes[0]["fields"]],
        [
            &json!([{ "path": "metadata.annotations.stockman.dev/gkeonprem" }]),
            &json!([{ "path": "spec.repair.enabled", "old": true, "new": false }]),
        ]
    );
}
