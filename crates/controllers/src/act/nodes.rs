//! Changes inside a cluster: Nodes' labels and taints, and the removal of Nodes.

use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use stockman_api::{Fault, ProviderId, StringMap};
use stockman_planner::{ManagedNodeFields, Node};
use stockman_store::{ignore_not_found, request_fault};

use super::pods;
use crate::observe::nodes;

/// As a merge patch, in which null removes a key.
fn difference(from: &StringMap, to: &StringMap) -> Value {
    let keys = from.keys().chain(to.keys()).filter(|key| from.get(*key) != to.get(*key));
    keys.map(|key| (key.clone(), json!(to.get(key)))).collect()
}

pub async fn read(client: &Client, name: &str) -> Result<Option<Node>, Fault> {
    let found =
        Api::<core::Node>::all(client.clone()).get_opt(name).await.map_err(request_fault)?;
    Ok(found.map(nodes::summarise))
}

pub async fn update(
    client: &Client,
    name: &str,
    resource_version: &str,
    from: &ManagedNodeFields,
    to: &ManagedNodeFields,
) -> Result<Node, Fault> {
    let patch = json!({
        "metadata": {
            "resourceVersion": resource_version,
            "labels": difference(&from.labels, &to.labels),
            "annotations": difference(&from.annotations, &to.annotations),
        },
        "spec": { "taints": to.taints, "unschedulable": to.cordoned },
    });
    let nodes = Api::<core::Node>::all(client.clone());
    nodes
        .patch(name, &PatchParams::default(), &Patch::Merge(patch))
        .await
        .map(nodes::summarise)
        .map_err(request_fault)
}

/// Leaves a Node of that name that belongs to another server.
pub async fn delete(
    client: &Client,
    name: &str,
    provider_id: Option<&ProviderId>,
) -> Result<(), Fault> {
    let nodes = Api::<core::Node>::all(client.clone());
    if let Some(node) = nodes.get_opt(name).await.map_err(request_fault)? {
        if node.spec.and_then(|spec| spec.provider_id).map(ProviderId::from).as_ref() != provider_id
        {
            return Ok(());
        }
        ignore_not_found(nodes.delete(name, &DeleteParams::default()).await)
            .map_err(request_fault)?;
    }
    // Their machine is destroyed, and Kubernetes would list them as running for another minute.
    pods::forget_all_on(client, name).await
}
