//! Drains that pods resist, and what a pool may put on its Nodes.

use super::*;

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_drain_names_a_finalizer_and_ends_though_a_pod_tolerates_everything() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    let stubborn =
        with(&sleeper("stubborn"), "/spec/tolerations", json!([{ "operator": "Exists" }]));
    let held = with(&sleeper("held"), "/metadata/finalizers", json!(["example.com/keep"]));
    demo.send("create", &[deployment(&stubborn, 1), held]);
    demo.node_of("held");
    demo.kubectl("rollout status deployment/stubborn --timeout 100s");
    host.run("stockman scale nodepool/workers --replicas 0");
    host.why_says(
        "nodepool/workers",
        &["pod default/held", "finalizer example.com/keep", "kubectl edit -n default pod/held"],
    );
    demo.kubectl(r#"patch pod held -p '{"metadata": {"finalizers": null}}'"#);
    eventually("the drain ends", || demo.workers().is_empty());
    let made = demo.kubectl("events").matches("Created pod: stubborn").count();
    assert!((2..=4).contains(&made), "{made} pods were made");
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_pod_that_may_not_be_disrupted_holds_a_rollout_and_a_startup_taint_is_set_once() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    let plain = pool(1, json!({}));
    host.refuses(
        &[with(&plain, "/spec/labels", json!({ "kubernetes.io/hostname": "same" }))],
        &["kubernetes.io/hostname"],
    );
    let kubelets = json!([{ "key": "node.kubernetes.io/not-ready", "effect": "NoSchedule" }]);
    host.refuses(&[with(&plain, "/spec/taints", kubelets)], &["node.kubernetes.io/not-ready"]);

    let protected = |pod: Value| {
        with(&pod, "/metadata/annotations", json!({ "karpenter.sh/do-not-disrupt": "true" }))
    };
    let job = protected(running("job", "until test -e /done; do sleep 0.2; done"));
    demo.send("create", &[with(&job, "/spec/restartPolicy", json!("Never"))]);
    let old = demo.node_of("job");
    let taints = json!([{ "key": "example.com/cni-not-ready", "effect": "NoSchedule" }]);
    let changed =
        with(&pool(1, json!({ "kubelet": { "maxPods": 42 } })), "/spec/startupTaints", taints);
    assert_says(
        &host.plan(std::slice::from_ref(&changed)),
        &["1 to replace", "pod default/job", "karpenter.sh/do-not-disrupt"],
    );
    host.apply(&[changed], "");
    eventually("a new Node joins", || demo.ready_nodes() == 2);
    let new = demo.nodes().into_iter().find(|node| *node != old).unwrap();
    host.why_says(&format!("machine/{new}"), &["startup taint example.com/cni-not-ready"]);
    demo.kubectl(&format!("taint node {new} example.com/cni-not-ready-"));

    host.why_says(
        "nodepool/workers",
        &["pod default/job has the annotation karpenter.sh/do-not-disrupt"],
    );
    host.run("sleep 10");
    assert_eq!(demo.kubectl(&format!("get node {new} -o jsonpath={{.spec.taints}}")), "");
    assert_eq!(demo.select("pods", ".metadata.deletionTimestamp"), [""; 0]);
    demo.kubectl("exec job -- touch /done");
    eventually("the rollout ends", || demo.workers() == [new.clone()]);

    demo.send("create", &[protected(sleeper("endless"))]);
    demo.node_of("endless");
    host.apply(&[with(&plain, "/spec/drainTimeout", json!("20s"))], "");
    host.why_says("nodepool/workers", &["pod default/endless has the annotation"]);
    eventually("the drainTimeout ends the wait", || !demo.workers().contains(&new));
}
