//! What every cluster is given: DNS, and the bindings that its administrators, API server and agents need.

use kube::api::DynamicObject;
use serde_json::json;
use stockman_api::{Cluster, Fault, agent::image, first_of_each, keys, manifest};
use stockman_planner::Addons;
use stockman_store::request_fault;

use crate::context::Context;

pub async fn install(context: &Context, namespace: &str, addons: Addons) -> Result<(), Fault> {
    let client = context.cluster_client(namespace)?;
    let cluster = context.cluster(namespace)?;
    let mut manifests = Vec::new();
    // No pod on the built-in network starts without these rights, so they come before DNS.
    if cluster.has_built_in_network() {
        manifests.push(include_str!("network_policy.yaml").to_owned());
    }
    if !cluster.is_external() {
        manifests.push(own_clusters_manifest(context, &cluster)?);
    }
    let text = manifests.join("---\n");
    for object in manifest::read_yaml::<DynamicObject>(text.as_bytes()).map_err(Fault::transient)? {
        // The Corefile, and which class is the default, are the user's to edit.
        let overwrite = object
            .types
            .as_ref()
            .is_none_or(|types| !["ConfigMap", "StorageClass"].contains(&&*types.kind));
        stockman_store::apply(&client, &object, overwrite).await.map_err(request_fault)?;
    }
    context.state.update_scope(namespace, |scope| scope.addons = Some(addons));
    Ok(())
}

fn own_clusters_manifest(context: &Context, cluster: &Cluster) -> Result<String, Fault> {
    let foundation = cluster.foundation().ok_or_else(|| Fault::transient("the Cluster is gone"))?;
    let mut text = concat!(include_str!("core_addons.yaml"), "---\n", include_str!("roles.yaml"))
        .replace("$DNS_ADDRESS", &foundation.dns_service().to_string())
        .replace("$DNS_IMAGE", image::COREDNS)
        .replace("$ADMIN_GROUP", stockman_api::AccessRole::Admin.group())
        .replace("$API_SERVER_USER", stockman_pki::API_SERVER_USER);
    if context.state.unscoped().stands_in_for_cloud(cluster) {
        text += &include_str!("storage.yaml").replace("$DRIVER", keys::VOLUME_DRIVER);
    }
    // A simulated Node has no kubelet, and each of its heartbeats would pay for the policy.
    if !context.site(&cluster.spec.site).is_ok_and(|site| site.capabilities().is_simulated) {
        text += include_str!("node_restriction.yaml");
    }
    let in_flags = first_of_each(&foundation.service_ranges());
    for (index, range) in
        foundation.more_services.iter().enumerate().filter(|(_, range)| !in_flags.contains(range))
    {
        let metadata = json!({ "name": format!("stockman-{index}") });
        let object = json!({ "apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": metadata, "spec": { "cidrs": [range] } });
        text += &format!("---\n{object}\n");
    }
    Ok(text)
}
