//! What a simulated kubelet says of its Node.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::Node,
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
};
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{
    ASSUMED_DISK_GB, Instance, MOST_PODS, Power, ResolvedSpec, StringMap, Taint, Version, keys,
};

pub struct NodeFacts {
    pub instance: Instance,
    version: Option<Version>,
    capacity: StringMap,
}

impl NodeFacts {
    pub fn new(instance: Instance, resolved_spec: &ResolvedSpec) -> Self {
        let size = &resolved_spec.machine_type;
        let disk = resolved_spec.root_volume.as_ref().map_or(ASSUMED_DISK_GB, |disk| disk.size_gb);
        let mut capacity = StringMap::from([
            ("cpu".to_owned(), size.cpus.to_string()),
            ("memory".to_owned(), format!("{}Mi", size.memory_mib)),
            ("pods".to_owned(), MOST_PODS.to_string()),
            ("ephemeral-storage".to_owned(), format!("{disk}G")),
        ]);
        capacity.extend(size.resources.clone());
        Self { instance, version: resolved_spec.version, capacity }
    }

    pub fn name(&self) -> &str {
        &self.instance.owner.machine.name
    }

    pub fn new_node(&self, taints: &[Taint]) -> serde_json::Result<Node> {
        let labels = json!({
            "kubernetes.io/hostname": self.name(),
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            // Kubernetes would add these with a write of its own.
            "beta.kubernetes.io/os": "linux",
            "beta.kubernetes.io/arch": "amd64",
            keys::SIMULATED_LABEL: "true",
        });
        serde_json::from_value(json!({
            "metadata": { "name": self.name(), "labels": labels },
            "spec": { "providerID": self.instance.provider_id, "taints": taints },
            "status": self.status(),
        }))
    }

    pub fn status(&self) -> Value {
        let now = Time(Timestamp::now());
        let kubelet_version = self.version.map(|version| format!("v{version}"));
        json!({
            "capacity": self.capacity,
            "allocatable": self.capacity,
            "addresses": [{ "type": "InternalIP", "address": self.instance.address }],
            "nodeInfo": { "kubeletVersion": kubelet_version, "osImage": "simulated" },
            "conditions": [{
                "type": "Ready", "status": "True", "reason": "Simulated",
                "message": "this node is simulated",
                "lastHeartbeatTime": now, "lastTransitionTime": now,
            }],
        })
    }

    /// Returns true if the Node is Ready by a report of this boot.
    pub fn has_reported(&self, node: &Node) -> bool {
        let Power::Running { since: booted } = self.instance.power else { return false };
        let conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions
            .filter(|condition| condition.type_ == "Ready" && condition.status == "True")
            .filter_map(|condition| condition.last_heartbeat_time.as_ref())
            .any(|heartbeat| heartbeat.0.as_second() >= booted.as_second())
    }
}

pub fn lease(node: &Node, seconds: u64) -> Value {
    let name = node.name_any();
    let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid() });
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "name": name, "ownerReferences": [owner] },
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": seconds,
            "renewTime": MicroTime(Timestamp::now()),
        },
    })
}
