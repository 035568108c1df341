//! One bad object, or one huge message, harms nothing else.

use serde_json::json;

use crate::harness::*;

#[test]
fn an_unreadable_object_stops_only_itself_and_long_text_is_cut_short() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    let spec = json!({ "replicas": 0, "machineType": "small", "hosts": ["010.0.0.1"] });
    let pool = json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "NodePool", "metadata": { "name": "bad" }, "spec": spec });
    host.write("pool.json", pool.to_string());
    let create = "kubectl --kubeconfig admin.conf -n demo create -f pool.json";
    assert_says(&host.fails(create), &["spec.hosts[0]"]);

    // A laxer schema stands in for the release that let it in.
    let hosts = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/hosts/items";
    let laxer = json!([{ "op": "replace", "path": hosts, "value": { "type": "string" } }]);
    demo.admin(&format!("patch crd nodepools.stockman.dev --type json -p '{laxer}'"));
    eventually("the store has taken it", || host.succeeds(create));
    eventually("it says so itself", || demo.waiting("nodepool/bad").contains("cannot be read"));
    host.why_says("cluster/demo", &["nodepool/bad", "spec.hosts[0]"]);
    assert_eq!(host.run("stockman plan -f fleet.yaml"), "No changes.");
    host.run("stockman status; stockman scale nodepool/workers --replicas 2 --wait --timeout 2m");
    assert_eq!(demo.ready_nodes(), 2);
    demo.admin(r#"patch nodepool bad --type json -p '[{"op": "remove", "path": "/spec/hosts"}]'"#);
    eventually("the mended pool is managed", || demo.waiting("nodepool/bad").is_empty());

    // Its kubelet would put the Node's status right again.
    let node = demo.nodes().remove(0);
    host.on(&node, "pkill -STOP -f ^/opt/stockman/bin/kubelet");
    let message = format!("the cause {}", "x".repeat(1_400_000));
    let ready =
        json!({ "type": "Ready", "status": "False", "reason": "Broken", "message": message });
    host.write("long.json", json!({ "status": { "conditions": [ready] } }).to_string());
    demo.kubectl(&format!("patch node {node} --subresource status --patch-file long.json"));
    eventually("the Machine gives the cause", || {
        demo.waiting(&format!("machine/{node}")).contains("the cause xxx")
    });
    let stored = demo.admin("get stockman,events -o json");
    assert!(!stored.contains(&"x".repeat(1024)), "the store holds {} bytes", stored.len());
}

#[test]
fn an_object_that_nests_too_deeply_stops_no_command_about_the_others() {
    let host = Host::new();
    host.up(&manifest("demo", "sim", "1.34", 1, ""));
    let demo = host.cluster("demo");
    let values = format!("{}1{}", r#"{"a":"#.repeat(200), "}".repeat(200));
    let addon = json!({ "name": "deep", "configMap": "deep", "values": "VALUES" });
    let spec = json!({ "site": "sim", "version": "1.34", "addons": [addon] });
    let cluster = json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "Cluster", "metadata": { "name": "deep" }, "spec": spec });
    host.write("deep.json", cluster.to_string().replace(r#""VALUES""#, &values));
    demo.admin("create namespace deep");
    host.run("kubectl --kubeconfig admin.conf -n deep create -f deep.json");

    host.why_says("cluster/deep", &["cannot be read"]);
    assert_says(&host.run("stockman status"), &["demo", "deep"]);
    assert_says(
        &host.run("stockman get clusters -o name 2>&1"),
        &["cluster/demo", "cluster/deep cannot be read"],
    );
    assert_eq!(host.json("stockman get cluster demo -o json")["metadata"]["name"], "demo");
    assert_eq!(host.run("stockman plan -f fleet.yaml"), "No changes.");
    host.run("stockman scale nodepool/workers --replicas 2 --wait --timeout 2m");
    assert_says(&host.fails("stockman doctor 1>&2"), &["cluster/deep", "it cannot be read"]);
}
