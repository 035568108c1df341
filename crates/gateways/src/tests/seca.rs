use axum::http::Request;
use serde_json::{Value, json};
use stockman_api::{Cluster, NodePool};

use super::{
    fixture::{Manager, assert_says},
    orders::{CLUSTERS, WORKSPACE, seca_cluster, seca_pool, sign_in, with, with_workspace},
};

#[tokio::test]
async fn a_cluster_and_its_pool_read_back_as_ordered_and_go_on_request() {
    let manager = Manager::new();
    let acme = with_workspace(&manager).await;
    let cluster = format!("{CLUSTERS}/web.shop");
    let pool = format!("{cluster}/node-pools/front");
    let mut order = with(&seca_cluster(), "/spec/podCidr", json!("192.168.0.0/20"));
    order["labels"] = json!({ "env": "prod", "stockman.dev/tenant": "other" });
    assert_eq!(acme.expect(201, "PUT", &cluster, &order).await["status"]["state"], "pending");
    let mut nodes = with(
        &seca_pool(2),
        "/spec/taints",
        json!([{ "key": "for", "value": "web", "effect": "NoSchedule" }]),
    );
    nodes["spec"]["nodeTemplate"]["securityGroupRef"] =
        json!({ "resource": "security-groups/web" });
    acme.expect(201, "PUT", &pool, &nodes).await;
    manager.make_ready();

    let shown = acme.get(200, &format!("{CLUSTERS}/web%2Eshop")).await;
    assert_eq!((&shown["spec"], &shown["labels"]), (&order["spec"], &order["labels"]));
    assert_eq!(shown["status"]["state"], "active");
    assert_says(&shown["status"]["kubeConfig"], "https://10.9.0.200:6443");
    let viewer = sign_in(&manager, "acme", "viewer").await;
    assert_eq!(viewer.get(200, &cluster).await["status"].get("kubeConfig"), None);
    assert_eq!(
        acme.get(200, &format!("{cluster}/node-pools")).await["items"][0]["spec"],
        nodes["spec"]
    );
    assert_eq!(acme.get(200, WORKSPACE).await["status"]["resourceCount"], 1);

    manager.store.take_writes();
    acme.expect(200, "PUT", &cluster, &shown).await;
    assert!(manager.store.take_writes().is_empty());
    acme.expect(200, "PUT", &pool, &seca_pool(3)).await;
    assert_eq!(manager.store.list::<NodePool>()[0].spec.replicas, 3);

    acme.expect(202, "DELETE", &pool, &Value::Null).await;
    acme.get(404, &pool).await;
    acme.expect(202, "DELETE", &cluster, &Value::Null).await;
    assert_eq!(acme.get(200, &cluster).await["status"]["state"], "deleting");
    assert_eq!(acme.get(200, CLUSTERS).await["items"], json!([]));
    acme.expect(409, "PUT", &pool, &nodes).await;
}

#[tokio::test]
async fn a_bad_field_is_named_in_secas_own_words() {
    let manager = Manager::new();
    let acme = with_workspace(&manager).await;
    let cluster = format!("{CLUSTERS}/web");
    let pool = format!("{cluster}/node-pools/front");
    acme.expect(201, "PUT", &cluster, &seca_cluster()).await;
    acme.expect(201, "PUT", &pool, &seca_pool(1)).await;
    let mistakes = [
        (&cluster, seca_cluster(), "/spec/skuRef", json!("skus/k8s-1.33-shared")),
        (&cluster, seca_cluster(), "/spec/podCidr", json!("192.168.0.0/16")),
        (&cluster, seca_cluster(), "/labels/long", json!("x".repeat(64))),
        (&pool, seca_pool(1), "/spec/instances", json!(0)),
        (&pool, seca_pool(1), "/spec/instances", json!(5000)),
        (&pool, seca_pool(1), "/spec/nodeTemplate/zone", json!("a")),
        (&pool, seca_pool(1), "/spec/nodeTemplate/rootVolume/sizeGB", json!(19)),
        (&pool, seca_pool(1), "/spec/nodeTemplate/skuRef", json!("tenants/other/skus/small")),
    ];
    for (path, body, pointer, value) in mistakes {
        let refusal = acme.expect(422, "PUT", path, &with(&body, pointer, value)).await;
        assert_eq!(refusal["sources"][0]["pointer"], pointer);
    }
    assert_says(&acme.expect(422, "PUT", &cluster, &json!({})).await, "spec: it is missing");
    acme.expect(400, "PUT", &cluster, &json!([])).await;
}

