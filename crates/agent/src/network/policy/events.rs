//! Raises an Event on each policy that is not enforced as it is written.

use std::{convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::PostParams};
use serde_json::json;
use stockman_api::{Digest, text};
use tokio::time::timeout;

use super::{enforcer::Refusal, shared::Shared};
use crate::{background::JobInputs, error::Result, kube_client};

/// The API server forgets an Event after an hour.
const RAISE_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);

/// Runs until something fails.
pub async fn raise(inputs: JobInputs, shared: Arc<Shared>) -> Result<Infallible> {
    let node = inputs.node_config.borrow().name.clone();
    let mut latest = shared.refusals.subscribe();
    loop {
        let refusals = latest.borrow_and_update().clone();
        if !refusals.is_empty() {
            let client = kube_client::connect(&shared.kubeconfig).await?;
            for refusal in refusals {
                let events = Api::<Event>::namespaced(client.clone(), &refusal.policy.namespace);
                match events.create(&PostParams::default(), &event(&refusal, &node)?).await {
                    Err(kube::Error::Api(status)) if status.code == 409 => continue,
                    // One namespace's quota, or its deletion, must not silence the others.
                    Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {}
                    Ok(_) => {}
                    Err(error) => return Err(error.into()),
                }
                tracing::warn!("NetworkPolicy {}: {}", refusal.policy, refusal.message);
            }
        }
        if let Ok(changed) = timeout(RAISE_AGAIN_AFTER, latest.changed()).await {
            changed?;
        }
    }
}

/// Its name is the same on every node, so a thousand nodes raise one Event.
fn event(refusal: &Refusal, node: &str) -> serde_json::Result<Event> {
    let Refusal { policy, uid, message } = refusal;
    let now = jiff::Timestamp::now();
    serde_json::from_value(json!({
        "metadata": { "name": format!("network-policy.{}", Digest::of(format!("{uid} {message}"))) },
        "involvedObject": {
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
            "namespace": policy.namespace, "name": policy.name, "uid": uid,
        },
        "type": "Warning",
        "reason": "NotProgrammed",
        "message": text::bounded(message.clone()),
        "source": { "component": "stockman-agent", "host": node },
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    }))
}
