//! `plan`, `--prune` and their bad input, on the manager's host. The workers are simulated.

use super::*;

#[test]
fn a_folder_is_planned_whole_and_only_its_own_objects_are_pruned() {
    let host = Host::new();
    host.run("stockman up --empty; mkdir -p fleet/clusters other empty");
    host.write("fleet/login.yaml", secret("shop", "hunter2"));
    host.write(
        "fleet/clusters/shop.yaml",
        cluster("shop", "sim") + &small("shop", "workers", 2) + &small("shop", "batch", 1),
    );
    host.write("other/pool.yaml", small("shop", "theirs", 1));
    for verb in ["plan", "apply", "delete", "up"] {
        let refusal = host.fails(&format!("stockman {verb} -f fleet"));
        assert_says(&refusal, &["fleet/clusters/shop.yaml", "-R", "--recursive=false"]);
    }
    assert!(!changes(&host, "stockman plan -f fleet --recursive=false").contains("nodepool"));
    let first = changes(&host, "stockman plan -R -f fleet");
    assert_says(
        &first,
        &["nodepool/batch would be created", "+ stringData.password: (hidden)", "4 to create"],
    );
    host.run("stockman apply -R -f fleet --wait; stockman apply -f other --wait");
    assert_eq!(host.run("stockman plan -R -f fleet --prune"), "No changes.");

    bad_input_changes_nothing(&host);
    fields_are_shown_and_secrets_are_not(&host);
    a_pool_is_pruned(&host);
    a_replacement_outside_its_window_says_so(&host);
    a_cluster_that_is_down_costs_only_its_own_part(&host);
    a_cluster_is_pruned_before_its_secret(&host);
}

