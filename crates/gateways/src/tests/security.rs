use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::Cluster;

use super::{
    fixture::{Manager, assert_says, key},
    orders::*,
};

fn users(names: &[&str]) -> Value {
    names.iter().map(|name| json!({ "username": name })).collect()
}

fn field_of(refusal: &Value) -> &str {
    refusal["error"]["details"][0]["fieldViolations"][0]["field"].as_str().unwrap()
}

#[tokio::test]
async fn admin_users_reach_the_spec_in_both_flavours_and_a_reserved_name_is_refused() {
    for (collection, order, pointer) in [
        ("vmwareClusters", vmware_cluster(), "/authorization/adminUsers"),
        ("bareMetalClusters", bare_metal_cluster(), "/securityConfig/authorization/adminUsers"),
    ] {
        let manager = Manager::new();
        let acme = sign_in(&manager, "acme", "editor").await;
        let path = format!("{LOCATION}/{collection}/web?allowMissing=true");
        let naming = |names: &[&str]| with(&order, pointer, users(names));
        let bound = || manager.store.list::<Cluster>().remove(0).spec.admin_users;
        let refusal = acme.expect(400, "PATCH", &path, &naming(&["ann", "system:anonymous"])).await;
        assert_eq!(field_of(&refusal), format!("{}[1]", pointer[1..].replace('/', ".")));

        acme.expect(200, "PATCH", &path, &naming(&["ann", "bob"])).await;
        acme.expect(200, "PATCH", &path, &json!({ "description": "another field" })).await;
        assert_eq!(bound(), ["ann", "bob"]);
        assert_eq!(acme.get(200, &path).await.pointer(pointer), Some(&users(&["ann", "bob"])));
        acme.expect(200, "PATCH", &path, &naming(&[])).await;
        assert!(bound().is_empty());
    }
}

#[tokio::test]
async fn a_protection_that_would_have_no_effect_is_refused_by_name() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let vmware = (format!("{LOCATION}/vmwareClusters?vmwareClusterId=web"), vmware_cluster());
    let bare_metal = (format!("{LOCATION}/bareMetalClusters"), bare_metal_cluster());
    let enforce = json!("PROJECT_SINGLETON_POLICY_ENFORCE");
    for ((path, order), pointer, value) in [
        (&vmware, "/binaryAuthorization/evaluationMode", enforce.clone()),
        (&vmware, "/vcenter/caCertData", json!("a certificate")),
        (&vmware, "/vcenter/storagePolicyName", json!("encrypted")),
        (&vmware, "/controlPlaneNode/vsphereConfig/storagePolicyName", json!("encrypted")),
        (&bare_metal, "/binaryAuthorization/evaluationMode", enforce),
    ] {
        let refusal = acme.expect(400, "POST", path, &with(order, pointer, value)).await;
        assert_eq!(field_of(&refusal), pointer[1..].replace('/', "."));
    }
    let off = with(&vmware.1, "/binaryAuthorization/evaluationMode", json!("DISABLED"));
    acme.expect(200, "POST", &vmware.0, &off).await;
}

#[tokio::test]
async fn a_cluster_that_was_stored_with_such_fields_is_editable_and_gets_its_administrators() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let path = format!("{LOCATION}/vmwareClusters/web");
    acme.expect(200, "PATCH", &format!("{path}?allowMissing=true"), &vmware_cluster()).await;
    let kept = json!({
        "authorization": { "adminUsers": users(&["system:anonymous", "ann"]) },
        "binaryAuthorization": { "evaluationMode": "PROJECT_SINGLETON_POLICY_ENFORCE" },
    });
    let stored = || manager.store.list::<Cluster>().remove(0);
    manager.store.edit(&key(&stored()), |cluster: &mut Cluster| {
        cluster.annotations_mut().insert("stockman.dev/gkeonprem".to_owned(), kept.to_string());
    });
    manager.make_ready();
    crate::garbage::collect(&manager.gateway, &mut Default::default(), Timestamp::now()).await;
    assert_eq!(stored().spec.admin_users, ["ann"]);

    let shown = acme.get(200, &path).await;
    assert_eq!(shown["binaryAuthorization"], kept["binaryAuthorization"]);
    assert_says(&shown["status"]["conditions"], "remove them: binaryAuthorization.evaluationMode");
    acme.expect(200, "PATCH", &path, &with(&shown, "/description", json!("edited"))).await;
    acme.expect(200, "PATCH", &format!("{path}?updateMask=binaryAuthorization"), &json!({})).await;
    assert!(!acme.get(200, &path).await.to_string().contains("binaryAuthorization"));
}
