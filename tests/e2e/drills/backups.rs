//! A cluster and a store that come back from a real S3 server.

use super::up_with_three;
use crate::harness::*;

const S3_SERVER: &str = r#"
echo '{"identities": [{"name": "test", "actions": ["Admin", "Read", "List", "Write"],
    "credentials": [{"accessKey": "test", "secretKey": "only-for-this-test"}]}]}' > s3.json
mkdir s3; setsid "$REPO/target/s3-server/bin/weed" server -dir s3 -ip 127.0.0.1 -master.volumeSizeLimitMB 64 \
    -master.telemetry=false -s3 -s3.config s3.json >s3.out 2>&1 &
"#;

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
    host.run(S3_SERVER);
    let demo = up_with_three(&host, 1);
    let bucket = "curl -sf --aws-sigv4 aws:amz:us-east-1:s3 -u test:only-for-this-test -X PUT http://127.0.0.1:8333/backups";
    eventually("the bucket is made", || host.succeeds(bucket));
    let writer = demo.start_writing();
    host.write("policy.yaml", POLICY.replace("only-for", "wrong-for"));
    host.run("stockman apply -f policy.yaml");
    eventually("the policy says what is wrong", || {
        demo.waiting("backuppolicy/away").contains("403")
    });
    host.write("policy.yaml", POLICY);
    host.run("stockman apply -f policy.yaml --wait --timeout 2m; stockman backup key > key.txt");
    let first = host.run("stockman backup list | grep demo | head -1");
    eventually("later backups have pushed the first one out", || {
        !host.run("stockman backup list").contains(&first)
    });
    host.write("policy.yaml", POLICY.replace("10s", "'0'"));
    host.run("stockman apply -f policy.yaml --wait");
    let before = writer.acknowledged();
    host.run("stockman backup create demo");
    assert_eq!(host.run("stockman backup list | grep -c demo"), "2");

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
