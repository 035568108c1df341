//! Autoscaled pools, and pods that claim devices.

use serde_json::{Value, json};

use super::{BUSYBOX, Cluster, Host, eventually};

/// From zero, in one zone.
pub fn autoscaled(name: &str, machine_type: &str, max: u32) -> Value {
    let spec = json!({ "machineType": machine_type, "zones": ["a"], "autoscaling": { "max": max, "scaleDownAfter": "5s" } });
    json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "NodePool", "metadata": { "name": name }, "spec": spec })
}

pub fn old_class(name: &str, driver: &str) -> Value {
    json!({ "apiVersion": "resource.k8s.io/v1alpha2", "kind": "ResourceClass", "metadata": { "name": name }, "driverName": driver, "structuredParameters": true })
}

pub fn sleeper(name: &str) -> Value {
    let container =
        json!({ "name": "main", "image": BUSYBOX, "command": ["sleep", "1000"], "resources": {} });
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": { "terminationGracePeriodSeconds": 0, "containers": [container] } })
}

/// A claim with that one request, and a pod that uses it.
pub fn claiming(name: &str, request: Value) -> [Value; 2] {
    let mut pod = sleeper(name);
    pod["spec"]["resourceClaims"] = json!([{ "name": "device", "resourceClaimName": name }]);
    pod["spec"]["containers"][0]["resources"]["claims"] = json!([{ "name": "device" }]);
    let spec = json!({ "devices": { "requests": [{ "name": "device", "exactly": request }] } });
    [
        json!({ "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": { "name": name }, "spec": spec }),
        pod,
    ]
}

impl Host {
    /// A cluster named `shop` with no pool, on a Site that has these machine types too.
    pub fn shop(&self, site: &str, machine_types: &[Value]) -> Cluster<'_> {
        self.run("stockman up --empty");
        let mut own = self.json(&format!("stockman get site/{site} -o json"));
        own["spec"]["machineTypes"].as_array_mut().unwrap().extend_from_slice(machine_types);
        let spec = json!({ "site": site, "version": "1.34" });
        self.apply(&[own, json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "Cluster", "metadata": { "name": "shop" }, "spec": spec })], "--wait");
        self.cluster("shop")
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value], flags: &str) {
        self.write("objects.json", json!(objects).to_string());
        self.run(&format!("stockman apply -f objects.json --timeout 3m {flags}"));
    }

    #[track_caller]
    pub fn why_says(&self, object: &str, parts: &[&str]) {
        let mut last = String::new();
        eventually(&format!("why {object} says {parts:?}"), || {
            let said =
                String::from_utf8(self.attempt(&format!("stockman why {object} 2>&1")).stdout)
                    .unwrap();
            if std::mem::replace(&mut last, said) != last {
                println!("{last}");
            }
            parts.iter().all(|part| last.contains(part))
        });
    }
}

impl Cluster<'_> {
    /// Those that have ordered a machine.
    pub fn grown_pools(&self) -> Vec<String> {
        let mut all = super::words(&self.admin("get machinesets -o jsonpath='{.items[?(@.spec.replicas>0)].metadata.ownerReferences[0].name}'"));
        all.sort();
        all
    }

    /// Waits for it to run, and gives its Node.
    #[track_caller]
    pub fn node_of(&self, pod: &str) -> String {
        self.kubectl(&format!("wait --for=condition=Ready pod/{pod} --timeout 150s"));
        self.kubectl(&format!("get pod/{pod} -o jsonpath={{.spec.nodeName}}"))
    }
}
