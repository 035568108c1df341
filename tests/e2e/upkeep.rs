//! Looking after a manager: the console's guards, metrics, logs and `doctor`.

use serde_json::{Value, json};

use crate::{gateways::clusters, harness::*};

const NEEDLE: &str = "hunter2";

#[test]
fn a_manager_shows_each_caller_its_own_part_and_no_secret() {
    let host = Host::new();
    assert_says(&host.run("stockman doctor"), &["ok    kernel", "this home is new"]);
    host.run("stockman serve --listen 127.0.0.1:8443 --metrics-listen 127.0.0.1:9464 --log-format json 2> serve.log >&2 &");
    eventually("it is ready", || {
        host.succeeds("curl -f 127.0.0.1:9464/readyz 127.0.0.1:9464/healthz")
    });
    let values = json!({ "name": NEEDLE, "pin": 735_911 });
    let chart = json!({ "repository": "https://127.0.0.1:1", "name": "db", "version": "1.0.0" });
    host.up(&manifest("shop", "sim", "1.34", 2, ""));
    let shop = host.cluster("shop");
    let secrets = json!({ "metadata": { "annotations": { "note": NEEDLE } }, "spec": { "addons": [{ "name": "db", "chart": chart, "values": values }] } });

    the_console_guards_every_request(&host);

    shop.admin(&format!("patch cluster shop --type merge -p '{secrets}'"));
    shop.admin(&format!("create secret generic s --from-literal password={NEEDLE}"));
    shop.admin(r#"patch pool workers --type merge -p '{"spec": {"machineType": "hug\"e"}}'"#);
    eventually("the pool is invalid", || shop.waiting("pool/workers").contains("machineType"));
    let said = host.fails("stockman doctor --bundle support.tar.gz >&2");
    assert_says(
        &said,
        &[
            "FAIL  nodepool/workers",
            "stockman why nodepool/workers -n shop",
            "this host's own disk",
        ],
    );
    let bundle = host.run("tar xzOf support.tar.gz");
    assert_says(&bundle, &["stockman_machines{", "\"phase\": \"Running\"", "\"addons\""]);
    for secret in [NEEDLE, "735911", "PRIVATE KEY", "eyJ"] {
        assert!(!bundle.contains(secret), "the bundle holds {secret}");
    }

    assert_says(
        &host.run("curl -f 127.0.0.1:9464/metrics"),
        &[
            r#"stockman_machines{namespace="shop",pool="workers",phase="Running"} 2"#,
            r#"stockman_needs_attention{kind="nodepool",namespace="shop",name="workers"} 1"#,
        ],
    );
    let agents = host.run(r#"grep -ho 'https://[0-9.:]*' home/local/machines/*/root/etc/stockman/user-data.json | head -1"#);
    assert_eq!(
        host.run(&format!("curl -kso /dev/null -w '%{{http_code}}' {agents}/metrics")),
        "403"
    );
    let log = host.run("cat serve.log");
    let lines: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "shop: Create machinehealthcheck/workers"));
}

fn the_console_guards_every_request(host: &Host) {
    let api = |path: &str| format!("/console/api/{path}");
    let nobody = Tenant { token: String::new(), ..host.tenant("--tenant acme") };
    let link = host.run("stockman console");
    let (sign_in, code) = (api("sign-in/link"), link.rsplit('/').next());
    let token = nobody.expect(200, "POST", &sign_in, &json!([code, "tab"]))["token"]
        .as_str()
        .unwrap()
        .to_owned();
    nobody.expect(401, "POST", &sign_in, &json!([code, "another tab"]));
    let operator = Tenant { token, ..nobody.clone() };
    assert_eq!(operator.get(&api("fleet"))["clusters"][0]["name"], "shop");
    assert_eq!(operator.status("GET", &clusters("sim", "acme")), 401);
    let from_afar = Tenant { url: "https://127.0.0.1:8443".to_owned(), ..operator.clone() };
    assert_eq!(from_afar.status("GET", &api("fleet")), 401);

    let change = json!({ "verb": "resize", "namespace": "shop", "pool": "workers", "replicas": 3 });
    let plan = operator.expect(200, "POST", &api("plan"), &json!({ "change": change }));
    let confirmed = json!({ "change": change, "basis": plan["basis"] });
    let acme = host.tenant("--tenant acme");
    assert_eq!(acme.get(&api("fleet"))["clusters"], json!([]));
    for (method, path) in [
        ("GET", "clusters/shop"),
        ("GET", "clusters/shop/why/nodepool/workers"),
        ("POST", "clusters/shop/kubeconfig"),
        ("POST", "plan"),
        ("POST", "apply"),
    ] {
        nobody.expect(401, method, &api(path), &confirmed);
        acme.expect(404, method, &api(path), &confirmed);
        let foreign =
            operator.call_with(method, &api(path), "-H 'Origin: https://example.test'", &confirmed);
        assert_eq!(foreign.0, 403);
    }
    assert_eq!(
        operator.expect(200, "POST", &api("apply"), &json!({ "change": change }))["done"],
        false
    );

    let create = json!({ "change": {
        "verb": "create", "name": "c", "site": "sim", "version": "1.34", "controlPlane": 1, "machineType": "small", "replicas": 4,
    }});
    host.tenant("--tenant acme --role viewer").expect(403, "POST", &api("plan"), &create);
    host.run(r#"kubectl --kubeconfig admin.conf patch tenant acme --type merge -p '{"spec": {"quota": {"machines": 4}}}'"#);
    eventually("the quota binds", || acme.call_with("POST", &api("plan"), "", &create).0 == 403);
    assert_eq!(host.json("stockman get pool/workers -o json")["spec"]["replicas"], 2);
}
