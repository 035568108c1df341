//! Jobs in another network namespace, as an ordinary user with no home and nothing but a kubeconfig.

use super::*;

/// Each job is a shallow checkout of its own, in a folder that the home is not visible from.
fn job(script: &str) -> String {
    format!(
        r#"mkdir -p /mnt/bin /mnt/work; chown nobody /mnt/work
        test -e /mnt/bin/stockman || cp "$(command -v stockman)" "$(command -v kubectl)" /mnt/bin
        install -m 644 -t /mnt/work *.conf; checkout=$(mktemp -d /mnt/work/job.XXXX)
        git clone -q --depth 1 "file://$PWD/origin" "$checkout"; chmod a+rx "$checkout"
        git -C "$checkout" remote set-url origin "https://job:$RANDOM@git.example.com/team/fleet.git"
        cd "$checkout"
        nsenter --net=/mnt/ci setpriv --reuid nobody --regid nogroup --clear-groups \
            env -i PATH=/mnt/bin:/usr/bin:/bin bash -euo pipefail -c {}"#,
        shlex::try_quote(script).unwrap()
    )
}

fn commit(host: &Host, pools: &[(&str, u32)]) {
    let pools: String = pools.iter().map(|(name, size)| small("shop", name, *size)).collect();
    host.write("origin/fleet/clusters/shop.yaml", cluster("shop", "sim") + &pools);
    host.run(
        "cd origin; git add -A; git -c user.name=t -c user.email=t@example.com commit -qm change",
    );
}

#[test]
fn one_job_plans_with_a_read_only_credential_and_another_applies_exactly_that() {
    let host = Host::new();
    host.run(
        r#"mount -t tmpfs -o mode=755 jobs /mnt; touch /mnt/ci; unshare --net=/mnt/ci true
        ip link add manager type veth peer name job netns /mnt/ci
        ip address add 192.0.2.1/30 dev manager; ip link set manager up
        nsenter --net=/mnt/ci sh -c 'ip address add 192.0.2.2/30 dev job; ip link set job up'
        stockman serve --remote-listen 192.0.2.1:6444 > serve.log 2>&1 &
        git init -q origin; mkdir -p origin/fleet/clusters"#,
    );
    eventually("the manager is ready", || host.succeeds("stockman status | grep 'running at'"));
    for role in ["view", "edit", "admin"] {
        host.run(&format!("stockman kubeconfig --admin --user {role} --role {role} > {role}.conf"));
    }
    host.write("origin/fleet/login.yaml", secret("shop", "hunter2"));
    commit(&host, &[("workers", 2), ("batch", 1)]);
    host.run(&job("stockman apply -R -f fleet --wait --kubeconfig ../admin.conf"));

    commit(&host, &[("workers", 3)]);
    let plan =
        job("stockman plan -R -f fleet --prune --kubeconfig ../view.conf --out ../plan.json");
    let apply = job("stockman apply --plan ../plan.json --wait --kubeconfig ../admin.conf");
    let parts = [
        "~ spec.replicas: 2 → 3",
        "nodepool/batch would be deleted",
        "? unknown  secret/login in shop",
    ];
    assert_says(&changes(&host, &plan), &parts);

    // The files are as they were, and the machine that the plan would delete is another.
    host.run("stockman replace pool/batch --wait");
    assert_says(
        &host.fails(&apply),
        &["nothing was applied", "then: - delete   shop/batch-", "now:  - delete"],
    );
    assert_eq!(host.json("stockman get pool/workers -o json")["spec"]["replicas"], 2);
    changes(&host, &plan);
    let as_viewer =
        host.fails(&job("stockman apply --plan ../plan.json --kubeconfig ../view.conf"));
    assert_says(&as_viewer, &["forbidden"]);
    assert_says(&host.run(&apply), &["nodepool/workers configured", "nodepool/batch pruned"]);
    assert_eq!(host.run("stockman get pools -o name"), "nodepool/workers");
    assert_eq!(host.json("stockman get pool/workers -o json")["status"]["readyReplicas"], 3);
    assert_says(&host.fails(&apply), &["nothing was applied"]);

    the_read_only_credential_only_reads(&host);
    the_other_commands_work(&host);
    a_service_accounts_token_works(&host);
    host.run("stockman access revoke --user view");
    assert_says(&host.fails(&plan), &["has expired or has been revoked"]);
    host.run("stockman stop");
    let gone = host.fails(&job("stockman get pools --kubeconfig ../admin.conf"));
    assert_says(&gone, &["the store at https://192.0.2.1:6444/ has not answered for 15 seconds"]);
}

