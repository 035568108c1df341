//! Clusters and homes stay apart, and the host stays as it was.

use crate::harness::*;

#[test]
#[ignore = "slow: cargo xtask drills"]
fn two_clusters_run_side_by_side_and_refuse_each_others_credentials() {
    let host = Host::new();
    host.up(&(manifest("old", "local", "1.33", 1, "") + &manifest("new", "local", "1.34", 1, "")));
    let (old, new) = (host.cluster("old"), host.cluster("new"));
    assert_says(&old.select("nodes", ".status.nodeInfo.kubeletVersion")[0], &["v1.33."]);
    assert_says(&new.select("nodes", ".status.nodeInfo.kubeletVersion")[0], &["v1.34."]);
    assert_says(&host.fails("stockman scale nodepool/workers --replicas 0"), &["-n", "new, old"]);

    let server = |config: &str| {
        host.run(&format!("kubectl --kubeconfig {config}.conf config view -o jsonpath='{{.clusters[0].cluster.server}}'"))
    };
    for (own, other) in [(&old, &new), (&new, &old)] {
        own.deploy_hello();
        assert_says(&own.fetch("deployment/hello", "http://hello"), &[&own.nodes()[0]]);
        for target in [server(other.name), server("admin")] {
            assert_says(
                &host.fails(&own.script(&format!("--server {target} get --raw /api"))),
                &["unknown authority"],
            );
            let unverified =
                own.script(&format!("--server {target} --insecure-skip-tls-verify get --raw /api"));
            assert_says(&host.fails(&unverified), &["You must be logged in"]);
        }
        let token = own.kubectl("create token default");
        let status = |target: String| {
            host.run(&format!("curl -sk -o /dev/null -w '%{{http_code}}' -H 'Authorization: Bearer {token}' {target}/api"))
        };
        assert_eq!(
            (status(server(own.name)).as_str(), status(server(other.name)).as_str()),
            ("200", "401")
        );
    }

    host.run("stockman delete cluster old");
    assert_eq!(
        old.admin("get stockman,secrets -o name | grep -v ^site || true"),
        "backuppolicy.stockman.dev/built-in"
    );
    new.assert_settled_at(1);
    assert_says(&new.fetch("deployment/hello", "http://hello"), &["hello from"]);
}

/// Everything on the host that `down` has to restore.
fn host_state(host: &Host) -> String {
    host.run(
        r#"echo processes; ps -e -o comm= | grep -vxE 'bash|ps|grep|sort' | sort || true
        echo mounts; cut -d' ' -f5 /proc/self/mountinfo
        echo links; ip -brief link | cut -d' ' -f1; ip -4 route show table all
        echo tables; nft list tables
        echo cgroups; find /sys/fs/cgroup -maxdepth 2 \( -name "stockman-$(cat id)" -o -name 'kubepods*' \) | sort
        echo sysctls; find /proc/sys -type f -perm -u+rw ! -name ns_last_pid ! -name 'perf_event_max*' ! -name tcp_fastopen_key \
            -exec grep -sH '' {} + | sort || true"#,
    )
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn down_leaves_the_host_as_it_was() {
    let host = Host::new();
    // Beyond the host is a network that knows no route to the machines.
    let outside = host.run("setsid unshare --net sleep 1d >/dev/null 2>&1 & sleep 0.3; echo $!");
    host.run(&format!(
        "ip link add out type veth peer name in netns {outside}
        ip address add 192.168.77.1/24 dev out; ip link set out up
        nsenter -n -t {outside} sh -c 'ip address add 192.168.77.2/24 dev in; ip link set in up'
        echo none > id; mkdir home; echo mine > home/notes.txt"
    ));
    let before = host_state(&host);
    assert_says(&before, &["vm/overcommit_memory:", "kernel/panic:"]);

    let demo = host.demo();
    demo.deploy_hello();
    demo.kubectl("create poddisruptionbudget keep --selector app=hello --min-available 2");
    let server = host.run(&format!(
        "echo outside > index.html; nsenter -n -t {outside} busybox httpd -f -p 80 >/dev/null 2>&1 & echo $!"
    ));
    assert_eq!(demo.fetch("deployment/hello", "http://192.168.77.2"), "outside\n");
    host.run(&format!("kill {server}"));
    host.run(&format!("echo {} > id", host.json("cat home/home.json")["id"]));
    // pasta goes by the name of the loader that comes with it.
    assert_says(&host_state(&host), &["/stockman-", "ld-linux", "kubelet"]);

    assert_says(&host.fails("echo n | stockman down"), &["nothing was deleted"]);
    demo.assert_settled_at(2);
    host.kill_manager();
    assert_says(&host.run("stockman down --yes"), &["cluster demo", "Everything is down"]);
    let after = host_state(&host);
    let differences: Vec<_> =
        after.lines().filter(|line| !before.lines().any(|old| old == *line)).collect();
    assert!(after == before, "left behind: {differences:#?}");
    assert_eq!(host.run("ls -A home"), "notes.txt");
    host.run("stockman down --yes");
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_second_home_runs_beside_the_first_and_can_use_its_cluster_as_a_store() {
    let host = Host::new();
    host.up(&manifest("base", "local", "1.34", 0, ""));
    let base = host.cluster("base");
    host.run("setsid stockman --home second serve --kubeconfig base.conf >second.log 2>&1 &");
    eventually("the second manager is ready", || {
        host.json("stockman --home second status -o json")["manager"]["ready"] == true
    });

    host.write("inner.yaml", manifest("inner", "local", "1.34", 1, ""));
    host.run("stockman --home second apply -f inner.yaml --wait --timeout 3m; stockman --home second kubeconfig inner > inner.conf");
    assert_eq!(Cluster { host: &host, name: "inner" }.ready_nodes(), 1);
    assert_says(&base.kubectl("get clusters -A"), &["inner"]);
    host.run("stockman --home second down --yes");
    base.assert_settled_at(0);

    base.kubectl("label crd machines.machine.openshift.io app.kubernetes.io/managed-by-");
    assert_says(
        &host.fails("stockman --home third serve --kubeconfig base.conf"),
        &["another operator owns"],
    );
}
