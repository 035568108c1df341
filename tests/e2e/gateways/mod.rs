//! The SECA and GKE On-Prem APIs, by curl, and the flat Anthos document.

mod callers;
mod flat;
mod gkeonprem;
mod limits;
mod seca;

use serde_json::{Value, json};
pub use stockman_fixtures::seca::{seca_cluster, seca_pool};

pub fn workspace(region: &str, tenant: &str) -> String {
    format!("/regions/{region}/providers/seca.workspace/v1/tenants/{tenant}/workspaces/dev")
}

pub fn clusters(region: &str, tenant: &str) -> String {
    format!(
        "/regions/{region}/providers/seca.kubernetes/v1beta1/tenants/{tenant}/workspaces/dev/clusters"
    )
}

pub fn vmware_cluster() -> Value {
    json!({ "adminClusterMembership": "projects/acme/locations/global/memberships/a", "onPremVersion": "1.34.3-gke.1" })
}
