//! Turns the pods on a cluster's simulated Nodes Running, and ends them when they are deleted.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Container, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use stockman_agent::retry;
use stockman_api::{Fault, MachineId, MachineUid};
use tokio::sync::Notify;

use crate::{Manager, Result};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// When a cluster's endpoint moves, an idle watch falls silent. Short ones bound that.
const WATCH_SECONDS: u32 = 8;

/// The Nodes of a cluster whose machines run.
#[derive(Default)]
pub struct RunningNodes {
    /// Each name has the uids of its Machines, since an orphan may be named like its successor.
    uids: Mutex<BTreeMap<String, BTreeSet<MachineUid>>>,
    /// A machine has booted whose Node may have pods already, which the watch has passed over.
    pub resumed: Notify,
}

impl RunningNodes {
    pub fn insert(&self, machine: &MachineId) {
        self.uids.lock().entry(machine.name.clone()).or_default().insert(machine.uid.clone());
    }

    pub fn remove(&self, machine: &MachineId) {
        if let Entry::Occupied(mut named) = self.uids.lock().entry(machine.name.clone()) {
            named.get_mut().remove(&machine.uid);
            if named.get().is_empty() {
                named.remove();
            }
        }
    }

    fn contains(&self, node: &str) -> bool {
        self.uids.lock().contains_key(node)
    }
}

pub async fn run(manager: Arc<dyn Manager>, namespace: String, nodes: Arc<RunningNodes>) {
    loop {
        // Starting over lists every pod again, so none that failed is forgotten.
        if let Ok(client) = manager.cluster_client(&namespace) {
            tokio::select! {
                _ = follow(&client, &nodes) => {}
                () = nodes.resumed.notified() => continue,
            }
        }
        retry::pause(RETRY_PAUSE).await;
    }
}

async fn follow(client: &Client, nodes: &RunningNodes) -> Result<()> {
    let scheduled = watcher::Config::default().timeout(WATCH_SECONDS).fields("spec.nodeName!=");
    let mut pods = pin!(watcher(Api::<Pod>::all(client.clone()), scheduled).applied_objects());
    while let Some(pod) = pods.try_next().await.map_err(Fault::transient)? {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
        if !node.is_some_and(|node| nodes.contains(node)) {
            continue;
        }
        match advance(client, &pod).await {
            Err(kube::Error::Api(refusal)) if refusal.is_not_found() => {}
            result => result.map_err(Fault::transient)?,
        }
    }
    Ok(())
}

async fn advance(client: &Client, pod: &Pod) -> kube::Result<()> {
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    if pod.metadata.deletion_timestamp.is_some() {
        pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await?;
    } else if matches!(phase, None | Some("Pending")) {
        let running = Patch::Strategic(json!({ "status": running_status(pod) }));
        pods.patch_status(&pod.name_any(), &PatchParams::default(), &running).await?;
    }
    Ok(())
}

fn running_status(pod: &Pod) -> Value {
    let now = Time(Timestamp::now());
    let condition = |type_| json!({ "type": type_, "status": "True", "lastTransitionTime": now });
    let container_status = |container: &Container| {
        json!({
            "name": container.name, "image": container.image, "imageID": "", "restartCount": 0,
            "ready": true, "started": true, "state": { "running": { "startedAt": now } },
        })
    };
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    json!({
        "phase": "Running",
        "startTime": now,
        "conditions": (["Initialized", "ContainersReady", "Ready"].map(condition)),
        "containerStatuses": containers.map(container_status).collect::<Vec<_>>(),
    })
}
