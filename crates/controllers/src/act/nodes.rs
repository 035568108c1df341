//! Changes inside a cluster: Nodes' shapes, evictions, and the removal of Nodes.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};
use stockman_api::{Fault, FaultKind, Kind, MachineId, StringMap, keys};
use stockman_planner::{NodeShape, Pod, PodListing};

use crate::{
    Fleet, fault, gone,
    observe::{objects, workload},
    store_api,
};

/// As a merge patch, in which null removes a key.
fn difference(from: &StringMap, to: &StringMap) -> Value {
    let keys = from.keys().chain(to.keys()).filter(|key| from.get(*key) != to.get(*key));
    keys.map(|key| (key.clone(), json!(to.get(key)))).collect()
}

pub async fn update(
    fleet: &Arc<Fleet>,
    machine: &MachineId,
    resource_version: &str,
    from: &NodeShape,
    to: &NodeShape,
) -> Result<(), Fault> {
    let patch = json!({
        "metadata": {
            "resourceVersion": resource_version,
            "labels": difference(&from.labels, &to.labels),
            "annotations": difference(&from.annotations, &to.annotations),
        },
        "spec": { "taints": to.taints, "unschedulable": to.cordoned },
    });
    let nodes = Api::<core::Node>::all(fleet.cluster_client(&machine.namespace)?);
    let updated = nodes
        .patch(&machine.name, &PatchParams::default(), &Patch::Merge(patch))
        .await
        .map_err(fault)?;
    workload::edit(fleet, &machine.namespace, |nodes| {
        if let Some(node) =
            nodes.get_mut(&machine.name).filter(|node| node.resource_version == resource_version)
        {
            *node = workload::summarise(updated);
        }
    });
    Ok(())
}

async fn pods_on(client: &Client, node: &str) -> Result<Vec<Pod>, Fault> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let listed =
        Api::<core::Pod>::all(client.clone()).list_metadata(&on_node).await.map_err(fault)?;
    let summarise = |pod: kube::core::PartialObjectMeta<core::Pod>| Pod {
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

pub async fn list_pods(fleet: &Fleet, machine: &MachineId) -> Result<(), Fault> {
    let pods = pods_on(&fleet.cluster_client(&machine.namespace)?, &machine.name).await?;
    let listing = PodListing { at: Timestamp::now(), pods };
    fleet.state().scope(&machine.namespace).pods.insert(machine.uid.clone(), listing);
    Ok(())
}

/// A StatefulSet's next pod has the same name, and may already be on another node.
fn only(pod: &Pod) -> DeleteParams {
    DeleteParams::default()
        .preconditions(Preconditions { uid: Some(pod.uid.clone()), resource_version: None })
}

pub async fn evict(fleet: &Fleet, namespace: &str, pod: &Pod) -> Result<(), Fault> {
    let pods = Api::<core::Pod>::namespaced(fleet.cluster_client(namespace)?, &pod.namespace);
    match pods
        .evict(
            &pod.name,
            &EvictParams { delete_options: Some(only(pod)), ..EvictParams::default() },
        )
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 429 => {
            let cause = status.details.and_then(|details| details.causes.into_iter().next());
            return Err(Fault::new(
                FaultKind::Throttled,
                cause.map_or(status.message, |cause| cause.message),
            ));
        }
        result => gone(result).map_err(fault)?,
    }
    // The next listing says when its grace period ends. Until then it is not asked to leave again.
    let mut state = fleet.state();
    let listed = state.scope(namespace).pods.values_mut().flat_map(|listing| &mut listing.pods);
    listed
        .filter(|listed| listed.uid == pod.uid)
        .for_each(|listed| listed.deadline = Some(Timestamp::MAX));
    Ok(())
}

/// Leaves a Node of that name that belongs to another server.
pub async fn delete(
    client: &Client,
    name: &str,
    provider_id: Option<&String>,
) -> Result<(), Fault> {
    let nodes = Api::<core::Node>::all(client.clone());
    if let Some(node) = nodes.get_opt(name).await.map_err(fault)? {
        if node.spec.and_then(|spec| spec.provider_id).as_ref() != provider_id {
            return Ok(());
        }
        gone(nodes.delete(name, &DeleteParams::default()).await).map_err(fault)?;
    }
    // Their machine is destroyed, and Kubernetes would list them as running for another minute.
    for pod in pods_on(client, name).await? {
        let pods = Api::<core::Pod>::namespaced(client.clone(), &pod.namespace);
        gone(pods.delete(&pod.name, &only(&pod).grace_period(0)).await).map_err(fault)?;
    }
    Ok(())
}

pub async fn release(fleet: &Arc<Fleet>, machine: &MachineId) -> Result<(), Fault> {
    let stored = fleet.state().scope(&machine.namespace).machines.get(&machine.name).cloned();
    let Some(mut stored) = stored.filter(|stored| stored.id() == *machine) else { return Ok(()) };
    let client = fleet.cluster_client(&machine.namespace)?;
    delete(&client, &machine.name, stored.spec.provider_id.as_ref()).await?;
    stored.finalizers_mut().retain(|finalizer| finalizer != keys::MACHINE_FINALIZER);
    let patch = json!({ "metadata": { "resourceVersion": stored.resource_version(), "finalizers": stored.finalizers() } });
    let machines = store_api(&fleet.store, Kind::Machine, &machine.namespace);
    let released =
        machines.patch(&machine.name, &PatchParams::default(), &Patch::Merge(patch)).await;
    gone(released.map(|reply| objects::written(fleet, Kind::Machine, reply))).map_err(fault)
}
