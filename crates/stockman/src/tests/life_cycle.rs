//! `up` and `down`, upgrades, rotations, backups, restores and detaching.

use std::os::unix::fs::PermissionsExt;

use insta::assert_snapshot;
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Cluster, Restore, keys};
use stockman_backups::{Key, Origin};

use super::{fixtures::*, harness::Harness};
use crate::{commands::down, terminal::simulated::type_line};

#[tokio::test]
async fn up_in_a_running_home_applies_no_demo_over_its_clusters() {
    let harness = Harness::empty().await;
    assert_snapshot!(harness.transcript(&["up --empty", "up --network 10.9.0.0/20"]).await, @r#"
    $ up --empty
    The manager is up at https://MANAGER.
    $ up --network 10.9.0.0/20
    error: this home's network is 10.184.0.0/20; leave the flag out, or use another --home
    "#);
    harness.store.put(&cluster("shop"));
    harness.store.put(&pool("shop", "web"));
    harness.store.put(&with(pool("orphaned", "web"), waiting("NoCluster", "it has no cluster")));
    let printed = harness.run("up --timeout 0s").await;
    assert!(
        printed.starts_with(
            "Cluster shop is up: Kubernetes 1.33.4 at https://192.0.2.1:6443, 2 of 2 nodes Ready."
        ),
        "{printed}"
    );
    assert!(printed.contains(" --home @home kubeconfig shop > shop.conf"), "{printed}");
    assert_eq!(harness.store.take_writes(), [""; 0]);
}

#[tokio::test]
async fn up_applies_nothing_while_it_cannot_fetch_the_programs() {
    let harness = Harness::empty().await;
    let printed = harness.run("up").await;
    assert!(printed.starts_with("error: ") && printed.contains("@cache/files"), "{printed}");
    assert_eq!(harness.store.take_writes(), [""; 0]);
}

#[tokio::test]
async fn an_unused_home_has_nothing_to_stop_and_is_not_made() {
    let (harness, _) = Harness::unused().await;
    assert_snapshot!(harness.transcript(&["stop", "down", "get pools", "restore store"]).await, @r#"
    $ stop
    Nothing is running in @home.
    $ down
    There is nothing in @home.
    $ get pools
    error: no manager is running in @home; start one with `stockman up`, or name another host's with --kubeconfig
    $ restore store
    error: say where the backups are with -f, and give their key with --key
    "#);
    assert!(!harness.home.dir().exists());
}

fn instance(namespace: &str, name: &str) -> Value {
    let machine = json!({ "namespace": namespace, "name": name, "uid": "1" });
    let owner = json!({ "store": { "id": "1", "epoch": 1 }, "cluster": "1", "machine": machine });
    json!({ "providerId": name, "owner": owner, "address": "192.0.2.9", "created": LONG_AGO, "power": "stopped" })
}

#[tokio::test]
async fn down_names_what_it_destroys_and_spares_other_controllers_machines() {
    let harness = Harness::demo().await;
    harness.store.put(&cluster("shop"));
    harness.store.put(&machine_set("set"));
    harness.store.put(&machine("ours"));
    harness.store.put(&with(machine("theirs"), json!({ "status": null })));
    let instances: Value = (1..=10).map(|number| instance("demo", &format!("m{number}"))).collect();
    harness.manager.answer("GET /internal/instances", instances);
    down::announce(&harness.home, &harness.session()).await.unwrap();
    assert_snapshot!(harness.printed(""), @r#"
    This destroys, with all of their data, and takes no backup:
      cluster demo and its machines: m1, m2, m3, m4, m5, m6, m7, m8 and 2 more
      cluster shop and its machines: none
      the home's own backups in @home/built-in-backups
      the manager's state in @home
    "#);

    harness.manager.answer("GET /internal/instances", json!([]));
    harness.manager.answer("POST /internal/claim", Value::Null);
    down::delete_fleet(&harness.session()).await.unwrap();
    assert_snapshot!(harness.store.take_writes().join("\n"), @r#"
    patch clusters demo/demo
    patch clusters shop/shop
    delete clusters demo/demo
    delete clusters shop/shop
    delete nodepools demo/workers
    delete machinesets demo/set
    delete machines demo/ours
    "#);
    assert_eq!(harness.manager.received("POST /internal/claim").len(), 1);
}

#[tokio::test]
async fn a_cluster_needs_naming_only_among_several() {
    let harness = Harness::empty().await;
    assert_eq!(
        harness.run("upgrade --list").await,
        "error: there is no cluster; create one with `stockman up`"
    );
    harness.store.put(&cluster("demo"));
    harness.store.put(&with(
        cluster("shop"),
        json!({ "status": { "foundation": { "version": "1.34.3" } } }),
    ));
    let commands =
        ["upgrade --list", "upgrade --list -n shop", "upgrade cluster/demo --list -o yaml"];
    assert_snapshot!(harness.transcript(&commands).await, @r#"
    $ upgrade --list
    error: name a cluster: demo, shop
    $ upgrade --list -n shop
    cluster/shop runs 1.34.3.
      1.35.8  possible
      1.36.3  possible
      1.37.3  possible
    $ upgrade cluster/demo --list -o yaml
    releases:
    - cause: null
      possible: true
      version: "1.34.3"
    - cause: null
      possible: true
      version: "1.35.8"
    - cause: null
      possible: true
      version: "1.36.3"
    - cause: null
      possible: true
      version: "1.37.3"
    version: "1.33.4"
    "#);
}

#[tokio::test]
async fn upgrade_changes_nothing_unless_the_release_is_known_and_fetched() {
    let harness = Harness::demo().await;
    assert_snapshot!(harness.run("upgrade --to 1.99").await, @r#"error: cluster/demo: spec.version: unknown version "1.99"; use one of: 1.33.4, 1.34.3, 1.35.8, 1.36.3, 1.37.3, or add it with `stockman artifacts add`"#);
    let printed = harness.run("upgrade --to 1.34").await;
    assert!(printed.starts_with("error: ") && printed.contains("@cache/files"), "{printed}");
    assert_eq!(harness.store.take_writes(), [""; 0]);
}

#[tokio::test]
async fn rotate_begins_no_second_rotation_during_the_first() {
    let harness = Harness::demo().await;
    let certificates = || harness.stored("clusters", "demo/demo")["spec"]["certificates"].clone();
    assert_eq!(harness.run("rotate").await, "error: cluster/demo has no authorities of Stockman's");
    harness.add_credentials(1);
    assert_snapshot!(harness.transcript(&["rotate --overlap=-1h", "rotate --wait --timeout 0s"]).await, @r#"
    $ rotate --overlap=-1h
    error: --overlap is negative; write one like 1h, or 0s
    $ rotate --wait --timeout 0s
    cluster/demo is rotating. Earlier kubeconfigs stop working 24h after the rotation began.
    ! cluster/demo: ready
    ! nodepool/workers: ready
    "#);
    assert_eq!(certificates()["authority"], 2);
    harness.add_credentials(2);
    harness.run("rotate --overlap 2m").await;
    assert_eq!(certificates()["authority"], 2);
    assert_eq!(certificates()["overlap"], "120s");
}

#[tokio::test]
async fn backups_are_taken_and_listed_by_policy() {
    const CREATE: &str = "POST /internal/backups/nightly";
    let harness = Harness::demo().await;
    assert_snapshot!(harness.run("backup create").await, @r#"error: there is no BackupPolicy; apply one like examples/backups.yaml"#);
    harness.store.put(&backup_policy("nightly"));
    let names = json!(["demo.1/20260101T000000.000Z.age"]);
    harness.manager.answer(CREATE, json!([{ "Ok": names[0] }]));
    harness.manager.answer("GET /internal/backups/nightly", names);
    let commands = [
        "backup create",
        "backup create --store",
        "backup create demo",
        "backup list",
        "backup list -o yaml",
    ];
    assert_snapshot!(harness.transcript(&commands).await, @r#"
    $ backup create
    demo.1/20260101T000000.000Z.age
    $ backup create --store
    demo.1/20260101T000000.000Z.age
    $ backup create demo
    demo.1/20260101T000000.000Z.age
    $ backup list
    nightly  demo.1/20260101T000000.000Z.age
    $ backup list -o yaml
    - before: null
      deletedCluster: null
      name: demo.1/20260101T000000.000Z.age
      policy: nightly
      taken: "2026-01-01T00:00:00Z"
    "#);
    let folder = harness.store.get::<Cluster>("demo/demo").unwrap().backup_folder();
    assert_eq!(
        harness.manager.received(CREATE),
        ["", stockman_api::StoreIdentity::BACKUP_PREFIX, &folder]
    );

    harness.store.put(&backup_policy("offsite"));
    harness.manager.refuse("GET /internal/backups/offsite", "the bucket is away");
    assert_snapshot!(harness.run("backup list").await, @r#"
    nightly  demo.1/20260101T000000.000Z.age
    error: backuppolicy/offsite: the bucket is away
    "#);
    harness.manager.answer(CREATE, json!([]));
    assert_snapshot!(harness.transcript(&["backup create", "backup create --policy nightly"]).await, @r#"
    $ backup create
    error: pick a policy with --policy: nightly, offsite
    $ backup create --policy nightly
    error: backuppolicy/nightly does not cover that, or it has no etcd that Stockman runs
    "#);

    let key = Key::generate().text().0;
    harness.store.put(&secret(
        keys::SYSTEM_NAMESPACE,
        "backup-key",
        &[("key".to_owned(), key.clone())].into(),
    ));
    assert_eq!(harness.run("backup key").await, key.trim_end());
}

#[tokio::test]
async fn a_cluster_is_restored_from_its_own_latest_backup_once_confirmed() {
    const CHECK: &str = "POST /internal/restore-check/demo";
    let harness = Harness::demo().await;
    harness.store.put(&backup_policy("nightly"));
    let folder = harness.store.get::<Cluster>("demo/demo").unwrap().backup_folder();
    let backup = |folder: &str, day: u32| format!("{folder}/2026010{day}T000000.000Z.age");
    harness.manager.answer("GET /internal/backups/nightly", json!([backup("other.1", 3)]));
    assert_eq!(
        harness.run("restore cluster").await,
        "error: backuppolicy/nightly holds no backup of cluster/demo; see `stockman backup list`"
    );

    harness.manager.answer(
        "GET /internal/backups/nightly",
        json!([backup(&folder, 1), backup(&folder, 2), backup("other.1", 3)]),
    );
    harness.manager.refuse(CHECK, "the backup is damaged");
    assert_eq!(harness.run("restore cluster --yes").await, "error: the backup is damaged");
    harness.manager.answer(CHECK, json!("1.34.3"));
    let lost = json!({ "fate": "Lost", "volume": "pvc-1", "claim": "shop/data" });
    let foreign = json!({ "fate": "NotProvided", "volume": "ebs-1", "claim": "shop/logs" });
    harness.manager.answer("POST /internal/volume-fates", json!([lost, foreign]));
    assert_snapshot!(harness.run("restore cluster").await, @r#"
    This destroys the control-plane machines of cluster/demo, and all that was written after 2026-01-02T00:00:00Z.
      Volume pvc-1 of claim shop/data is NOT in the backup, and its data is gone.
      Volume ebs-1 of claim shop/logs is NOT in the backup, since Stockman does not provide it; its data is as it is now, or gone.
    A backup is taken first. If none can be, the old control plane's disks are kept, and no volume is overwritten.
    ! Type yes to go on:
    error: nothing was deleted or changed; answer yes, or pass --yes
    "#);
    assert_eq!(harness.store.take_writes(), [""; 0]);
    assert_eq!(harness.manager.received(CHECK)[0]["backup"], backup(&folder, 2));

    assert!(harness.run("restore cluster --yes --timeout 0s").await.contains("is still waiting"));
    harness.store.edit("demo/demo", |cluster: &mut Cluster| {
        drop(cluster.annotations_mut().remove(keys::RESTORE))
    });
    harness.after_each_patch(|store| {
        store.edit("demo/demo", |cluster: &mut Cluster| {
            let asked = cluster.annotations_mut().remove(keys::RESTORE).unwrap();
            let done = Restore::from_request(&asked).map(|asked| Restore { done: true, ..asked });
            cluster.status.get_or_insert_default().restore = done;
        });
    });
    let printed = harness.run("restore cluster --yes --timeout 0s").await;
    assert!(
        printed.contains(&format!("cluster/demo is restored from {}", backup(&folder, 2))),
        "{printed}"
    );
}

#[tokio::test]
async fn a_restored_store_acts_only_once_its_plan_is_confirmed() {
    let harness = Harness::demo().await;
    assert_snapshot!(harness.transcript(&["restore store --yes", "restore store -f @policy --key @key"]).await, @r#"
    $ restore store --yes
    error: this home is acting already, so there is nothing to confirm
    $ restore store -f @policy --key @key
    error: @home is in use; choose a new --home, or leave out -f and --key to go on there
    "#);
    harness.pause_store();
    let named = |name: &str| json!([{ "namespace": "demo", "name": name, "uid": "1" }]);
    let takeover = json!({ "adopted": named("m1"), "missing": named("m2"), "unknown": named("m3"), "changes": [change("create", None)] });
    harness.manager.answer("GET /internal/takeover", takeover);
    harness.manager.answer("POST /internal/takeover", Value::Null);
    harness.manager.answer("POST /internal/claim", Value::Null);
    assert_snapshot!(harness.run("restore store").await, @r#"
    Taken over: 1
      demo/m1
    Gone since the backup, and replaced: 1
      demo/m2
    Made after the backup, and left alone: 1
      demo/m3
      + create   demo/(new), large in zone a: nodepool/workers spec.machineType
    ! Type yes to go on:
    error: the store is paused; edit its objects if need be, and run `stockman restore store`: nothing was deleted or changed; answer yes, or pass --yes
    "#);
    assert_eq!(harness.manager.received("POST").len(), 0);

    type_line("yes");
    assert!(harness.run("restore store").await.contains("its manager is acting"));
    assert_eq!(harness.manager.received("POST /internal/takeover").len(), 1);
    assert_eq!(harness.manager.received("POST /internal/claim").len(), 0);
    assert!(
        harness
            .run("restore store --yes --delete-unknown")
            .await
            .contains("DELETED, without a drain: 1")
    );
    assert_eq!(harness.manager.received("POST /internal/claim").len(), 1);
}

#[tokio::test]
async fn a_backup_that_cannot_fill_a_store_leaves_the_home_unmade() {
    let (harness, _) = Harness::unused().await;
    let key = Key::generate();
    harness.write("key", key.text().0);
    harness.write("other-key", Key::generate().text().0);
    let policy =
        with(backup_policy("nightly"), json!({ "spec": { "directory": harness.path("backups") } }));
    harness.write("policy", policy.to_string());
    harness.write("pool", pool("demo", "web").to_string());
    let bucket = json!({ "spec": { "directory": null, "s3": { "endpoint": "https://127.0.0.1:1", "bucket": "backups", "secret": "s3" } } });
    let unquoted =
        with(object("v1", "Secret", None, "s3"), json!({ "stringData": { "key": 12345 } }));
    harness.write("bucket", format!("{}\n---\n{unquoted}", with(policy, bucket)));

    let origin = Origin::Cluster {
        name: "demo".into(),
        uid: "1".into(),
        version: "1.34.3".parse().unwrap(),
        encryption_key: None,
    };
    let mut sealed = Vec::new();
    stockman_backups::seal(&key, &origin, &harness.write("snapshot", "data"), None, &mut sealed)
        .unwrap();
    harness.write("backups/demo.1/20260101T000000.000Z.age", sealed);
    let commands = [
        "restore store -f @policy --key @policy",
        "restore store -f @pool --key @key",
        "restore store -f @bucket --key @key",
        "restore store -f @policy --key @key",
        "restore store -f @policy --key @other-key --backup demo.1/20260101T000000.000Z.age",
        "restore store -f @policy --key @key --backup demo.1/20260101T000000.000Z.age",
    ];
    assert_snapshot!(harness.transcript(&commands).await, @r#"
    $ restore store -f @policy --key @policy
    error: @policy: it holds no key; use what `stockman backup key` printed
    $ restore store -f @pool --key @key
    error: give -f exactly one BackupPolicy, with its Secret
    $ restore store -f @bucket --key @key
    error: @bucket: secret/s3: put its values in quotes, and those under data in base64
    $ restore store -f @policy --key @key
    error: that policy holds no backup of a store
    $ restore store -f @policy --key @other-key --backup demo.1/20260101T000000.000Z.age
    error: demo.1/20260101T000000.000Z.age: it was made with another store's key, or with a later one
    $ restore store -f @policy --key @key --backup demo.1/20260101T000000.000Z.age
    error: demo.1/20260101T000000.000Z.age: it is a cluster's backup; name one under _store
    "#);
    assert!(!harness.home.dir().exists());
}

#[tokio::test]
async fn detach_saves_the_keys_before_it_gives_up_a_cluster_at_rest() {
    let harness = Harness::demo().await;
    let mut transcript = harness
        .transcript(&["detach --to @cache", "detach --to @home/keys", "detach --to @keys"])
        .await;
    harness.store.edit("demo/demo", |cluster: &mut Cluster| {
        cluster.status.as_mut().unwrap().observed_generation = cluster.metadata.generation;
    });
    harness.add_credentials(1);
    let simulated = json!({ "status": { "providerStatus": { "site": "sim" } } });
    for patch in [waiting("Booting", "it boots"), simulated, json!({})] {
        harness.store.put(&with(machine("m1"), patch));
        transcript += &harness.transcript(&["detach --to @keys"]).await;
    }
    assert_snapshot!(transcript, @r#"
    $ detach --to @cache
    error: @cache exists; name a new folder
    $ detach --to @home/keys
    error: @home/keys is inside the home; name a folder outside it
    $ detach --to @keys
    error: cluster/demo cannot be detached: it is not Ready, or is being deleted; see `stockman why cluster/demo`
    $ detach --to @keys
    error: cluster/demo cannot be detached: a machine is not ready; see `stockman why machine/m1`
    $ detach --to @keys
    error: cluster/demo cannot be detached: its simulated nodes exist only while the manager plays them
    $ detach --to @keys
    Stockman will stop managing cluster/demo and its 1 machines, which keep running. This cannot be undone.
    Nothing will scale, repair, upgrade or back it up, and @keys will hold its only keys.
    ! Type yes to go on:
    error: nothing was deleted or changed; answer yes, or pass --yes
    "#);
    assert_eq!(harness.store.take_writes(), [""; 0]);
    assert!(!harness.path("keys").exists());

    let keys = harness.path("keys");
    harness.after_each_patch(move |store| {
        assert!(keys.join("authorities.json").exists());
        assert!(store.get::<Cluster>("demo/demo").unwrap().is_detaching());
        store.remove::<Cluster>("demo/demo");
    });
    assert!(
        harness
            .run("detach --to @keys --yes --timeout 0s")
            .await
            .contains("cluster/demo is detached")
    );
    assert_eq!(harness.path("keys").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let saved = |name: &str| std::fs::read_to_string(harness.path("keys").join(name)).unwrap();
    assert!(saved("admin.conf").contains("https://192.0.2.1:6443"));
    assert!(saved("cluster.yaml").contains("name: workers"));
    assert!(saved("machines.yaml").contains("name: m1"));
}
