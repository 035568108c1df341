//! The kubelet's part for simulated machines: their Nodes, their leases and their pods' statuses.

use std::{collections::BTreeMap, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Node, Pod},
    },
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use stockman_api::{Fault, Instance, Machine, ResolvedSpec, keys};
use stockman_planner::{ManagedNodeFields, Scope, Workload};
use stockman_store::{ignore_not_found, request_fault};

use crate::{
    context::Context,
    observe::{nodes::summarise, watch::cluster_watch_config},
};

pub async fn register(
    context: &Context,
    instance: &Instance,
    resolved_spec: &ResolvedSpec,
    mut shape: ManagedNodeFields,
) -> Result<(), Fault> {
    let machine = &instance.owner.machine;
    let version = resolved_spec.version;
    let size = &resolved_spec.machine_type;
    let mut capacity = json!({ "cpu": size.cpus.to_string(), "memory": format!("{}Mi", size.memory_mib), "pods": "110" });
    size.resources.iter().for_each(|(name, amount)| capacity[name] = json!(amount));
    if let Some(volume) = &resolved_spec.root_volume {
        capacity["ephemeral-storage"] = json!(format!("{}G", volume.size_gb));
    }
    let now = Time(Timestamp::now());
    let status = json!({
        "capacity": capacity,
        "allocatable": capacity,
        "addresses": [{ "type": "InternalIP", "address": instance.address }],
        "nodeInfo": { "kubeletVersion": version.map(|version| format!("v{version}")), "osImage": "simulated" },
        "conditions": [{
            "type": "Ready", "status": "True", "reason": "Simulated", "message": "this node is simulated",
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        }],
    });
    let own = [
        ("kubernetes.io/hostname", &*machine.name),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", "amd64"),
        // Kubernetes would add these with a write of its own.
        ("beta.kubernetes.io/os", "linux"),
        ("beta.kubernetes.io/arch", "amd64"),
        (keys::SIMULATED_LABEL, "true"),
    ];
    shape.labels.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let node = json!({
        "metadata": { "name": machine.name, "labels": shape.labels, "annotations": shape.annotations },
        "spec": { "providerID": instance.provider_id, "taints": shape.taints },
        "status": status,
    });

    let nodes = Api::<Node>::all(context.cluster_client(&machine.namespace)?);
    let registered = match nodes
        .create(&PostParams::default(), &serde_json::from_value(node).map_err(Fault::transient)?)
        .await
    {
        Err(kube::Error::Api(refusal)) if refusal.is_already_exists() => {
            nodes
                .patch_status(
                    &machine.name,
                    &PatchParams::default(),
                    &Patch::Merge(json!({ "status": status })),
                )
                .await
        }
        other => other,
    };
    let registered = summarise(registered.map_err(request_fault)?);
    context.state.update_scope(&machine.namespace, |scope| {
        if let Workload::Seen(nodes) = &mut scope.workload
            && !nodes.contains_key(&machine.name)
        {
            nodes.insert(machine.name.clone(), registered);
        }
    });
    Ok(())
}

fn is_simulated(machine: &Machine) -> bool {
    machine.resolved_spec().is_some_and(|resolved_spec| resolved_spec.simulated)
}

/// When each Node's lease was last renewed. It outlasts a connection, so that no Node is starved.
pub type Renewals = BTreeMap<String, Timestamp>;

