use serde_json::{Value, json};
use stockman_api::{Cluster, NodePool};

use super::{
    fixture::{Manager, assert_says, key},
    orders::{LOCATION, bare_metal_cluster, sign_in, vmware_cluster, with},
};

fn path_of(operation: &Value) -> String {
    format!("/v1/{}", operation["name"].as_str().unwrap())
}

#[tokio::test]
async fn operations_follow_a_cluster_from_creation_to_deletion() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let create = format!("{LOCATION}/vmwareClusters?vmware_cluster_id=web");
    let cluster = format!("{LOCATION}/vmwareClusters/web");
    let order = with(&vmware_cluster(), "/vcenter", json!({ "folder": "", "datastore": "ü" }));
    let dry_run = acme.expect(200, "POST", &format!("{create}&validateOnly=True"), &order).await;
    assert_eq!(
        dry_run["response"],
        json!({ "@type": "type.googleapis.com/google.cloud.gkeonprem.v1.VmwareCluster", "name": cluster[4..] })
    );
    assert!(manager.store.list::<Cluster>().is_empty());

    let created = acme.expect(200, "POST", &create, &order).await;
    assert_eq!(acme.get(200, &path_of(&created)).await["done"], false);
    acme.expect(409, "POST", &create, &order).await;
    acme.get(400, &format!("{cluster}:kubeconfig")).await;
    manager.make_ready();
    let shown = acme.get(200, &path_of(&created)).await["response"].take();
    for field in ["vcenter", "onPremVersion", "adminClusterMembership"] {
        assert_eq!(shown[field], order[field]);
    }
    assert_eq!(
        (&shown["state"], &shown["endpoint"]),
        (&json!("RUNNING"), &json!("10.9.0.200:6443"))
    );
    assert_eq!(shown["status"]["conditions"][0]["state"], "STATE_TRUE");
    assert_says(
        &acme.get(200, &format!("{cluster}%3Akubeconfig")).await["kubeconfig"],
        "client-key-data",
    );
    let versions = format!(
        "{LOCATION}/vmwareClusters:queryVersionConfig?upgradeConfig.clusterName={}",
        &cluster[4..]
    );
    assert_eq!(
        acme.expect(200, "POST", &versions, &json!({})).await,
        json!({ "versions": [{ "version": "1.34.3-gke.1", "hasDependencies": false, "isInstalled": true }] })
    );

    let upgrade =
        json!({ "onPremVersion": "1.34.3-gke.1", "description": "ignored", "etag": shown["etag"] });
    let patch = format!("{cluster}?updateMask=on_prem_version");
    assert_eq!(acme.expect(200, "PATCH", &patch, &upgrade).await["metadata"]["type"], "UPGRADE");
    acme.expect(409, "PATCH", &patch, &upgrade).await;
    let listed =
        acme.get(200, "/v1/projects/acme/locations/-/vmwareClusters").await["vmwareClusters"][0]
            .take();
    assert_eq!((&listed["state"], listed.get("description")), (&json!("RECONCILING"), None));

    let deleted = acme.expect(200, "DELETE", &cluster, &Value::Null).await;
    assert_eq!(deleted["done"], false);
    manager.store.remove::<Cluster>(&key(&manager.store.list::<Cluster>()[0]));
    assert_eq!(
        acme.get(200, &path_of(&deleted)).await["response"],
        json!({ "@type": "type.googleapis.com/google.protobuf.Empty" })
    );
    let operations = acme.get(200, &format!("{cluster}/operations")).await["operations"].take();
    assert_eq!(
        operations[2]["error"],
        json!({ "code": 10, "message": "it was deleted meanwhile" })
    );
    assert_eq!(
        acme.get(200, &format!("{LOCATION}/vmwareClusters/other/operations")).await["operations"],
        json!([])
    );
}

