//! Folders that are away, disks and databases that are full, and a cache that is cleared.

use crate::harness::*;

const INSTANCES: &str = "pgrep -f '^stockman local-helper init'";

/// Rewrites one ConfigMap of 1 MB that many times, or until a write fails.
fn rewrite(kubectl: &str, times: u32) -> String {
    format!(
        "for i in $(seq {times}); do
            head -c 750000 /dev/urandom | base64 -w0 > big
            printf '{{\"apiVersion\": \"v1\", \"kind\": \"ConfigMap\", \"metadata\": {{\"name\": \"big\"}}, \"data\": {{\"text\": \"%s\"}}}}' \"$(< big)\" > big.json
            {kubectl} --request-timeout 10s replace --raw /api/v1/namespaces/default/configmaps/big -f big.json > /dev/null
        done"
    )
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn three_machines_outlast_a_folder_that_is_away_a_cleared_cache_and_a_component_that_blinks() {
    let host = Host::new();
    host.copy_cache();
    let settings = "controlPlane: {replicas: 3, unhealthyAfter: 30s}";
    host.write("fleet.yaml", manifest("demo", "local", "1.34", 1, settings));
    host.run("stockman --cache cache up --timeout 3m -f fleet.yaml");
    let demo = host.cluster("demo");
    let writer = demo.start_writing();
    let all = || (demo.masters(), demo.workers(), host.run(INSTANCES));
    let before = all();

    host.run("stockman stop; mv home/local/machines away");
    host.run("stockman --cache cache serve >> serve.log 2>&1 &");
    host.why_says(&format!("machine/{}", before.0[0]), &["cannot reach Site local"]);
    host.run("sleep 6; mv --no-target-directory away home/local/machines");
    demo.await_control_plane_of(3);
    assert_eq!(all(), before);

    // A process that restarts has to find its program, and so has a manager with no network.
    host.run("rm -r cache; pkill -KILL -f '^/opt/stockman/bin/kubelet'");
    host.run("stockman stop; stockman --cache cache up --timeout 3m");
    demo.pod_on(&before.1[0], "later", "echo hello; sleep 1d");
    assert_eq!(demo.kubectl("logs later"), "hello");

    // Every machine has been Ready for longer than `unhealthyAfter`.
    host.run("sleep 30");
    for component in ["kube-scheduler", "kube-controller-manager", "kube-scheduler"] {
        let pids = || host.attempt(&format!("pgrep -f '^/opt/stockman/bin/{component}'")).stdout;
        let count = || words(&String::from_utf8_lossy(&pids())).len();
        host.run(&format!("pkill -KILL -o -f '^/opt/stockman/bin/{component}'; sleep 5"));
        eventually("its supervisor has started it again", || count() == 3);
    }
    demo.await_control_plane_of(3);
    assert!(!host.succeeds("grep -i reboot home/logs/manager.log"));
    assert_eq!(all(), before);
    writer.assert_nothing_lost();
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn an_etcd_that_fills_up_takes_writes_again_by_itself() {
    let host = Host::new();
    let quota = format!("quota-backend-bytes: '{}'", 100 << 20);
    let settings = format!("controlPlane: {{extraArgs: {{etcd: {{{quota}}}}}}}");
    host.up(&manifest("demo", "local", "1.34", 0, &settings));
    let demo = host.cluster("demo");
    let takes_a_write = |kubectl: &str| {
        host.succeeds(&format!(
            "{kubectl} -n default annotate --overwrite configmap big at=$RANDOM"
        ))
    };
    let (cluster, master) = (demo.script(""), demo.masters().remove(0));
    let has_alarm = || {
        let alarms = demo.etcd_with(&master, "maintenance/alarm", &serde_json::json!({}));
        alarms["alarms"].is_array()
    };

    // With no manager, nothing compacts ahead of the alarm.
    demo.kubectl("create configmap big");
    host.run("stockman stop");
    assert_says(&host.fails(&rewrite(&cluster, 150)), &["database space exceeded"]);
    assert!(has_alarm());
    host.run("stockman up --timeout 3m");
    eventually("history has been dropped", || !has_alarm() && takes_a_write(&cluster));

    let fill =
        format!("for i in $(seq 150); do {cluster} create configmap live$i --from-file big; done");
    eventually("live data is named as the cause", || {
        host.attempt(&fill.replace("live$i", "live$RANDOM$i"));
        demo.waiting("cluster/demo").contains("live data fills its quota of 100 MiB")
    });
    demo.kubectl(&format!("delete --wait=false $({cluster} get configmaps --no-headers | awk '/^live/ {{print \"configmap/\" $1}}' | head -60)"));
    eventually("deletions have made room", || takes_a_write(&cluster));
    demo.await_control_plane_of(1);

    // The store's quota is 2 GiB, so its alarm is raised by hand.
    let store = "kubectl --kubeconfig admin.conf";
    host.run(&format!("{store} -n default create configmap big"));
    let raised = host.run(
        r#"flags=$(tr '\0' '\n' < /proc/$(pgrep -f '^[^=]*/etcd .*--name=store')/cmdline)
        url=$(sed -n 's/^--advertise-client-urls=//p' <<< "$flags")
        cd "$(dirname "$(sed -n 's/^--trusted-ca-file=//p' <<< "$flags")")"
        ask() { curl -sS --cacert etcd-ca.crt --cert etcd-client.crt --key etcd-client.key -d "$2" "$url/v3/$1"; }
        member=$(ask maintenance/status {} | grep -o '"leader":"[0-9]*"' | tr -dc 0-9)
        ask maintenance/alarm '{"action": "ACTIVATE", "alarm": "NOSPACE", "memberID": "'$member'"}'"#,
    );
    assert_says(&raised, &["NOSPACE"]);
    eventually("the store takes writes again", || takes_a_write(store));
    host.run("grep \"the store's etcd: Disarm\" home/logs/manager.log");
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_home_whose_disk_was_full_recovers_by_itself() {
    let host = Host::new();
    host.run("mkdir home; mount -t tmpfs -o size=6g,mode=700 home home");
    // By default a kubelet keeps its DiskPressure for five minutes, and is not ready until then.
    let brief = "small, node: {kubelet: {evictionPressureTransitionPeriod: 10s}}";
    host.write("fleet.yaml", manifest("demo", "local", "1.34", 1, "").replace("small", brief));
    // The harness finds this home's cgroups by its id, from outside these mounts.
    host.run("stockman up --empty; mkdir id; cp home/home.json id/; stockman up --timeout 3m -f fleet.yaml");
    let demo = host.cluster("demo");
    let (writer, before) = (demo.start_writing(), (demo.masters(), demo.workers()));
    let manager = host.json("stockman status -o json")["manager"].clone();
    let is_ready = || host.succeeds(&format!("curl -fk -m 5 {}/readyz", manager["url"]));
    let store = "kubectl --kubeconfig admin.conf";
    let both = [demo.script(""), store.to_owned()];
    for kubectl in &both {
        host.run(&format!("{kubectl} -n default create configmap big"));
    }

    // The kernel refuses a size that the files have outgrown since `df` looked.
    let shrink = "mount -o remount,size=$(df -B1 --output=used home | tail -1 | tr -d ' ') home";
    eventually("the disk has no room left", || host.succeeds(shrink));
    // An etcd that exits frees the log that it had reserved, so something has to keep the disk full.
    let hog = host.run(
        "while sleep 0.05; do cat /dev/zero >> home/hog || true; done >/dev/null 2>&1 & echo $!",
    );
    for kubectl in &both {
        host.fails(&rewrite(kubectl, 200));
    }
    eventually("the manager says that it is not ready", || !is_ready());
    host.run(&format!("sleep 15; kill {hog}; sleep 1; rm home/hog; mount -o remount,size=6g home"));

    eventually("the manager is ready", is_ready);
    for kubectl in &both {
        eventually("writes are taken", || host.succeeds(&rewrite(kubectl, 1)));
    }
    writer.assert_nothing_lost();
    host.run("stockman scale pool/workers --replicas 2 --wait --timeout 3m");
    assert_eq!(demo.masters(), before.0);
    assert!(demo.workers().contains(&before.1[0]));
    assert_eq!(host.json("stockman status -o json")["manager"]["pid"], manager["pid"]);
}
