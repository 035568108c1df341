//! A cluster and a store that come back from a real S3 server.

use super::up_with_three;
use crate::harness::*;

const CURL: &str = "curl -sf -m 3 --aws-sigv4 aws:amz:us-east-1:s3 -u test:only-for-this-test";
const BUCKET: &str = "http://127.0.0.1:8333/backups";

/// The parts of SeaweedFS reach each other through sockets with fixed names in /tmp. It gets a /tmp
/// of its own, or the servers of two tests would mix up their data. The repository may lie in the
/// real one, so the program is copied first.
fn start_s3(host: &Host) {
    host.run(&format!(
        r#"echo '{{"identities": [{{"name": "test", "actions": ["Admin", "Read", "List", "Write"],
            "credentials": [{{"accessKey": "test", "secretKey": "only-for-this-test"}}]}}]}}' > s3.json
        mkdir s3; cp "$REPO/target/s3-server/bin/weed" .
        setsid unshare --mount sh -c 'mount -t tmpfs tmpfs /tmp &&
            exec ./weed server -dir s3 -ip 127.0.0.1 -master.volumeSizeLimitMB 64 \
                -master.telemetry=false -s3 -s3.config s3.json' >s3.log 2>&1 &
        while ((SECONDS < 120)); do
            {CURL} -X PUT {BUCKET} || true
            {CURL} -X PUT -H x-amz-content-sha256:UNSIGNED-PAYLOAD -d works {BUCKET}/probe && exit
            sleep 1
        done
        exit 1"#
    ));
}

