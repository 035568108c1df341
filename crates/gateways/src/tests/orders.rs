//! Paths and bodies that several tests send.

use serde_json::{Value, json};
pub use stockman_fixtures::seca::{seca_cluster, seca_pool};

use super::fixture::{Client, Manager};

pub const WORKSPACE: &str = "/providers/seca.workspace/v1/tenants/acme/workspaces/dev";
pub const CLUSTERS: &str =
    "/regions/local/providers/seca.kubernetes/v1beta1/tenants/acme/workspaces/dev/clusters";
pub const LOCATION: &str = "/v1/projects/acme/locations/local";

pub async fn sign_in(manager: &Manager, tenant: &str, role: &str) -> Client {
    manager.client(manager.gateway.clone().routes(), tenant, json!({ "role": role })).await
}

/// Returns acme's administrator, who has made the workspace `dev`.
pub async fn with_workspace(manager: &Manager) -> Client {
    let acme = sign_in(manager, "acme", "admin").await;
    acme.expect(201, "PUT", WORKSPACE, &json!({ "spec": {} })).await;
    acme
}

pub fn vmware_cluster() -> Value {
    json!({ "adminClusterMembership": "memberships/hub", "onPremVersion": "1.33.5-gke.7" })
}

pub fn bare_metal_cluster() -> Value {
    let volumes = json!({ "path": "/mnt", "storageClass": "local" });
    json!({
        "name": "web", "adminClusterMembership": "hub", "bareMetalVersion": "1.34.3-gke.1",
        "controlPlane": { "controlPlaneNodePoolConfig": { "nodePoolConfig": { "nodeConfigs": [{ "nodeIp": "10.0.0.1" }] } } },
        "networkConfig": {}, "loadBalancer": {},
        "storage": { "lvpNodeMountsConfig": volumes, "lvpShareConfig": { "lvpConfig": volumes } },
    })
}

pub fn with(body: &Value, pointer: &str, value: Value) -> Value {
    let mut changed = body.clone();
    *pointer.split('/').skip(1).fold(&mut changed, |place, name| &mut place[name]) = value;
    changed
}
