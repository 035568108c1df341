//! The autoscaler, with the real scheduler and simulated workers.

use serde_json::{Value, json};

use crate::harness::*;

fn asking(name: &str, resources: Value) -> Value {
    let mut pod = sleeper(name);
    pod["spec"]["containers"][0]["resources"] = json!({ "limits": resources });
    pod
}

#[test]
fn the_cheapest_pool_that_fits_grows_and_a_pinned_pod_keeps_its_node() {
    let host = Host::new();
    let shop = host.shop("sim", &[json!({ "name": "fpga", "cpus": 2, "memoryMiB": 4096, "resources": { "example.com/fpga": "1" } })]);
    let mut zoned = autoscaled("zoned", "large", 3);
    (zoned["spec"]["zones"], zoned["spec"]["taints"]) =
        (json!(["a", "b", "c"]), json!([{ "key": "batch", "effect": "NoSchedule" }]));
    host.apply(
        &[
            autoscaled("small", "small", 2),
            autoscaled("medium", "medium", 2),
            autoscaled("fpga", "fpga", 1),
            zoned,
        ],
        "--wait",
    );
    assert_says(&host.fails("stockman scale nodepool/small --replicas 2"), &["autoscal"]);

    // One CPU would be enough for it, but not beside the DaemonSet's pod.
    let labels = json!({ "app": "agent" });
    let template = json!({ "metadata": { "labels": labels }, "spec": asking("agent", json!({ "cpu": "50m" }))["spec"] });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    shop.send("create", &[json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": { "name": "agent" }, "spec": spec })]);
    shop.send("create", &[asking("web", json!({ "cpu": "1" }))]);
    assert!(shop.node_of("web").starts_with("medium-"));
    let mut far = asking("far", json!({ "cpu": "100m" }));
    (far["spec"]["nodeSelector"], far["spec"]["tolerations"]) = (
        json!({ "topology.kubernetes.io/zone": "c" }),
        json!([{ "key": "batch", "operator": "Exists" }]),
    );
    shop.send(
        "create",
        &[
            far,
            asking("fpga", json!({ "example.com/fpga": "1" })),
            asking("huge", json!({ "memory": "1Ti" })),
        ],
    );
    assert!(shop.node_of("far").starts_with("zoned-") && shop.node_of("fpga").starts_with("fpga-"));
    host.why_says(
        "pod/huge",
        &[
            "nodepool/small: the pod would not fit on a new node: it has too little memory",
            "does not tolerate its taint batch",
        ],
    );
    assert_eq!((shop.grown_pools(), shop.workers().len()), (words("fpga medium zoned"), 3));

    // Nothing would bring `far` back, so its node stays, though it is nearly idle.
    shop.kubectl("delete pod web fpga");
    eventually("the empty nodes have gone", || shop.workers().len() == 1);
    assert_eq!(shop.admin("get nodepool zoned -o jsonpath='{.metadata.generation} {.status.autoscaling.target} {.status.autoscaling.unneeded}'"), "1 1");
}

#[test]
fn a_machine_set_scales_by_upstreams_annotations_or_by_a_machine_autoscaler() {
    let host = Host::new();
    let shop = host.shop("sim", &[]);
    let set = |name: &str, annotations: Value| {
        let placement = json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "Placement", "site": "sim", "machineType": "medium" });
        let spec = json!({ "metadata": { "labels": { "for": name } }, "providerSpec": { "value": placement } });
        json!({
            "apiVersion": "machine.openshift.io/v1beta1", "kind": "MachineSet", "metadata": { "name": name, "annotations": annotations },
            "spec": { "replicas": 0, "selector": { "matchLabels": { "set": name } }, "template": { "metadata": { "labels": { "set": name } }, "spec": spec } },
        })
    };
    let bounds = json!({
        "machine.openshift.io/cluster-api-autoscaler-node-group-min-size": "0",
        "machine.openshift.io/cluster-api-autoscaler-node-group-max-size": "2",
        "stockman.dev/scale-down-after": "5s",
    });
    let autoscaler = json!({
        "apiVersion": "autoscaling.openshift.io/v1beta1", "kind": "MachineAutoscaler", "metadata": { "name": "named" },
        "spec": { "minReplicas": 0, "maxReplicas": 1, "scaleTargetRef": { "kind": "MachineSet", "name": "named" } },
    });
    host.apply(
        &[
            set("annotated", bounds),
            set("named", json!({ "stockman.dev/scale-down-after": "5s" })),
            autoscaler,
        ],
        "--wait",
    );
    for name in ["annotated", "named"] {
        let mut pod = sleeper(name);
        pod["spec"]["nodeSelector"] = json!({ "for": name });
        shop.send("create", &[pod]);
        assert!(shop.node_of(name).starts_with(name));
    }
    assert_eq!(
        shop.admin(
            "get machinesets -o jsonpath='{.items[*].spec.replicas} {.items[*].status.replicas}'"
        ),
        "0 0 1 1"
    );
    shop.kubectl("delete pods --all");
    eventually("both are empty", || shop.nodes().is_empty());
}
