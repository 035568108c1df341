//! `kubectl top`, and a HorizontalPodAutoscaler on a pool that autoscales.

use super::*;

/// Each pod is busy for as long as its ConfigMap says so.
fn burner() -> [Value; 3] {
    let mut pod = running(
        "burner",
        "while :; do if grep -q on /load/state; then i=0; while [ $((i+=1)) -lt 3000 ]; do :; done; usleep 50000; else sleep 5; fi; done",
    );
    pod["spec"]["containers"][0]["resources"] = json!({ "requests": { "cpu": "400m" } });
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([{ "name": "load", "mountPath": "/load" }]);
    pod["spec"]["volumes"] = json!([{ "name": "load", "configMap": { "name": "load" } }]);
    let target = json!({ "type": "AverageValue", "averageValue": "20m" });
    let spec = json!({
        "scaleTargetRef": { "apiVersion": "apps/v1", "kind": "Deployment", "name": "burner" },
        "maxReplicas": 3,
        "metrics": [{ "type": "Resource", "resource": { "name": "cpu", "target": target } }],
        "behavior": { "scaleDown": { "stabilizationWindowSeconds": 0 } },
    });
    [
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "load" }, "data": { "state": "on" } }),
        deployment(&pod, 1),
        json!({ "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": { "name": "burner" }, "spec": spec }),
    ]
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn load_adds_pods_with_no_manager_and_the_pool_grows_and_shrinks_with_them() {
    let host = Host::new();
    let scaled = with(&autoscaled("workers", "small", 3), "/spec/autoscaling/min", json!(1));
    let demo = host.demo_of(&[cluster(json!({})), scaled]);
    let node = demo.workers().remove(0);
    eventually("kubectl top answers", || host.succeeds(&demo.script(&format!("top node {node}"))));
    host.run("stockman kubeconfig demo --user ann --role view > ann.conf; stockman stop");

    demo.send("create", &burner());
    let pods = || demo.select("pods -l app=burner", ".status.phase");
    eventually("pods are added, and the last does not fit", || {
        let mut phases = pods();
        phases.sort();
        phases == ["Pending", "Running", "Running"]
    });
    let top = |what: &str| {
        words(&host.run(&format!("kubectl --kubeconfig ann.conf top {what} --no-headers")))
    };
    let figure = |text: &str, unit| text.strip_suffix(unit).unwrap().parse::<u32>().unwrap();
    let (of_pod, of_node) = (top("pods -l app=burner --sort-by cpu"), top("nodes"));
    println!("{of_pod:?} {of_node:?}");
    assert!((20..1000).contains(&figure(&of_pod[1], "m")), "{of_pod:?}");
    // A machine's own use, and not its host's.
    assert!(of_node[0] == node && (20..1000).contains(&figure(&of_node[3], "Mi")), "{of_node:?}");
    let stranger = demo.script("--as nobody get --raw /apis/metrics.k8s.io/v1beta1/pods");
    assert_says(&host.fails(&stranger), &["Forbidden"]);
    // An aggregated API that misbehaves would hold this up for ever.
    demo.kubectl("create namespace brief");
    demo.kubectl("delete namespace brief --timeout 60s");

    host.run("stockman up --timeout 3m");
    eventually("the pool grows for it", || pods() == ["Running"; 3]);
    assert_eq!(demo.workers().len(), 2);
    demo.kubectl(r#"patch configmap load -p '{"data": {"state": "off"}}'"#);
    // A kubelet refreshes a pod's ConfigMap as soon as the pod changes.
    demo.kubectl("annotate pods -l app=burner state=off");
    in_the_end("both shrink", || pods().len() == 1 && demo.workers().len() == 1);
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn the_metrics_api_makes_way_for_a_users_own_and_returns_when_that_goes() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({}))]);
    let leads_to = || {
        host.run(&demo.script("get apiservice v1beta1.metrics.k8s.io --ignore-not-found -o jsonpath={.spec.service.name}"))
    };
    let own = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": { "name": "v1beta1.metrics.k8s.io" },
        "spec": { "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "insecureSkipTLSVerify": true, "service": { "namespace": "kube-system", "name": "metrics-server" } },
    });
    host.run("mkdir -p own/templates; echo '{apiVersion: v2, name: own, version: 1.0.0}' > own/Chart.yaml");
    host.write("own/templates/api.yaml", own.to_string());
    assert_eq!(leads_to(), "stockman-metrics");
    host.run("helm --kubeconfig demo.conf -n kube-system install metrics-server ./own; stockman stop; stockman up");
    assert_eq!(leads_to(), "metrics-server");

    host.run("helm --kubeconfig demo.conf -n kube-system uninstall metrics-server");
    eventually("the built-in one is back", || leads_to() == "stockman-metrics");
    demo.kubectl("wait --for=condition=Available apiservice/v1beta1.metrics.k8s.io");
    let addon =
        json!({ "name": "metrics", "namespace": "monitoring", "manifests": own.to_string() });
    host.apply(&[cluster(json!({ "addons": [addon] }))], "");
    eventually("the add-on has taken it over", || leads_to() == "metrics-server");
}
