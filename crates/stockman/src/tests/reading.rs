//! The commands that only read: `get`, `status`, `why`, `logs`, `site check` and `doctor`.

use std::io::Read;

use insta::assert_snapshot;
use serde_json::{Value, json};
use stockman_disk as disk;

use super::{fixtures::*, harness::Harness};
use crate::manager::store_revision::rejection_file;

async fn two_clusters() -> Harness {
    let harness = Harness::demo().await;
    harness.store.put(&with(cluster("shop"), waiting("NoQuorum", "etcd has\tno quorum")));
    harness.store.put(&with(
        pool("shop", "workers"),
        json!({ "metadata": { "labels": { "tier": "web" } } }),
    ));
    harness.store.put(&with(pool("shop", "db"), waiting("Scaling", "1 of 2 machines")));
    harness
}

#[tokio::test]
async fn get_prints_tables() {
    let commands = [
        "get pools",
        "get pools -n shop -o wide",
        "get pools -l tier=web",
        "get cluster/demo pool/db",
        "get machines",
    ];
    assert_snapshot!(two_clusters().await.transcript(&commands).await, @r#"
    $ get pools
    NAMESPACE   NAME      TYPE    DESIRED   CURRENT   UPDATED   READY   AGE
    demo        workers   small   2         2         0         2       3h
    shop        db        small   2         2         0         2       3h
    shop        workers   small   2         2         0         2       3h
    $ get pools -n shop -o wide
    NAME      TYPE    DESIRED   CURRENT   UPDATED   READY   AGE   MESSAGE
    db        small   2         2         0         2       3h    1 of 2 machines
    workers   small   2         2         0         2       3h
    $ get pools -l tier=web
    NAMESPACE   NAME      TYPE    DESIRED   CURRENT   UPDATED   READY   AGE
    shop        workers   small   2         2         0         2       3h
    $ get cluster/demo pool/db
    NAMESPACE   NAME           SITE   VERSION   ENDPOINT                 NODES   READY   AGE
    demo        cluster/demo   sim    1.33.4    https://192.0.2.1:6443   1       True    3h

    NAMESPACE   NAME          TYPE    DESIRED   CURRENT   UPDATED   READY   AGE
    shop        nodepool/db   small   2         2         0         2       3h
    $ get machines
    ! None found.
    "#);
}

#[tokio::test]
async fn objects_are_named_as_kubectl_names_them() {
    let harness = two_clusters().await;
    harness.store.put(&machine("m1"));
    harness.store.put(&backup_policy("nightly"));
    harness.write("absent", pool("demo", "absent").to_string());
    let commands = [
        "get all -n demo -o name",
        "get Machines.machine.openshift.io,backuppolicies,mhc,resourceclasses -o name",
        "get nodepool db workers -n shop -o name",
        "get site/sim -n demo -o name",
        "get pool/workers",
        "get pool/wokers",
        "get pool/db -n demo",
        "get clustre",
        "get pool/db workers",
        "get pools -n No/Good",
        "get -f @absent",
        "get pools -o anthos",
    ];
    assert_snapshot!(harness.transcript(&commands).await, @r#"
    $ get all -n demo -o name
    site/local
    site/sim
    cluster/demo
    nodepool/workers
    machine/m1
    backuppolicy/nightly
    $ get Machines.machine.openshift.io,backuppolicies,mhc,resourceclasses -o name
    machine/m1
    backuppolicy/nightly
    $ get nodepool db workers -n shop -o name
    nodepool/db
    nodepool/workers
    $ get site/sim -n demo -o name
    site/sim
    $ get pool/workers
    error: nodepool/workers is in several namespaces; pick one with -n: demo, shop
    $ get pool/wokers
    error: there is no nodepool "wokers"; did you mean "workers"?
    $ get pool/db -n demo
    error: there is no nodepool "db" in namespace demo; use one of: workers
    $ get clustre
    error: unknown kind "clustre"; did you mean "cluster"?
    $ get pool/db workers
    error: write "workers" as KIND/NAME
    $ get pools -n No/Good
    error: --namespace: "No/Good" is not a valid name; use at most 63 lower-case letters, digits and inner dashes
    $ get -f @absent
    error: there is no nodepool/absent in the store; apply it first
    $ get pools -o anthos
    error: -o anthos prints clusters, with their pools; try `stockman get cluster NAME -o anthos`
    "#);
}

#[tokio::test]
async fn one_named_object_prints_bare_and_a_kind_prints_as_a_list() {
    let harness = Harness::demo().await;
    harness.store.put(&with(
        pool("demo", "workers"),
        json!({ "metadata": { "managedFields": [{ "manager": "a" }] } }),
    ));
    let bare = harness.data("get pool/workers -o json").await;
    assert_eq!(bare["spec"]["replicas"], 2);
    assert_eq!(bare["metadata"].get("managedFields"), None);
    assert_eq!(
        harness.data("get pools -o yaml").await,
        json!({ "apiVersion": "v1", "kind": "List", "items": [bare] })
    );
}

#[tokio::test]
async fn an_unreadable_object_stops_no_command_about_the_others() {
    let harness = Harness::demo().await;
    harness.store.put(&with(cluster("bad"), json!({ "spec": { "version": [] } })));
    assert_snapshot!(harness.run("upgrade --list").await, @r#"
    cluster/demo runs 1.33.4.
      1.34.3  possible
      1.35.8  possible
      1.36.3  possible
      1.37.3  possible
    ! warning: cluster/bad cannot be read; see `stockman why cluster/bad -n bad`
    "#);
}

#[tokio::test]
async fn status_shows_clusters_pools_and_outdated_programs() {
    let harness = two_clusters().await;
    let revision = |outdated: u32| json!({ "status": { "revision": { "updated": 2, "outdated": outdated, "message": "restarting m3" } } });
    harness.store.put(&with(cluster("demo"), revision(1)));
    harness.store.put(&with(cluster("current"), revision(0)));
    let rejection = json!({ "by": "the store", "programs": [], "cause": "etcd exited" });
    disk::write_json(&rejection_file(&harness.home), &rejection).unwrap();
    assert_snapshot!(harness.run("status").await, @r#"
    Home:     @home
    Manager:  running at https://MANAGER, pid -1

    NAMESPACE   NAME              SITE   VERSION   ENDPOINT                 NODES   READY   OUTDATED   TEMPLATE   COST   AGE   MESSAGE
    current     cluster/current   sim    1.33.4    https://192.0.2.1:6443   1       True    0                            3h
    demo        cluster/demo      sim    1.33.4    https://192.0.2.1:6443   1       True    1                            3h
    shop        cluster/shop      sim    1.33.4    https://192.0.2.1:6443   1       False                                3h    etcd has no quorum

    NAMESPACE   NAME               TYPE    DESIRED   CURRENT   UPDATED   READY   AGE   MESSAGE
    demo        nodepool/workers   small   2         2         0         2       3h
    shop        nodepool/db        small   2         2         0         2       3h    1 of 2 machines
    shop        nodepool/workers   small   2         2         0         2       3h

    The store runs its earlier programs, since the catalogue's failed: etcd exited

    cluster/demo: 2 of 3 machines run the newest revision; restarting m3

    Kubernetes 1.33: its end of life was on 2026-06-28, so it gets no security fixes; upgrade current, demo, shop

    Backups lie only on this host's own disk, and do not survive its loss. To add a copy elsewhere, apply a BackupPolicy like examples/backups.yaml, and keep the output of `stockman backup key` away from this host.
    "#);
    assert_eq!(harness.store.requests("list clusters").len(), 1);

    let status = harness.data("status -o json").await;
    assert_eq!(status["manager"]["ready"], true);
    assert_eq!(status["manager"]["storeRejected"], rejection);
    assert_eq!(status["clusters"][1]["waiting"], Value::Null);
    assert_snapshot!(format!("{:#}", status["clusters"][2]), @r#"
    {
      "endOfLife": "2026-06-28",
      "endpoint": "https://192.0.2.1:6443",
      "name": "shop",
      "namespace": "shop",
      "pools": [
        {
          "name": "db",
          "ready": false,
          "readyReplicas": 2,
          "replicas": 2,
          "waiting": "1 of 2 machines"
        },
        {
          "name": "workers",
          "ready": true,
          "readyReplicas": 2,
          "replicas": 2,
          "waiting": null
        }
      ],
      "ready": false,
      "revision": null,
      "version": "1.33.4",
      "waiting": "etcd has\tno quorum"
    }
    "#);
}

#[tokio::test]
async fn a_manager_that_is_unready_or_stopped_is_named() {
    let harness = Harness::demo().await;
    harness.manager.refuse("GET /readyz", r#"{"store": "the disk is full"}"#);
    assert_snapshot!(harness.run("status").await, @r#"
    Home:     @home
    Manager:  the store does not work: the disk is full, pid -1; its log is @home/logs/manager.log
    "#);
    assert!(
        harness
            .run("doctor")
            .await
            .contains("FAIL  manager: it is not ready: the store does not work")
    );
    harness.stop_manager();
    assert_snapshot!(harness.transcript(&["status", "status -o yaml", "get pools"]).await, @r#"
    $ status
    Home:     @home
    Manager:  not running; `stockman up` starts it
    $ status -o yaml
    backupsOffDisk: null
    clusters: null
    home: @home
    manager:
      caFile: @home/manager-ca.crt
      pid: null
      ready: false
      running: false
      storeRejected: null
      url: https://MANAGER
      waiting: null
    $ get pools
    error: no manager is running in @home; start one with `stockman up`, or name another host's with --kubeconfig
    "#);
}

#[tokio::test]
async fn why_indents_each_cause_below_its_effect() {
    let harness = Harness::demo().await;
    let chain = ["pool", "machine", "site"]
        .map(|object| json!({ "object": object, "reason": "Quota", "message": "no\u{1b}room" }));
    let explanation = json!({ "chain": chain, "advice": "raise the quota" });
    harness.manager.answer("GET /internal/why", explanation.clone());
    harness.manager.answer("POST /internal/why-pod", explanation.clone());
    assert_snapshot!(harness.transcript(&["why pool/workers", "why pod web-0 -n demo", "why pools", "why pool/workers cluster/demo"]).await, @r#"
    $ why pool/workers
    pool: no room
      machine: no room
        site: no room

    What to do: raise the quota
    $ why pod web-0 -n demo
    pool: no room
      machine: no room
      site: no room

    What to do: raise the quota
    $ why pools
    error: say which one, as in nodepool/workers
    $ why pool/workers cluster/demo
    error: name one object, as in nodepool/workers
    "#);
    assert_eq!(harness.manager.received("POST /internal/why-pod"), [json!(["web-0", "demo"])]);
    assert_eq!(harness.data("why pool/workers -o json").await, explanation);
    harness.manager.answer("GET /internal/why", json!({ "chain": [] }));
    assert_eq!(harness.run("why pool/workers").await, "nodepool/workers is waiting for nothing.");
}

#[tokio::test]
async fn logs_asks_for_the_component_and_its_tail() {
    let harness = Harness::demo().await;
    harness.store.put(&machine("m1"));
    harness.manager.answer("GET /internal/logs/demo/m1", json!({ "text": "one\ntwo\n", "end": 8 }));
    assert_eq!(harness.run("logs machine/m1 kubelet --tail 2").await, "one\ntwo");
    assert_eq!(
        harness.manager.received("GET /internal/logs/demo/m1?component=kubelet&lines=2").len(),
        1
    );
}

#[tokio::test]
async fn site_check_fails_if_any_finding_does() {
    let harness = Harness::empty().await;
    let good = json!({ "subject": "credentials", "ok": true, "message": "" });
    let bad = json!({ "subject": "quota", "ok": false, "message": "no cores" });
    harness.manager.answer("POST /internal/site-check", json!([good, bad]));
    assert_snapshot!(harness.run("site check site/sim").await, @r#"
    ok    credentials
    FAIL  quota: no cores
    error: site/sim is not ready for machines
    "#);
    harness.manager.answer("POST /internal/site-check", json!([good]));
    assert_eq!(harness.data("site check sim -o json").await, json!([good]));
}

/// Leaves out the findings that depend on the host which runs the tests.
fn about_the_fleet(report: &str) -> String {
    let of_host = [" disk:", " inotify:", "checks failed"];
    let lines = report.lines().filter(|line| !of_host.iter().any(|subject| line.contains(subject)));
    lines.collect::<Vec<_>>().join("\n")
}

#[tokio::test]
async fn doctor_tells_faults_from_work_that_is_under_way() {
    let harness = two_clusters().await;
    let report = harness.run("doctor").await;
    assert!(report.ends_with("checks failed"), "{report}");
    assert_snapshot!(about_the_fleet(&report), @r#"
    note  programs: not fetched yet, so the kernel was not tried; `stockman artifacts fetch` gets them
    ok    manager: ready at https://MANAGER
    note  Kubernetes 1.33: its end of life was on 2026-06-28, so it gets no security fixes; upgrade demo, shop
    note  site/local: the manager has not looked at it yet; see `stockman why site/local`
    note  site/sim: the manager has not looked at it yet; see `stockman why site/sim`
    FAIL  cluster/shop: etcd has no quorum; see `stockman why cluster/shop -n shop`
    ok    clusters: 1 Ready
    note  nodepool/db: 1 of 2 machines; see `stockman why nodepool/db -n shop`
    ok    nodepools: 2 Ready
    note  backups: Backups lie only on this host's own disk, and do not survive its loss. To add a copy elsewhere, apply a BackupPolicy like examples/backups.yaml, and keep the output of `stockman backup key` away from this host.
    ! doctor: checking the host
    ! doctor: checking the fleet
    "#);
    harness.pause_store();
    assert!(harness.run("doctor").await.contains("run `stockman restore store`"));

    let (unused, _) = Harness::unused().await;
    assert!(unused.run("doctor").await.contains("note  manager: this home is new"));
}

#[tokio::test]
async fn the_support_bundle_holds_no_text_that_users_wrote() {
    let harness = Harness::demo().await;
    let addons =
        json!([{ "name": "app", "values": { "name": "hunter2" }, "valuesSecret": "hunter2" }]);
    harness.store.put(&with(cluster("demo"), json!({ "metadata": { "annotations": { "message": "hunter2" } }, "spec": { "addons": addons } })));
    harness.manager.answer("GET /metrics", json!("stockman_up 1"));
    harness.write("home/logs/manager.log", "serving\n");
    harness.run("doctor --bundle @support.tar.gz").await;
    let mut archive = String::new();
    let file = std::fs::File::open(harness.path("support.tar.gz")).unwrap();
    flate2::read::GzDecoder::new(file).read_to_string(&mut archive).unwrap();
    assert!(!archive.contains("hunter2") && !archive.contains("PRIVATE KEY"));
    for kept in
        ["stockman-support/clusters.json", r#""name": "app""#, LONG_AGO, "stockman_up 1", "serving"]
    {
        assert!(archive.contains(kept), "{kept}");
    }
}

#[tokio::test]
async fn completions_and_man_pages_need_no_manager() {
    let (harness, _) = Harness::unused().await;
    assert!(harness.run("completions fish").await.contains("-l replicas"));
    assert_eq!(harness.run("man @man").await, "");
    assert!(harness.path("man/stockman-backup-create.1").exists());
}