#[tokio::test]
async fn a_pools_settings_reach_the_model_and_read_back() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let cluster = format!("{LOCATION}/vmwareClusters/web");
    let pools = format!("{cluster}/vmwareNodePools");
    let pool = format!("{pools}/front");
    acme.expect(200, "PATCH", &format!("{cluster}?allowMissing=true"), &vmware_cluster()).await;
    let order = json!({
        "name": "front",
        "nodePoolAutoscaling": { "minReplicas": 1, "maxReplicas": 4 },
        "config": {
            "replicas": "2", "cpus": "2", "memoryMb": "4096", "bootDiskSizeGb": "40", "imageType": "cos",
            "labels": { "a": "b" }, "taints": [{ "key": "k", "effect": "NO_EXECUTE" }], "vsphereConfig": {},
        },
    });
    acme.expect(200, "POST", &pools, &order).await;
    let shown = acme.get(200, &pools).await["vmwareNodePools"][0].take();
    assert_eq!(
        (&shown["config"], &shown["nodePoolAutoscaling"]),
        (&order["config"], &order["nodePoolAutoscaling"])
    );
    let stored = || manager.store.list::<NodePool>().remove(0).spec;
    assert_eq!(
        (stored().machine_type.as_str(), stored().taints[0].effect.as_str()),
        ("medium", "NoExecute")
    );

    let mistakes = [
        ("/nodePoolAutoscaling/minReplicas", json!(5), "nodePoolAutoscaling.minReplicas"),
        ("/config/taints", json!([{ "key": "k" }]), "config.taints[0].effect"),
        ("/config/replicas", json!(-1), "config.replicas"),
        ("/onPremVersion", json!("1.34.3-gke.1"), "onPremVersion"),
    ];
    for (pointer, value, field) in mistakes {
        let refusal = acme.expect(400, "PATCH", &pool, &with(&order, pointer, value)).await;
        assert_eq!(refusal["error"]["details"][0]["fieldViolations"][0]["field"], field);
    }
    assert!(stored().repair.enabled);
    acme.expect(200, "PATCH", &cluster, &json!({ "autoRepairConfig": {} })).await;
    assert!(!stored().repair.enabled);

    assert_says(&acme.expect(400, "DELETE", &cluster, &Value::Null).await, "set force");
    assert_eq!(acme.expect(200, "DELETE", &pool, &Value::Null).await["metadata"]["verb"], "delete");
    acme.get(404, &pool).await;
    let first = acme.get(200, &format!("{pool}/operations?pageSize=1")).await;
    let token = first["nextPageToken"].as_str().unwrap();
    let second = acme.get(200, &format!("{pool}/operations?pageSize=1&pageToken={token}")).await;
    assert_ne!(first["operations"][0]["name"], second["operations"][0]["name"].as_str().unwrap());
}

#[tokio::test]
async fn bare_metal_counts_its_hosts_and_keeps_what_was_said_of_them() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let order = bare_metal_cluster();
    acme.expect(200, "POST", &format!("{LOCATION}/bareMetalClusters"), &order).await;
    acme.get(404, &format!("{LOCATION}/vmwareClusters/web")).await;
    let pool =
        format!("{LOCATION}/bareMetalClusters/web/bareMetalNodePools/front?allowMissing=true");
    let hosts = |entries: Value| json!({ "nodePoolConfig": { "nodeConfigs": entries } });
    let two = hosts(json!([{ "nodeIp": "10.0.0.2", "labels": {} }, { "nodeIp": "10.0.0.3" }]));
    acme.expect(200, "PATCH", &pool, &two).await;
    assert_eq!(acme.get(200, &pool).await["nodePoolConfig"], two["nodePoolConfig"]);
    let refusals = [
        (json!([{ "nodeIp": "10.0.0.2" }]), "cannot choose the machine"),
        (json!([{ "nodeIp": "10.0.0.2" }, { "nodeIp": "10.0.0.4" }]), "taking out 10.0.0.3"),
        (
            json!([{ "nodeIp": "10.0.0.2" }, { "nodeIp": "10.0.0.3" }, { "nodeIp": "10.0.0.3" }]),
            "no other node has",
        ),
    ];
    for (entries, text) in refusals {
        assert_says(&acme.expect(400, "PATCH", &pool, &hosts(entries)).await, text);
    }
    acme.expect(200, "PATCH", &pool, &hosts(json!([{}]))).await;
    assert_eq!(manager.store.list::<NodePool>()[0].spec.replicas, 1);
}

