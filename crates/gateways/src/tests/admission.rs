use serde_json::{Value, json};
use stockman_api::{Cluster, Site};

use super::{
    fixture::{Manager, assert_says, key},
    orders::*,
};
use crate::Admission;

fn list_tenants(manager: &Manager, tenants: Option<Vec<String>>) {
    let mut site = manager.store.get::<Site>("local").unwrap();
    site.spec.tenants = tenants;
    manager.state.wrote(manager.store.put(&site).into());
}

async fn admit(manager: &Manager, tenant: &str, site: &str) {
    let admission = Admission { tenant: tenant.to_owned(), site: site.to_owned() };
    manager.gateway.admit(admission).await.unwrap();
}

#[tokio::test]
async fn a_site_that_shares_the_kernel_admits_only_those_whom_the_operator_named() {
    let manager = Manager::new();
    list_tenants(&manager, None);
    let acme = sign_in(&manager, "acme", "admin").await;
    let other = sign_in(&manager, "other", "admin").await;
    let create = format!("{LOCATION}/vmwareClusters?vmwareClusterId=web");
    let workspace = format!("/regions/local{WORKSPACE}");
    assert_eq!(acme.get(200, "/v1/projects/acme/locations").await["locations"], json!([]));
    acme.expect(404, "POST", &create, &vmware_cluster()).await;
    acme.expect(404, "PUT", &workspace, &json!({ "spec": {} })).await;
    acme.expect(404, "PUT", &format!("{CLUSTERS}/web"), &seca_cluster()).await;

    admit(&manager, "acme", "local").await;
    acme.expect(200, "POST", &create, &vmware_cluster()).await;
    other.get(404, "/v1/projects/other/locations/local").await;

    // A Site's own list has the last word, and is added to.
    list_tenants(&manager, Some(vec!["third".to_owned()]));
    acme.get(404, LOCATION).await;
    admit(&manager, "other", "local").await;
    other.get(200, "/v1/projects/other/locations/local").await;
    assert_eq!(
        manager.store.get::<Site>("local").unwrap().spec.tenants.unwrap(),
        ["third", "other"]
    );
}

#[tokio::test]
async fn a_tenant_keeps_its_clusters_there_to_the_end_and_gets_no_new_one() {
    let manager = Manager::new();
    let acme = with_workspace(&manager).await;
    let (seca, gke) = (format!("{CLUSTERS}/web"), format!("{LOCATION}/vmwareClusters/web"));
    acme.expect(201, "PUT", &seca, &seca_cluster()).await;
    acme.expect(200, "PATCH", &format!("{gke}?allowMissing=true"), &vmware_cluster()).await;
    manager.make_ready();
    list_tenants(&manager, None);

    acme.get(200, &seca.replace("/regions/local", "")).await;
    acme.expect(201, "PUT", &format!("{seca}/node-pools/front"), &seca_pool(2)).await;
    acme.expect(200, "PATCH", &gke, &json!({ "description": "kept" })).await;
    let refusal = acme.expect(403, "PUT", &format!("{CLUSTERS}/new"), &seca_cluster()).await;
    assert_says(&refusal, "needs the operator to admit it");

    acme.expect(202, "DELETE", &seca, &Value::Null).await;
    let deletion = acme.expect(200, "DELETE", &gke, &Value::Null).await;
    for cluster in manager.store.list::<Cluster>() {
        manager.store.remove::<Cluster>(&key(&cluster));
        manager.state.saw_gone(&stockman_api::Object::from(cluster).key(), None);
    }
    acme.get(404, LOCATION).await;
    let operation = format!("/v1/{}", deletion["name"].as_str().unwrap());
    assert_eq!(acme.get(200, &operation).await["done"], true);
    acme.expect(202, "DELETE", &format!("/regions/local{WORKSPACE}"), &Value::Null).await;
}
