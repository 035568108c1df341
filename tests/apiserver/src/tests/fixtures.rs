use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::ApiServer;

/// Returns a Widget in `default`, with `fields` merged in.
pub fn widget(name: &str, fields: Value) -> DynamicObject {
    let mut object = json!({
        "apiVersion": "test.dev/v1", "kind": "Widget",
        "metadata": { "name": name, "namespace": "default" },
    });
    json_patch::merge(&mut object, &fields);
    serde_json::from_value(object).unwrap()
}

pub fn widget_kind() -> GroupVersionKind {
    GroupVersionKind::gvk("test.dev", "v1", "Widget")
}

pub fn widgets(server: &ApiServer, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(server.client(), namespace, &ApiResource::from_gvk(&widget_kind()))
}

pub fn widget_crd() -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": { "name": "widgets.test.dev" },
        "spec": {
            "group": "test.dev", "scope": "Namespaced",
            "names": { "kind": "Widget", "plural": "widgets" },
            "versions": [{
                "name": "v1", "served": true, "storage": true, "subresources": { "status": {} },
                "schema": { "openAPIV3Schema": { "properties": {
                    "spec": { "properties": { "replicas": { "default": 1 } } },
                } } },
                "additionalPrinterColumns": [
                    { "name": "Tier", "type": "string", "jsonPath": r".metadata.labels.test\.dev/tier" },
                    { "name": "Ready", "type": "string", "priority": 1,
                      "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status" },
                    { "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" },
                ],
            }],
        },
    })
}

pub fn pod(name: &str, node: Option<&str>) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "namespace": "default" },
        "spec": { "containers": [], "nodeName": node },
    })
}

pub async fn merge(
    api: &Api<DynamicObject>,
    name: &str,
    patch: Value,
) -> kube::Result<DynamicObject> {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await
}

/// Returns a refusal's code and reason.
#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: kube::Result<T>) -> String {
    match result {
        Err(kube::Error::Api(status)) => format!("{} {}", status.code, status.reason),
        other => panic!("expected a refusal, and got {other:?}"),
    }
}
