//! The few fields of a Pod that are parsed. The rest, its environment included, is skipped.

use k8s_openapi::api::core::v1::{self as core, ContainerPort, PodIP};
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;

use super::{
    spec::Protocol,
    view::{NamedPort, Pod},
};

/// On the API server's copy of a static pod. It holds the id under which the kubelet runs that pod.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
pub struct PodObject {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    host_network: bool,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    ports: Vec<ContainerPort>,
    restart_policy: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIP>,
}

impl PodObject {
    /// Returns `None` for a pod that has no node yet, or that uses its node's network.
    pub fn into_pod(self) -> Option<Pod> {
        let Self { metadata, spec, status } = self;
        if spec.host_network {
            return None;
        }
        let is_sidecar =
            |container: &Container| container.restart_policy.as_deref() == Some("Always");
        let sidecars = spec.init_containers.into_iter().filter(is_sidecar);
        let ports =
            spec.containers.into_iter().chain(sidecars).flat_map(|container| container.ports);
        let mirrored = metadata.annotations.and_then(|mut all| all.remove(MIRROR_ANNOTATION));
        Some(Pod {
            uid: mirrored.or(metadata.uid)?,
            node: spec.node_name?,
            labels: metadata.labels.unwrap_or_default(),
            addresses: status.pod_ips.iter().filter_map(|entry| entry.ip.parse().ok()).collect(),
            named_ports: ports.filter_map(named_port).collect(),
        })
    }
}

fn named_port(port: ContainerPort) -> Option<NamedPort> {
    Some(NamedPort {
        name: port.name?,
        protocol: Protocol::parse(port.protocol.as_deref()).ok()?,
        number: port.container_port.try_into().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(metadata: Value, spec: Value) -> Option<Pod> {
        let object = json!({ "metadata": metadata, "spec": spec });
        serde_json::from_value::<PodObject>(object).unwrap().into_pod()
    }

    #[test]
    fn a_sidecars_ports_have_names_and_an_init_containers_do_not() {
        let ports = |name| json!([{ "name": name, "containerPort": 80 }, { "containerPort": 81 }]);
        let spec = json!({
            "nodeName": "a",
            "containers": [{ "ports": ports("main") }],
            "initContainers": [{ "ports": ports("init") }, { "ports": ports("side"), "restartPolicy": "Always" }],
        });
        let pod = pod(json!({ "uid": "1" }), spec).unwrap();
        let names: Vec<&str> = pod.named_ports.iter().map(|port| port.name.as_str()).collect();
        assert_eq!(names, ["main", "side"]);
    }

    #[test]
    fn a_static_pod_has_the_kubelets_id_and_a_pod_off_the_network_is_left_out() {
        let metadata = json!({ "uid": "1", "annotations": { MIRROR_ANNOTATION: "2" } });
        assert_eq!(pod(metadata.clone(), json!({ "nodeName": "a" })).unwrap().uid, "2");
        assert_eq!(pod(metadata.clone(), json!({ "nodeName": "a", "hostNetwork": true })), None);
        assert_eq!(pod(metadata, json!({})), None);
    }
}
