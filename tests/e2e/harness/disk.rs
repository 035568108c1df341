//! A volume that lives on one machine's disk.

use serde_json::{Value, json};

use super::{Cluster, eventually, sleeper};

fn object(kind: &str, spec: Value) -> Value {
    let version = if kind == "Deployment" { "apps/v1" } else { "v1" };
    json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "disk" }, "spec": spec })
}

impl Cluster<'_> {
    /// Writes the text once, through a Deployment that has the volume.
    #[track_caller]
    pub fn keep_on_the_disk_of(&self, node: &str, text: &str) {
        let on_it = json!([{ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": [node] }] }]);
        let (size, modes, labels) =
            (json!({ "storage": "1Gi" }), json!(["ReadWriteOnce"]), json!({ "app": "disk" }));
        let mut pod = sleeper("disk")["spec"].take();
        pod["volumes"] =
            json!([{ "name": "disk", "persistentVolumeClaim": { "claimName": "disk" } }]);
        pod["containers"][0]["volumeMounts"] = json!([{ "name": "disk", "mountPath": "/disk" }]);
        self.send("create", &[
            object("PersistentVolume", json!({ "capacity": size, "accessModes": modes, "local": { "path": "/var/lib" }, "nodeAffinity": { "required": { "nodeSelectorTerms": on_it } } })),
            object("PersistentVolumeClaim", json!({ "storageClassName": "", "accessModes": modes, "resources": { "requests": size } })),
            object("Deployment", json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } })),
        ]);
        self.kubectl("rollout status deployment/disk --timeout 150s");
        self.kubectl(&format!("exec deployment/disk -- sh -c 'echo {text} > /disk/kept'"));
    }

    #[track_caller]
    pub fn kept_on_a_disk(&self) -> String {
        eventually("its pod runs", || {
            self.host.succeeds(&self.script("exec deployment/disk -- true"))
        });
        self.kubectl("exec deployment/disk -- cat /disk/kept")
    }
}
