//! Every route against every wrong caller.

use serde_json::json;

use super::*;
use crate::harness::*;

/// Each with whether a viewer may call it.
fn routes() -> Vec<(&'static str, String, bool)> {
    let (mut routes, seca) = (Vec::new(), "/regions/sim/providers/seca");
    let lists = [
        ("authorization/v1/tenants/acme/roles", "seca.admin"),
        ("kubernetes/v1beta1/tenants/acme/skus", "k8s-1.34-shared"),
        ("compute/v1/tenants/acme/skus", "small"),
        ("storage/v1/tenants/acme/skus", "standard"),
        ("network/v1/tenants/acme/skus", "standard"),
        ("network/v1/tenants/acme/workspaces/dev/networks", "default"),
        ("network/v1/tenants/acme/workspaces/dev/networks/default/subnets", "default"),
        ("network/v1/tenants/acme/workspaces/dev/security-groups", "web"),
        ("workspace/v1/tenants/acme/workspaces", "dev"),
        ("kubernetes/v1beta1/tenants/acme/workspaces/dev/clusters", "c"),
        ("kubernetes/v1beta1/tenants/acme/workspaces/dev/clusters/c/node-pools", "p"),
        ("authorization/v1/tenants/acme/role-assignments", "member-1"),
    ];
    for (list, name) in lists {
        let (one, may_read) = (format!("{seca}.{list}/{name}"), !list.ends_with("assignments"));
        routes
            .extend([("GET", format!("{seca}.{list}"), may_read), ("GET", one.clone(), may_read)]);
        routes.extend(["PUT", "DELETE"].map(|method| (method, one.clone(), false)));
    }
    let google = "/v1/projects/acme/locations";
    routes.extend(
        ["", "/sim", "/sim/operations", "/sim/operations/o"]
            .map(|path| ("GET", format!("{google}{path}"), true)),
    );
    for kind in ["vmware", "bareMetal"] {
        let (clusters, admins) =
            (format!("{google}/sim/{kind}Clusters"), format!("{google}/sim/{kind}AdminClusters"));
        let pools = format!("{clusters}/c/{kind}NodePools");
        for list in [&clusters, &pools, &admins] {
            let reads = ["", "/c", "/c/operations", "/c/operations/o"];
            routes.extend(reads.map(|path| ("GET", format!("{list}{path}"), true)));
            routes.extend(
                [("POST", ""), ("PATCH", "/c"), ("DELETE", "/c")]
                    .map(|(method, path)| (method, format!("{list}{path}"), false)),
            );
        }
        routes.extend([
            ("POST", format!("{clusters}:queryVersionConfig"), true),
            ("GET", format!("{clusters}/c:kubeconfig"), false),
            ("POST", format!("{admins}:enroll"), false),
            ("DELETE", format!("{admins}/c:unenroll"), false),
        ]);
    }
    routes
}

/// An OpenID provider on loopback. `mint CLAIMS [KEY]` prints a token of its.
const PROVIDER: &str = r#"
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=issuer -keyout issuer.key -out issuer.crt \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:false 2>/dev/null
    openssl genrsa -out stranger.key 2048
    cat > mint <<'END'
        encode() { basenc --base64url -w0 | tr -d =; }
        signed=$(printf '{"alg":"RS256","kid":"one"}' | encode).$(printf %s "$1" | encode)
        echo "$signed.$(printf %s "$signed" | openssl dgst -sha256 -sign "${2:-issuer.key}" | encode)"
END
    modulus=$(openssl rsa -in issuer.key -noout -modulus | cut -d= -f2 | basenc -d --base16 | basenc --base64url -w0 | tr -d =)
    mkdir -p site/.well-known; cd site
    echo '{"issuer": "https://127.0.0.1:8443", "jwks_uri": "https://127.0.0.1:8443/keys"}' > .well-known/openid-configuration
    echo '{"keys": [{"kty": "RSA", "kid": "one", "e": "AQAB", "n": "'"$modulus"'"}]}' > keys
    openssl s_server -quiet -WWW -accept 127.0.0.1:8443 -cert ../issuer.crt -key ../issuer.key >/dev/null 2>&1 &
"#;

