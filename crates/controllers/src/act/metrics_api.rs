//! The APIService that leads the resource metrics API to the control plane's agents.
//!
//! It is made so that a user's metrics-server can take it over, with `kubectl apply` or with Helm.

use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams,
        Preconditions,
    },
};
use serde_json::json;
use stockman_api::{
    AddonObject, Fault,
    agent::{METRICS_API, METRICS_SERVICE},
    keys,
};
use stockman_planner::MetricsApi;
use stockman_store::{ignore_conflict, ignore_not_found, request_fault};

use crate::{context::Context, observe::contents::is_built_in_metrics_api};

const GROUP: &str = "apiregistration.k8s.io";
const KIND: &str = "APIService";

fn api(client: Client) -> Api<DynamicObject> {
    Api::all_with(client, &ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", KIND)))
}

pub async fn set(context: &Context, namespace: &str, is_served: bool) -> Result<(), Fault> {
    let client = context.cluster_client(namespace)?;
    if is_served {
        register(client).await?
    } else {
        withdraw(client).await?
    }
    // Without this, every pass would ask again until the watch had caught up.
    context.state.update_scope(namespace, |scope| {
        let known = scope.contents.as_mut().map(|contents| &mut contents.metrics_api);
        match known {
            Some(known @ (MetricsApi::Absent | MetricsApi::Deleted(_))) if is_served => {
                *known = MetricsApi::BuiltIn;
            }
            Some(known @ MetricsApi::BuiltIn) if !is_served => *known = MetricsApi::Absent,
            _ => {}
        }
    });
    Ok(())
}

async fn register(client: Client) -> Result<(), Fault> {
    let object = json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": KIND,
        "metadata": {
            "name": METRICS_API,
            // Helm takes over an object that names its release, and this is the usual one.
            "labels": { "app.kubernetes.io/managed-by": "Helm" },
            "annotations": {
                "meta.helm.sh/release-name": "metrics-server",
                "meta.helm.sh/release-namespace": "kube-system",
            },
        },
        "spec": {
            "group": "metrics.k8s.io",
            "version": "v1beta1",
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": { "namespace": "kube-system", "name": METRICS_SERVICE },
            // The connection never leaves the API server's machine. With a CA bundle here, the
            // stock manifests of metrics-server could not be applied over this.
            "insecureSkipTLSVerify": true,
        },
    });
    let object = serde_json::from_value(object).map_err(Fault::transient)?;
    let created = api(client.clone()).create(&PostParams::default(), &object).await;
    let Ok(created) = created else { return ignore_conflict(created).map_err(request_fault) };
    // Stockman gives up its claim to the fields, so that a server-side apply meets no conflict.
    // With no entry at all, an API server would invent a manager for them.
    let entry = json!({
        "manager": keys::FIELD_MANAGER,
        "operation": "Update",
        "apiVersion": format!("{GROUP}/v1"),
        "fieldsType": "FieldsV1",
        "fieldsV1": { "f:spec": { "f:group": {} } },
    });
    let patch = json!({ "metadata": { "uid": created.metadata.uid, "managedFields": [entry] } });
    let patched =
        api(client).patch(METRICS_API, &PatchParams::default(), &Patch::Merge(patch)).await;
    ignore_not_found(patched).map_err(request_fault)
}

/// Leaves one that a user has taken over.
async fn withdraw(client: Client) -> Result<(), Fault> {
    let stored = api(client.clone()).get_opt(METRICS_API).await.map_err(request_fault)?;
    let Some(stored) = stored.filter(|stored| is_built_in_metrics_api(&stored.data)) else {
        return Ok(());
    };
    let unchanged = Preconditions { uid: None, resource_version: stored.metadata.resource_version };
    let params = DeleteParams::default().preconditions(unchanged);
    ignore_not_found(api(client).delete(METRICS_API, &params).await).map_err(request_fault)
}

/// Returns the APIService, if it is the built-in one and an add-on with those objects has its own.
pub async fn to_hand_over(
    client: &Client,
    rendered: &[AddonObject],
) -> Result<Option<AddonObject>, Fault> {
    let is_it = |object: &&AddonObject| object.kind == KIND && object.name == METRICS_API;
    let Some(object) = rendered.iter().find(is_it) else { return Ok(None) };
    let stored = api(client.clone()).get_opt(METRICS_API).await.map_err(request_fault)?;
    Ok(stored.is_some_and(|stored| is_built_in_metrics_api(&stored.data)).then(|| object.clone()))
}