fn with_role(role: &str, commands: &str) -> String {
    job(&format!(
        "stockman() {{ command stockman --kubeconfig ../{role}.conf \"$@\"; }}; {commands}"
    ))
}

fn the_read_only_credential_only_reads(host: &Host) {
    let reads = "stockman status; stockman get machines; stockman why pool/workers; stockman doctor
        stockman backup list; stockman upgrade --list; stockman access list; kubectl --kubeconfig ../view.conf events -n shop";
    assert_says(
        &host.run(&with_role("view", reads)),
        &["running at https://192.0.2.1:6444", "waiting for nothing"],
    );
    for (command, refusal) in [
        ("stockman scale pool/workers --replicas 1", "forbidden"),
        ("stockman delete cluster/shop --yes", "forbidden"),
        ("stockman backup key", "forbidden"),
        ("kubectl --kubeconfig ../view.conf -n shop get secret login", "forbidden"),
        ("stockman backup create", "needs the role edit"),
        ("stockman kubeconfig shop", "needs the role admin"),
        ("stockman kubeconfig --admin", "needs the role admin"),
        ("stockman console", "needs the role admin"),
        ("stockman token create --tenant acme", "needs the role admin"),
        ("stockman down --yes", "only on the manager's host"),
    ] {
        assert_says(&host.fails(&with_role("view", command)), &[refusal]);
    }
}

fn the_other_commands_work(host: &Host) {
    let master = &host.cluster("shop").masters()[0];
    let edits = format!(
        "stockman scale pool/workers --replicas 1 --wait; stockman pause pool/workers; stockman resume pool/workers
        stockman reboot pool/workers --wait; stockman backup create shop; stockman site check sim
        stockman logs {master} kube-apiserver; stockman apply -f fleet/clusters --wait"
    );
    host.run(&with_role("edit", &edits));
    let administers = format!(
        "stockman shell {master} -- echo on-the-machine; stockman kubeconfig shop; stockman console
        stockman token create --tenant acme; stockman kubeconfig --admin --user ana > ../renewed
        command stockman get pools --kubeconfig ../renewed; stockman access revoke --user ana"
    );
    let said = host.run(&with_role("admin", &administers));
    assert_says(
        &said,
        &["on-the-machine", "https://192.0.2.1:6444/console/#/sign-in/", " revoked"],
    );
    assert_says(&host.run("cat home/logs/audit/*"), &[r#""subject":"operator:edit""#]);
}

/// As a job has where the store is another cluster.
fn a_service_accounts_token_works(host: &Host) {
    host.run(
        r#"export KUBECONFIG=admin.conf; kubectl create serviceaccount ci
        kubectl create clusterrolebinding ci --clusterrole stockman:view --serviceaccount default:ci
        kubectl -n stockman-system create rolebinding ci --role stockman:view --serviceaccount default:ci
        sed "/client-key-data/d; s/client-certificate-data: .*/token: $(kubectl create token ci)/" view.conf > token.conf"#,
    );
    assert_says(
        &host.run(&with_role("token", "stockman plan -R -f fleet")),
        &["? unknown  secret/login"],
    );
    assert_says(&host.fails(&with_role("token", "stockman backup create")), &["has the role view"]);
}
