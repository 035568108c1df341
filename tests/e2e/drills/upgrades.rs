//! Planned changes of a control plane.

use super::LONGEST_GAP;
use crate::harness::*;

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_cluster_grows_is_replaced_upgrades_and_shrinks_under_a_writer() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.33", 1, ""));
    let demo = host.cluster("demo");
    let writer = demo.start_writing();
    host.run("stockman scale cluster/demo --replicas 3 --wait --timeout 4m");
    demo.await_control_plane_of(3);

    let first = demo.masters();
    host.run(&format!("stockman replace machine {} --wait --timeout 5m", first.join(" ")));
    demo.await_control_plane_of(3);
    assert!(demo.masters().iter().all(|machine| !first.contains(machine)));

    assert_says(&host.run("stockman upgrade -l"), &["runs 1.33.4", "1.34.3  possible"]);
    host.write("fleet.yaml", manifest("demo", "local", "1.34", 1, "controlPlane: {replicas: 3}"));
    assert_says(
        &host.run("stockman plan -f fleet.yaml || test $? = 3"),
        &["cluster/demo spec.version", "0 to create", "4 to replace"],
    );
    host.run("stockman upgrade --to 1.34 --wait --timeout 6m");
    assert_eq!(host.json(&demo.script("version -o json"))["serverVersion"]["minor"], "34");
    assert_says(&demo.select("nodes", ".status.nodeInfo.kubeletVersion").join(" "), &["v1.34."]);

    host.run("stockman scale cluster/demo --replicas 1 --wait --timeout 4m");
    demo.await_control_plane_of(1);
    demo.assert_settled_at(1);
    assert!(writer.assert_nothing_lost() <= LONGEST_GAP);
}

/// Releases whose programs only fail. They are newer than the real ones, so an upgrade picks them.
const BROKEN_RELEASES: &str = r#"
for name in kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl; do
    printf '#!/bin/sh\necho this %s is broken; exit 1\n' $name > mirror/$name
done
{ echo kubernetes:; for release in 1.35.99 1.36.99; do echo "  $release:"; for file in mirror/*; do
    echo "    - {url: 'http://127.0.0.1:8000/${file#*/}', sha256: '$(sha256sum "$file" | cut -c-64)'}"
done; done; } > home/catalogue.yaml
"#;

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_bad_release_stops_its_upgrade_and_a_new_manager_replaces_no_machine() {
    let host = Host::new();
    host.write("fleet.yaml", manifest("demo", "local", "1.34", 1, ""));
    host.copy_cache();
    host.run("stockman --cache cache up --timeout 3m -f fleet.yaml");
    host.start_mirror();
    host.run(BROKEN_RELEASES);
    let demo = host.cluster("demo");
    let (writer, master, worker) = (demo.start_writing(), demo.masters(), demo.workers());
    host.run("stockman --cache cache upgrade --to 1.36");
    eventually("why gives the cause", || {
        host.run("stockman why cluster/demo").contains("this kube-apiserver is broken")
    });
    assert_eq!((demo.masters().len(), demo.workers()), (2, worker.clone()));
    assert_eq!(demo.admin("get cluster demo -o jsonpath={.status.upgrade.to}"), "1.35.99");
    host.run("stockman upgrade --to 1.34 --wait --timeout 3m");
    assert_eq!(demo.masters(), master);

    let components = "pgrep -f '^/opt/stockman/bin/(etcd|kube)'";
    let before = host.run(components);
    host.run("cp $(which stockman) newer; echo more >> newer; stockman stop; ./newer --cache cache up --timeout 3m");
    demo.await_newest_revision("newer");
    demo.pod_on(&worker[0], "later", "echo hello; sleep 1d");
    assert_eq!(demo.kubectl("logs later"), "hello");
    assert_eq!(
        (demo.masters(), demo.workers(), host.run(components)),
        (master.clone(), worker, before)
    );
    assert!(writer.assert_nothing_lost() <= LONGEST_GAP);

    // The API server compacts every five minutes, which this does not wait for.
    host.run("head -c 750000 /dev/urandom | base64 -w0 > big");
    host.run(&format!(
        "for i in $(seq 70); do {}; done",
        demo.script("create configmap big$i --from-file big -o name")
    ));
    demo.kubectl("delete configmap $(seq -f big%g 70) --wait=false");
    let status = || demo.etcd(&master[0], "maintenance/status");
    let size = || status()["dbSize"].as_str().unwrap().parse::<u64>().unwrap() >> 20;
    assert!(size() > 64);
    let compact =
        serde_json::json!({ "revision": status()["header"]["revision"], "physical": true });
    demo.etcd_with(&master[0], "kv/compaction", &compact);
    eventually("etcd is defragmented", || size() < 20);
    writer.assert_nothing_lost();
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_removed_api_an_old_add_on_and_a_rigid_budget_hold_up_an_upgrade() {
    const OLD_API: &str = "admissionregistration.k8s.io/v1beta1";
    let host = Host::new();
    let serves_it =
        format!("controlPlane: {{extraArgs: {{apiServer: {{runtime-config: '{OLD_API}=true'}}}}}}");
    host.up(&manifest("demo", "local", "1.33", 1, &serves_it));
    let demo = host.cluster("demo");
    let machines = (demo.masters(), demo.workers());
    host.write("next.yaml", manifest("demo", "local", "1.34", 1, &serves_it));
    let plan = || host.run("stockman plan -f next.yaml || test $? = 3");
    // Kubernetes' own controllers watch that API too, and are no obstacle.
    assert!(!plan().contains("validatingadmissionpolicies"), "{}", plan());

    host.run("mkdir dated; echo '{apiVersion: v2, name: dated, version: 1.0.0, kubeVersion: \"<1.34.0-0\"}' > dated/Chart.yaml; helm package dated");
    demo.admin("create configmap dated --from-file dated-1.0.0.tgz");
    let with_addon = format!("{serves_it}, addons: [{{name: dated, configMap: dated}}]");
    host.up(&manifest("demo", "local", "1.33", 1, &with_addon));
    host.write("dated.yaml", manifest("demo", "local", "1.34", 1, &with_addon));
    assert_says(
        &host.run("stockman plan -f dated.yaml || test $? = 3"),
        &["add-on dated does not support 1.34", "kubeVersion"],
    );

    host.run("stockman kubeconfig demo --user old-pipeline > old.conf");
    host.run(&format!(
        "kubectl --kubeconfig old.conf get --raw /apis/{OLD_API}/validatingadmissionpolicies"
    ));
    demo.deploy_hello();
    demo.kubectl("create poddisruptionbudget rigid --selector app=hello --max-unavailable 0");
    let client =
        ["old-pipeline (kubectl", "validatingadmissionpolicies.v1beta1", "which 1.34 removes"];
    eventually("the budget has a status", || plan().contains("default/rigid allows no eviction"));
    assert_says(&plan(), &client);
    assert_says(&host.fails("stockman apply -f next.yaml --wait --timeout 2m"), &client);

    demo.kubectl("delete poddisruptionbudget rigid");
    eventually("only the client is left", || {
        !host.run("stockman why cluster/demo").contains("default/rigid")
    });
    host.why_says("cluster/demo", &[&client[..], &["--skip-checks"]].concat());
    assert_eq!((demo.masters(), demo.workers()), machines);
    host.run("stockman upgrade --to 1.34 --skip-checks --wait --timeout 6m");
    assert_eq!(host.json(&demo.script("version -o json"))["serverVersion"]["minor"], "34");
}
