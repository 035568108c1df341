//! A living cluster goes back in part or in whole, is copied, and undoes each of these.

use crate::harness::*;

/// The command that a restore has printed for undoing it.
fn undoing(said: &str) -> String {
    let command = said.lines().find_map(|line| line.strip_prefix("To undo that: "));
    format!("{} --yes", command.unwrap_or_else(|| panic!("it cannot be undone:\n{said}")))
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn one_namespace_goes_back_with_its_volume_and_the_others_keep_their_later_writes() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    demo.kubectl("create namespace shop");
    let (shop, other) = (demo.deploy_journal("shop"), demo.deploy_journal("default"));
    shop.add("before");
    demo.kubectl("-n shop create secret generic password --from-literal value=old");
    let backup = host.run("stockman backup create demo");
    let writer = demo.start_writing();
    other.start_writing();
    let untouched = demo.select("pods", ".metadata.uid");
    let restore =
        format!("stockman restore cluster demo --only-namespace shop --backup {backup} --yes");
    let password =
        || demo.kubectl("-n shop get secret password -o jsonpath={.data.value} | base64 -d");

    shop.add("after");
    demo.kubectl(r#"-n shop patch secret password -p '{"stringData": {"value": "new"}}'"#);
    let said = host.run(&restore);
    assert_says(&said, &["of claim shop/data-journal-0 goes back"]);
    assert_eq!((demo.journal("shop").entries(), password()), (words("before"), "old".into()));
    host.run(&undoing(&said));
    assert_eq!((demo.journal("shop").entries(), password()), (words("before after"), "new".into()));

    demo.kubectl("delete namespace shop --timeout 150s");
    eventually("its volume is gone", || demo.all("persistentvolumes").len() == 1);
    assert_says(&host.run(&restore), &["of claim shop/data-journal-0 comes back"]);
    assert_eq!((demo.journal("shop").entries(), password()), (words("before"), "old".into()));

    assert_says(&host.fails(&restore.replace("shop", "shpo")), &["shpo"]);
    other.assert_nothing_lost();
    writer.assert_nothing_lost();
    assert_eq!(demo.select("pods", ".metadata.uid"), untouched);
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_restore_brings_a_deleted_claim_back_beside_a_stuck_drain_and_can_be_undone() {
    let host = Host::new();
    let demo = host.demo();
    demo.kubectl("create namespace shop");
    demo.deploy_journal("shop").add("before");
    host.run("stockman backup create demo");
    demo.kubectl("delete namespace shop --timeout 150s");
    demo.deploy_journal("default").add("newer");

    // One worker never finishes its drain.
    let busy = demo.node_of("journal-0");
    let stuck = demo.workers().into_iter().find(|worker| *worker != busy).unwrap();
    let hook =
        r#"{"spec": {"lifecycleHooks": {"preDrain": [{"name": "never", "owner": "test"}]}}}"#;
    demo.admin(&format!("patch machine {stuck} --type merge -p '{hook}'"));
    demo.admin(&format!("delete machine {stuck} --wait=false"));

    let declined = host.run("echo no | stockman restore cluster demo 2>&1 || true");
    assert_says(
        &declined,
        &[
            "of claim shop/data-journal-0 comes back",
            "of claim default/data-journal-0 is newer than the backup",
        ],
    );
    let said = host.run("stockman restore cluster demo --yes --timeout 4m");
    assert_eq!(demo.journal("shop").entries(), ["before"]);
    assert_says(&host.fails(&demo.script("get statefulset journal")), &["not found"]);

    // Another has vanished.
    demo.destroy(&stuck);
    host.run(&undoing(&said));
    assert_eq!(demo.journal("default").entries(), ["newer"]);
    assert_says(&host.fails(&demo.script("get namespace shop")), &["not found"]);
    assert_eq!(host.run("ls home/local/volumes/demo | wc -l"), "1");
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_copy_has_the_data_and_cannot_act_as_the_original_or_reach_its_volumes() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    let original = demo.deploy_journal("default");
    original.add("shared");
    demo.kubectl("create secret generic password --from-literal value=kept");
    host.run("stockman backup create demo");
    assert_says(&host.fails("stockman restore cluster demo --as demo --yes"), &["is taken"]);

    host.run("stockman restore cluster demo --as twin --yes --timeout 4m");
    let twin = host.cluster("twin");
    eventually("the copy has only its own Node", || twin.nodes() == twin.workers());
    let copied = twin.journal("default");
    assert_ne!((twin.endpoint(), &copied.address), (demo.endpoint(), &original.address));
    copied.add("copy");
    original.add("original");
    assert_eq!(
        (copied.entries(), original.entries()),
        (words("shared copy"), words("shared original"))
    );
    assert_eq!(twin.kubectl("get secret password -o jsonpath={.data.value} | base64 -d"), "kept");

    for (own, other) in [(&twin, &demo), (&demo, &twin)] {
        let at_other = format!("--server {} --insecure-skip-tls-verify", other.endpoint());
        let token = own.kubectl("create token default");
        host.assert_unknown(&format!("--kubeconfig /dev/null {at_other} --token {token}"));
        host.assert_unknown(&format!("--kubeconfig {}.conf {at_other}", own.name));
    }
    host.run("stockman delete cluster/twin --purge");
    assert_eq!(original.entries(), ["shared", "original"]);
    assert_says(&host.run("stockman backup verify demo"), &["is verified"]);
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn an_upgrade_is_undone_from_the_backup_that_was_taken_before_it() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.33", 1, ""));
    let demo = host.cluster("demo");
    demo.kubectl("create configmap before");
    host.run("stockman upgrade --to 1.34 --wait --timeout 5m");
    let backup = host.run("stockman backup list | grep before-upgrade | awk '{print $2}'");
    let said =
        host.run(&format!("stockman restore cluster demo --yes --timeout 4m --backup {backup}"));
    assert_says(&said, &["goes back to Kubernetes 1.33"]);
    assert_eq!(host.json(&demo.script("version -o json"))["serverVersion"]["minor"], "33");
    demo.kubectl("get configmap before");
    eventually("its worker follows", || {
        demo.select("nodes", ".status.nodeInfo.kubeletVersion") == ["v1.33.4"]
    });
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_restore_after_a_lost_quorum_keeps_the_last_members_disk() {
    let host = Host::new();
    let demo = super::up_with_three(&host, 0);
    demo.kubectl("create configmap before");
    host.run("stockman backup create demo");
    let members = demo.masters();
    members[1..].iter().for_each(|machine| demo.destroy(machine));
    let said = host.run("stockman restore cluster demo --yes --timeout 5m");
    assert_says(&said, &["No backup could be taken first"]);
    demo.kubectl("get configmap before");
    host.run(&format!(
        "test -s home/local/machines/{}-*/root/var/lib/etcd/member/snap/db",
        members[0]
    ));
    host.fails(&format!("pgrep -f '^stockman local-helper init .*/{}-'", members[0]));
    assert_says(&demo.waiting("site/local"), &[&members[0]]);
}
