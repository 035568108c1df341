//! Two managers on one store.

use crate::harness::*;

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_rollout_is_handed_over_when_its_leader_is_killed_and_when_it_is_frozen() {
    let host = Host::new();
    host.up(&manifest("base", "local", "1.34", 0, ""));
    let base = host.cluster("base");
    let serve = |home: &str| {
        host.run(&format!(
            "setsid stockman --home {home} serve --kubeconfig base.conf >>{home}.log 2>&1 &"
        ));
        let status = || host.json(&format!("stockman --home {home} status -o json"));
        eventually("the manager is ready", || status()["manager"]["ready"] == true);
        status()["manager"]["pid"].to_string()
    };
    let count = |home: &str, text: &str| host.run(&format!("cat {home}.log")).matches(text).count();
    let (first, second) = (serve("first"), serve("second"));
    let apply = |home: &str, machine_type: &str, flags: &str| {
        host.write(
            "inner.yaml",
            manifest("inner", "local", "1.34", 2, "").replace("small", machine_type),
        );
        host.run(&format!("stockman --home {home} apply -f inner.yaml {flags}"));
    };
    apply("second", "small", "--wait --timeout 3m");
    host.run("stockman --home second kubeconfig inner > inner.conf");
    let inner = Cluster { host: &host, name: "inner" };
    let writer = inner.start_writing();
    assert_eq!((count("first", "CreateInstance"), count("second", "CreateInstance")), (3, 0));

    let roll = |leader: &str, signal: String, next_leader: &str, machine_type: &str| {
        let made = count(leader, "Create machine/");
        apply(leader, machine_type, "");
        eventually("the rollout has begun", || count(leader, "Create machine/") > made);
        host.run(&signal);
        apply(next_leader, machine_type, "--wait --timeout 4m");
        let types = inner.select("nodes", r".metadata.labels.node\.kubernetes\.io/instance-type");
        assert_eq!(types, [machine_type; 2]);
    };
    roll("first", format!("kill -KILL {first}"), "second", "medium");
    serve("first");
    roll("second", format!("kill -STOP {second}"), "first", "large");

    let before = host.run("cat second.log");
    host.run(&format!("kill -CONT {second}"));
    eventually("it stands by", || count("second", "standing by") == 3);
    let since = host.run("cat second.log").replace(&before, "");
    assert!(!since.contains("Delete machine") && !since.contains("Create machine"), "{since}");
    assert_eq!(count("first", "Create machine/") + count("second", "Create machine/"), 7);
    assert_eq!(
        (
            host.run("ls first/local/machines | wc -l"),
            base.select("-n inner machines", ".metadata.name").len()
        ),
        ("3".to_owned(), 3)
    );
    writer.assert_nothing_lost();
}