fn bad_input_changes_nothing(host: &Host) {
    let before = host.run("stockman get pools -o name");
    host.write("twice.yaml", small("shop", "batch", 5));
    host.write("comment.yaml", "# Nothing is here.\n");
    let item = r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}"#;
    host.write("long.json", format!(r#"{{"kind":"List","items":[{}]}}"#, [item; 20_001].join(",")));
    for (arguments, parts) in [
        ("-f empty --prune", &["empty: it holds no objects"][..]),
        ("-f comment.yaml --prune", &["comment.yaml: it holds no objects"]),
        ("-f - --prune < twice.yaml", &["--set NAME"]),
        ("-f <(cat twice.yaml) --prune", &["--set NAME"]),
        ("-R -f fleet -f twice.yaml", &["twice.yaml", "fleet/clusters/shop.yaml", "defined twice"]),
        ("-f long.json", &["long.json", "more than 20000 objects"]),
    ] {
        for verb in ["plan", "apply"] {
            assert_says(&host.fails(&format!("stockman {verb} {arguments}")), parts);
        }
    }
    assert_says(&host.fails("stockman apply --plan twice.yaml"), &["twice.yaml", "plan --out"]);
    // Somebody else's files, checked out at the same path.
    host.run("mv fleet ours; mkdir fleet");
    host.write("fleet/lab.yaml", cluster("lab", "sim"));
    assert_says(&host.fails("stockman apply -R -f fleet --prune"), &["may be other files"]);
    host.run("rm -r fleet; mv ours fleet");
    assert_eq!(host.run("stockman get pools -o name"), before);
}

fn fields_are_shown_and_secrets_are_not(host: &Host) {
    host.run("cp -r fleet edited; sed -i 's/small, replicas: 2/medium, replicas: 2/' edited/clusters/shop.yaml");
    host.write("edited/login.yaml", secret("shop", "swordfish"));
    let plan = |flags: &str| changes(host, &format!("stockman plan -R -f edited {flags}"));
    let (text, markdown, json) = (plan(""), plan("-o markdown"), plan("-o json --out plan.json"));
    let of_pool = "nodepool/workers would be configured in shop\n  ~ spec.machineType: \"small\" → \"medium\"\n  ± replace  shop/workers-";
    assert_says(&text, &[of_pool, "~ data.password: (hidden)"]);
    assert_says(
        &markdown,
        &["**Objects: 0 to create, 2 to change", "```diff\n", "\n!   spec.machineType"],
    );
    assert_says(&json, &[r#""old": "small""#, r#""changesPending": true"#]);
    for shown in [text, markdown, json, host.run("cat plan.json")] {
        for value in ["hunter2", "swordfish", "aHVudGVyMg", "c3dvcmRmaXNo"] {
            assert!(!shown.contains(value), "{shown}");
        }
    }
    host.write("edited/login.yaml", secret("shop", "another"));
    assert_says(
        &host.fails("stockman apply --plan plan.json"),
        &["nothing was applied", "A Secret differs"],
    );
}

fn a_pool_is_pruned(host: &Host) {
    host.write("fleet/clusters/shop.yaml", cluster("shop", "sim") + &small("shop", "workers", 2));
    let named = host.run("stockman plan -R -f fleet");
    assert_eq!(
        named,
        "nodepool/batch in shop is no longer in these files; --prune deletes it.\nNothing else would change."
    );
    let moved = host.run("cp -r fleet moved; stockman plan -R -f moved --prune");
    assert_says(
        &moved,
        &["nodepool/batch in shop is not in these files", "fleet/clusters/shop.yaml"],
    );
    host.run("stockman apply -R -f fleet; stockman apply -f fleet --recursive=false --prune; stockman get pool/batch");
    let pruning = changes(host, "stockman plan -R -f fleet --prune");
    assert_says(
        &pruning,
        &["nodepool/batch would be deleted in shop\n  - delete   shop/batch-", "1 to delete"],
    );
    assert_says(&host.run("stockman apply -R -f fleet --prune --wait"), &["nodepool/batch pruned"]);
    assert_eq!(host.run("stockman get pools -o name"), "nodepool/theirs\nnodepool/workers");
}

fn a_replacement_outside_its_window_says_so(host: &Host) {
    let start = host.run("date -u -d '+6 hours' +%H:%M");
    let spec = format!(
        "machineType: small, replicas: 1, rollout: {{windows: [{{start: '{start}', duration: 1h}}]}}"
    );
    host.write("other/pool.yaml", pool("shop", "theirs", &spec));
    let said = host.run(
        "stockman apply -f other --wait; stockman replace pool/theirs --wait --timeout 2m 2>&1",
    );
    assert_says(&said, &["nodepool/theirs: outdated machines wait for a maintenance window"]);
}

fn a_cluster_that_is_down_costs_only_its_own_part(host: &Host) {
    let api_server = host.run("pgrep -f 'kube-apiserver.*--secure-port=6443'");
    host.run(&format!("kill -STOP {api_server}"));
    host.why_says("nodepool/workers", &["API server does not answer"]);
    let policy = "apiVersion: stockman.dev/v1alpha1\nkind: BackupPolicy\nmetadata: {name: nightly}\nspec: {directory: /var/tmp/none}\n";
    host.write("policy.yaml", policy);
    assert_says(
        &changes(host, "stockman plan -f policy.yaml"),
        &["backuppolicy/nightly would be created"],
    );
    assert_says(&host.run("stockman plan -R -f fleet"), &["? unknown  the machines of shop"]);
    host.run(&format!("kill -CONT {api_server}"));
    eventually("the cluster is back", || host.succeeds("stockman apply -R -f fleet --wait"));
}

fn a_cluster_is_pruned_before_its_secret(host: &Host) {
    let settings = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: stays, namespace: default}\n";
    host.write("fleet/stays.yaml", settings);
    host.run("stockman apply -R -f fleet; stockman kubeconfig --admin > admin.conf; rm -r fleet/clusters fleet/login.yaml");
    let protect = |is_on: bool| {
        host.run(&format!(r#"kubectl --kubeconfig admin.conf -n shop patch cluster shop --type merge -p '{{"spec": {{"deletionProtection": {is_on}}}}}'"#))
    };
    protect(true);
    for verb in ["plan", "apply"] {
        assert_says(
            &host.fails(&format!("stockman {verb} -R -f fleet --prune")),
            &["deletionProtection"],
        );
    }
    host.run("stockman get pool/workers");
    protect(false);
    assert_says(
        &changes(host, "stockman plan -R -f fleet --prune"),
        &["cluster/shop would be deleted", "4 to delete"],
    );
    let said = host.run("stockman apply -R -f fleet --prune 2>&1");
    assert!(
        said.find("cluster/shop: gone").unwrap() < said.find("secret/login pruned").unwrap(),
        "{said}"
    );
    assert_says(
        &host.run("stockman backup list"),
        &["cluster/shop is deleted, and can be restored"],
    );
}
