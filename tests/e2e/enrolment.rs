//! What an agent may and may not do, and how it outlasts trouble.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_token_serves_one_key_and_an_agent_reaches_only_its_own_machine() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    let worker = demo.nodes().remove(0);
    host.run(
        r#"ln -s home/local/machines/workers-*/root worker; ln -s worker/var/lib/stockman/agent.{key,crt} .
        openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out stranger.key"#,
    );
    let user_data = host.json("cat worker/etc/stockman/user-data.json");
    let url = user_data["managerUrl"].as_str().unwrap();
    let request = |key: &str| {
        host.run(&format!("openssl req -new -key {key} -subj /O=system:masters/CN=admin -addext subjectAltName=DNS:kubernetes"))
    };
    let post = |path: &str, as_agent: bool, body: serde_json::Value| {
        host.write("body.json", body.to_string());
        let identity = if as_agent { "--cert agent.crt --key agent.key" } else { "" };
        let curl =
            format!("curl -s --cacert home/manager-ca.crt {identity} -o reply -w '%{{http_code}}'");
        host.run(&format!("{curl} -H content-type:application/json -d @body.json {url}{path}"))
    };
    let enrol = |key: &str, token: &serde_json::Value| {
        post(
            "/agent/v1/enrol",
            false,
            json!({ "machine": user_data["machine"], "token": token, "csr": request(key) }),
        )
    };
    assert_eq!(
        enrol("stranger.key", &user_data["token"]),
        "403",
        "a second instance used the token"
    );
    assert_eq!(enrol("agent.key", &user_data["token"]), "200", "a retry");
    assert_eq!(enrol("agent.key", &json!("expired")), "200", "after a long outage");

    let certificates = |as_agent, identity: &str| {
        post("/agent/v1/certificates", as_agent, json!({ identity: request("stranger.key") }))
    };
    assert_eq!(certificates(false, "kubelet-client"), "403");
    assert_eq!(certificates(true, "api-server"), "403");
    assert_eq!(post("/internal/images/demo", true, json!({})), "403");
    assert_eq!(certificates(true, "kubelet-server"), "200");
    host.write("issued.crt", host.json("cat reply")["kubelet-server"].as_str().unwrap());
    let issued = host.run("openssl x509 -in issued.crt -noout -subject -ext subjectAltName");
    assert_says(
        &issued,
        &[&format!("system:node:{worker}"), &format!("DNS:{worker}, IP Address:")],
    );
    assert!(
        !issued.contains("masters") && !issued.contains("DNS:kubernetes"),
        "the request chose its own names: {issued}"
    );

    let ca_key =
        demo.admin(r"get secrets -o jsonpath='{.items[0].data.ca\.key}' | base64 -d | sed -n 3p");
    assert_eq!(ca_key.len(), 64);
    assert!(!host.succeeds(&format!(
        "grep -rqF -- '{ca_key}' home/local/machines/*/root/{{etc,var/lib/stockman}}"
    )));
}

#[test]
fn an_agent_restarts_without_its_components_and_downloads_what_it_lacks() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    let worker = demo.nodes().remove(0);
    demo.deploy_hello();
    let pid = |pattern: &str| {
        host.on(&worker, &format!("sh -c 'pgrep -f \"^/opt/stockman/{pattern}\" || true'"))
    };
    let kill = |pattern: &str| {
        let old = pid(pattern);
        host.on(&worker, &format!("sh -c 'kill -KILL {old}'"));
        eventually(&format!("{pattern} is back"), || !["", &old].contains(&pid(pattern).as_str()));
    };

    host.run("stockman stop");
    let kubelet = pid("bin/kubelet");
    kill("stockman agent");
    demo.start_asking(&worker);
    kill("bin/kube-proxy");
    let before = demo.answers();
    eventually("the Service has answered on through the restart", || demo.answers() > before + 15);
    assert_eq!(
        pid("bin/kubelet"),
        kubelet,
        "the new agent restarted a component that it should have taken over"
    );

    // Now it is like a machine elsewhere, which cannot see the manager's cache.
    host.run("stockman up");
    host.on(&worker, "umount --lazy /opt/stockman/preloaded");
    kill("stockman agent");
    eventually("the kubelet runs from a download", || {
        host.on(&worker, &format!("sh -c 'readlink /proc/{}/exe || true'", pid("bin/kubelet")))
            .contains("/downloaded/")
    });
    demo.pod_on(&worker, "later", "sleep 1d");
    assert_says(&demo.fetch("later", "http://hello"), &["hello from"]);
    assert_eq!(
        demo.select("pods -l app=hello", ".status.containerStatuses[0].restartCount"),
        ["0", "0"]
    );
}