pub async fn keep_alive(
    context: &Context,
    namespace: &str,
    client: &Client,
    renewals: &mut Renewals,
) -> Infallible {
    while !context
        .state
        .scope(namespace)
        .is_some_and(|scope| scope.machines.values().any(is_simulated))
    {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let pods = async {
        loop {
            // Starting over lists every pod again, so none that failed is forgotten.
            run_pods(context, namespace, client).await.ok();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        never = pods => never,
        never = renew_leases(context, namespace, client, renewals) => never,
    }
}

/// A lease's length, and the Nodes that are past two thirds of theirs, with their uids. The oldest come first.
fn due(
    context: &Context,
    namespace: &str,
    renewals: &mut Renewals,
) -> Option<(u32, Vec<(String, String)>)> {
    let (snapshot, _) = context.state.cluster(namespace)?;
    let scope = snapshot.scopes.get(namespace)?;
    let (seconds, now) = (snapshot.node_grace_seconds(scope.cluster()?), Timestamp::now());
    renewals.retain(|name, _| scope.machines.contains_key(name));
    let due = |(name, machine): (&String, &Machine)| {
        let status = machine.status.as_ref()?;
        let last =
            renewals.get(name).copied().or(status.last_updated.as_ref().map(|joined| joined.0))?;
        let is_due = now.duration_since(last).abs().as_secs() > i64::from(seconds * 2 / 3)
            && is_simulated(machine);
        Some((last, name.clone(), status.node_ref.as_ref().filter(|_| is_due)?.uid.clone()?))
    };
    let mut due: Vec<_> = scope.machines.iter().filter_map(due).collect();
    due.sort();
    Some((seconds, due.into_iter().map(|(_, name, uid)| (name, uid)).collect()))
}

async fn renew_leases(
    context: &Context,
    namespace: &str,
    client: &Client,
    renewals: &mut Renewals,
) -> Infallible {
    let leases = &Api::<Lease>::namespaced(client.clone(), "kube-node-lease");
    // After a restart all are due, and the Nodes are to be listed first.
    tokio::time::sleep(Duration::from_secs(5)).await;
    loop {
        let (seconds, nodes) = due(context, namespace, renewals).unwrap_or_default();
        let renew = |(name, uid): (String, String)| async move {
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": { "name": name, "ownerReferences": [{ "apiVersion": "v1", "kind": "Node", "name": name, "uid": uid }] },
                "spec": { "holderIdentity": name, "leaseDurationSeconds": seconds, "renewTime": MicroTime(Timestamp::now()) },
            });
            let params = PatchParams::apply(keys::FIELD_MANAGER).force();
            leases.patch(&name, &params, &Patch::Apply(lease)).await.map(|_| name)
        };
        let (mut renewed, mut failure) =
            (stream::iter(nodes).map(renew).buffer_unordered(16), None);
        while let Some(result) = renewed.next().await {
            match result {
                Ok(name) => drop(renewals.insert(name, Timestamp::now())),
                Err(error) => failure = Some(request_fault(error)),
            }
        }
        if let Some(fault) = failure {
            tracing::warn!("{namespace}: cannot renew a simulated Node's lease: {fault}");
        }
        tokio::time::sleep(Duration::from_secs((seconds / 20).max(1).into())).await;
    }
}

async fn run_pods(context: &Context, namespace: &str, client: &Client) -> Result<(), Fault> {
    let scheduled = cluster_watch_config().fields("spec.nodeName!=");
    let mut changed = pin!(watcher(Api::<Pod>::all(client.clone()), scheduled).applied_objects());
    while let Some(pod) = changed.try_next().await.map_err(Fault::transient)? {
        let Some(spec) = &pod.spec else { continue };
        let node = spec.node_name.as_deref().unwrap_or_default();
        let is_on_simulated_node =
            |scope: Arc<Scope>| scope.machines.get(node).is_some_and(is_simulated);
        if !context.state.scope(namespace).is_some_and(is_on_simulated_node) {
            continue;
        }
        let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        if pod.metadata.deletion_timestamp.is_some() {
            ignore_not_found(
                pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await,
            )
            .map_err(request_fault)?;
        } else if pod
            .status
            .as_ref()
            .is_none_or(|status| status.phase.as_deref() == Some("Pending"))
        {
            let now = Time(Timestamp::now());
            let condition =
                |type_| json!({ "type": type_, "status": "True", "lastTransitionTime": now });
            let container = |container: &k8s_openapi::api::core::v1::Container| {
                json!({
                    "name": container.name, "image": container.image, "imageID": "", "restartCount": 0,
                    "ready": true, "started": true, "state": { "running": { "startedAt": now } },
                })
            };
            let running = json!({ "status": {
                "phase": "Running",
                "startTime": now,
                "conditions": (["Initialized", "ContainersReady", "Ready"].map(condition)),
                "containerStatuses": spec.containers.iter().map(container).collect::<Vec<_>>(),
            }});
            ignore_not_found(
                pods.patch_status(
                    &pod.name_any(),
                    &PatchParams::default(),
                    &Patch::Strategic(running),
                )
                .await,
            )
            .map_err(request_fault)?;
        }
    }
    Ok(())
}
