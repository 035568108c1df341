//! Lists and evicts the pods of Nodes that are drained.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{core::v1 as core, policy::v1::PodDisruptionBudget};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Preconditions},
    core::{Selector, SelectorExt},
};
use stockman_api::{Fault, FaultKind, keys};
use stockman_planner::Pod;
use stockman_store::{ignore_not_found, request_fault};

/// A whole cluster's pods are read this many at a time.
const PAGE: u32 = 500;

async fn list_on(client: &Client, node: &str) -> Result<Vec<core::Pod>, Fault> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let listed = Api::<core::Pod>::all(client.clone()).list(&on_node).await;
    Ok(listed.map_err(request_fault)?.items)
}

pub async fn on(client: &Client, node: &str) -> Result<Vec<Pod>, Fault> {
    let listed = list_on(client, node).await?;
    let needs_budget = |pod: &&core::Pod| {
        is_ready(pod) && pod.metadata.deletion_timestamp.is_none() && !belongs_to_node(pod)
    };
    let namespaces: BTreeSet<String> =
        listed.iter().filter(needs_budget).filter_map(ResourceExt::namespace).collect();
    let mut budgets = Vec::new();
    for namespace in namespaces {
        let api = Api::<PodDisruptionBudget>::namespaced(client.clone(), &namespace);
        budgets.extend(api.list(&ListParams::default()).await.map_err(request_fault)?);
    }
    Ok(listed.iter().map(|pod| summarise(pod, &budgets)).collect())
}

/// Returns the pods that ask not to be disrupted, by their Node's name.
pub async fn asking_to_stay(client: &Client) -> Result<BTreeMap<String, Vec<Pod>>, Fault> {
    let mut found = BTreeMap::<String, Vec<Pod>>::new();
    let mut params = ListParams::default().limit(PAGE);
    loop {
        let page = Api::<core::Pod>::all(client.clone()).list(&params).await;
        let page = page.map_err(request_fault)?;
        for pod in page.iter().filter(|pod| request_to_stay(pod).is_some()) {
            if let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()) {
                found.entry(node).or_default().push(summarise(pod, &[]));
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(found);
        }
    }
}

fn summarise(pod: &core::Pod, budgets: &[PodDisruptionBudget]) -> Pod {
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    let namespace = pod.namespace().unwrap_or_default();
    let stem = pod.metadata.generate_name.clone().unwrap_or_else(|| pod.name_any());
    Pod {
        claims: (pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()))
            .filter(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some())
            .count(),
        belongs_to_node: belongs_to_node(pod),
        family: controller.map_or_else(|| format!("{namespace}/{stem}"), |owner| owner.uid.clone()),
        name: pod.name_any(),
        uid: pod.uid().unwrap_or_default(),
        deadline: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
        has_ended: has_ended(pod),
        finalizer: pod.finalizers().first().cloned(),
        do_not_disrupt: request_to_stay(pod),
        budget: budgets.iter().filter(|_| is_ready(pod)).find_map(|budget| share_in(budget, pod)),
        namespace,
        ..Pod::default()
    }
}

fn belongs_to_node(pod: &core::Pod) -> bool {
    let mut owners = pod.owner_references().iter();
    pod.annotations().contains_key("kubernetes.io/config.mirror")
        || owners.any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true))
}

fn has_ended(pod: &core::Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}

fn is_ready(pod: &core::Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn request_to_stay(pod: &core::Pod) -> Option<&'static str> {
    let says = |key: &str, value: &str| pod.annotations().get(key).is_some_and(|is| is == value);
    let requests = [(keys::DO_NOT_DISRUPT, "true"), (keys::SAFE_TO_EVICT, "false")];
    let (key, _) = requests.into_iter().find(|(key, value)| says(key, value))?;
    (!has_ended(pod)).then_some(key)
}

/// Returns the budget's name and how many disruptions it allows, if it covers the pod.
fn share_in(budget: &PodDisruptionBudget, pod: &core::Pod) -> Option<(String, usize)> {
    let selector = Selector::try_from(budget.spec.as_ref()?.selector.clone()?).ok()?;
    let allowed = budget.status.as_ref().and_then(|status| status.disruptions_allowed.into());
    let allowed = allowed.and_then(|allowed: i32| allowed.try_into().ok()).unwrap_or(0);
    (budget.namespace() == pod.namespace() && selector.matches(pod.labels()))
        .then(|| (budget.name_any(), allowed))
}

/// A StatefulSet's next pod has the same name, and may already be on another node.
fn only(uid: &str) -> DeleteParams {
    DeleteParams::default()
        .preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None })
}

pub async fn evict(client: &Client, pod: &Pod) -> Result<(), Fault> {
    let pods = Api::<core::Pod>::namespaced(client.clone(), &pod.namespace);
    let params = EvictParams { delete_options: Some(only(&pod.uid)), ..EvictParams::default() };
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

pub async fn delete(client: &Client, pod: &Pod) -> Result<(), Fault> {
    let pods = Api::<core::Pod>::namespaced(client.clone(), &pod.namespace);
    ignore_not_found(pods.delete(&pod.name, &only(&pod.uid)).await).map_err(request_fault)
}

/// Deletes the pods of a Node whose machine is gone, with no grace.
pub async fn forget_all_on(client: &Client, node: &str) -> Result<(), Fault> {
    for pod in list_on(client, node).await? {
        let pods =
            Api::<core::Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        let params = only(&pod.uid().unwrap_or_default()).grace_period(0);
        ignore_not_found(pods.delete(&pod.name_any(), &params).await).map_err(request_fault)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(metadata: Value, phase: &str) -> core::Pod {
        let ready = if phase == "Running" { "True" } else { "False" };
        let status =
            json!({ "phase": phase, "conditions": [{ "type": "Ready", "status": ready }] });
        serde_json::from_value(json!({ "metadata": metadata, "status": status })).unwrap()
    }

    #[test]
    fn a_pod_asks_to_stay_by_either_annotation_until_it_has_ended() {
        let asks = |annotations: Value, phase| {
            summarise(&pod(json!({ "annotations": annotations }), phase), &[]).do_not_disrupt
        };
        let (karpenter, autoscaler) = (keys::DO_NOT_DISRUPT, keys::SAFE_TO_EVICT);
        assert_eq!(asks(json!({ karpenter: "true" }), "Running"), Some(karpenter));
        assert_eq!(asks(json!({ autoscaler: "false" }), "Pending"), Some(autoscaler));
        assert_eq!(asks(json!({ karpenter: "true" }), "Succeeded"), None);
        assert_eq!(asks(json!({ karpenter: "false", autoscaler: "true" }), "Running"), None);
    }

    #[test]
    fn a_budget_counts_on_the_ready_pods_that_it_selects_in_its_own_namespace() {
        let budgets: [PodDisruptionBudget; 1] = serde_json::from_value(json!([{
            "metadata": { "name": "web", "namespace": "shop" },
            "spec": { "selector": { "matchLabels": { "app": "web" } } },
            "status": { "disruptionsAllowed": 1, "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2 },
        }]))
        .unwrap();
        let budget = |namespace, app, phase| {
            let metadata = json!({ "namespace": namespace, "labels": { "app": app } });
            summarise(&pod(metadata, phase), &budgets).budget
        };
        assert_eq!(budget("shop", "web", "Running"), Some(("web".to_owned(), 1)));
        assert_eq!(budget("shop", "web", "Pending"), None);
        assert_eq!(budget("shop", "db", "Running"), None);
        assert_eq!(budget("other", "web", "Running"), None);
    }
}
