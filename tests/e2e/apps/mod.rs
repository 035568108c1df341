//! Real applications on real nodes. `cargo xtask apps` runs these.

mod addons;
mod boundaries;
mod causes;
mod detach;
mod drains;
mod dual_stack;
mod hardening;
mod metrics;
mod networks;
mod new_nodes;
mod outbound;
mod policies;
mod services;
mod settings;
mod shell;
mod stateful;

use serde_json::{Value, json};

use crate::harness::*;

/// The Cluster `demo` on `local`, with these fields too.
fn cluster(mut spec: Value) -> Value {
    (spec["site"], spec["version"]) = (json!("local"), json!("1.34"));
    json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "Cluster", "metadata": { "name": "demo" }, "spec": spec })
}

fn pool(replicas: u32, node: Value) -> Value {
    let spec =
        json!({ "replicas": replicas, "machineType": "small", "zones": ["a"], "node": node });
    json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "NodePool", "metadata": { "name": "workers" }, "spec": spec })
}

/// Of the pod, under the pod's own name.
fn deployment(pod: &Value, replicas: u32) -> Value {
    let labels = json!({ "app": pod["metadata"]["name"] });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod["spec"] });
    let spec = json!({ "replicas": replicas, "selector": { "matchLabels": labels }, "template": template });
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": pod["metadata"], "spec": spec })
}

fn running(name: &str, script: &str) -> Value {
    let mut pod = sleeper(name);
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    pod
}

/// A policy under which the cluster refuses each write of that resource for which `when` holds.
fn refusing(resource: &str, when: &str, message: &str) -> [Value; 2] {
    let rule = json!({ "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource] });
    let validation = json!({ "expression": format!("!({when})"), "message": message });
    let object = |kind: &str, spec: Value| json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": resource }, "spec": spec });
    [
        object(
            "ValidatingAdmissionPolicy",
            json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [validation] }),
        ),
        object(
            "ValidatingAdmissionPolicyBinding",
            json!({ "policyName": resource, "validationActions": ["Deny"] }),
        ),
    ]
}

fn secret(name: &str, data: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "stringData": data })
}

impl Host {
    #[track_caller]
    fn demo_of(&self, objects: &[Value]) -> Cluster<'_> {
        self.up(&json!(objects).to_string());
        self.cluster("demo")
    }

    /// What `plan` prints for objects that change something.
    #[track_caller]
    fn plan(&self, objects: &[Value]) -> String {
        self.write("planned.json", json!(objects).to_string());
        self.run("stockman plan -f planned.json || test $? = 3")
    }

    #[track_caller]
    fn refuses(&self, objects: &[Value], parts: &[&str]) -> String {
        let before = self.run("stockman get all -o json | grep '\"generation\"'");
        self.write("refused.json", json!(objects).to_string());
        let said = self.fails("stockman apply -f refused.json");
        assert_says(&said, &[&["refused.json"], parts].concat());
        assert_eq!(self.run("stockman get all -o json | grep '\"generation\"'"), before);
        said
    }
}
