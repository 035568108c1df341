//! Deleted clusters that come back, and ones that must not.

use serde_json::Value;
use serde_json::json;

use crate::{
    gateways::{clusters, seca_cluster, workspace},
    harness::*,
};

const STORE: &str = "kubectl --kubeconfig admin.conf";

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_cluster_that_is_deleted_with_its_namespace_comes_back_with_every_write() {
    let host = Host::new();
    let demo = host.demo();
    for command in ["status", "doctor"] {
        assert_says(
            &host.run(&format!("stockman {command} || true")),
            &["disk", "examples/backups.yaml"],
        );
    }
    let (journal, writer) = (demo.deploy_journal("default"), demo.start_writing());
    journal.start_writing();

    let protect = |on: bool| {
        demo.admin(&format!(
            r#"patch cluster demo --type merge -p '{{"spec": {{"deletionProtection": {on}}}}}'"#
        ))
    };
    let may_delete_namespace =
        || host.succeeds(&format!("{STORE} delete namespace demo --dry-run=server"));
    protect(true);
    eventually("the namespace is protected", || !may_delete_namespace());
    for deletion in [
        "stockman delete cluster/demo --purge",
        &format!("{STORE} -n demo delete cluster demo"),
        &format!("{STORE} -n demo delete clusters --all"),
        &format!("{STORE} delete namespace demo"),
    ] {
        assert_says(&host.fails(deletion), &["deletionProtection"]);
    }
    protect(false);
    eventually("the namespace is not protected", may_delete_namespace);

    host.run(&format!("{STORE} delete namespace demo --timeout 150s"));
    assert_eq!(
        host.run(&format!("{STORE} get clusters,machines -A -o name; ls home/local/machines")),
        ""
    );
    host.fails("test -e home/local/volumes/demo");
    assert_says(
        &host.run("stockman backup list"),
        &["cluster/demo is deleted, and can be restored until"],
    );
    assert_says(&host.run("stockman backup verify demo"), &["its volumes are whole: 1"]);

    let said = host.run("stockman restore cluster demo --yes --timeout 4m");
    assert_says(&said, &["of claim default/data-journal-0 comes back", "is restored"]);
    // These use the kubeconfig, the token and the addresses from before the deletion.
    journal.assert_nothing_lost();
    writer.assert_nothing_lost();
    eventually("the Nodes are those of the workers", || demo.nodes() == demo.workers());
    demo.assert_settled_at(2);
    assert!(!host.run("stockman backup list").contains("is deleted"));

    host.run("stockman delete cluster/demo --purge");
    assert_eq!(host.run("ls home/built-in-backups | grep demo || true"), "");
    assert_says(&host.fails("stockman restore cluster demo --yes"), &["no backup"]);
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_deletion_that_can_take_no_backup_waits_until_the_user_says_how_to_go_on() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 0, ""));
    let demo = host.cluster("demo");
    demo.kubectl("create configmap backed-up");
    host.run("stockman backup create demo");
    demo.destroy(&demo.masters()[0]);
    let refusal = host.fails("stockman delete cluster/demo --timeout 2m");
    assert_says(&refusal, &["last backup cannot be taken", "--use-latest-backup", "--purge"]);
    host.run("stockman delete cluster/demo --use-latest-backup");

    // Its name is free, and nothing is overwritten to bring it back.
    host.run("cp demo.conf first.conf; stockman apply -f fleet.yaml --wait");
    let last = host.run("stockman backup list | grep 'is deleted' | awk '{print $2}'");
    let refusal = host.fails(&format!("stockman restore cluster demo --yes --backup {last}"));
    assert_says(&refusal, &["another cluster", "--as"]);
    host.run("stockman delete cluster/demo --purge; stockman restore cluster demo --yes");
    host.run("kubectl --kubeconfig first.conf get configmap backed-up");

    let said = host.run("echo no | stockman down 2>&1 || true");
    assert_says(&said, &["backups"]);
    host.run("stockman down --yes");
    assert_eq!(host.run("ls -A home"), "");
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_tenant_brings_back_and_purges_its_own_cluster_and_no_other() {
    let host = Host::new();
    host.run("stockman up --empty; stockman kubeconfig --admin > admin.conf");
    let (acme, rival) = (host.tenant("--tenant acme"), host.tenant("--tenant rival"));
    acme.expect(201, "PUT", &workspace("sim", "acme"), &json!({ "spec": {} }));
    let (shop, other) =
        (format!("{}/shop", clusters("sim", "acme")), format!("{}/other", clusters("sim", "acme")));
    acme.expect(201, "PUT", &shop, &seca_cluster());
    acme.active(&shop);
    let deleted = |tenant: &Tenant<'_>| tenant.get("/console/api/fleet")["deleted"].take();
    let delete = || {
        assert_eq!(acme.status("DELETE", &shop), 202);
        eventually("it is gone", || {
            acme.status("GET", &shop) == 404 && deleted(&acme)[0]["place"]["name"] == "shop"
        });
        deleted(&acme)[0]["id"].take()
    };
    let request = |verb: &str, id: &Value| json!({ "change": { "verb": verb, "id": id } });
    let confirm = |mut request: Value| {
        request["basis"] = acme.expect(200, "POST", "/console/api/plan", &request)["basis"].take();
        assert_eq!(acme.expect(200, "POST", "/console/api/apply", &request)["done"], true);
    };

    let record = delete();
    assert_eq!(deleted(&rival), json!([]));
    for verb in ["undelete", "purge"] {
        rival.expect(404, "POST", "/console/api/apply", &request(verb, &record));
    }
    confirm(request("undelete", &record));
    acme.active(&shop);

    let record = delete();
    host.run(&format!(r#"{STORE} patch tenant acme --type merge -p '{{"spec": {{"quota": {{"deletedMiB": 0}}}}}}'"#));
    let (status, refusal) = acme.call_with("PUT", &other, "", &seca_cluster());
    assert_says(&format!("{status} {refusal}"), &["quota.deletedMiB"]);
    confirm(request("purge", &record));
    eventually("its backups are erased", || !host.run("stockman backup list").contains("shop"));
    acme.expect(201, "PUT", &other, &seca_cluster());
}
