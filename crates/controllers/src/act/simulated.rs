//! The kubelet's part for simulated machines: their Nodes, their leases and their pods' statuses.

use std::{convert::Infallible, pin::pin, time::Duration};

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
use stockman_api::{Admission, Fault, Instance, Machine, keys};
use stockman_planner::{NodeShape, Workload};

use crate::{Fleet, fault, gone, observe::workload};

pub async fn register(
    fleet: &Fleet,
    instance: &Instance,
    admission: &Admission,
    mut shape: NodeShape,
) -> Result<(), Fault> {
    let machine = &instance.owner.machine;
    let version = admission.version;
    let size = &admission.machine_type;
    let mut capacity = json!({ "cpu": size.cpus.to_string(), "memory": format!("{}Mi", size.memory_mib), "pods": "110" });
    if let Some(volume) = &admission.root_volume {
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
        (keys::SIMULATED_LABEL, "true"),
    ];
    shape.labels.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let node = json!({
        "metadata": { "name": machine.name, "labels": shape.labels, "annotations": shape.annotations },
        "spec": { "providerID": instance.provider_id, "taints": shape.taints },
        "status": status,
    });

    let nodes = Api::<Node>::all(fleet.cluster_client(&machine.namespace)?);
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
    let registered = workload::summarise(registered.map_err(fault)?);
    if let Workload::Seen(nodes) = &mut fleet.state().scope(&machine.namespace).workload {
        nodes.entry(machine.name.clone()).or_insert(registered);
    }
    Ok(())
}

fn is_simulated(machine: &Machine) -> bool {
    machine.admission().is_some_and(|admission| admission.simulated)
}

pub async fn keep_alive(fleet: &Fleet, namespace: &str, client: &Client) -> Infallible {
    let mut changes = fleet.assignments.subscribe();
    while !fleet.state().scope(namespace).machines.values().any(is_simulated) {
        changes.changed().await.ok();
    }
    let pods = async {
        loop {
            // Starting over lists every pod again, so none that failed is forgotten.
            run_pods(fleet, namespace, client).await.ok();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        never = pods => never,
        never = renew_leases(fleet, namespace, client) => never,
    }
}

async fn renew_leases(fleet: &Fleet, namespace: &str, client: &Client) -> Infallible {
    let leases = &Api::<Lease>::namespaced(client.clone(), "kube-node-lease");
    loop {
        let (seconds, nodes) = {
            let snapshot = &fleet.state().snapshot;
            let scope = snapshot.scopes.get(namespace);
            let node = |machine: &Machine| {
                Some((machine.name_any(), machine.status.as_ref()?.node_ref.as_ref()?.uid.clone()?))
            };
            let machines =
                scope.iter().flat_map(|scope| scope.machines.values()).filter(|m| is_simulated(m));
            let cluster = scope.and_then(|scope| scope.cluster());
            (
                cluster.map_or(4, |cluster| snapshot.node_grace_seconds(cluster)),
                machines.filter_map(node).collect::<Vec<_>>(),
            )
        };
        let renew = |(name, uid): (String, String)| async move {
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": { "ownerReferences": [{ "apiVersion": "v1", "kind": "Node", "name": name, "uid": uid }] },
                "spec": { "holderIdentity": name, "leaseDurationSeconds": seconds, "renewTime": MicroTime(Timestamp::now()) },
            });
            // A lease outlasts several missed renewals.
            leases
                .patch(
                    &name,
                    &PatchParams::apply(keys::FIELD_MANAGER).force(),
                    &Patch::Apply(lease),
                )
                .await
                .ok();
        };
        stream::iter(nodes).for_each_concurrent(8, renew).await;
        tokio::time::sleep(Duration::from_secs((seconds / 4).into())).await;
    }
}

async fn run_pods(fleet: &Fleet, namespace: &str, client: &Client) -> Result<(), Fault> {
    let scheduled = workload::watch_config().fields("spec.nodeName!=");
    let mut changed = pin!(watcher(Api::<Pod>::all(client.clone()), scheduled).applied_objects());
    while let Some(pod) = changed.try_next().await.map_err(Fault::transient)? {
        let Some(spec) = &pod.spec else { continue };
        let node = spec.node_name.as_deref().unwrap_or_default();
        if !fleet.state().scope(namespace).machines.get(node).is_some_and(is_simulated) {
            continue;
        }
        let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        if pod.metadata.deletion_timestamp.is_some() {
            gone(pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await)
                .map_err(fault)?;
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
            gone(
                pods.patch_status(
                    &pod.name_any(),
                    &PatchParams::default(),
                    &Patch::Strategic(running),
                )
                .await,
            )
            .map_err(fault)?;
        }
    }
    Ok(())
}
