//! Real applications on real nodes. `cargo xtask apps` runs these.

mod addons;
mod boundaries;
mod detach;
mod dual_stack;
mod hardening;
mod networks;
mod policies;
mod settings;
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
