//! Each mistake gets one message with its fix, and leaves nothing half-made.

use crate::harness::*;

#[track_caller]
fn refused(host: &Host, script: &str, parts: &[&str]) {
    let said = host.fails(script);
    let errors: Vec<&str> = said.lines().filter(|line| line.starts_with("error: ")).collect();
    assert_eq!(errors.len(), 1, "one message was expected:\n{said}");
    assert_says(errors[0], parts);
}

const MISTAKES: [(&str, &str, &[&str]); 13] = [
    ("small", "small, rollout: {maxSurge: 0}", &["spec.rollout", "both 0", "raise one"]),
    ("small", "small, rollout: {maxSurge: 120%}", &["spec.rollout.maxSurge", "0% to 100%"]),
    ("small", "small, drainTimeout: 2 days", &["spec.drainTimeout", "like 90s"]),
    (
        "small",
        "small, rollout: {windows: [{start: '25:00', duration: 1h}]}",
        &["windows[0].start", "22:30"],
    ),
    (
        "replicas: 1",
        "replcias: 1",
        &["nodepool/workers", "spec.replcias", r#"did you mean "replicas"?"#],
    ),
    ("'1.34'", "'1.12'", &["cluster/shop", "spec.version", "1.33.4, 1.34.3"]),
    ("'1.34'", "1.34", &["spec.version", "quotes"]),
    ("site: local", "site: moon", &["spec.site", "local, sim"]),
    ("small", "huge", &["spec.machineType", "small, medium, large"]),
    ("small", "small, zones: [z]", &["spec.zones", "a, b, c"]),
    (
        "local,",
        "local, network: {pods: [10.96.0.0/12]},",
        &["spec.network.pods", "overlaps spec.network.services"],
    ),
    (
        "local,",
        "local, network: {services: [10.184.0.0/16]},",
        &["spec.network.services", "Site local"],
    ),
    ("namespace: shop", "namespace: other", &["metadata.namespace", "no Cluster"]),
];

#[test]
fn a_bad_manifest_changes_nothing() {
    let host = Host::new();
    let try_each = |command: &str| {
        for (right, wrong, parts) in MISTAKES {
            host.write("bad.yaml", manifest("shop", "local", "1.34", 1, "").replace(right, wrong));
            refused(
                &host,
                &format!("stockman {command} -f bad.yaml"),
                &[&["bad.yaml"], parts].concat(),
            );
        }
    };
    try_each("up --network 10.184.0.0/20");
    assert!(!host.home().exists());

    host.run(
        "stockman up --empty --network 10.184.0.0/20; stockman kubeconfig --admin > admin.conf",
    );
    try_each("apply");
    // Only the store can tell that this is wrong, and it is the last document.
    host.write(
        "late.yaml",
        manifest("shop", "local", "1.34", 1, "")
            + "{apiVersion: v1, kind: ConfigMap, metadata: {name: Bad_Name}}",
    );
    refused(&host, "stockman apply -f late.yaml", &["late.yaml", "Bad_Name"]);
    let store = Cluster { host: &host, name: "shop" };
    assert_eq!(store.admin("get clusters,nodepools -A -o name"), "");
    assert!(!store.admin("get namespaces").contains("shop"));

    // kubectl skips those checks, so the manager makes them again.
    host.write("bad.yaml", manifest("shop", "moon", "1.34", 1, ""));
    store.admin("create namespace shop");
    store.admin("apply -f bad.yaml");
    eventually("the Cluster says what is wrong", || {
        store.waiting("cluster/shop").contains(r#"unknown site "moon""#)
    });
    assert_eq!(store.admin("get machines,machinesets,secrets -o name"), "");
    host.write("bad.yaml", manifest("shop", "local", "1.34", 1, ""));
    refused(&host, "stockman apply -f bad.yaml", &["spec.site", "fixed when a cluster is created"]);
    host.run("stockman down --yes");
}

#[test]
fn an_unfit_host_is_refused_before_anything_is_made() {
    let host = Host::new();
    let in_own_mounts = |script: &str| format!("unshare --mount bash -ec '{script}'");
    refused(
        &host,
        &in_own_mounts("umount -R -l /sys/fs/cgroup; stockman up"),
        &["no cgroups are mounted", "mount -t"],
    );
    let without_namespaces = "setpriv --bounding-set -sys_admin stockman up";
    refused(&host, without_namespaces, &["cannot make namespaces", "privileged"]);
    host.run("mkdir small; mount -t tmpfs -o size=10m none small");
    refused(&host, "stockman --home small/home up", &["small/home is full", "free at least"]);
    assert_eq!(host.run("ls -A small"), "");
    refused(
        &host,
        "ip route add blackhole 10.7.0.0/16; stockman up --network 10.7.0.0/20",
        &["overlaps the host's route"],
    );

    host.run("stockman --home first up --empty; cp first/programs/bin/{busybox,kubelet} .");
    let port = host.json("cat first/home.json")["port"].clone();
    refused(
        &host,
        &format!("stockman up --port {port}"),
        &[&format!("port {port} is taken"), "--port"],
    );
    assert!(!host.home().exists());

    host.run("stockman --home first stop");
    let api = host.json("cat first/home.json")["store"]["embedded"]["api"].clone();
    let squatter = host.run(&format!(
        "./busybox httpd -f -p 127.0.0.1:{api} >/dev/null 2>&1 & sleep 0.5; echo $!"
    ));
    refused(&host, "stockman --home first up", &[&format!("port {api} is taken"), "home.json"]);
    assert!(!host.succeeds("pgrep 'etcd|stockman'"));

    let release = |sha256: &str| {
        format!(
            "kubernetes: {{1.34.3: [{{url: 'http://127.0.0.1:{api}/kubelet', sha256: '{sha256}'}}]}}"
        )
    };
    host.run("mkdir home");
    host.write("home/catalogue.yaml", release(&"0".repeat(64)));
    refused(&host, "stockman --cache cache up", &["kubelet has the checksum", "was discarded"]);
    host.write("home/catalogue.yaml", release(&host.run("sha256sum kubelet | cut -c-64")));
    refused(&host, "stockman --cache small/cache up", &["small/cache is full", "STOCKMAN_CACHE"]);
    assert_eq!(host.run("find cache small home -type f"), "home/catalogue.yaml");

    host.run(&format!("kill {squatter}; stockman --home first up --empty"));
    host.run(r#"stockman --home first kubeconfig --admin > admin.conf
        first/programs/bin/kubectl --kubeconfig admin.conf -n stockman-system patch configmap store -p '{"data":{"format":"3"}}'
        stockman --home first stop"#);
    refused(&host, "stockman --home first up", &["the store has format 3", "newer stockman"]);
}
