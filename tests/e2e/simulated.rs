//! Simulated workers on a real control plane.

use crate::harness::*;

#[test]
fn simulated_workers_register_run_pods_and_drain() {
    let host = Host::new();
    host.run(r#"stockman up --timeout 3m -f "$REPO/examples/simulated.yaml""#);
    let cluster = host.cluster("simulated");
    cluster.assert_settled_at(100);
    let zones = cluster.select("nodes", r".metadata.labels.topology\.kubernetes\.io/zone");
    assert_eq!(
        ["a", "b", "c"].map(|zone| zones.iter().filter(|found| *found == zone).count()),
        [34, 33, 33]
    );
    let agent_keys = || cluster.admin("get machines -o jsonpath='{..agentKey}'");
    let keys = agent_keys();
    let distinct: std::collections::BTreeSet<_> = keys.split_whitespace().collect();
    assert_eq!(distinct.len(), 101, "each worker and the control plane enrols with its own key");
    let node = cluster.nodes().remove(0);
    assert_says(&host.fails(&format!("stockman logs {node} kubelet")), &["runs nothing"]);

    // The agents and kubelets end with their manager, and return with the next.
    host.kill_manager();
    host.run("stockman up --timeout 3m");
    eventually("every lease is renewed", || {
        cluster.select("leases -n kube-node-lease", ".spec.holderIdentity").len() == 100
    });
    eventually("the agent answers again", || {
        host.fails(&format!("stockman logs {node} kubelet")).contains("runs nothing")
    });
    assert_eq!(agent_keys(), keys);
    cluster.deploy_hello();
    host.run("stockman scale nodepool workers --replicas 3 --wait --timeout 3m");
    cluster.assert_settled_at(3);
    cluster.kubectl("rollout status deployment/hello --timeout 150s");

    // A MachineSet needs no pool, and the store's garbage collector deletes its Machines.
    let set = serde_json::json!({
        "apiVersion": "machine.openshift.io/v1beta1", "kind": "MachineSet", "metadata": { "name": "bare" },
        "spec": { "replicas": 2, "selector": { "matchLabels": { "set": "bare" } }, "template": {
            "metadata": { "labels": { "set": "bare" } },
            "spec": { "providerSpec": { "value": {
                "apiVersion": "stockman.dev/v1alpha1", "kind": "Placement", "site": "sim", "machineType": "medium",
            }}},
        }},
    });
    host.write("set.json", set.to_string());
    host.run("stockman apply -f set.json --wait --timeout 3m");
    assert_eq!(cluster.ready_nodes(), 5);
    host.run("stockman delete -f set.json");
    eventually("the set's Machines have gone", || {
        cluster.admin("get machines -l set=bare -o name").is_empty()
    });
    cluster.assert_settled_at(3);
}

/// The manager creates objects this way, and relies on a taken name being refused.
#[test]
fn an_apply_at_an_impossible_version_only_ever_creates() {
    let host = Host::new();
    host.run("stockman up --empty; stockman kubeconfig --admin > admin.conf");
    let apply = |replicas: u32| {
        let set = serde_json::json!({
            "apiVersion": "machine.openshift.io/v1beta1", "kind": "MachineSet",
            "metadata": { "name": "once", "resourceVersion": "1" }, "spec": { "replicas": replicas },
        });
        format!("kubectl --kubeconfig admin.conf apply --server-side -f - <<< '{set}'")
    };
    host.run(&apply(1));
    assert_says(&host.fails(&apply(2)), &["has been modified"]);
}
