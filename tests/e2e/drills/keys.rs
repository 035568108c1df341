//! Rotating every key, routinely and after a leak, under a client that keeps writing.

use serde_json::json;

use super::{LONGEST_GAP, up_with_three};
use crate::harness::*;

const CONFIG: &str = "/var/lib/stockman/config";

const TOKEN_SECRET: &str = "apiVersion: v1
kind: Secret
metadata: {name: lasting, annotations: {kubernetes.io/service-account.name: default}}
type: kubernetes.io/service-account-token";

impl Cluster<'_> {
    fn add_secrets(&self) {
        self.kubectl("create secret generic plain --from-literal password=hunter2");
        self.host.write("secret.yaml", TOKEN_SECRET);
        self.kubectl("apply -f secret.yaml");
    }

    fn lasting_token(&self) -> String {
        let read = || self.kubectl("get secret lasting -o jsonpath='{.data.token}' | base64 -d");
        eventually("the Secret has a token", || !read().is_empty());
        read()
    }

    fn with_token(&self, token: &str) -> String {
        format!("--server {} --insecure-skip-tls-verify --token {token}", self.endpoint())
    }

    /// Every Secret reads, and etcd holds each one under that key alone.
    #[track_caller]
    fn assert_secrets_are_under(&self, key: &str) {
        assert_eq!(self.kubectl("get secret plain -o jsonpath='{.data.password}'"), "aHVudGVyMg==");
        let names = self.select("secrets -A", ".metadata.name");
        let encode = |text: &str| self.host.run(&format!("printf {text} | base64"));
        let range = json!({ "key": encode("/registry/secrets/"), "range_end": encode("/registry/secrets0") });
        let stored = self.etcd_with(&self.masters()[0], "kv/range", &range);
        assert_eq!(stored["kvs"].as_array().unwrap().len(), names.len());
        let prefix = format!("k8s:enc:secretbox:v1:{key}:");
        for entry in stored["kvs"].as_array().unwrap() {
            let value = self.host.run(&format!("base64 -d <<< {} | tr -d '\\0'", entry["value"]));
            assert!(value.starts_with(&prefix), "{} is not under {key}", entry["key"]);
        }
    }
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn the_keys_of_three_api_servers_rotate_with_no_outage_and_an_earlier_backup_still_restores() {
    let host = Host::new();
    let demo = up_with_three(&host, 0);
    demo.add_secrets();
    let (writer, old_token) = (demo.start_writing(), demo.lasting_token());
    writer.keep_renewing_its_token();
    host.run(
        r#"sed "s|/var/backups/stockman|$HOME/backups|" "$REPO/examples/backups.yaml" > policy.yaml
        stockman apply -f policy.yaml --wait; stockman backup create demo"#,
    );

    host.run("stockman rotate --keys --wait --timeout 15m");
    assert_says(&demo.admin("get cluster demo -o yaml"), &["the old key's tokens work until"]);
    host.run(&format!("kubectl {} auth whoami", demo.with_token(&old_token)));
    host.run("stockman rotate --keys --overlap 0s --wait --timeout 10m");
    assert!(writer.assert_nothing_lost() <= LONGEST_GAP);
    let assert_rotated = || {
        host.assert_unknown(&demo.with_token(&old_token));
        host.run(&format!("kubectl {} auth whoami", demo.with_token(&demo.lasting_token())));
        demo.assert_secrets_are_under("key-2");
    };
    assert_rotated();

    host.run("stockman restore cluster demo --yes --timeout 5m");
    demo.await_control_plane_of(3);
    assert_rotated();
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn after_the_command_for_a_leak_no_earlier_credential_works() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    demo.add_secrets();
    demo.deploy_hello();
    let writer = demo.start_writing();
    let (master, worker) = (demo.masters().remove(0), demo.workers().remove(0));
    let tenant = host.tenant("--tenant acme");
    host.write("emergency.yaml", host.on(&master, "/opt/stockman/stockman kubeconfig --emergency"));
    for (machine, file) in
        [(&worker, "kubelet-client"), (&master, "etcd-client"), (&worker, "../agent")]
    {
        let name = file.trim_start_matches("../");
        host.write(
            &format!("{name}.pem"),
            host.on(machine, &format!("cat {CONFIG}/{file}.crt {CONFIG}/{file}.key")),
        );
    }
    host.run(
        r#"cp demo.conf personal.yaml; cp admin.conf store.yaml; cp home/store/admin.conf internal.yaml
        stockman kubeconfig --admin --emergency > store-emergency.yaml; stockman backup key > old-key.txt
        kubectl --kubeconfig admin.conf -n stockman-system get secret manager-credentials -o json > manager.json
        for part in crt key; do jq -r ".data[\"ca.$part\"]" manager.json | base64 -d > old-ca.$part; done
        openssl req -x509 -new -key old-ca.key -subj /O=stockman:operators/CN=minted -CA old-ca.crt -CAkey old-ca.key \
            -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth | cat - old-ca.key > operator.pem"#,
    );
    let server = format!("--server {} --insecure-skip-tls-verify", demo.endpoint());
    let kubectls = [
        "--kubeconfig personal.yaml".to_owned(),
        format!("--kubeconfig emergency.yaml {server}"),
        format!("{server} --client-certificate kubelet-client.pem --client-key kubelet-client.pem"),
        demo.with_token(&demo.lasting_token()),
        demo.with_token(&demo.kubectl("create token default --duration 24h")),
        "--kubeconfig store.yaml".to_owned(),
        "--kubeconfig internal.yaml".to_owned(),
        "--kubeconfig store-emergency.yaml".to_owned(),
    ];
    let curl = |file: &str, url: &str| format!("curl -ksf -m 10 --cert {file}.pem {url}");
    let agents_route = format!("--json '{{}}' {}/agent/v1/certificates", tenant.url);
    let others = || {
        let etcd = format!("nsenter -n -t {} ", host.init_of(&demo.masters()[0]));
        [
            etcd + &curl("etcd-client", "https://127.0.0.1:2379/health"),
            curl("agent", &agents_route),
            curl("operator", &format!("{}/internal/instances", tenant.url)),
            tenant.curl("GET", "/providers/seca.region/v1/regions", "-f"),
        ]
        .map(|request| host.succeeds(&request))
    };
    kubectls.iter().for_each(|flags| drop(host.run(&format!("kubectl {flags} get --raw /api"))));
    assert_eq!(others(), [true; 4]);
    writer.keep_renewing_its_token();

    let said = host.run("stockman rotate --manager --leak --yes --wait --timeout 15m");
    assert_says(
        &said,
        &["The audit logs so far are in", "Every agent trusts only the new authority"],
    );
    let demo = host.cluster("demo");
    assert!(writer.assert_nothing_lost() < LONGEST_GAP);
    kubectls.iter().for_each(|flags| host.assert_unknown(flags));
    assert_eq!(others(), [false; 4]);
    assert!(!host.run("stockman backup key").starts_with(&host.run("cat old-key.txt")));
    let published = "-n kube-system get configmap extension-apiserver-authentication -o jsonpath='{.data.client-ca-file}{.data.requestheader-client-ca-file}'";
    let subjects = demo.kubectl(&format!(
        "{published} | openssl crl2pkcs7 -nocrl -certfile /dev/stdin | openssl pkcs7 -print_certs -noout | grep ^subject"
    ));
    assert!(
        subjects.matches("emergency-ca").count() <= 1 && subjects.contains("demo-ca-3"),
        "{subjects}"
    );
    assert!(
        !subjects.lines().any(|line| line.ends_with("demo-ca")
            || line.ends_with("proxy-ca")
            || line.ends_with("ca-2")),
        "{subjects}"
    );

    demo.assert_secrets_are_under("key-2");
    demo.admin("get secrets -A -o yaml");
    assert_says(&host.run("grep -l '\"name\":\"plain\"' home/logs/leak-*/*"), &[&master]);
    assert!(demo.workers() != [worker] && demo.workers().len() == 1);
    demo.deploy_hello();
    assert_says(&demo.fetch("deployment/hello", "http://hello"), &["hello from"]);
}
