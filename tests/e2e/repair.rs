//! Real nodes that die, and a zone that only seems to.

use crate::harness::*;

#[test]
fn dead_machines_are_repaired_and_a_zone_that_is_cut_off_loses_none() {
    let host = Host::new();
    let pool = "replicas: 3, zones: [a, b], repair: {unhealthyAfter: 30s}";
    host.up(&manifest("demo", "local", "1.34", 3, "").replace("replicas: 3", pool));
    let demo = host.cluster("demo");
    let in_zone = |zone: &str| {
        demo.select(&format!("nodes -l topology.kubernetes.io/zone={zone}"), ".metadata.name")
    };
    let (far, near) = (in_zone("a"), in_zone("b").remove(0));
    assert_eq!(far.len(), 2);

    // Killed, it is started again with its disk.
    let first_boot = host.init_of(&near);
    host.run(&format!(
        "kill -KILL {first_boot}; while test -e /proc/{first_boot}; do sleep 0.05; done"
    ));
    eventually("it is back", || {
        host.succeeds(&format!("pgrep -f '^stockman local-helper init .*/{near}-'"))
    });
    host.run("stockman up --timeout 3m");
    assert_eq!(in_zone("b"), [near.as_str()]);

    // While zone a is cut off, the machine in zone b breaks in a way that no reboot mends.
    let boots: Vec<String> = far.iter().map(|machine| host.init_of(machine)).collect();
    let cut = "nft 'add table ip cut; add chain ip cut in { type filter hook input priority 0; policy drop; }; \
        add chain ip cut out { type filter hook output priority 0; policy drop; }'";
    far.iter().for_each(|machine| {
        drop(host.run(&format!("nsenter -n -t {} {cut}", host.init_of(machine))))
    });
    host.on(&near, "sh -c 'rm /var/lib/stockman/config/kubelet-client.key; echo junk > /var/lib/stockman/config/kubelet-client.key'");
    host.on(&near, "pkill -KILL -f '^/opt/stockman/(bin/kubelet|stockman agent)'");
    eventually("why says that the zone is dark", || {
        host.run(&format!("stockman why machine/{}", far[0])).contains("zone a are unreachable")
    });
    host.run("sleep 45");
    assert_eq!(far.iter().map(|machine| host.init_of(machine)).collect::<Vec<_>>(), boots);
    assert!(demo.workers().contains(&near), "it was replaced while most of its pool was silent");

    far.iter().for_each(|machine| {
        drop(host.run(&format!("nsenter -n -t {} nft delete table ip cut", host.init_of(machine))))
    });
    eventually("the broken machine has gone", || !demo.workers().contains(&near));
    host.run("stockman up --timeout 3m");
    demo.assert_settled_at(3);
    assert!(far.iter().all(|machine| demo.workers().contains(machine)), "zone a lost a machine");
    assert_says(
        &host.run("cat home/logs/manager.log"),
        &[&format!("RebootInstance machine/{near}")],
    );
}