const POLICY: &str = "apiVersion: v1
kind: Secret
metadata: {name: s3, namespace: stockman-system}
stringData: {accessKeyId: test, secretAccessKey: only-for-this-test}
---
apiVersion: stockman.dev/v1alpha1
kind: BackupPolicy
metadata: {name: away}
spec: {s3: {endpoint: 'http://127.0.0.1:8333', bucket: backups, prefix: my fleet, secret: s3}, every: 10s, keep: 2}
";

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_cluster_and_then_its_store_are_restored_from_s3() {
    let host = Host::new();
    start_s3(&host);
    let demo = up_with_three(&host, 1);
    let writer = demo.start_writing();
    host.write("policy.yaml", POLICY.replace("only-for", "wrong-for"));
    host.run("stockman apply -f policy.yaml");
    eventually("the policy says what is wrong", || {
        demo.waiting("backuppolicy/away").contains("403")
    });
    let listed = host.attempt("stockman backup list");
    assert_says(&String::from_utf8_lossy(&listed.stdout), &["built-in  demo."]);
    assert_says(&String::from_utf8_lossy(&listed.stderr), &["backuppolicy/away", "403"]);
    host.write("policy.yaml", POLICY);
    host.run("stockman apply -f policy.yaml --wait --timeout 2m; stockman backup key > key.txt");
    let first = host.run("stockman backup list | grep '^away  demo' | head -1");
    eventually("later backups have pushed the first one out", || {
        !host.run("stockman backup list").contains(&first)
    });
    host.write("policy.yaml", POLICY.replace("10s", "'0'"));
    host.run("stockman apply -f policy.yaml --wait");
    let before = writer.acknowledged();
    host.run("stockman backup create demo");
    eventually("two are kept", || host.run("stockman backup list | grep -c '^away  demo'") == "2");

    // The backup knows a Node that is gone, and lacks two that exist.
    host.run("stockman replace nodepool/workers --wait; stockman scale nodepool/workers --replicas 2 --wait");
    let workers = demo.workers();
    demo.masters().iter().for_each(|machine| demo.destroy(machine));
    host.run("stockman restore cluster demo --yes --timeout 4m");
    writer.assert_kept(&before);
    demo.await_control_plane_of(3);
    eventually("the Nodes are those of the workers", || demo.nodes() == workers);
    demo.assert_settled_at(2);
    demo.deploy_hello();
    assert_says(&demo.fetch("deployment/hello", "http://hello"), &["hello from"]);

    host.run("stockman backup create --store; stockman scale nodepool/workers --replicas 3 --wait");
    let instances = "pgrep -f '^stockman local-helper init'";
    let (running, restore) =
        (host.run(instances), "stockman --home new restore store -f policy.yaml --key");
    assert_says(&host.fails(&format!("{restore} key.txt")), &["`stockman stop` in the old home"]);
    host.run("stockman stop; stockman --home other up --empty; stockman --home other backup key > other.txt; stockman --home other down --yes");
    assert_says(&host.fails(&format!("{restore} other.txt")), &["another store's key"]);
    assert!(!host.dir.path().join("new").exists());
    let declined = host.run(&format!("echo no | {restore} key.txt 2>&1 || true"));
    assert_says(&declined, &["Taken over: 5", "left alone: 1", "paused"]);
    assert_says(&host.run("stockman --home new why cluster/demo"), &["plan is confirmed"]);
    host.run("stockman --home new restore store --yes; stockman --home new up --timeout 3m");
    assert_says(
        &host.run(&format!("stockman --home new logs {} kubelet --tail 1000", workers[0])),
        &["kubelet"],
    );
    assert_eq!(host.run(instances), running);

    host.run("stockman --home new stop; stockman up --empty");
    assert_says(&host.fails("stockman down --yes"), &["restored copy"]);
    assert_eq!(host.run(instances), running);
    writer.await_more();
    host.run("stockman stop; stockman --home new down --yes");
    assert!(!host.succeeds(instances));
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn with_its_home_gone_a_cluster_comes_up_in_a_new_one_from_s3_and_the_key() {
    let host = Host::new();
    start_s3(&host);
    host.write("policy.yaml", POLICY.replace("10s", "6h"));
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    demo.deploy_journal("default").add("kept");
    demo.kubectl(
        "exec journal-0 -- sh -c 'head -c 40000000 /dev/urandom > /data/bulk; sync /data/bulk'",
    );
    let bulk = demo.kubectl("exec journal-0 -- sha256sum /data/bulk");
    let ctr = "/opt/stockman/bin/ctr -n k8s.io images";
    host.on(&demo.workers()[0], &format!("sh -c '{ctr} tag {BUSYBOX} example.test/app:1 && {ctr} export /var/app.tar example.test/app:1'"));
    host.run("stockman image load home/local/machines/workers-*/root/var/app.tar");
    host.run("stockman apply -f policy.yaml --wait; stockman backup key > key.txt; stockman backup create demo");
    assert!(!host.run("stockman status").contains("examples/backups.yaml"));

    // All of the home ends at once. Its settings are kept elsewhere, to name the cgroups to remove.
    host.run(
        "stockman stop; pkill -KILL -f '^stockman local-helper'
        while pgrep -f '^stockman local-helper'; do sleep 0.1; done
        mkdir lost; mv home/home.json lost; rm -rf home",
    );
    host.run("stockman --home other up --empty; stockman --home other backup key > other.txt; stockman --home other down --yes");
    let restore = "stockman restore cluster demo -f policy.yaml --yes --timeout 4m --key";
    assert_says(&host.fails(&format!("{restore} other.txt")), &["key"]);
    assert!(!host.home().exists());

    host.run(&format!("{restore} key.txt"));
    // It is reached with the kubeconfig that the lost home issued.
    let demo = Cluster { host: &host, name: "demo" };
    assert_eq!(demo.journal("default").entries(), ["kept"]);
    assert_eq!(demo.kubectl("exec journal-0 -- sha256sum /data/bulk"), bulk);
    demo.kubectl("run app --image example.test/app:1 --image-pull-policy Never -- sleep 1d");
    demo.kubectl("wait --for=condition=Ready pod/app --timeout 150s");
    assert_says(
        &host.run("stockman backup create demo; stockman backup verify demo"),
        &["volumes are whole: 1"],
    );
}