#[tokio::test]
async fn an_admin_cluster_is_a_record_in_the_form_that_earlier_releases_stored() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let admins = format!("{LOCATION}/vmwareAdminClusters");
    let enrol = json!({ "membership": "memberships/hub" });
    let enrolled = acme.expect(200, "POST", &format!("{admins}:enroll"), &enrol).await;
    assert_eq!(enrolled["response"]["fleet"], enrol);
    acme.expect(409, "POST", &format!("{admins}:enroll"), &enrol).await;
    let records = manager.store.list::<k8s_openapi::api::core::v1::ConfigMap>();
    assert_says(&json!(records), r#"\"door\":\"vmware\""#);
    let named = json!({ "membership": "m", "bareMetalAdminClusterId": "rack" });
    let enrolled = acme
        .expect(200, "POST", &format!("{LOCATION}/bareMetalAdminClusters:enroll"), &named)
        .await;
    assert_says(&enrolled["response"]["name"], "bareMetalAdminClusters/rack");

    let platform =
        |version: &str| json!({ "platformConfig": { "requiredPlatformVersion": version } });
    acme.expect(400, "PATCH", &format!("{admins}/hub"), &platform("1.2.3")).await;
    acme.expect(200, "PATCH", &format!("{admins}/hub"), &platform("1.34.3")).await;
    assert_eq!(
        acme.get(200, &admins).await["vmwareAdminClusters"][0]["platformConfig"]["platformVersion"],
        "1.34.3"
    );
    acme.expect(
        200,
        "POST",
        &format!("{LOCATION}/vmwareClusters?vmwareClusterId=web"),
        &vmware_cluster(),
    )
    .await;
    assert_says(
        &acme.get(200, &format!("{LOCATION}/vmwareClusters/web")).await["adminClusterName"],
        "vmwareAdminClusters/hub",
    );
    acme.expect(200, "DELETE", &format!("{admins}/hub:unenroll"), &Value::Null).await;
    acme.get(404, &format!("{admins}/hub")).await;
}

#[tokio::test]
async fn odd_paths_and_methods_are_refused_in_googles_shape() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    for path in [
        "/v1/",
        "/v1/projects/acme",
        "/v1/projects/acme/locations/private",
        "/v1/projects/acme/locations/",
    ] {
        assert_eq!(acme.get(404, path).await["error"]["status"], "NOT_FOUND");
    }
    let unserved = [
        ("PUT", "/vmwareClusters/web"),
        ("GET", "/vmwareClusters/web:other"),
        ("GET", "/vmwareClusters/web:"),
        ("GET", "/vmwareClusters:queryVersionConfig"),
        ("POST", "/vmwareClusters/web:kubeconfig"),
        ("GET", "/vmwareClusters/web/bareMetalNodePools"),
        ("DELETE", "/operations/one"),
        ("GET", "/other"),
        ("GET", ":other"),
    ];
    for (method, path) in unserved {
        let refusal = acme.expect(501, method, &format!("{LOCATION}{path}"), &Value::Null).await;
        assert_eq!(refusal["error"]["status"], "UNIMPLEMENTED");
    }
    acme.expect(501, "HEAD", LOCATION, &Value::Null).await;
    let local = json!({ "name": LOCATION[4..], "locationId": "local" });
    assert_eq!(acme.get(200, LOCATION).await, local);
    assert_eq!(acme.get(200, "/v1/projects/acme/locations").await, json!({ "locations": [local] }));
}