#[test]
fn every_route_refuses_every_wrong_caller() {
    let host = Host::new();
    host.run("stockman up --empty");
    host.run(PROVIDER);
    let oidc = json!({
        "issuer": "https://127.0.0.1:8443", "clientId": "fleet", "ca": host.run("cat issuer.crt"),
        "members": [{ "group": "ops", "role": "admin" }, { "subject": "reader", "role": "viewer" }],
    });
    let tenant = json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "Tenant", "metadata": { "name": "acme" }, "spec": { "oidc": oidc } });
    host.write("tenant.json", tenant.to_string());
    host.run("stockman apply -f tenant.json --wait");

    let (expired, admin) = (host.tenant("--tenant acme --ttl 1s"), host.tenant("--tenant acme"));
    let holding = |token: String| Tenant { token, ..admin.clone() };
    let good = json!({ "iss": oidc["issuer"], "aud": "fleet", "sub": "someone", "groups": ["ops"], "exp": 4_000_000_000_u64 });
    let minted = |claim: &str, value: Value, key: &str| {
        holding(host.run(&format!("bash mint '{}' {key}", with(&good, claim, value))))
    };
    admin.expect(201, "PUT", &workspace("sim", "acme"), &json!({ "spec": {} }));
    minted("/aud", json!(["other", "fleet"]), "").expect(
        201,
        "PUT",
        &format!("{}/c", clusters("sim", "acme")),
        &seca_cluster(),
    );
    let revoked = host.tenant("--tenant acme --subject leaver");
    revoked.get(&workspace("sim", "acme"));
    host.run("stockman token revoke $(stockman token list | awk '/leaver/ { print $1 }')");
    let other = host.tenant("--tenant other");
    let spliced = format!(
        "{}.{}",
        admin.token.rsplit_once('.').unwrap().0,
        other.token.rsplit_once('.').unwrap().1
    );
    eventually("the short token expires", || {
        expired.status("GET", &workspace("sim", "acme")) == 401
    });

    let wrong = [
        ("no token", holding(String::new()), 401),
        ("expired", expired, 401),
        ("revoked", revoked, 401),
        ("another token's signature", holding(spliced), 401),
        ("wrong audience", minted("/aud", json!("other"), ""), 401),
        ("expired at its issuer", minted("/exp", json!(1_000_000_000), ""), 401),
        ("a stranger's key", minted("/sub", json!("someone"), "stranger.key"), 401),
        ("an unknown issuer", minted("/iss", json!("https://127.0.0.1:1"), ""), 401),
        ("no member", minted("/groups", json!([]), ""), 403),
        ("other tenant", other.clone(), 403),
    ];
    let routes = routes();
    let statuses = |caller: &Tenant<'_>| {
        let calls =
            routes.iter().map(|(method, path, _)| caller.curl(method, path, "-o /dev/null"));
        // One curl for them all.
        host.write(
            "calls.sh",
            calls.collect::<Vec<_>>().join(" --next ").replace("--next curl", "--next"),
        );
        let statuses: Vec<u16> =
            words(&host.run("bash calls.sh")).iter().map(|word| word.parse().unwrap()).collect();
        assert_eq!(statuses.len(), routes.len());
        routes.iter().zip(statuses)
    };
    for (who, caller, refusal) in &wrong {
        statuses(caller)
            .for_each(|(route, status)| assert_eq!(status, *refusal, "{who}: {route:?}"));
        let regions = caller.status("GET", "/providers/seca.region/v1/regions");
        assert_eq!(regions, if *who == "other tenant" { 200 } else { *refusal }, "{who}");
    }
    let reader = holding(host.run(&format!(
        "bash mint '{}'",
        with(&with(&good, "/sub", json!("reader")), "/groups", json!([]))
    )));
    for viewer in [host.tenant("--tenant acme --role seca.workspace-viewer"), reader] {
        for (route, status) in statuses(&viewer) {
            assert!(
                if route.2 { [200, 404].contains(&status) } else { status == 403 },
                "{route:?}: {status}"
            );
        }
    }
    let elsewhere = host.tenant("--tenant acme --workspace test");
    for (route, status) in statuses(&elsewhere) {
        let is_common = route.0 == "GET"
            && (route.1.contains("/skus")
                || route.1.contains("/roles")
                || route.1.ends_with("/workspaces"));
        assert_eq!(status, if is_common { 200 } else { 403 }, "{route:?}");
    }
    assert_eq!(
        elsewhere.get(workspace("sim", "acme").trim_end_matches("/dev"))["items"],
        json!([])
    );
    assert_eq!(
        host.tenant("--tenant acme --role editor").status("DELETE", &workspace("sim", "acme")),
        403
    );

    assert_eq!(admin.get(&clusters("sim", "acme"))["items"][0]["metadata"]["resourceVersion"], 1);
    assert_eq!(other.get(&clusters("sim", "other"))["items"], json!([]));
    assert_eq!(admin.status("GET", "/internal/instances"), 403);
    let store = host.run("stockman kubeconfig --admin | grep -o 'https://[0-9.:]*'");
    assert_eq!(
        host.run(&format!(
            "curl -sk -o /dev/null -w '%{{http_code}}' --oauth2-bearer {} {store}/api/v1/secrets",
            admin.token
        )),
        "401"
    );

    let audit = host.run("cat home/logs/audit/*.jsonl");
    let creation: Value =
        audit.lines().find(|line| line.contains("oidc:someone")).unwrap().parse().unwrap();
    assert_eq!(
        (&creation["tenant"], &creation["method"], &creation["status"]),
        (&json!("acme"), &json!("PUT"), &json!(201))
    );
    host.fails(&format!("grep -rF {} home/logs", admin.token.rsplit('.').next().unwrap()));
}
