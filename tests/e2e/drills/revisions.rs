//! New agents and programs reach running machines one at a time, and broken ones only the first.

use std::time::Instant;

use super::{LONGEST_GAP, up_with_three};
use crate::harness::*;

const THIS_BUILD: &str = "$(which stockman)";
const AGENTS: &str = "^/opt/stockman/stockman agent";
const MEMBERS: &str = "^/opt/stockman/bin/etcd";
const COMPONENTS: &str = "pgrep -f '^/opt/stockman/bin/(etcd|kube|containerd)'";

/// Its manager works, and its agent looks for its instructions where there are none.
const BUILD_BROKEN_AGENT: &str = "LC_ALL=C sed 's|/etc/stockman/user-data.json|/etc/stockman/lost-data.json|g' $(which stockman) > broken; chmod +x broken";

/// One etcd that works, one that never does, and one that works in the store alone.
const BUILD_ETCDS: &str = r#"
mkdir -p mirror/{newer,broken,store-only}
cp -L home/programs/bin/etcd mirror/newer/etcd; echo more >> mirror/newer/etcd
printf '#!/bin/sh\necho this etcd is broken; exit 1\n' > mirror/broken/etcd
printf '#!/bin/bash\n[[ $0 == /opt/stockman/* ]] || exec -a "$0" "%s" "$@"\necho this etcd dislikes machines; exit 1\n' \
    "$PWD/mirror/newer/etcd" > mirror/store-only/etcd
chmod +x mirror/*/etcd
for folder in mirror/*/; do cp -L home/programs/bin/etcdutl $folder; done
"#;

fn restart(host: &Host, program: &str) {
    host.run(&format!("stockman stop; {program} --cache cache up --timeout 3m"));
}

fn up_with_the_earlier_release(host: &Host) -> Cluster<'_> {
    host.copy_cache();
    host.write("fleet.yaml", manifest("demo", "local", "1.34", 1, "controlPlane: {replicas: 3}"));
    host.run(&format!("{EARLIER} --cache cache up --timeout 4m -f fleet.yaml"));
    let kubeconfig = format!("{EARLIER} kubeconfig");
    host.run(&format!("{kubeconfig} demo > demo.conf; {kubeconfig} --admin > admin.conf"));
    Cluster { host, name: "demo" }
}

/// What no update in place may change.
fn machines_and_pods(demo: &Cluster<'_>) -> (String, Vec<String>) {
    let path = "{.items[*].metadata.uid} {.items[*].spec.providerID}";
    let machines = demo.admin(&format!("get machines -o jsonpath='{path}'"));
    (machines, demo.select("pods", ".status.containerStatuses[0].containerID"))
}