#[tokio::test]
async fn of_two_writers_with_one_version_only_the_first_succeeds() {
    let manager = Manager::new();
    let acme = with_workspace(&manager).await;
    let cluster = format!("{CLUSTERS}/web");
    acme.expect(201, "PUT", &cluster, &seca_cluster()).await;
    // The manager's own write of a status is no conflict.
    manager.store.fail_next("update clusters", 1, 409);
    for (path, body) in [(cluster.as_str(), seca_cluster()), (WORKSPACE, json!({ "spec": {} }))] {
        for expected in [200, 412] {
            let request = Request::put(path).header("if-unmodified-since", "1");
            assert_eq!(acme.send(request, &body).await.0, expected, "{path}");
        }
        assert_eq!(acme.get(200, path).await["metadata"]["resourceVersion"], 2);
    }
}

#[tokio::test]
async fn catalogues_list_what_the_tenant_may_use_and_cannot_be_written() {
    let manager = Manager::new();
    let acme = with_workspace(&manager).await;
    let network = "seca.network/v1/tenants/acme/workspaces/dev";
    let collections = [
        ("seca.region/v1/regions".to_owned(), "local", 1),
        ("seca.authorization/v1/tenants/acme/roles".to_owned(), "seca.admin", 5),
        ("seca.kubernetes/v1beta1/tenants/acme/skus".to_owned(), "k8s-1.33-dedicated", 4),
        ("seca.compute/v1/tenants/seca/skus".to_owned(), "medium", 2),
        ("seca.storage/v1/tenants/acme/skus".to_owned(), "standard", 1),
        ("seca.network/v1/tenants/acme/skus".to_owned(), "standard", 1),
        (format!("{network}/networks"), "default", 1),
        (format!("{network}/networks/default/subnets"), "default", 1),
        (format!("{network}/security-groups"), "web", 1),
    ];
    for (collection, name, count) in collections {
        let path = format!("/providers/{collection}");
        assert_eq!(acme.get(200, &path).await["items"].as_array().unwrap().len(), count, "{path}");
        assert_eq!(acme.get(200, &format!("{path}/{name}")).await["metadata"]["name"], name);
        assert_says(&acme.get(404, &format!("{path}/other")).await, "has no");
        acme.expect(405, "PUT", &format!("{path}/{name}"), &json!({})).await;
    }
    let skus = "/providers/seca.compute/v1/tenants/acme/skus?limit=1";
    let first = acme.get(200, skus).await;
    let token = first["metadata"]["skipToken"].as_str().unwrap();
    let page = acme.get(200, &format!("{skus}&skipToken={token}")).await;
    let specs = [&first, &page].map(|own| own["items"][0]["spec"].clone());
    assert!(specs[0] != specs[1] && specs.contains(&json!({ "vCPU": 2, "ram": 4 })), "{specs:?}");
    assert_eq!(page["metadata"].get("skipToken"), None);
}

#[tokio::test]
async fn odd_paths_and_methods_are_refused_in_secas_shape() {
    let manager = Manager::new();
    let acme = with_workspace(&manager).await;
    let refusals = [
        (404, "GET", "/nothing".to_owned(), "start at /.wellknown/secapi"),
        (404, "GET", "/v1".to_owned(), "start at /.wellknown/secapi"),
        (404, "GET", format!("{CLUSTERS}/web/other"), "start at /.wellknown/secapi"),
        (
            404,
            "GET",
            format!("{CLUSTERS}/web/other").replace("local", "private"),
            "there is no region",
        ),
        (400, "GET", format!("{CLUSTERS}/"), "name: use at most"),
        (400, "GET", format!("{CLUSTERS}/web%2Fnode-pools"), "name: use at most"),
        (400, "GET", format!("{CLUSTERS}/%FF"), "name: use at most"),
        (400, "GET", format!("{CLUSTERS}?limt=1"), "unknown parameter"),
        (405, "POST", format!("{CLUSTERS}/web"), "use GET, PUT or DELETE"),
        (405, "POST", CLUSTERS.to_owned(), "can only be read"),
    ];
    for (status, method, path, text) in refusals {
        let refusal = acme.expect(status, method, &path, &Value::Null).await;
        assert_eq!(refusal["status"], status);
        assert_says(&refusal["detail"], text);
    }
    acme.get(200, &CLUSTERS.replace("clusters", "%63lusters")).await;
    assert!(manager.store.list::<Cluster>().is_empty());
}
