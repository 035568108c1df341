//! Changing a pool.

use crate::harness::*;

#[test]
fn a_pool_resizes_by_either_command_and_drains_first() {
    let host = Host::new();
    let demo = host.demo();
    demo.deploy_hello();
    for size in [4, 1, 0, 2] {
        host.run(&format!("stockman scale nodepool/workers --replicas {size} --wait --timeout 3m"));
        demo.assert_settled_at(size);
    }
    for size in [4, 1, 0, 2] {
        if size == 0 {
            a_budget_holds_the_last_node(&demo);
        }
        demo.admin(&format!("scale nodepool/workers --replicas {size}"));
        demo.admin(&format!(
            "wait nodepool/workers --for=jsonpath='{{.status.replicas}}'={size} --timeout 150s"
        ));
        demo.admin("wait nodepool/workers --for=condition=Ready --timeout 150s");
        demo.assert_settled_at(size);
    }
    demo.kubectl("rollout status deployment/hello --timeout 150s");
    assert_says(&demo.fetch("deployment/hello", "http://hello"), &["hello from"]);
}

/// Only an eviction can be stopped by a budget, so this shows that the drain comes first.
fn a_budget_holds_the_last_node(demo: &Cluster<'_>) {
    demo.kubectl("rollout status deployment/hello --timeout 150s");
    demo.kubectl("create poddisruptionbudget keep --selector app=hello --min-available 2");
    let pods =
        demo.select("pods -l app=hello --field-selector status.phase=Running", ".metadata.name");
    demo.admin("scale nodepool/workers --replicas 0");
    eventually("the pool names the budget", || {
        demo.waiting("nodepool/workers").contains("budget keep")
    });
    assert_eq!(demo.select("nodes", ".spec.unschedulable"), ["true"]);
    assert_says(&demo.fetch(&pods[0], "http://hello"), &["hello from"]);
    demo.kubectl("delete poddisruptionbudget keep");
}

#[test]
fn labels_change_in_place_and_the_control_plane_outlives_its_set() {
    let host = Host::new();
    let demo = host.demo();
    let nodes = demo.nodes();
    demo.kubectl("label nodes --all mine=yes");
    let changed = "labels: {team: shop}\n  taints: [{key: k, value: v, effect: NoSchedule}]";
    host.write(
        "pool.yaml",
        std::fs::read_to_string(repository().join("examples/demo.yaml"))
            .unwrap()
            .replace("labels: {tier: web}", changed),
    );
    assert_says(
        &host.run("stockman apply -f pool.yaml --wait"),
        &["nodepool/workers configured", "cluster/demo unchanged"],
    );
    eventually("the labels change", || {
        demo.select("nodes", ".metadata.labels.team") == ["shop", "shop"]
    });
    assert!(demo.select("nodes", ".metadata.labels.tier").is_empty());
    assert_eq!(demo.select("nodes", ".metadata.labels.mine"), ["yes", "yes"]);
    assert_eq!(demo.select("nodes", ".spec.taints[*].key"), ["k", "k"]);
    assert_eq!(demo.nodes(), nodes);

    let master = demo.admin("get machines -l machine.openshift.io/cluster-api-machine-role=master -o jsonpath='{.items[0].metadata.name}'");
    demo.admin("delete controlplanemachineset cluster");
    eventually("the set is back", || host.succeeds("stockman get controlplanemachineset/cluster"));
    assert_eq!(
        demo.admin(&format!("get machine {master} -o jsonpath='{{.metadata.deletionTimestamp}}'")),
        ""
    );

    host.run("stockman delete nodepool/workers");
    demo.assert_settled_at(0);
    demo.admin("delete namespace demo --timeout 150s");
    assert_eq!(host.run("ls home/local/machines"), "");
}
