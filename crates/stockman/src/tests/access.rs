//! The commands that hand out credentials.

use insta::assert_snapshot;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{fixtures::*, harness::Harness};

fn hours_until(expiry: &Value) -> f64 {
    let expiry: Timestamp = expiry.as_str().unwrap().parse().unwrap();
    (Timestamp::now().duration_until(expiry).as_secs_f64() / 3600.0).round()
}

#[tokio::test]
async fn a_new_token_is_alone_on_standard_output() {
    let harness = Harness::empty().await;
    harness.manager.answer("POST /internal/tokens", json!({ "id": "3f9c", "token": "secret" }));
    let printed =
        harness.run("token create --tenant acme --role viewer --workspace dev --ttl 24h").await;
    assert!(printed.starts_with("secret\n! Token 3f9c works until "), "{printed}");
    let asked = &harness.manager.received("POST /internal/tokens")[0];
    assert_eq!(asked["tenant"], "acme");
    assert_eq!(asked["grant"], json!({ "role": "viewer", "workspaces": ["dev"] }));
    assert_eq!(hours_until(&asked["expires"]), 24.0);
}

#[tokio::test]
async fn a_token_admits_its_tenant_to_the_named_site_and_none_is_made_for_an_unknown_one() {
    let harness = Harness::empty().await;
    harness.manager.answer("POST /internal/tokens", json!({ "id": "3f9c", "token": "secret" }));
    harness.manager.answer("POST /internal/admissions", json!(null));
    let printed = harness.run("token create --tenant acme --site locl").await;
    assert!(printed.contains(r#"--site: unknown site "locl"; did you mean "local"?"#), "{printed}");
    assert!(harness.manager.received("POST /internal/tokens").is_empty());

    let printed = harness.run("token create --tenant acme --site local").await;
    assert!(printed.contains("root on the manager's host"), "{printed}");
    let asked = harness.manager.received("POST /internal/admissions");
    assert_eq!(asked, [json!({ "tenant": "acme", "site": "local" })]);
}

#[tokio::test]
async fn token_list_leaves_out_those_that_have_expired() {
    let harness = Harness::empty().await;
    let token = |id: &str, expires: &str, workspaces: &[&str]| json!({ "id": id, "subject": "ci", "role": "admin", "expires": expires, "workspaces": workspaces });
    let later = "2999-01-01T00:00:00Z";
    for (name, tokens) in [
        ("acme", json!([token("old", "2001-01-01T00:00:00Z", &[]), token("a1", later, &[])])),
        ("zeta", json!([token("z1", later, &["dev", "qa"])])),
    ] {
        harness.store.put(&with(
            object(OURS, "Tenant", None, name),
            json!({ "spec": {}, "status": { "tokens": tokens } }),
        ));
    }
    assert_snapshot!(harness.transcript(&["token list", "token list --tenant acme -o yaml"]).await, @r#"
    $ token list
    ID   TENANT   SUBJECT   ROLE    WORKSPACES   EXPIRES
    a1   acme     ci        admin   all          2999-01-01T00:00:00Z
    z1   zeta     ci        admin   dev,qa       2999-01-01T00:00:00Z
    $ token list --tenant acme -o yaml
    - expires: "2999-01-01T00:00:00Z"
      id: a1
      role: admin
      subject: ci
      tenant: acme
    "#);
}

#[tokio::test]
async fn revoke_passes_on_the_managers_refusal() {
    const ROUTE: &str = "POST /internal/revocations";
    let harness = Harness::empty().await;
    harness.manager.refuse(ROUTE, "there is no token a1");
    assert_eq!(harness.run("token revoke a1").await, "error: there is no token a1");
    harness.manager.answer(ROUTE, json!({ "ids": ["a1"], "unconfirmed": [], "unrecorded": [] }));
    assert_eq!(harness.run("token revoke a1").await, "token a1 revoked");
    assert_eq!(harness.manager.received(ROUTE)[1], json!({ "id": "a1" }));
}

#[tokio::test]
async fn a_revocation_that_has_not_reached_every_server_fails_and_says_where() {
    let harness = Harness::empty().await;
    let revoked = json!({ "ids": ["a1"], "unconfirmed": ["machine m"], "unrecorded": ["away"] });
    harness.manager.answer("POST /internal/revocations", revoked);
    assert_snapshot!(harness.run("access revoke --user ana").await, @r#"
    ! warning: a restore from backuppolicy/away would undo this, until the manager can write there
    error: a1 revoked, but not confirmed by machine m, where it works until the manager gets through; see `stockman status`
    "#);
}

#[tokio::test]
async fn lifetimes_are_held_to_their_ranges() {
    let harness = Harness::empty().await;
    for (command, outside, inside) in [
        ("token create --tenant a", ["0s", "8760h1s"], ["1s", "8760h"]),
        ("console", ["0s", "24h1s"], ["1s", "24h"]),
        ("kubeconfig a", ["59s", "720h1m"], ["1m", "720h"]),
    ] {
        for ttl in outside.into_iter().chain(inside) {
            let printed = harness.run(&format!("{command} --ttl {ttl}")).await;
            assert_eq!(
                printed.contains("--ttl is out of range"),
                outside.contains(&ttl),
                "{command} {ttl}"
            );
        }
    }
}

#[tokio::test]
async fn console_prints_a_link_for_the_operator_or_a_tenant() {
    const ROUTE: &str = "POST /internal/invitations";
    let harness = Harness::empty().await;
    harness.manager.answer(ROUTE, json!("/console/enter#code"));
    assert_snapshot!(harness.run("console").await, @r#"
    https://MANAGER/console/enter#code
    ! The link works once, within 10 minutes. A browser warns until it trusts @home/manager-ca.crt.
    "#);
    harness.run("console --tenant acme --role viewer").await;
    let asked = harness.manager.received(ROUTE);
    assert_eq!(hours_until(&asked[0]["Operator"]["expires"]), 8.0);
    assert_eq!(asked[1]["Tenant"]["grant"]["role"], "viewer");
}

#[tokio::test]
async fn a_kubeconfig_is_asked_for_with_its_user_its_role_and_its_time() {
    const ROUTE: &str = "POST /internal/kubeconfigs";
    let harness = Harness::demo().await;
    harness
        .store
        .put(&with(cluster("theirs"), json!({ "spec": { "kubeconfigSecret": "theirs" } })));
    harness
        .manager
        .answer(ROUTE, json!({ "id": "a1", "text": "kind: Config\n", "unconfirmed": [] }));
    let commands = [
        "kubeconfig demo --user ana --role view --ttl 2h",
        "kubeconfig theirs",
        "kubeconfig demo --user system:kube-scheduler",
        "kubeconfig demo --user kube-apiserver",
        "kubeconfig --admin --user ana",
    ];
    assert_snapshot!(harness.transcript(&commands).await, @r#"
    $ kubeconfig demo --user ana --role view --ttl 2h
    kind: Config
    $ kubeconfig theirs
    error: cluster/theirs is not Stockman's own; use the kubeconfig in its Secret
    $ kubeconfig demo --user system:kube-scheduler
    error: --user: "system:kube-scheduler" is no user's name; write up to 64 letters, digits and @._+-
    $ kubeconfig demo --user kube-apiserver
    error: --user: "kube-apiserver" is a component's name; choose another
    $ kubeconfig --admin --user ana
    error: the store is another cluster, which issues its own credentials; leave out --user, --role, --ttl and --merge
    "#);
    let [asked] = &harness.manager.received(ROUTE)[..] else { panic!("it asked more than once") };
    assert_eq!([&asked["namespace"], &asked["user"], &asked["role"]], ["demo", "ana", "view"]);
    assert_eq!(hours_until(&asked["expires"]), 2.0);

    let admin = std::fs::read_to_string(harness.path("admin.conf")).unwrap();
    assert_eq!(harness.run("kubeconfig --admin").await, admin);
}
