//! Kills, reboots and interruptions.

use crate::harness::*;

#[test]
fn a_resize_finishes_after_its_manager_is_killed() {
    let host = Host::new();
    let demo = host.demo();
    demo.deploy_hello();
    demo.kubectl("create poddisruptionbudget hello --selector app=hello --min-available 1");
    let stays = demo.nodes().remove(0);
    demo.start_asking(&stays);
    let pid = || host.json("stockman status -o json")["manager"]["pid"].clone();
    let carry_on = |size: usize| {
        let answered = demo.answers();
        eventually("the Service answers with no manager", || demo.answers() > answered + 5);
        host.run("stockman up --timeout 3m");
        demo.assert_settled_at(size);
    };

    // Killed as the first new instance appears, before the store has heard of it.
    let instances = "$(ls home/local/machines | wc -l)";
    host.run(&format!("stockman scale pool/workers --replicas 4; until (({instances} > 3)); do :; done; kill -KILL {}", pid()));
    assert_ne!(demo.admin("get nodepool workers -o jsonpath='{.status.readyReplicas}'"), "4");
    carry_on(4);

    // Killed while nodes drain.
    for node in demo.nodes().iter().filter(|node| **node != stays) {
        demo.admin(&format!("annotate machine {node} machine.openshift.io/delete-machine=yes"));
    }
    let cordoned = demo.script("get nodes --field-selector spec.unschedulable=true -o name");
    host.run(&format!(r#"stockman scale pool/workers --replicas 1; until test -n "$({cordoned})"; do :; done; kill -KILL {}"#, pid()));
    assert!(demo.workers().len() > 1, "the resize was over before the kill");
    carry_on(1);
    assert_eq!(demo.nodes(), [stays]);
    assert!(demo.answers() > 10);
}

#[test]
fn a_cluster_comes_back_after_a_reboot_with_its_addresses_and_data() {
    let mut host = Host::new();
    let identity = |demo: &Cluster<'_>| {
        let machines = demo.admin(
            "get machines -o jsonpath='{.items[*].metadata.uid} {.items[*].status.addresses}'",
        );
        (
            machines,
            demo.select("nodes", ".metadata.uid"),
            demo.select("nodes", ".status.addresses"),
            demo.select("services", ".spec.clusterIP"),
        )
    };
    let before = {
        let demo = host.demo();
        demo.deploy_hello();
        demo.kubectl("create secret generic kept --from-literal key=value");
        demo.pod_on(&demo.nodes()[0], "writer", "echo boot >> /disk/boots; sleep 1d");
        identity(&demo)
    };

    host.reboot();
    assert_eq!(
        host.run("ip -brief link | wc -l; pgrep -c 'stockman|kube|etcd|containerd' || true"),
        "1\n0"
    );
    assert_eq!(host.json("stockman status -o json")["manager"]["running"], false);
    host.run("stockman up --timeout 3m");

    // With the kubeconfigs from before the reboot.
    let demo = Cluster { host: &host, name: "demo" };
    assert_eq!(
        host.run("pgrep -cx kubelet"),
        "2",
        "`up` trusted what the Nodes said before the reboot"
    );
    demo.assert_settled_at(2);
    assert_eq!(identity(&demo), before);
    assert_eq!(demo.kubectl("get secret kept -o jsonpath='{.data.key}' | base64 -d"), "value");
    assert_says(&demo.fetch("writer", "http://hello"), &["hello from"]);
    assert_eq!(demo.kubectl("exec writer -- cat /disk/boots"), "boot\nboot");
}

#[test]
fn up_carries_on_after_ctrl_c() {
    let host = Host::new();
    // As a terminal does it: SIGINT to the whole foreground process group.
    for moment in ["sleep 0.05", "test -e home/store/etcd", "test -e home/local/machines"] {
        let script = format!(
            "set -m; env --default-signal=INT stockman up & until {moment}; do sleep 0.01; done; kill -INT -- -$!; wait $!"
        );
        assert_eq!(host.attempt(&script).status.code(), Some(130), "interrupted once `{moment}`");
    }
    host.demo().assert_settled_at(2);
}

#[test]
fn an_instance_whose_machine_was_forced_out_is_swept() {
    let host = Host::new();
    host.up(&manifest("demo", "sim", "1.34", 3, ""));
    let demo = host.cluster("demo");
    let (first, template) = (demo.workers().remove(0), host.run("ls home/sim | head -n 1"));
    host.kill_manager();
    let foreign = r#"s/"id": "[^"]*"/"id": "another-store"/; s/"uid": "[^"]*"/"uid": "foreign"/"#;
    host.run(&format!("sed '{foreign}' home/sim/{template} > home/sim/foreign.json"));
    demo.admin(&format!(
        r#"patch machine {first} --type merge -p '{{"metadata":{{"finalizers":null}}}}'"#
    ));
    demo.admin(&format!("delete machine {first}"));
    host.run("stockman up --timeout 3m");
    eventually("only the orphan has gone", || host.run("ls home/sim | wc -l") == "4");
    assert!(host.succeeds("test -e home/sim/foreign.json"));
    assert_eq!(demo.workers().len(), 3);
    assert_eq!(demo.nodes(), demo.workers(), "the orphan's Node is still there");
}
