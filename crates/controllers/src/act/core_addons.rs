//! What every cluster is given: DNS, and the bindings that its administrators and API server need.

use kube::api::DynamicObject;
use serde_json::json;
use stockman_api::{Fault, agent::image, first_of_each, keys, manifest};
use stockman_planner::Addons;

use crate::{Fleet, fault};

pub async fn install(fleet: &Fleet, namespace: &str, addons: Addons) -> Result<(), Fault> {
    let client = fleet.cluster_client(namespace)?;
    let known = {
        let snapshot = &fleet.state().snapshot;
        let cluster = snapshot.scopes.get(namespace).and_then(|scope| scope.cluster());
        cluster.and_then(|own| Some((own.foundation()?.clone(), snapshot.is_local(own))))
    };
    let (foundation, is_local) = known.ok_or_else(|| Fault::transient("the Cluster is gone"))?;
    let mut text = include_str!("core_addons.yaml")
        .replace("$DNS_ADDRESS", &foundation.dns_service().to_string())
        .replace("$DNS_IMAGE", image::COREDNS)
        .replace("$ADMIN_GROUP", stockman_pki::ADMIN_GROUP)
        .replace("$API_SERVER_USER", stockman_pki::API_SERVER_USER);
    if is_local {
        text += &include_str!("storage.yaml").replace("$DRIVER", keys::VOLUME_DRIVER);
    }
    let in_flags = first_of_each(&foundation.service_ranges());
    for (index, range) in
        foundation.more_services.iter().enumerate().filter(|(_, own)| !in_flags.contains(own))
    {
        let metadata = json!({ "name": format!("stockman-{index}") });
        let object = json!({ "apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": metadata, "spec": { "cidrs": [range] } });
        text += &format!("---\n{object}\n");
    }
    for object in manifest::read_yaml::<DynamicObject>(text.as_bytes()).map_err(Fault::transient)? {
        // The Corefile, and which class is the default, are the user's to edit.
        let overwrite = object
            .types
            .as_ref()
            .is_none_or(|types| !["ConfigMap", "StorageClass"].contains(&&*types.kind));
        super::write::apply(&client, &object, overwrite).await.map_err(fault)?;
    }
    fleet.state().scope(namespace).addons = Some(addons);
    Ok(())
}
