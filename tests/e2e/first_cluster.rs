//! What a new user does first.

use crate::harness::*;

#[test]
fn up_gives_a_cluster_that_runs_pods() {
    let host = Host::new();
    assert_says(&host.fails("bash -c ': </dev/tcp/192.0.2.1/80'"), &["Network is unreachable"]);
    let demo = host.demo();
    demo.assert_settled_at(2);
    assert_eq!(demo.select("nodes", ".metadata.labels.tier"), ["web", "web"]);
    assert_eq!(demo.select("nodes", ".status.allocatable.cpu"), ["1", "1"]);
    assert_eq!(demo.select("nodes", ".status.allocatable.memory"), ["2Gi", "2Gi"]);

    // With one server, a client on the other node can only be answered across nodes.
    demo.kubectl(r#"apply -f <(sed 's/replicas: 2/replicas: 1/' "$REPO/examples/hello.yaml")"#);
    demo.kubectl("rollout status deployment/hello --timeout 150s");
    let server = demo.select("pods -l app=hello", ".spec.nodeName").remove(0);
    let other = demo.nodes().into_iter().find(|node| *node != server).unwrap();
    demo.pod_on(&other, "client", "sleep 1d");
    assert_says(
        &demo.fetch("client", "http://hello.default.svc.cluster.local"),
        &["hello from", &server],
    );
    demo.kubectl(r#"apply -f "$REPO/examples/default-deny.yaml""#);
    let hello = demo.select("pods -l app=hello", ".status.podIP").remove(0);
    let connect = demo.script(&format!("exec client -- nc -w 1 {hello} 80"));
    eventually("the policy closes the server", || {
        String::from_utf8_lossy(&host.attempt(&connect).stderr).contains("timed out")
    });
    demo.kubectl("delete networkpolicy default-deny");
    eventually("the server is open again", || host.succeeds(&connect));
    demo.deploy_hello();
    assert_says(&demo.fetch("client", "http://hello"), &["hello from"]);
    assert_says(&demo.kubectl("logs deployment/hello"), &["hello from"]);
    let forward = demo.script("port-forward service/hello 8080:80");
    let forwarded = host.run(&format!("{forward} >/dev/null & trap 'kill $!' EXIT; curl -s --retry 30 --retry-all-errors --retry-delay 1 127.0.0.1:8080"));
    assert_says(&forwarded, &["hello from"]);

    let status = host.json("stockman status -o json");
    let (url, ca) = (&status["manager"]["url"], &status["manager"]["caFile"]);
    host.run(&format!("curl --fail --cacert {ca} {url}/readyz"));
    assert_eq!(status["clusters"][0]["pools"][0]["readyReplicas"], 2);
    assert_says(
        &host.run(&format!("stockman logs {server} kubelet --tail 1000")),
        &["Successfully registered node"],
    );
    assert_says(
        &host.fails(&format!("stockman logs {server} kublet")),
        &[r#"did you mean "kubelet"?"#],
    );
    assert_says(&demo.admin("get nodepools"), &["DESIRED", "workers"]);

    // The built-in policy may still record the backup that follows a new control plane.
    let others = "get stockman --field-selector metadata.name!=built-in";
    let versions =
        || demo.admin(&format!("{others} -o jsonpath='{{.items[*].metadata.resourceVersion}}'"));
    let before = versions();
    assert_says(&host.run("stockman up"), &["2 of 2 nodes Ready"]);
    host.run("stockman stop");
    assert_says(&demo.fetch("client", "http://hello"), &["hello from"]);
    // The machines' way out runs from that folder too, and stays.
    let running = host.run(r#"pgrep -af "^$STOCKMAN_HOME/programs""#);
    assert!(running.lines().all(|line| line.contains("pasta")), "the store still runs: {running}");
    host.run("stockman up; sleep 11");
    assert_eq!(versions(), before, "a settled fleet caused writes");
}

#[test]
fn secrets_are_encrypted_on_disk_and_stay_out_of_logs() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 0, ""));
    let demo = host.cluster("demo");
    for create in [
        "secret generic s --from-literal k=hidden-needle",
        "configmap c --from-literal k=plain-needle",
    ] {
        demo.admin(&format!("create {create}"));
        demo.kubectl(&format!("create {create}"));
    }
    for data in ["home/store/etcd", "home/local/machines/*/root/var/lib/etcd"] {
        assert!(
            host.succeeds(&format!("grep -rq plain-needle {data}")),
            "{data} is the wrong place to look"
        );
        assert!(
            !host.succeeds(&format!("grep -rqE 'hidden-needle|PRIVATE KEY' {data}")),
            "{data} holds a secret"
        );
    }
    let token = host.run(r#"sed -n 's/.*"token": "\(.*\)".*/\1/p' home/local/machines/*/root/etc/stockman/user-data.json"#);
    assert!(token.len() > 64);
    let logs = "home/logs home/local/machines/*/root/var/log/stockman";
    let shown = host.run(&format!("grep -rah '' {logs}; stockman get all -o yaml"));
    for namespace in ["demo", "default"] {
        let audited = format!(r#""resource":"secrets","namespace":"{namespace}","name":"s""#);
        assert!(shown.contains(&audited), "no audit log has {audited}");
    }
    // The second of these is the Secret's value as a request carries it.
    for secret in ["hidden-needle", "aGlkZGVuLW5lZWRsZQ", "PRIVATE KEY", &token] {
        assert!(!shown.contains(secret), "{secret} is shown");
    }
}

#[test]
fn a_loaded_image_runs_on_present_and_later_nodes() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    // containerd's own export, so the archive is not of this product's making.
    let ctr = "/opt/stockman/bin/ctr -n k8s.io images";
    let first = demo.nodes().remove(0);
    host.on(&first, &format!("sh -c '{ctr} tag {BUSYBOX} example.test/app:1 && {ctr} export /var/app.tar example.test/app:1 && {ctr} rm example.test/app:1'"));
    host.run("mv home/local/machines/workers-*/root/var/app.tar .");

    assert_says(
        &host.fails("echo text > not.tar; stockman image load not.tar"),
        &["not.tar", "OCI archive"],
    );
    assert_says(&host.run("stockman image load app.tar"), &["example.test/app:1 loaded on 1 node"]);
    host.run("stockman scale nodepool/workers --replicas 2 --wait");
    for node in demo.nodes() {
        let placed = format!(r#"--overrides '{{"spec":{{"nodeName":"{node}"}}}}'"#);
        demo.kubectl(&format!(
            "run {node} --image example.test/app:1 --image-pull-policy Never {placed} -- sleep 1d"
        ));
        demo.kubectl(&format!("wait --for=condition=Ready pod/{node} --timeout 150s"));
    }
}
