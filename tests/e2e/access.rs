//! Personal credentials: what each role may do, who is named in the audit logs, and revocation.

use serde_json::{Value, json};

use crate::{gateways::vmware_cluster, harness::*};

fn has_event(log: &[Value], user: &str, verb: &str, resource: &str, code: u16) -> bool {
    log.iter().any(|event| {
        let person = event.get("impersonatedUser").unwrap_or(&event["user"]);
        person["username"] == user
            && event["verb"] == verb
            && event["objectRef"]["resource"] == resource
            && event["responseStatus"]["code"] == code
    })
}

#[test]
fn a_kubeconfig_has_one_user_and_one_role_and_ends_when_it_is_revoked() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 0, ""));
    let demo = host.cluster("demo");
    for (user, role) in [("ana", "view"), ("eli", "edit")] {
        host.run(&format!(
            "stockman kubeconfig demo --user {user} --role {role} > {user}.conf
            stockman kubeconfig --admin --user {user} --role {role} > {user}-store.conf"
        ));
    }
    let kubectl = |file: &str, args: &str| format!("kubectl --kubeconfig {file}.conf {args}");
    let is_forbidden = |file, args| assert_says(&host.fails(&kubectl(file, args)), &["orbidden"]);
    assert_says(&host.run(&kubectl("ana", "get nodes,configmaps -A")), &["coredns"]);
    is_forbidden("ana", "create configmap by-ana");
    is_forbidden("ana", "get secrets");
    host.run(&kubectl("eli", "create secret generic by-eli --from-literal password=hunter2"));
    is_forbidden("eli", "create clusterrolebinding b --clusterrole view --user eli");
    assert_says(&host.run(&kubectl("ana-store", "get clusters,machines -A")), &["demo"]);
    is_forbidden("ana-store", "-n demo label cluster demo by=ana");
    host.run(&kubectl("eli-store", "-n demo label cluster demo by=eli"));
    is_forbidden("eli-store", "-n demo get secrets");
    is_forbidden("eli-store", "delete issuedcredentials --all");
    assert_says(
        &host.fails("stockman kubeconfig demo --role viewer"),
        &["viewer", "view, edit, admin"],
    );

    let listed = host.json("stockman access list -o json");
    let is_anas = |entry: &&Value| entry["user"] == "ana" && entry["opens"] == "demo/cluster/demo";
    let id = listed.as_array().unwrap().iter().find(is_anas).unwrap()["id"].as_str().unwrap();
    let log = demo.audit_log();
    assert!(has_event(&log, "ana", "list", "nodes", 200));
    assert!(has_event(&log, "ana", "create", "configmaps", 403));
    assert!(has_event(&log, "eli", "create", "secrets", 201));
    assert!(log.iter().any(|event| event["user"]["uid"] == id));
    assert!(!json!(log).to_string().contains("aHVudGVyMg"), "a Secret is in the audit log");

    // An aggregated API learns from this ConfigMap whom to trust.
    let issuer = demo.admin(&format!("get issuedcredential {id} -o jsonpath='{{.spec.verifier}}'"));
    let is_published = || {
        let path = "jsonpath='{.data.client-ca-file}'";
        demo.kubectl(&format!(
            "-n kube-system get configmap extension-apiserver-authentication -o {path}"
        ))
        .contains(&issuer)
    };
    eventually("the issuer is published", is_published);
    host.run(&format!("setsid {} > watched 2>&1 &", kubectl("ana", "get configmaps --watch")));
    demo.kubectl("create configmap seen");
    eventually("the watch works", || host.run("cat watched").contains("seen"));
    // The command returns once it holds, so no time is allowed for.
    assert_eq!(host.run("stockman access revoke --user ana").lines().count(), 2);
    host.assert_unknown("--kubeconfig ana.conf");
    host.assert_unknown("--kubeconfig ana-store.conf");
    demo.kubectl("create configmap too-late");
    eventually("the watch has ended", || !host.succeeds("pgrep -f '^kubectl .* --watch'"));
    assert!(!host.run("cat watched").contains("too-late"));
    eventually("the issuer is withdrawn", || !is_published());
    assert_says(&host.fails(&format!("stockman access revoke {id}")), &["no credential has", id]);
    assert_says(&host.fails("stockman access revoke --user elli"), &[r#"did you mean "eli""#]);

    let master = demo.masters().remove(0);
    host.kill_manager();
    host.run("pkill -STOP -f '^/opt/stockman/stockman agent'");
    for file in ["", "-store"] {
        host.run(&kubectl(&format!("eli{file}"), "get namespaces"));
        host.assert_unknown(&format!("--kubeconfig ana{file}.conf"));
    }
    host.write("root.conf", host.on(&master, "/opt/stockman/stockman kubeconfig --emergency"));
    host.run("stockman kubeconfig --admin --emergency > root-store.conf");
    host.run(&kubectl("root", "get secrets"));
    host.run(&kubectl("root-store", "get secrets -A"));
    let store_log = host.run("cat home/logs/store-audit/audit.log");
    let store_log: Vec<Value> = store_log.lines().map(|line| line.parse().unwrap()).collect();
    for log in [&demo.audit_log(), &store_log] {
        assert!(has_event(log, "stockman:emergency", "list", "secrets", 200));
    }
    assert!(has_event(&store_log, "eli", "patch", "clusters", 200));
    assert!(has_event(&store_log, "root", "patch", "nodepools", 201));
}

#[test]
fn a_revoked_token_takes_its_kubeconfigs_along_and_no_restore_brings_them_back() {
    let host = Host::new();
    host.run("stockman up --empty");
    let [leaver, stayer] = ["leaver", "stayer"]
        .map(|subject| host.tenant(&format!("--tenant acme --subject {subject}")));
    let clusters = "/v1/projects/acme/locations/sim/vmwareClusters";
    leaver.expect(200, "POST", &format!("{clusters}?vmware_cluster_id=c"), &vmware_cluster());
    let route = format!("{clusters}/c:kubeconfig");
    eventually("the cluster runs", || leaver.get(&format!("{clusters}/c"))["state"] == "RUNNING");
    for (tenant, file) in [(&leaver, "first"), (&leaver, "second"), (&stayer, "stays")] {
        host.write(&format!("{file}.conf"), tenant.get(&route)["kubeconfig"].as_str().unwrap());
        host.run(&format!("kubectl --kubeconfig {file}.conf create namespace {file}"));
    }
    host.run(
        r#"sed "s|/var/backups/stockman|$HOME/backups|" "$REPO/examples/backups.yaml" | sed "s/every: .*/every: '0'/" > policy.yaml
        stockman apply -f policy.yaml --wait; stockman backup key > key.txt
        stockman kubeconfig --admin --user leaver > store.conf; stockman backup create --store"#,
    );

    let tokens = host.json("stockman token list -o json");
    let token = tokens.as_array().unwrap().iter().find(|token| token["subject"] == "leaver");
    host.run(&format!(
        "stockman token revoke {}; stockman access revoke --user leaver",
        token.unwrap()["id"]
    ));
    let assert_revoked = |home: &str| {
        assert_eq!(leaver.status("GET", clusters), 401);
        for file in ["first", "second"] {
            host.assert_unknown(&format!("--kubeconfig {file}.conf"));
        }
        host.assert_unknown(&format!("--kubeconfig store.conf {}", host.store_server(home)));
        assert_eq!(stayer.status("GET", clusters), 200);
        host.run("kubectl --kubeconfig stays.conf get namespaces");
    };
    assert_revoked("home");

    // The backup is from before this too, and agents then trust only the new authority.
    host.run("stockman rotate --manager --wait --timeout 2m");
    assert_revoked("home");
    host.run(
        "stockman stop; stockman --home new restore store -f policy.yaml --key key.txt --yes
        stockman --home new up --empty --timeout 2m; cmp new/manager-ca.crt home/manager-ca.crt",
    );
    // A new kubeconfig works only once the agent has the restored store's list.
    host.write(
        "later.conf",
        host.run("stockman --home new kubeconfig $(stockman --home new get clusters -o name)"),
    );
    host.run("kubectl --kubeconfig later.conf get namespaces");
    assert_revoked("new");
}
