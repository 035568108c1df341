//! `apply`, `plan`, `adopt` and `convert`, with manifests as users save them.

use insta::assert_snapshot;
use serde_json::{Value, json};
use stockman_api::{Machine, keys};

use super::{fixtures::*, harness::Harness};
use crate::terminal::simulated::type_line;

const CLUSTER: &str = "apiVersion: stockman.dev/v1alpha1\nkind: Cluster\nmetadata: {name: shop}\nspec: {site: sim, version: \"1.34\"}\n";
const POOL: &str = "apiVersion: stockman.dev/v1alpha1\nkind: NodePool\nmetadata: {name: web}\nspec: {replicas: 2, machineType: small}\n";

fn list(items: &[Value]) -> String {
    json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string()
}

#[tokio::test]
async fn apply_makes_the_namespace_first_and_the_cluster_last() {
    let harness = Harness::empty().await;
    harness.write("a.yaml", format!("{CLUSTER}---\n{POOL}"));
    harness.write("b.yaml", POOL.replace("replicas: 2", "replicas: 3"));
    assert_eq!(harness.run("apply -f @a.yaml").await, "nodepool/web created\ncluster/shop created");
    assert_eq!(
        harness.store.take_writes(),
        ["create namespaces shop", "patch nodepools shop/web", "patch clusters shop/shop"]
    );
    assert_snapshot!(harness.transcript(&["apply -f @a.yaml", "apply -f @b.yaml", "apply -f @b.yaml --wait --timeout 0s"]).await, @r#"
    $ apply -f @a.yaml
    nodepool/web unchanged
    cluster/shop unchanged
    $ apply -f @b.yaml
    nodepool/web configured
    $ apply -f @b.yaml --wait --timeout 0s
    nodepool/web unchanged
    ! nodepool/web: waiting for the manager
    error: nodepool/web is still waiting after 0s, and the manager keeps trying: waiting for the manager
    "#);
    assert_eq!(harness.stored("nodepools", "shop/web")["spec"]["replicas"], 3);
}

#[tokio::test]
async fn every_way_of_saving_a_manifest_means_the_same() {
    let harness = Harness::demo().await;
    harness.write("plain", POOL);
    assert_eq!(harness.run("apply -f @plain").await, "nodepool/web created");
    let as_json: Value = serde_saphyr::from_str(POOL).unwrap();
    for saved in [
        POOL.replace('\n', "\r\n"),
        format!("\u{feff}{POOL}"),
        format!("\u{feff}{as_json:#}"),
        format!("# A pool.\n---\n---\n{POOL}--- # Nothing follows.\n"),
        list(&[as_json]),
    ] {
        harness.write("saved", &saved);
        assert_eq!(harness.run("apply -f @saved").await, "nodepool/web unchanged", "{saved:?}");
    }
}

#[tokio::test]
async fn a_folder_gives_its_visible_manifests_in_order() {
    let harness = Harness::demo().await;
    harness.write("fleet/2.YML", POOL.replace("web", "second"));
    harness.write("fleet/1.yaml", POOL.replace("web", "first"));
    for ignored in ["fleet/.swap.yaml", "fleet/notes.txt", "fleet/inner.yaml/3.yaml"] {
        harness.write(ignored, "{");
    }
    assert!(harness.run("apply -f @fleet").await.contains("read them with -R"));
    assert_eq!(
        harness.run("apply -f @fleet --recursive=false").await,
        "nodepool/first created\nnodepool/second created"
    );
}

#[tokio::test]
async fn a_mistake_is_named_with_its_file_and_nothing_is_written() {
    let harness = Harness::demo().await;
    let placed = |text: &str, namespace: &str| {
        text.replace("{name:", &format!("{{namespace: {namespace}, name:"))
    };
    let mut transcript = String::new();
    for (name, content) in [
        ("empty", "# Nothing.\n".to_owned()),
        ("syntax", "kind: [".to_owned()),
        ("misspelt", POOL.replace("replicas", "replica")),
        ("twice", format!("{POOL}---\n{POOL}")),
        ("machine-type", format!("{CLUSTER}---\n{}", POOL.replace("small", "smal"))),
        ("site", CLUSTER.replace("sim", "nowhere")),
        ("occupied", placed(CLUSTER, "demo")),
        ("system", placed(CLUSTER, keys::SYSTEM_NAMESPACE)),
        ("no-cluster", placed(POOL, "other")),
        ("ambiguous", format!("{CLUSTER}---\n{}---\n{POOL}", CLUSTER.replace("shop", "blog"))),
    ] {
        harness.write(name, content);
        transcript += &format!("{}\n", harness.run(&format!("apply -f @{name}")).await);
    }
    harness.write("utf16", b"\xff\xfek\0");
    transcript += &harness
        .transcript(&["apply -f @utf16", "apply -f @missing", "apply -f @no-cluster -n demo"])
        .await;
    assert_snapshot!(transcript, @r#"
    error: @empty: it holds no objects; see examples/demo.yaml
    error: @syntax: unclosed bracket '[' at line 1, column 7
    error: @misspelt: nodepool/web: spec.replica: unknown field "replica"; did you mean "replicas"?
    error: @twice: nodepool/web: metadata.name: it is defined twice; remove one
    error: @machine-type: nodepool/web: spec.machineType: unknown machine type "smal"; did you mean "small"?
    error: @site: cluster/shop: spec.site: unknown site "nowhere"; use one of: local, sim
    error: @occupied: cluster/shop: metadata.namespace: demo holds Cluster demo already; use a namespace for each
    error: @system: cluster/shop: metadata.namespace: stockman-system is the manager's own; use another
    error: @no-cluster: nodepool/web: metadata.namespace: other has no Cluster; use a cluster's namespace, or add one
    error: @ambiguous: nodepool/web: metadata.namespace: it is missing; set it to the cluster's, or pass -n
    $ apply -f @utf16
    error: @utf16: it is not UTF-8 text; save it as UTF-8
    $ apply -f @missing
    error: failed to open file `@missing`: No such file or directory (os error 2)
    $ apply -f @no-cluster -n demo
    error: @no-cluster: nodepool/web: metadata.namespace: it is other, and -n says demo; drop one
    "#);
    assert_eq!(harness.store.take_writes(), [""; 0]);
}

#[tokio::test]
async fn a_refused_dry_run_or_a_cluster_in_deletion_stops_every_write() {
    let harness = Harness::demo().await;
    harness.write("a", format!("{POOL}---\n{}", POOL.replace("web", "db")));
    harness.store.fail_next("patch nodepools db", 1, 422);
    assert_snapshot!(harness.run("apply -f @a").await, @r#"error: @a: nodepool/db: simulated failure of patch nodepools demo/db"#);
    harness.store.put(&with(
        cluster("demo"),
        json!({ "metadata": { "deletionTimestamp": LONG_AGO, "finalizers": [keys::FINALIZER] } }),
    ));
    assert_snapshot!(harness.run("apply -f @a").await, @r#"error: @a: nodepool/web: metadata.namespace: Cluster demo is being deleted there; wait until it is gone"#);
    assert_eq!(harness.store.take_writes(), [""; 0]);
}

#[tokio::test]
async fn a_pool_goes_with_the_cluster_in_its_own_file() {
    let harness = Harness::demo().await;
    harness.write("all/shop.yaml", format!("{CLUSTER}---\n{POOL}"));
    harness.write(
        "all/blog.yaml",
        format!("{}---\n{}", CLUSTER.replace("shop", "blog"), POOL.replace("2", "5")),
    );
    harness.run("apply -f @all").await;
    assert_eq!(harness.stored("nodepools", "shop/web")["spec"]["replicas"], 2);
    assert_eq!(harness.stored("nodepools", "blog/web")["spec"]["replicas"], 5);
}

#[tokio::test]
async fn a_flat_anthos_document_is_applied_and_printed() {
    let harness = Harness::demo().await;
    harness.write("flat", include_str!("../../../../examples/anthos.yaml"));
    assert_snapshot!(harness.run("apply -f @flat").await, @r#"
    nodepool/workers created
    cluster/flat created
    "#);
    harness.store.take_writes();
    let printed = harness.data("get cluster/flat -o anthos").await;
    assert_eq!(printed["description"], "Two small workers");
    assert_eq!(printed["nodePools"].as_array().unwrap().len(), 1);
    harness.store.take_writes();
    assert_eq!(harness.data("get clusters -o anthos").await.as_array().unwrap().len(), 2);
    assert_eq!(harness.store.requests("list clusters").len(), 1);
}

#[tokio::test]
async fn only_a_changed_addon_is_rendered_and_its_failure_stops_the_apply() {
    const ROUTE: &str = "POST /internal/addon-check";
    let harness = Harness::empty().await;
    harness
        .write("cluster", CLUSTER.replace("site:", "addons: [{name: app, configMap: app}], site:"));
    harness.write(
        "source",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {a.yaml: ''}}",
    );
    harness.manager.refuse(ROUTE, "a.yaml is empty");
    assert_snapshot!(harness.run("apply -f @cluster").await, @r#"error: @cluster: cluster/shop: spec.addons[0] (app) does not render: a.yaml is empty"#);
    assert_eq!(harness.store.take_writes(), [""; 0]);

    harness.manager.answer(ROUTE, json!([]));
    assert_eq!(harness.run("apply -f @cluster").await, "cluster/shop created");
    assert_eq!(harness.run("apply -f @cluster").await, "cluster/shop unchanged");
    assert_eq!(harness.manager.received(ROUTE).len(), 2);
    assert_eq!(harness.run("apply -f @source").await, "configmap/app created");
    assert_eq!(harness.manager.received(ROUTE)[2]["sources"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn plan_shows_each_change_and_exits_with_3() {
    const ROUTE: &str = "POST /internal/plan";
    let harness = Harness::demo().await;
    harness.write("pool", POOL);
    let fields = [json!({ "path": "spec.replicas", "old": 1, "new": 2 })];
    let pool = json!({ "object": "nodepool/web", "namespace": "demo", "change": "configured", "fields": fields });
    harness.manager.answer(ROUTE, json!({ "objects": [pool] }));
    assert_snapshot!(harness.transcript(&["plan -f @pool", "plan -f @pool -o yaml"]).await, @r#"
    $ plan -f @pool
    nodepool/web would be configured in demo
      ~ spec.replicas: 1 → 2
    Machines: 0 to create, 0 to change in place, 0 to replace, 0 to delete.
    exit 3
    $ plan -f @pool -o yaml
    addonObjects: []
    appliedElsewhere: []
    backupRetention: []
    changesPending: true
    costs: []
    fingerprint: null
    infrastructure: []
    leftBehind: []
    machines: []
    objects:
    - change: configured
      fields:
      - new: 2
        old: 1
        path: spec.replicas
      namespace: demo
      object: nodepool/web
    templates: []
    unrenderedAddons: []
    unseen: []
    upgrades: []
    exit 3
    "#);
    assert_eq!(harness.store.take_writes(), [""; 0]);
    assert_eq!(
        harness.manager.received(ROUTE)[0]["documents"][0][1]["metadata"]["namespace"],
        "demo"
    );

    harness.manager.answer(ROUTE, json!({}));
    assert_eq!(harness.run("plan -f @pool").await, "No changes.");

    let held = with(change("replace", Some("m3")), json!({ "held": "the pool is paused" }));
    let machines = [
        change("create", None),
        change("create", None),
        change("update", Some("m2")),
        held,
        change("delete", Some("m4")),
    ];
    let addons = [json!("delete"), json!("keep"), json!({ "handOver": "next" })]
        .map(|fate| json!({ "namespace": "demo", "addon": "app", "object": "service/a\nb", "fate": fate }));
    let retention = [json!({ "policy": "nightly", "keep": 3, "keepFor": "PT18H" })];
    harness.manager.answer(
        ROUTE,
        json!({ "machines": machines, "addonObjects": addons, "backupRetention": retention }),
    );
    assert_snapshot!(harness.run("plan -f @pool").await, @r#"
      + create   demo/(new), large in zone a: nodepool/workers spec.machineType
      + create   demo/(new), large in zone a: nodepool/workers spec.machineType
      ~ in place demo/m2: nodepool/workers spec.machineType
      ± replace  demo/m3 by large in zone a: nodepool/workers spec.machineType (the pool is paused)
      - delete   demo/m4: nodepool/workers spec.machineType
    Machines: 2 to create, 1 to change in place, 1 to replace, 1 to delete.
      - delete   service/a b of add-on app in demo
      = keep     service/a b of add-on app in demo, unless spec.discardAddonObjects names it
      > hand on  service/a b of add-on app in demo, to add-on next
    Add-ons' objects: 1 to delete, 1 to keep, 1 to hand on.
    Backups: policy nightly will delete all but the newest 3 of the store and of each cluster. One of each period stays for 18h.
    exit 3
    "#);
    harness.manager.answer(ROUTE, json!({ "addonObjects": addons }));
    assert!(harness.run("plan -f @pool").await.ends_with("exit 3"));
}

/// Returns a Machine with a server, and its MachineSet, as another store would export them.
fn export(is_owned: bool) -> String {
    let set = machine_set("old");
    let fields = json!({ "metadata": { "labels": { "set": "old" } }, "spec": { "providerID": "sim://1" }, "status": null });
    let mut machine = with(machine("m1"), fields);
    if is_owned {
        machine =
            with(machine, owned_by(&with(set.clone(), json!({ "metadata": { "uid": "theirs" } }))));
    }
    list(&[set, machine])
}

#[tokio::test]
async fn apply_refuses_an_export_that_would_lose_or_double_servers() {
    let harness = Harness::demo().await;
    harness.write("owned", export(true));
    harness.write("unowned", export(false));
    assert_snapshot!(harness.transcript(&["apply -f @owned", "apply -f @unowned"]).await, @r#"
    $ apply -f @owned
    error: @owned: machine/m1: metadata.ownerReferences: the store has no MachineSet old with uid theirs, and deletes what has no owner; to take over another controller's servers, run `stockman adopt -f` instead. Otherwise leave this object out and let its owner make it, or remove the field
    $ apply -f @unowned
    error: @unowned: machine/m1: spec.providerID: it has a server already, and machineset/old would make another; to take over another controller's servers, run `stockman adopt -f` instead
    "#);

    let set = harness.store.put(&machine_set("old"));
    assert!(harness.run("apply -f @owned").await.contains("has no MachineSet old with uid theirs"));
    assert_eq!(harness.store.take_writes(), [""; 0]);
    let ours = export(true).replace("theirs", set["metadata"]["uid"].as_str().unwrap());
    harness.write("ours", ours.replace(r#""sim://1""#, "null"));
    assert!(harness.run("apply -f @ours").await.ends_with("machine/m1 created"));
}

#[tokio::test]
async fn adopt_asks_and_stores_the_set_only_after_its_machines() {
    const ROUTE: &str = "POST /internal/adoption";
    let harness = Harness::demo().await;
    harness.write("export", export(true));
    harness
        .manager
        .answer(ROUTE, json!({ "subject": "m1", "ok": false, "message": "no such server" }));
    assert_snapshot!(harness.transcript(&["adopt -f @export --yes", "adopt nodepool/workers"]).await, @r#"
    $ adopt -f @export --yes
    FAIL  m1: no such server
    error: nothing was adopted
    $ adopt nodepool/workers
    error: that names no Machine; name some, or a file that holds them
    "#);
    harness.manager.answer(ROUTE, json!({ "subject": "m1", "ok": true, "message": "" }));
    assert!(harness.run("adopt -f @export").await.ends_with("answer yes, or pass --yes"));
    assert_eq!(harness.store.take_writes(), [""; 0]);

    harness.after_each_patch(|store| {
        if let Some(machine) = store.get_json("machines", "demo/m1") {
            store.put(&with(machine, condition(keys::ADOPTED, "True", "Adopted", "")));
        }
    });
    type_line("yes");
    assert_snapshot!(harness.run("adopt -f @export --timeout 0s").await, @r#"
    ok    m1
    Stockman will tag these servers, and from then on reboot and delete them as their Machines ask.
    None is rebuilt or restarted now. Stop the controller that made them first.
    machine/m1 created
    machineset/old created
    ! Type yes to go on:
    ! machine/m1: adopted
    "#);
    assert_eq!(
        harness.store.take_writes(),
        ["patch machines demo/m1", "patch machines demo/m1", "patch machinesets demo/old"]
    );
    let adopted = harness.store.get::<Machine>("demo/m1").unwrap().metadata;
    assert_eq!(adopted.owner_references, None);
    assert_eq!(adopted.annotations.unwrap()[keys::ADOPT], "true");
}

#[tokio::test]
async fn convert_prints_what_it_can_and_fails_for_the_rest() {
    let (harness, _) = Harness::unused().await;
    let old = |kind: &str, fields: Value| {
        with(
            json!({ "apiVersion": "resource.k8s.io/v1alpha2", "kind": kind, "metadata": { "name": "gpu" } }),
            fields,
        )
    };
    let class = old(
        "ResourceClass",
        json!({ "driverName": "gpu.example.com", "structuredParameters": true }),
    );
    harness.write("old", list(&[class, old("ResourceClaim", json!({ "spec": 1 }))]));
    assert_snapshot!(harness.run("convert -f @old").await, @r#"
    ---
    apiVersion: resource.k8s.io/v1
    kind: DeviceClass
    metadata:
      name: gpu
    spec:
      selectors:
      - cel:
          expression: device.driver == "gpu.example.com"
    ! not converted: @old: resourceclaim/gpu: resourceClassName: "" is not a valid name; use at most 253 lower-case letters, digits and inner dashes
    error: 1 of 2 objects were left out
    "#);
}
