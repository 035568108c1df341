//! Machines and managers that die.

use super::up_with_three;
use crate::harness::*;

#[test]
#[ignore = "slow: cargo xtask drills"]
fn three_machines_outlast_their_leader_their_manager_and_their_host() {
    let mut host = Host::new();
    let (acknowledged, masters) = {
        let demo = up_with_three(&host, 1);
        let (writer, leader) = (demo.start_writing(), demo.holder());
        let status = demo.etcd(&leader, "maintenance/status");
        assert_eq!(status["leader"], status["header"]["member_id"]);
        demo.destroy(&leader);
        eventually("its Machine has gone", || !demo.masters().contains(&leader));
        demo.await_control_plane_of(3);
        writer.assert_nothing_lost();

        let masters = demo.masters();
        host.run("stockman stop");
        host.run(&format!("kill -KILL {}", host.init_of(&demo.holder())));
        writer.assert_nothing_lost();
        demo.pod_on(&demo.nodes()[0], "alone", "echo hello; sleep 1d");
        assert_eq!(demo.kubectl("logs alone"), "hello");
        host.write(
            "emergency.conf",
            host.on(&demo.holder(), "/opt/stockman/stockman kubeconfig --emergency --ttl 5m"),
        );
        assert_says(
            &host.run("kubectl --kubeconfig emergency.conf auth whoami"),
            &["stockman:emergency"],
        );
        assert_says(&host.fails("stockman kubeconfig --emergency"), &["no control-plane machine"]);
        (writer.acknowledged(), masters)
    };

    host.reboot();
    host.run("stockman up --timeout 4m");
    let demo = host.cluster("demo");
    demo.await_control_plane_of(3);
    demo.assert_settled_at(1);
    assert_eq!(demo.masters(), masters);
    let stored = demo.select("-n writes configmaps", ".metadata.name");
    assert!(acknowledged.iter().all(|(name, _)| stored.contains(name)));
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_replacement_ends_well_whichever_step_its_manager_is_killed_after() {
    let host = Host::new();
    let demo = up_with_three(&host, 0);
    let writer = demo.start_writing();
    for step in [
        "Create machine/",
        "CreateInstance",
        "AddLearner",
        "Promote",
        "MoveLeader",
        "Remove",
        "DeleteInstance",
    ] {
        let (leader, pid) =
            (demo.holder(), &host.json("stockman status -o json")["manager"]["pid"]);
        host.run(&format!(
            "exec 3< <(timeout 150 tail -n 0 -f --pid {pid} home/logs/manager.log); stockman replace machine/{leader}
            grep -q '{step}' <&3; kill -KILL {pid}; while test -e /proc/{pid}; do sleep 0.02; done"
        ));
        host.run("stockman up --timeout 3m");
        eventually("the old Machine has gone", || !demo.masters().contains(&leader));
        demo.await_control_plane_of(3);
        demo.assert_settled_at(0);
    }
    writer.assert_nothing_lost();
}
