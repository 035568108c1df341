//! The quick share of the drills: one control-plane machine is replaced, lost and restored.

use crate::harness::*;

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_control_plane_is_replaced_and_then_restored_from_a_directory() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    let (writer, first) = (demo.start_writing(), demo.masters());
    host.run(&format!("stockman replace machine/{} --wait --timeout 3m", first[0]));
    demo.await_control_plane_of(1);
    assert_ne!(demo.masters(), first);
    writer.assert_nothing_lost();

    let change = |right: &str, wrong: &str| {
        host.write("bad.yaml", manifest("demo", "local", "1.34", 1, "").replace(right, wrong));
        (
            host.fails("stockman apply -f bad.yaml"),
            host.fails("kubectl --kubeconfig admin.conf -n demo apply -f bad.yaml"),
        )
    };
    let (ours, stores) = change("'1.34'", "'1.33'");
    assert_says(&ours, &["bad.yaml", "spec.version", "downgrade from 1.34.3"]);
    assert_says(&stores, &["spec.version", "downgrade"]);
    let (ours, stores) = change("local,", "local, controlPlane: {replicas: 2},");
    assert_says(&ours, &["spec.controlPlane.replicas", "1, 3 or 5"]);
    assert_says(&stores, &["spec.controlPlane.replicas", "Unsupported value"]);

    host.run(r#"sed "s|/var/backups/stockman|$HOME/backups|" "$REPO/examples/backups.yaml" | stockman apply -f - --wait"#);
    let before = writer.acknowledged();
    let backup = host.run("stockman backup create demo");
    assert!(!host.succeeds("grep -rq kube-system backups"), "a backup is not encrypted");
    let damaged = backup.replace("/2", "/1");
    host.run(&format!("head -c -20 backups/{backup} > backups/{damaged}"));
    let restore =
        |name: &str| format!("stockman restore cluster demo --yes --timeout 3m --backup {name}");
    assert_says(&host.fails(&restore(&damaged)), &["is damaged"]);
    assert_says(
        &host.fails(&restore(&host.run("stockman backup create --store"))),
        &["a backup of the store"],
    );
    writer.assert_nothing_lost();

    demo.destroy(&demo.masters()[0]);
    eventually("why points to a restore", || {
        host.run("stockman why cluster/demo").contains("stockman restore cluster demo")
    });
    host.run("stockman restore cluster demo --yes --timeout 3m");
    writer.assert_kept(&before);
    demo.await_control_plane_of(1);
    demo.pod_on(&demo.workers()[0], "later", "echo hello; sleep 1d");
    assert_eq!(demo.kubectl("logs later"), "hello");

    // A cluster that runs can be taken back too, and no watch sees its revision fall.
    let revision = || {
        let list = host.json(&demo.script("get --raw /api/v1/namespaces"));
        list["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
    };
    for _ in 0..2 {
        host.run(&format!("for i in $(seq 20); do {}; done", demo.script("create configmap c$i")));
        let last_seen = revision();
        host.run(&restore(&backup));
        assert_says(&host.fails(&demo.script("get pod later")), &["not found"]);
        demo.await_control_plane_of(1);
        assert!(revision() > last_seen + 1_000_000);
        let watch =
            format!("'/api/v1/configmaps?watch=1&timeoutSeconds=5&resourceVersion={last_seen}'");
        assert_says(&demo.kubectl(&format!("get --raw {watch}")), &["too old resource version"]);
    }
}
