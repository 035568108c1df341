//! Changes inside a cluster: Nodes' labels and taints, evictions, and the removal of Nodes.

use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};
use stockman_api::{Fault, FaultKind, ProviderId, StringMap};
use stockman_planner::{ManagedNodeFields, Node, Pod};
use stockman_store::{ignore_not_found, request_fault};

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

pub async fn pods_on(client: &Client, node: &str) -> Result<Vec<Pod>, Fault> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let listed =
        Api::<core::Pod>::all(client.clone()).list(&on_node).await.map_err(request_fault)?;
    let summarise = |pod: core::Pod| Pod {
        claims: (pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()))
            .filter(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some())
            .count(),
        belongs_to_node: pod.annotations().contains_key("kubernetes.io/config.mirror")
            || pod
                .owner_references()
                .iter()
                .any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true)),
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        uid: pod.uid().unwrap_or_default(),
        deadline: pod.metadata.deletion_timestamp.map(|time| time.0),
    };
    Ok(listed.into_iter().map(summarise).collect())
}

/// A StatefulSet's next pod has the same name, and may already be on another node.
fn only(pod: &Pod) -> DeleteParams {
    DeleteParams::default()
        .preconditions(Preconditions { uid: Some(pod.uid.clone()), resource_version: None })
}

pub async fn evict(client: &Client, pod: &Pod) -> Result<(), Fault> {
    let pods = Api::<core::Pod>::namespaced(client.clone(), &pod.namespace);
    let params = EvictParams { delete_options: Some(only(pod)), ..EvictParams::default() };
    match pods.evict(&pod.name, &params).await {
        Err(kube::Error::Api(status)) if status.code == 429 => {
            let cause = status.details.and_then(|details| details.causes.into_iter().next());
            Err(Fault::new(
                FaultKind::Throttled,
                cause.map_or(status.message, |cause| cause.message),
            ))
        }
        result => ignore_not_found(result).map_err(request_fault),
    }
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
    for pod in pods_on(client, name).await? {
        let pods = Api::<core::Pod>::namespaced(client.clone(), &pod.namespace);
        ignore_not_found(pods.delete(&pod.name, &only(&pod).grace_period(0)).await)
            .map_err(request_fault)?;
    }
    Ok(())
}
