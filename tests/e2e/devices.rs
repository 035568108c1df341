//! Devices and ResourceClasses, with the real scheduler.

use serde_json::{Value, json};

use crate::harness::*;

const DRIVER: &str = "devices.stockman.dev";

fn machine_type(name: &str, devices: Value) -> Value {
    json!({ "name": name, "cpus": 1, "memoryMiB": 2048, "devices": devices })
}

fn gpu(memory: &str) -> Value {
    json!({ "name": "gpu", "capacity": { "memory": memory } })
}

fn at_least(memory: &str) -> Value {
    let expression =
        format!("device.capacity['{DRIVER}'].memory.compareTo(quantity('{memory}')) >= 0");
    json!({ "deviceClassName": "gpu", "selectors": [{ "cel": { "expression": expression } }] })
}

#[test]
#[ignore = "slow: cargo xtask devices"]
fn a_claim_grows_only_the_pool_with_its_device_which_then_returns_to_zero() {
    let host = Host::new();
    let passed =
        json!({ "name": "card", "driver": "cards.example.com", "paths": ["/dev/loop-control"] });
    let types = [
        machine_type("gpu-16", json!([gpu("16Gi")])),
        machine_type("gpu-80", json!([gpu("80Gi"), passed])),
    ];
    let shop = host.shop("local", &types);
    let classes = [old_class("gpu", DRIVER), old_class("card", "cards.example.com")];
    host.apply(
        &[[autoscaled("little", "gpu-16", 2), autoscaled("big", "gpu-80", 2)], classes].concat(),
        "--wait",
    );

    shop.send("create", &claiming("greedy", at_least("200Gi")));
    let cause = "the pod would not fit on a new node: it has no devices of class gpu";
    host.why_says(
        "pod/greedy",
        &[&format!("nodepool/big: {cause}"), &format!("nodepool/little: {cause}")],
    );
    assert_eq!(shop.workers(), [""; 0]);

    shop.send("create", &claiming("train", at_least("40Gi")));
    assert_eq!([shop.node_of("train")], shop.workers()[..]);
    assert_eq!(shop.grown_pools(), ["big"]);
    assert_eq!(
        shop.kubectl(
            "exec train -- sh -c 'echo $STOCKMAN_DEVICE_GPU_0 /dev/simulated/* /dev/loop*'"
        ),
        "gpu-0 /dev/simulated/gpu-0 /dev/loop*"
    );

    shop.send("create", &claiming("real", json!({ "deviceClassName": "card" })));
    assert_eq!(shop.node_of("real"), shop.node_of("train"));
    assert_eq!(
        shop.kubectl("exec real -- stat -c %t:%T /dev/loop-control"),
        host.run("stat -c %t:%T /dev/loop-control")
    );

    shop.kubectl("delete pod train real");
    eventually("the pool is empty", || {
        shop.workers().is_empty() && shop.all("resourceslices").is_empty()
    });
    shop.assert_settled_at(0);
}

/// Three pools have the same devices, and only the dearest is suitable.
fn keeps_to_suitable_nodes(site: &str, devices: Value, driver: &str) {
    let host = Host::new();
    let mut dear = machine_type("dear", json!([devices]));
    dear["price"] = json!(1000);
    let shop = host.shop(site, &[machine_type("cheap", json!([devices])), dear]);
    // Real nodes come with admission policies of their own, which have to stay.
    let definitions = || shop.kubectl("get deviceclasses,validatingadmissionpolicies -o name");
    let before = definitions();
    let mut class = old_class("licensed", driver);
    class["suitableNodes"] = json!({ "nodeSelectorTerms": [{ "matchExpressions": [{ "key": "licence", "operator": "Exists" }] }] });
    let (mut running, mut inside) =
        (autoscaled("running", "cheap", 1), autoscaled("inside", "dear", 1));
    running["spec"]["autoscaling"]["min"] = json!(1);
    inside["spec"]["labels"] = json!({ "licence": "yes" });
    host.apply(&[class, running, inside, autoscaled("outside", "cheap", 1)], "--wait");
    eventually("an unsuitable Node offers its device", || shop.all("resourceslices").len() == 1);

    let request = json!({ "deviceClassName": "licensed" });
    shop.send("create", &claiming("first", request.clone()));
    assert!(shop.node_of("first").starts_with("inside-"));
    shop.send("create", &claiming("second", request));
    host.why_says(
        "pod/second",
        &[
            "nodepool/outside: the pod would not fit on a new node: it is not among the suitableNodes",
            "nodepool/inside: the pod would fit on a new node, but the node group is at its maximum",
        ],
    );
    assert_eq!(shop.grown_pools(), ["inside", "running"]);
    assert_eq!(shop.kubectl("get pod second -o jsonpath={.spec.nodeName}"), "");

    assert_ne!(definitions(), before);
    host.run("stockman delete resourceclass/licensed");
    assert_eq!(definitions(), before);
}

