//! Keeps a node's pods in their Services while its kubelet restarts.
//!
//! An admission policy of the cluster does the work, for the Nodes whose Lease has a label.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use stockman_api::keys;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{error::Result, kube_client};

/// A new kubelet probes each pod within one of the probe's periods, which is seldom longer.
const TIME_TO_PROBE: Duration = Duration::from_mins(1);
/// The API servers learn of the label through their caches.
const TIME_TO_SPREAD: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Sets the label, and returns the task that takes it off again. The kubeconfig is the kubelet's.
pub async fn announce(kubeconfig: &Path, node: &str) -> AbortOnDropHandle<()> {
    let until = Timestamp::now().as_second().saturating_add_unsigned(TIME_TO_PROBE.as_secs());
    // The restart goes ahead regardless, since it may be what brings the node back.
    match label(kubeconfig, node, Some(until)).await {
        Ok(()) => sleep(TIME_TO_SPREAD).await,
        Err(error) => tracing::warn!("cannot keep the pods ready through the restart: {error}"),
    }
    let (kubeconfig, node) = (kubeconfig.to_owned(), node.to_owned());
    AbortOnDropHandle::new(tokio::spawn(async move {
        sleep(TIME_TO_PROBE).await;
        // A label that stays has run out by now.
        label(&kubeconfig, &node, None).await.ok();
    }))
}

async fn label(kubeconfig: &Path, node: &str, until: Option<i64>) -> Result<()> {
    let client = kube_client::connect(kubeconfig).await?;
    let leases = Api::<Lease>::namespaced(client, "kube-node-lease");
    let labels = json!({ keys::KUBELET_RESTARTING: until.map(|until| until.to_string()) });
    let patch = Patch::Merge(json!({ "metadata": { "labels": labels } }));
    let patched =
        timeout(REQUEST_TIMEOUT, leases.patch(node, &PatchParams::default(), &patch)).await;
    patched.map_err(std::io::Error::from)??;
    Ok(())
}
