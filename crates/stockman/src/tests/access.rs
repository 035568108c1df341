//! The commands that hand out credentials.

use std::time::Duration;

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
    harness.manager.answer(ROUTE, Value::Null);
    assert_eq!(harness.run("token revoke a1").await, "token a1 revoked");
    assert_eq!(harness.manager.received(ROUTE), ["a1", "a1"]);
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
async fn a_kubeconfig_has_the_endpoint_and_lasts_as_long_as_asked() {
    let harness = Harness::demo().await;
    harness
        .store
        .put(&with(cluster("theirs"), json!({ "spec": { "kubeconfigSecret": "theirs" } })));
    assert_snapshot!(harness.transcript(&["kubeconfig demo", "kubeconfig theirs"]).await, @r#"
    $ kubeconfig demo
    error: cluster/demo has no endpoint yet; `stockman status` says why
    $ kubeconfig theirs
    error: cluster/theirs is not Stockman's own; use the kubeconfig in its Secret
    "#);

    harness.add_credentials(1);
    let printed = harness.data("kubeconfig demo --ttl 2h").await;
    assert_eq!(printed["clusters"][0]["cluster"]["server"], "https://192.0.2.1:6443");
    let certificate = printed["users"][0]["user"]["client-certificate-data"].clone();
    let certificate: k8s_openapi::ByteString = serde_json::from_value(certificate).unwrap();
    let left = stockman_pki::time_left(str::from_utf8(&certificate.0).unwrap()).unwrap();
    assert!(left.abs_diff(Duration::from_secs(7200)) < Duration::from_secs(300), "{left:?}");

    let admin = std::fs::read_to_string(harness.path("admin.conf")).unwrap();
    assert_eq!(harness.run("kubeconfig --admin").await, admin);
}