#[test]
#[ignore = "slow: cargo xtask devices"]
fn suitable_nodes_hold_for_the_agents_devices_on_real_nodes() {
    keeps_to_suitable_nodes("local", gpu("80Gi"), DRIVER);
}

#[test]
#[ignore = "slow: cargo xtask devices"]
fn suitable_nodes_hold_for_a_vendors_devices_on_simulated_nodes() {
    let devices = json!({ "name": "gpu", "driver": "gpu.example.com", "vendor": true });
    keeps_to_suitable_nodes("sim", devices, "gpu.resource.example.com");
}

#[test]
#[ignore = "slow: cargo xtask devices"]
fn a_class_takes_its_parameters_and_says_what_is_wrong_with_it() {
    let host = Host::new();
    let shop = host.shop(
        "sim",
        &[
            machine_type("gpu-16", json!([gpu("16Gi")])),
            machine_type("gpu-80", json!([gpu("80Gi")])),
        ],
    );
    let source = json!({ "apiGroup": "example.com", "kind": "Tuning", "name": "roomy" });
    let mut class = old_class("roomy", DRIVER);
    (class["parametersRef"], class["structuredParameters"]) = (source.clone(), json!(false));
    host.apply(&[class, old_class("odd", "device.stockman.dev")], "");
    host.why_says("resourceclass/roomy", &[r#"there is no Tuning "roomy""#]);
    host.why_says(
        "resourceclass/odd",
        &["no machine type of the Site has devices of device.stockman.dev", "did you mean"],
    );

    let parameters = |selector: &str| {
        json!({
            "apiVersion": "resource.k8s.io/v1alpha2", "kind": "ResourceClassParameters", "metadata": { "name": "made", "namespace": "default" },
            "generatedFrom": source,
            "vendorParameters": [{ "driverName": DRIVER, "parameters": { "mode": "fast" } }],
            "filters": [{ "driverName": DRIVER, "namedResources": { "selector": selector } }],
        })
    };
    let costly = format!("{}true{}", "[1,2,3,4,5,6,7,8,9].all(x, ".repeat(7), ")".repeat(7));
    for (selector, cause) in [("attributes.int[", "not CEL"), (&costly, "too costly")] {
        host.write("bad.json", parameters(selector).to_string());
        assert_says(
            &host.fails("stockman apply -f bad.json"),
            &["bad.json", "filters[0].namedResources.selector", cause],
        );
    }
    let good = parameters("attributes.quantity['memory'].isGreaterThan(quantity('40Gi'))");
    host.write("good.json", good.to_string());
    assert_eq!(host.attempt("stockman plan -f good.json").status.code(), Some(3));
    host.apply(
        &[good, autoscaled("little", "gpu-16", 1), autoscaled("roomy", "gpu-80", 1)],
        "--wait",
    );
    host.run("stockman plan -f good.json");
    shop.send("create", &claiming("user", json!({ "deviceClassName": "roomy" })));
    assert!(shop.node_of("user").starts_with("roomy-"));
    assert_eq!(
        shop.all("resourceclaims")[0]["status"]["allocation"]["devices"]["config"][0]["opaque"]["parameters"]
            ["mode"],
        "fast"
    );
    assert_says(
        &host.run("stockman get resourceclass/roomy -o yaml"),
        &["AllocatedByScheduler", "are kept"],
    );
    host.run("stockman down --yes");
}
