//! The commands that change pools and machines, or delete things.

use insta::assert_snapshot;
use serde_json::json;
use stockman_api::keys;

use super::{fixtures::*, harness::Harness};
use crate::terminal::simulated::type_line;

#[tokio::test]
async fn scale_sets_the_size_of_a_pool_a_set_or_a_control_plane() {
    let harness = Harness::demo().await;
    harness.store.put(&machine_set("bare"));
    let commands = [
        "scale pool/workers machineset/bare --replicas 4",
        "scale cluster/demo --replicas 3 --wait --timeout 0s",
    ];
    assert_snapshot!(harness.transcript(&commands).await, @r#"
    $ scale pool/workers machineset/bare --replicas 4
    nodepool/workers scaled
    machineset/bare scaled
    $ scale cluster/demo --replicas 3 --wait --timeout 0s
    cluster/demo scaled
    ! cluster/demo: ready
    "#);
    assert_eq!(harness.stored("nodepools", "demo/workers")["spec"]["replicas"], 4);
    assert_eq!(harness.stored("machinesets", "demo/bare")["spec"]["replicas"], 4);
    assert_eq!(harness.stored("clusters", "demo/demo")["spec"]["controlPlane"]["replicas"], 3);
}

#[tokio::test]
async fn scale_changes_nothing_if_any_target_is_refused() {
    let harness = Harness::demo().await;
    harness
        .store
        .put(&with(machine_set("owned"), owned_by(&harness.stored("nodepools", "demo/workers"))));
    harness
        .store
        .put(&with(pool("demo", "auto"), json!({ "status": { "autoscaling": { "target": 2 } } })));
    let commands = [
        "scale pool/workers cluster/demo --replicas 2",
        "scale site/sim --replicas 1",
        "scale pool/auto --replicas 1",
        "scale machineset/owned --replicas 1",
        "scale pools --replicas 1",
    ];
    assert_snapshot!(harness.transcript(&commands).await, @r#"
    $ scale pool/workers cluster/demo --replicas 2
    error: cluster/demo: etcd needs an odd number of members; ask for 1, 3 or 5
    $ scale site/sim --replicas 1
    error: site/sim has no size to change; scale a nodepool, a machineset or a cluster
    $ scale pool/auto --replicas 1
    error: nodepool/auto is sized by the autoscaler; change its bounds, or remove them
    $ scale machineset/owned --replicas 1
    error: machineset/owned takes its size from its pool; scale nodepool/workers
    $ scale pools --replicas 1
    error: say which one, as in nodepool/workers
    "#);
    assert_eq!(harness.store.take_writes(), [""; 0]);
}

#[tokio::test]
async fn deleting_a_cluster_at_a_terminal_takes_the_whole_word_yes() {
    let harness = Harness::demo().await;
    type_line("y");
    assert_snapshot!(harness.run("delete cluster/demo").await, @r#"
    ! This destroys cluster/demo, with all machines and data. A last backup is kept for 7 days, with the volumes that Stockman provides.
    ! Type yes to go on:
    error: nothing was deleted or changed; answer yes, or pass --yes
    "#);
    assert_eq!(harness.store.take_writes(), [""; 0]);
    type_line(" YES");
    assert_snapshot!(harness.run("delete pool/workers cluster/demo").await, @r#"
    cluster/demo deleted
    nodepool/workers deleted
    ! This destroys cluster/demo, with all machines and data. A last backup is kept for 7 days, with the volumes that Stockman provides.
    ! Type yes to go on:
    ! cluster/demo: gone
    ! nodepool/workers: gone
    "#);
    assert_eq!(
        harness.store.take_writes(),
        ["delete clusters demo/demo", "delete nodepools demo/workers"]
    );
}

#[tokio::test]
async fn delete_does_not_ask_a_script_nor_about_a_pool_nor_with_the_flag() {
    let harness = Harness::demo().await;
    harness.store.put(&cluster("shop"));
    assert_eq!(harness.run("delete cluster/shop --wait=false").await, "cluster/shop deleted");
    type_line("no");
    assert_eq!(harness.run("delete pool/workers --wait=false").await, "nodepool/workers deleted");
    assert_eq!(harness.run("delete cluster/demo --yes --wait=false").await, "cluster/demo deleted");
}

#[tokio::test]
async fn a_site_goes_only_with_the_clusters_that_use_it() {
    let harness = Harness::demo().await;
    assert_eq!(
        harness.run("delete site/sim").await,
        "error: site/sim is in use by cluster/demo; delete that first"
    );
    assert_eq!(harness.run("delete site/local --wait=false").await, "site/local deleted");
    assert_eq!(
        harness.run("delete site/sim cluster/demo --wait=false").await,
        "cluster/demo deleted\nsite/sim deleted"
    );
}

#[tokio::test]
async fn delete_forgives_only_an_object_that_has_just_gone() {
    let harness = Harness::demo().await;
    harness.store.fail_next("delete nodepools", 1, 403);
    assert!(harness.run("delete pool/workers").await.starts_with("error: simulated failure"));
    harness.store.fail_next("delete nodepools", 1, 404);
    assert_eq!(harness.run("delete pool/workers --wait=false").await, "nodepool/workers deleted");
}

#[tokio::test]
async fn pause_and_resume_take_only_pools() {
    let harness = Harness::demo().await;
    let is_paused = || harness.stored("nodepools", "demo/workers")["spec"]["paused"] == true;
    assert_snapshot!(harness.transcript(&["pause pool/workers cluster/demo", "undo pool/workers"]).await, @r#"
    $ pause pool/workers cluster/demo
    error: cluster/demo is not a pool or a template; name one, as in nodepool/workers
    $ undo pool/workers
    error: nodepool/workers: it has had no earlier machine type, image, root volume, subnet, zones, spot or node settings
    "#);
    assert!(!is_paused());
    assert_eq!(harness.run("pause pool/workers").await, "nodepool/workers paused");
    assert!(is_paused());
    assert_eq!(
        harness.run("resume pool/workers --wait").await,
        "nodepool/workers resumed\n! nodepool/workers: ready"
    );
    assert!(!is_paused());
}

#[tokio::test]
async fn undo_goes_back_one_revision_and_removes_what_it_lacked() {
    let harness = Harness::demo().await;
    let new = json!({ "machineType": "large", "zones": ["b"], "rootVolume": { "sizeGB": 50, "type": "ssd" }, "node": { "sysctls": { "a": "1", "b": "2" } } });
    let old = json!({ "machineType": "medium", "rootVolume": { "sizeGB": 20 }, "node": { "sysctls": { "a": "0" } } });
    // In the second case the manager has not accepted the change yet.
    for status in [
        json!({ "revision": new, "previousRevision": old }),
        json!({ "revision": old, "previousRevision": { "machineType": "small" } }),
    ] {
        harness.store.put(&with(pool("demo", "workers"), json!({ "spec": new, "status": status })));
        assert_eq!(harness.run("undo pool/workers").await, "nodepool/workers rolled back");
        let spec = &harness.stored("nodepools", "demo/workers")["spec"];
        for field in ["/machineType", "/zones", "/rootVolume", "/node/sysctls"] {
            assert_eq!(spec.pointer(field), old.pointer(field), "{field}");
        }
    }
}

#[tokio::test]
async fn reboot_marks_a_pools_machines_but_none_that_is_leaving() {
    let harness = Harness::demo().await;
    let leaving =
        json!({ "metadata": { "deletionTimestamp": LONG_AGO, "finalizers": [keys::FINALIZER] } });
    harness.store.put(&with(machine("m1"), in_pool("workers")));
    harness.store.put(&with(with(machine("leaving"), in_pool("workers")), leaving));
    harness.store.put(&with(machine("failed"), json!({ "status": { "phase": "Failed" } })));
    let commands = [
        "reboot machine m1 failed",
        "reboot machine/leaving",
        "reboot cluster/demo",
        "reboot pool/workers --wait --timeout 0s",
    ];
    assert_snapshot!(harness.transcript(&commands).await, @r#"
    $ reboot machine m1 failed
    error: machine/failed has no instance that Stockman runs; see `stockman why machine/failed`
    $ reboot machine/leaving
    error: that names no machine, or only ones that are leaving already
    $ reboot cluster/demo
    error: cluster/demo is neither a machine nor a pool
    $ reboot pool/workers --wait --timeout 0s
    machine/m1 will be rebooted
    ! machine/m1: rebooting
    error: machine/m1 is still waiting after 0s, and the manager keeps trying: rebooting
    "#);
    assert_eq!(harness.store.take_writes(), ["patch machines demo/m1"]);
}

#[tokio::test]
async fn replace_marks_a_pools_machine_and_deletes_any_other() {
    let harness = Harness::demo().await;
    let owned = owned_by(&harness.store.put(&with(machine_set("set"), ready())));
    let member = json!({ "status": { "providerStatus": { "seat": { "founder": true, "lineage": 0, "authority": 1 } } } });
    harness.store.put(&with(with(machine("pooled"), owned.clone()), in_pool("workers")));
    harness.store.put(&with(machine("bare"), owned));
    harness.store.put(&with(machine("member"), member));
    harness.store.put(&machine("alone"));
    let commands = [
        "replace machine pooled alone",
        "replace machine pooled member",
        "replace machine/bare --wait --timeout 0s",
    ];
    assert_snapshot!(harness.transcript(&commands).await, @r#"
    $ replace machine pooled alone
    error: nothing would replace machine/alone, since no MachineSet owns it
    $ replace machine pooled member
    machine/member will be replaced
    machine/pooled will be replaced
    $ replace machine/bare --wait --timeout 0s
    machine/bare will be replaced
    ! machine/bare: gone
    ! machineset/set: ready
    "#);
    assert_eq!(
        harness.store.take_writes(),
        ["delete machines demo/member", "patch machines demo/pooled", "delete machines demo/bare"]
    );
    assert_eq!(
        harness.stored("machines", "demo/pooled")["metadata"]["annotations"][keys::REPLACE],
        "requested"
    );
}

#[tokio::test]
async fn an_image_that_a_node_cannot_import_is_withdrawn() {
    let harness = Harness::demo().await;
    let index = br#"[{"RepoTags": ["example.com/app:1"]}]"#;
    let mut header = tar::Header::new_gnu();
    header.set_size(index.len() as u64);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, "manifest.json", &index[..]).unwrap();
    harness.write("app.tar", archive.into_inner().unwrap());

    let sha256 = stockman_api::Digest::of("app");
    let path = format!("/internal/images/demo/{sha256}");
    let loaded =
        json!({ "archive": { "sha256": sha256, "size": 1 }, "names": ["example.com/app:1"] });
    harness.manager.answer("POST /internal/images/demo", loaded);
    harness.manager.answer(&format!("DELETE {path}"), json!(null));
    let mut transcript = harness.transcript(&["image load @admin.conf"]).await;
    for progress in
        [json!({}), json!({ "pending": ["n2"] }), json!({ "failed": { "n2": "no space" } })]
    {
        assert_eq!(harness.manager.received("DELETE").len(), 0);
        harness.manager.answer(
            &format!("GET {path}"),
            with(json!({ "done": ["n1"], "pending": [], "failed": {} }), progress),
        );
        transcript += &harness.transcript(&["image load @app.tar --timeout 0s"]).await;
    }
    assert_snapshot!(transcript, @r#"
    $ image load @admin.conf
    error: @admin.conf: it is not an uncompressed OCI archive; make one with `docker save` or `podman save`
    $ image load @app.tar --timeout 0s
    example.com/app:1 loaded on 1 node; new nodes get it too
    ! @app.tar: uploading
    $ image load @app.tar --timeout 0s
    ! @app.tar: uploading
    error: n2 has not imported @app.tar yet, and will when it can
    $ image load @app.tar --timeout 0s
    ! @app.tar: uploading
    error: @app.tar: n2 cannot import it, so it was withdrawn: no space
    "#);
    assert_eq!(harness.manager.received("DELETE").len(), 1);
}
