//! What every cluster is given: DNS, and the bindings that its administrators and API server need.

use kube::api::DynamicObject;
use stockman_api::{Fault, agent::image, manifest};
use stockman_planner::Addons;

use crate::{Fleet, fault};

pub async fn install(fleet: &Fleet, namespace: &str, addons: Addons) -> Result<(), Fault> {
    let client = fleet.cluster_client(namespace)?;
    let foundation =
        fleet.state().scope(namespace).cluster().and_then(|cluster| cluster.foundation().cloned());
    let foundation = foundation.ok_or_else(|| Fault::transient("the Cluster is gone"))?;
    let text = include_str!("addons.yaml")
        .replace("$DNS_ADDRESS", &foundation.dns_service().to_string())
        .replace("$DNS_IMAGE", image::COREDNS)
        .replace("$ADMIN_GROUP", stockman_pki::ADMIN_GROUP)
        .replace("$API_SERVER_USER", stockman_pki::API_SERVER_USER);
    for object in manifest::read_yaml::<DynamicObject>(text.as_bytes()).map_err(Fault::transient)? {
        // The Corefile is the user's to edit.
        let overwrite = object.types.as_ref().is_none_or(|types| types.kind != "ConfigMap");
        super::write::apply(&client, &object, overwrite).await.map_err(fault)?;
    }
    fleet.state().scope(namespace).addons = Some(addons);
    Ok(())
}
