//! The objects that tests start from.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use stockman_api::keys;
use stockman_pki::Files;

use crate::home::HomeSettings;

pub const OURS: &str = "stockman.dev/v1alpha1";
pub const MACHINE_API: &str = "machine.openshift.io/v1beta1";
pub const LONG_AGO: &str = "2026-01-01T00:00:00Z";

/// Returns `object` with a merge patch applied.
pub fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

pub fn settings(port: u16, store: Value) -> HomeSettings {
    let stored = json!({ "format": 1, "id": "0a1b2c3d", "network": "10.184.0.0/20", "port": port, "store": store });
    serde_json::from_value(stored).unwrap()
}

pub fn object(api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Value {
    let created = format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(200));
    let metadata = json!({ "namespace": namespace, "name": name, "creationTimestamp": created });
    json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata })
}

/// Returns a patch that gives an object this one condition.
pub fn condition(type_: &str, status: &str, reason: &str, message: &str) -> Value {
    let condition = json!({ "type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": LONG_AGO });
    json!({ "status": { "conditions": [condition] } })
}

pub fn ready() -> Value {
    condition("Ready", "True", "Ready", "")
}

pub fn waiting(reason: &str, message: &str) -> Value {
    condition("Ready", "False", reason, message)
}

pub fn failing(message: &str) -> Value {
    let mut patch = waiting("Invalid", message);
    patch["status"]["conditions"][0]["severity"] = json!("Error");
    patch
}

/// Its namespace has the same name.
pub fn cluster(name: &str) -> Value {
    let endpoint = json!({ "host": "192.0.2.1", "port": 6443, "supplied": false, "site": "sim", "subnet": "default" });
    let foundation = json!({ "version": "1.33.4", "pods": "10.244.0.0/16", "services": "10.96.0.0/16", "endpoint": endpoint });
    let fields = json!({
        "spec": { "site": "sim", "version": "1.33" },
        "status": { "site": "sim", "foundation": foundation, "endpoint": "https://192.0.2.1:6443", "nodes": 2, "readyNodes": 1, "initialized": true },
    });
    with(with(object(OURS, "Cluster", Some(name), name), fields), ready())
}

pub fn pool(namespace: &str, name: &str) -> Value {
    let fields = json!({
        "spec": { "replicas": 2, "machineType": "small" },
        "status": { "replicas": 2, "desiredReplicas": 2, "readyReplicas": 2 },
    });
    with(with(object(OURS, "NodePool", Some(namespace), name), fields), ready())
}

fn placement() -> Value {
    json!({ "value": { "apiVersion": OURS, "kind": "Placement", "site": "sim", "machineType": "small", "zone": "a" } })
}

/// It is in `demo`, has an instance, and belongs to nothing.
pub fn machine(name: &str) -> Value {
    let resolved = json!({
        "kind": "Admission", "role": stockman_api::Role::Worker, "site": "cloud", "zone": "a", "subnet": "default",
        "simulated": false, "machineType": { "name": "small", "cpus": 1, "memoryMiB": 1024 },
    });
    let fields = json!({ "spec": { "providerSpec": placement() }, "status": { "phase": "Running", "providerStatus": resolved } });
    with(with(object(MACHINE_API, "Machine", Some("demo"), name), fields), ready())
}

/// It is in `demo`, and selects the label `set=NAME`.
pub fn machine_set(name: &str) -> Value {
    let labels = json!({ "set": name });
    let template =
        json!({ "metadata": { "labels": labels }, "spec": { "providerSpec": placement() } });
    let spec =
        json!({ "replicas": 1, "selector": { "matchLabels": labels }, "template": template });
    with(object(MACHINE_API, "MachineSet", Some("demo"), name), json!({ "spec": spec }))
}

/// Returns a patch that makes the stored `owner` an object's owner.
pub fn owned_by(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    let reference = json!({ "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"] });
    json!({ "metadata": { "ownerReferences": [reference] } })
}

pub fn in_pool(pool: &str) -> Value {
    json!({ "metadata": { "labels": { keys::POOL_LABEL: pool } } })
}

pub fn backup_policy(name: &str) -> Value {
    with(
        object(OURS, "BackupPolicy", None, name),
        json!({ "spec": { "directory": "/nonexistent" } }),
    )
}

pub fn secret(namespace: &str, name: &str, files: &Files) -> Value {
    let encoded = |(name, text): (&String, &String)| {
        (name.clone(), json!(k8s_openapi::ByteString(text.clone().into())))
    };
    let data: Value = files.iter().map(encoded).collect();
    with(object("v1", "Secret", Some(namespace), name), json!({ "data": data }))
}

/// Returns one line of the manager's plan.
pub fn change(action: &str, machine: Option<&str>) -> Value {
    json!({
        "namespace": "demo", "action": action, "machine": machine, "machineType": "large", "zone": "a",
        "cause": "nodepool/workers", "fields": ["spec.machineType"],
    })
}
