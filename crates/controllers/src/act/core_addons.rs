//! What every cluster is given: DNS, and the bindings that its administrators, API server and agents need.

use std::time::Duration;

use k8s_openapi::api::{core::v1::ServiceAccount, rbac::v1::ClusterRole};
use kube::{Api, Client, api::DynamicObject};
use serde_json::json;
use stockman_api::{
    Cluster, Fault,
    agent::{METRICS_ADDRESS, METRICS_SERVICE, image},
    first_of_each, keys, manifest,
};
use stockman_planner::Addons;
use stockman_store::request_fault;

use crate::context::Context;

/// The task is tried again after this, and the Cluster says meanwhile what it lacks.
const CONTROLLERS_TIMEOUT: Duration = Duration::from_secs(20);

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
    if !cluster.is_external() {
        await_controllers(&client).await?;
    }
    context.state.update_scope(namespace, |scope| scope.addons = Some(addons));
    Ok(())
}

/// A new API server answers some seconds before its controller manager has done anything. Until
/// then no pod can be made, and the roles of personal kubeconfigs allow nothing.
async fn await_controllers(client: &Client) -> Result<(), Fault> {
    let deadline = tokio::time::Instant::now() + CONTROLLERS_TIMEOUT;
    while let Some(lacking) = left_to_controllers(client).await.map_err(request_fault)? {
        if tokio::time::Instant::now() > deadline {
            return Err(Fault::transient(format!("kube-controller-manager has yet to {lacking}")));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

async fn left_to_controllers(client: &Client) -> kube::Result<Option<String>> {
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), "default");
    if accounts.get_opt("default").await?.is_none() {
        return Ok(Some("make the default ServiceAccount".to_owned()));
    }
    // Each of these takes in the one before it, in a later round.
    let mut included = Vec::new();
    for name in ["view", "edit", "admin"] {
        let role = Api::<ClusterRole>::all(client.clone()).get_opt(name).await?;
        let Some(role) = role.filter(|role| role.aggregation_rule.is_some()) else { break };
        let rules = role.rules.unwrap_or_default();
        if rules.is_empty() || !included.iter().all(|rule| rules.contains(rule)) {
            return Ok(Some(format!("fill the ClusterRole {name}")));
        }
        included = rules;
    }
    Ok(None)
}

fn own_clusters_manifest(context: &Context, cluster: &Cluster) -> Result<String, Fault> {
    let foundation = cluster.foundation().ok_or_else(|| Fault::transient("the Cluster is gone"))?;
    let mut text = [
        include_str!("core_addons.yaml"),
        include_str!("roles.yaml"),
        include_str!("metrics_api.yaml"),
    ]
    .join("---\n")
    .replace("$METRICS_SERVICE", METRICS_SERVICE)
    .replace("$METRICS_ADDRESS", &METRICS_ADDRESS.ip().to_string())
    .replace("$DNS_ADDRESS", &foundation.dns_service().to_string())
    .replace("$DNS_IMAGE", image::COREDNS)
    .replace("$ADMIN_GROUP", stockman_api::AccessRole::Admin.group())
    .replace("$API_SERVER_USER", stockman_pki::API_SERVER_USER);
    if context.state.unscoped().stands_in_for_cloud(cluster) {
        text += &include_str!("storage.yaml").replace("$DRIVER", keys::VOLUME_DRIVER);
    }
    // A simulated Node has no kubelet, and each of its heartbeats would pay for the policies.
    if !context.site(&cluster.spec.site).is_ok_and(|site| site.capabilities().is_simulated) {
        text += include_str!("node_restriction.yaml");
        text +=
            &include_str!("kubelet_restart.yaml").replace("$RESTARTING", keys::KUBELET_RESTARTING);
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
