//! A cluster that sleeps.

use crate::harness::*;

/// The manager's own store runs an etcd and an API server too, from another place.
const PROCESSES: &str =
    "pgrep -af '^(stockman local-helper init|/opt/stockman/|httpd|sleep 1d)' || true";

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_hibernated_cluster_runs_nothing_and_wakes_after_a_restart_with_expired_certificates() {
    let mut host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 2, "certificates: {lifetime: 2m}"));
    let demo = host.cluster("demo");
    let holder = demo.workers().remove(0);
    demo.deploy_journal("default").add("before");
    demo.keep_on_the_disk_of(&holder, "orders");
    let uids = "get statefulset/journal service/journal pvc/data-journal-0 pvc/disk -o jsonpath='{.items[*].metadata.uid}'";
    let before = (demo.kubectl(uids), demo.endpoint(), demo.masters());
    assert_ne!(host.run(PROCESSES), "");

    host.run("stockman hibernate demo --wait --timeout 3m");
    assert_eq!(host.run(PROCESSES), "");
    assert_eq!(demo.workers(), std::slice::from_ref(&holder));
    assert_eq!(
        host.run("stockman why cluster/demo"),
        "cluster/demo: the cluster is hibernated\n\nWhat to do: `stockman wake -n demo`"
    );
    host.run("stockman wake demo --wait --timeout 4m");
    assert_eq!(demo.journal("default").entries(), ["before"]);
    demo.journal("default").add("between");
    demo.assert_settled_at(2);

    host.run("stockman hibernate demo --wait --timeout 3m");
    host.reboot();
    host.run("stockman up --timeout 3m; sleep 125");
    assert_eq!(host.run(PROCESSES), "");
    host.run("stockman wake demo --wait --timeout 4m");
    // This is the kubeconfig from before it slept.
    let demo = Cluster { host: &host, name: "demo" };
    assert_eq!((demo.kubectl(uids), demo.endpoint(), demo.masters()), before);
    assert_eq!(demo.journal("default").entries(), ["before", "between"]);
    assert_eq!(demo.kept_on_a_disk(), "orders");
    demo.assert_settled_at(2);
}