fn count_in_common(before: &str, after: &str) -> usize {
    words(before).iter().filter(|pid| words(after).contains(pid)).count()
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn the_earlier_releases_home_is_taken_over_under_a_writer_and_its_backups_restore() {
    let host = Host::new();
    let demo = up_with_the_earlier_release(&host);
    demo.pod_on(&demo.workers()[0], "steady", "sleep 1d");
    demo.kubectl(r#"apply -f "$REPO/examples/default-deny.yaml""#);
    demo.kubectl("-n kube-system rollout status daemonset/coredns --timeout 150s");
    let dns = demo.select("pods -n kube-system", ".status.podIP").remove(0);
    let connects = |pod: &str, port: u16| {
        host.succeeds(&demo.script(&format!("exec {pod} -- nc -w 2 {dns} {port}")))
    };
    eventually("the earlier release ignores the policy", || connects("steady", 8181));
    let versions = || {
        let etcd = demo
            .masters()
            .into_iter()
            .map(|name| demo.etcd(&name, "maintenance/status")["version"].take());
        let etcd =
            etcd.map(|version| version.as_str().unwrap().parse::<stockman_api::Version>().unwrap());
        let runtime = demo.select("nodes", ".status.nodeInfo.containerRuntimeVersion").remove(0);
        (
            Vec::from_iter(etcd.map(|version| version.patch >= 28)),
            runtime.starts_with("containerd://2."),
        )
    };
    assert_eq!(versions(), (vec![false; 3], false));
    let (writer, before) = (demo.start_writing(), machines_and_pods(&demo).0);
    host.run(&format!(
        r#"sed "s|/var/backups/stockman|$HOME/backups|" "$REPO/examples/backups.yaml" > policy.yaml
        {EARLIER} apply -f policy.yaml --wait; {EARLIER} backup key > key.txt"#
    ));
    let backed_up = writer.acknowledged();
    let backup = host.run(&format!("{EARLIER} backup create demo"));
    let store_backup = host.run(&format!("{EARLIER} backup create --store"));

    let started = Instant::now();
    host.run(&format!("{EARLIER} stop; stockman --cache cache up --timeout 3m"));
    let plan = host.run("stockman plan -f fleet.yaml || test $? = 3");
    assert_says(&plan, &["agent", "0 to replace"]);
    assert_says(&host.run("stockman status"), &["of 4 machines run the newest revision"]);
    host.run("stockman kubeconfig demo > early.conf; kubectl --kubeconfig early.conf get nodes");
    demo.await_newest_revision(THIS_BUILD);
    println!("four machines were taken over in {:.0?}", started.elapsed());
    assert!(writer.assert_nothing_lost() < LONGEST_GAP);
    assert_eq!((machines_and_pods(&demo).0, versions()), (before, (vec![true; 3], true)));
    assert_eq!(host.run(&format!("pgrep -fc '{MEMBERS} .*compact-hash-check-enabled=true'")), "3");
    assert_eq!(host.run("stockman plan -f fleet.yaml"), "No changes.");
    // The new containerd took a drain, which CoreDNS's pod has outlived.
    demo.pod_on(&demo.workers()[0], "later", "sleep 1d");
    assert!(connects("later", 53) && !connects("later", 8181), "the policy does not hold");

    let instances = "pgrep -f '^stockman local-helper init'";
    let running = host.run(instances);
    let store_revision = |home: &str| {
        host.run(&format!("stockman --home {home} kubeconfig --admin > store.conf"));
        let list = host.json("kubectl --kubeconfig store.conf get --raw /api/v1/namespaces");
        list["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
    };
    let last_seen = store_revision("home");
    host.run(&format!(
        "stockman stop; stockman --home new restore store -f policy.yaml --key key.txt --backup {store_backup} --yes
        stockman --home new up --timeout 3m"
    ));
    assert_eq!(host.run(instances), running);
    assert!(store_revision("new") > last_seen);

    demo.kubectl("create configmap after-the-backup");
    host.run(&format!(
        "stockman --home new restore cluster demo --yes --timeout 4m --backup {backup}"
    ));
    writer.assert_kept(&backed_up);
    assert_says(&host.fails(&demo.script("get configmap after-the-backup")), &["not found"]);

    // The earlier release's kubeconfigs have worked all along, and end as `doctor` says.
    let advice = || host.run("stockman --home new doctor || true");
    let old_store = format!("--kubeconfig admin.conf {}", host.store_server("new"));
    host.run(&format!("kubectl {old_store} get clusters -A"));
    let said = advice();
    for command in ["rotate --manager", "rotate demo -n demo --overlap 0s"] {
        assert_says(&said, &[&format!("`stockman {command}` ends them")]);
        host.run(&format!("stockman --home new {command} --wait --timeout 8m"));
    }
    host.assert_unknown(&old_store);
    host.assert_unknown("--kubeconfig demo.conf");
    assert!(!advice().contains("earlier release"));
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_takeover_whose_agent_or_etcd_cannot_start_is_rolled_back_at_the_first_machine() {
    let host = Host::new();
    let demo = up_with_the_earlier_release(&host);
    demo.pod_on(&demo.workers()[0], "steady", "sleep 1d");
    host.run(&format!("{BUILD_BROKEN_AGENT}\n{BUILD_ETCDS}"));
    host.start_mirror();
    let (writer, before) = (demo.start_writing(), machines_and_pods(&demo));
    let (components, agents) = (host.run(COMPONENTS), host.run(&format!("pgrep -f '{AGENTS}'")));

    host.run(&format!("{EARLIER} stop; ./broken --cache cache up --timeout 3m"));
    demo.await_rollback("lost-data.json");
    assert_eq!(host.checksums(AGENTS), vec![host.checksum(EARLIER); 4]);
    assert_eq!(count_in_common(&agents, &host.run(&format!("pgrep -f '{AGENTS}'"))), 3);
    assert_eq!(host.run(COMPONENTS), components);

    let (members, etcd) = (host.run(&format!("pgrep -f '{MEMBERS}'")), host.checksums(MEMBERS));
    host.offer("etcd", "store-only");
    restart(&host, "stockman");
    demo.await_rollback("this etcd dislikes machines");
    assert_eq!(host.checksums(MEMBERS), etcd);
    assert_eq!(count_in_common(&members, &host.run(&format!("pgrep -f '{MEMBERS}'"))), 2);
    assert_eq!(machines_and_pods(&demo), before);

    host.run("rm home/catalogue.yaml");
    restart(&host, "stockman");
    demo.await_newest_revision(THIS_BUILD);
    demo.await_control_plane_of(3);
    assert!(writer.assert_nothing_lost() < LONGEST_GAP);
    // The worker was drained for the new containerd.
    assert_eq!(machines_and_pods(&demo).0, before.0);
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_changed_catalogue_restarts_one_member_at_a_time_and_a_broken_one_none() {
    let host = Host::new();
    host.copy_cache();
    let demo = up_with_three(&host, 1);
    demo.pod_on(&demo.workers()[0], "steady", "sleep 1d");
    host.run(&format!("{BUILD_BROKEN_AGENT}\n{BUILD_ETCDS}"));
    host.start_mirror();
    let (writer, before) = (demo.start_writing(), machines_and_pods(&demo));
    let components = host.run(COMPONENTS);

    // The store is the first to try it.
    host.offer("etcd", "broken");
    restart(&host, "stockman");
    host.why_says("cluster/demo", &["failed on the store", "this etcd is broken"]);
    assert_says(&host.run("stockman status"), &["The store runs its earlier programs"]);
    assert_eq!(host.run(COMPONENTS), components);

    host.run("rm home/catalogue.yaml");
    restart(&host, "./broken");
    demo.await_rollback("lost-data.json");
    assert_eq!(host.checksums(AGENTS), vec![host.checksum(THIS_BUILD); 4]);
    assert_eq!(host.run(COMPONENTS), components);

    host.offer("etcd", "newer");
    restart(&host, "stockman");
    let plan = host.run("stockman plan -f fleet.yaml || test $? = 3");
    assert_says(&plan, &["etcd", "0 to replace"]);
    let newer = vec![host.checksum("mirror/newer/etcd"); 3];
    let mut most_at_once = 0;
    eventually("every member runs the new etcd", || {
        let stepping = demo.admin("get machines -o json").matches("revisionStep").count();
        most_at_once = most_at_once.max(stepping);
        std::thread::sleep(std::time::Duration::from_secs(1));
        stepping == 0 && host.checksums(MEMBERS) == newer
    });
    assert_eq!(most_at_once, 1);
    demo.await_control_plane_of(3);
    assert!(writer.assert_nothing_lost() < LONGEST_GAP);
    assert_eq!(machines_and_pods(&demo), before);
}
