//! The SECA and GKE On-Prem APIs, by curl, and the flat Anthos document.

mod callers;
mod flat;
mod gkeonprem;
mod limits;
mod seca;

use serde_json::{Value, json};

pub fn workspace(region: &str, tenant: &str) -> String {
    format!("/regions/{region}/providers/seca.workspace/v1/tenants/{tenant}/workspaces/dev")
}

pub fn clusters(region: &str, tenant: &str) -> String {
    format!(
        "/regions/{region}/providers/seca.kubernetes/v1beta1/tenants/{tenant}/workspaces/dev/clusters"
    )
}

pub fn seca_cluster() -> Value {
    json!({ "spec": { "skuRef": { "resource": "skus/k8s-1.34-shared" } } })
}

pub fn seca_pool(instances: u32) -> Value {
    json!({ "spec": { "instances": instances, "nodeTemplate": {
        "skuRef": { "provider": "seca.compute/v1", "resource": "tenants/seca/skus/small" },
        "subnetRef": { "resource": "networks/default/subnets/default" },
        "zone": "b",
        "rootVolume": { "skuRef": { "resource": "skus/standard" }, "sizeGB": 30 },
    }}})
}

pub fn vmware_cluster() -> Value {
    json!({ "adminClusterMembership": "projects/acme/locations/global/memberships/a", "onPremVersion": "1.34.3-gke.1" })
}
