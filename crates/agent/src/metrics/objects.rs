//! What kubelets report, and the same as NodeMetrics and PodMetrics.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const API_VERSION: &str = "metrics.k8s.io/v1beta1";
/// About the time over which a kubelet has averaged the use of CPU.
const WINDOW: &str = "15s";

/// A Node or a Pod, cut down to what is needed here.
#[derive(Deserialize)]
pub struct Subject {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    #[serde(skip_serializing)]
    uid: String,
    labels: BTreeMap<String, String>,
    creation_timestamp: Option<Timestamp>,
    #[serde(skip_serializing)]
    annotations: MirrorAnnotation,
}

/// A kubelet knows a static pod by this, and not by its uid in the API.
#[derive(Default, Deserialize)]
struct MirrorAnnotation {
    #[serde(rename = "kubernetes.io/config.mirror")]
    uid: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
}

/// A kubelet's answer at `/stats/summary`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Summary {
    node: Usage,
    pods: Option<Vec<PodUsage>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodUsage {
    pod_ref: PodReference,
    containers: Option<Vec<Usage>>,
}

#[derive(Deserialize)]
struct PodReference {
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    name: String,
    cpu: Option<Cpu>,
    memory: Option<Memory>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cpu {
    time: Option<Timestamp>,
    usage_nano_cores: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Memory {
    working_set_bytes: Option<u64>,
}

impl Usage {
    /// Returns `None` until the kubelet has two samples.
    fn measured(&self) -> Option<(Timestamp, Value)> {
        let cpu = self.cpu.as_ref()?;
        let kibibytes = self.memory.as_ref()?.working_set_bytes? / 1024;
        let usage = json!({ "cpu": format!("{}n", cpu.usage_nano_cores?), "memory": format!("{kibibytes}Ki") });
        Some((cpu.time?, usage))
    }
}

impl Summary {
    pub fn of_node(&self, node: &Subject) -> Option<Value> {
        let (time, usage) = self.node.measured()?;
        Some(json!({
            "apiVersion": API_VERSION,
            "kind": "NodeMetrics",
            "metadata": node.metadata,
            "timestamp": time,
            "window": WINDOW,
            "usage": usage,
        }))
    }

    /// A pod is left out until all of its containers are measured. An autoscaler is careful with a
    /// pod that is missing, and would take a part of one for the whole.
    pub fn of_pod(&self, pod: &Subject) -> Option<Value> {
        let metadata = &pod.metadata;
        let uid = metadata.annotations.uid.as_ref().unwrap_or(&metadata.uid);
        let found = self.pods.as_ref()?.iter().find(|found| found.pod_ref.uid == *uid)?;
        let (mut containers, mut times) = (Vec::new(), Vec::new());
        for container in found.containers.as_ref()? {
            let (time, usage) = container.measured()?;
            containers.push(json!({ "name": container.name, "usage": usage }));
            times.push(time);
        }
        Some(json!({
            "apiVersion": API_VERSION,
            "kind": "PodMetrics",
            "metadata": metadata,
            "timestamp": times.iter().min()?,
            "window": WINDOW,
            "containers": containers,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_reported_under_its_own_uid_once_each_container_is_measured() {
        let time = "2027-01-02T03:04:05Z";
        let measured = json!({ "name": "web", "cpu": { "time": time, "usageNanoCores": 5 }, "memory": { "workingSetBytes": 2048 } });
        let starting =
            json!({ "name": "side", "cpu": { "time": time }, "memory": { "workingSetBytes": 1 } });
        let pod = |uid, containers| json!({ "podRef": { "uid": uid }, "containers": containers });
        let pods = [
            pod("a", json!([measured])),
            pod("b", json!([measured, starting])),
            pod("c", json!(null)),
        ];
        let summary: Summary = serde_json::from_value(json!({ "pods": pods })).unwrap();
        let containers = |metadata: Value| {
            let subject = serde_json::from_value(json!({ "metadata": metadata })).unwrap();
            summary.of_pod(&subject).map(|metrics| metrics["containers"].clone())
        };
        let wanted = json!([{ "name": "web", "usage": { "cpu": "5n", "memory": "2Ki" } }]);
        assert_eq!(containers(json!({ "uid": "a" })), Some(wanted.clone()));
        let mirror = json!({ "uid": "z", "annotations": { "kubernetes.io/config.mirror": "a" } });
        assert_eq!(containers(mirror), Some(wanted));
        for uid in ["b", "c", "gone"] {
            assert_eq!(containers(json!({ "uid": uid })), None, "{uid}");
        }
    }
}
