//! Certificates, tokens, endpoints and tunnels.

use std::collections::BTreeSet;

use super::LONGEST_GAP;
use crate::harness::*;

#[test]
#[ignore = "slow: cargo xtask drills"]
fn short_certificates_renew_and_the_authorities_rotate_with_no_outage() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, "certificates: {lifetime: 2m}"));
    let demo = host.cluster("demo");
    let (writer, worker) = (demo.start_writing(), demo.workers().remove(0));
    demo.deploy_hello();
    demo.start_asking(&worker);
    let certificate = |field: &str| {
        host.on(
            &worker,
            &format!(
                "openssl x509 -noout -{field} -in /var/lib/stockman/config/kubelet-client.crt"
            ),
        )
    };
    let mut serials = BTreeSet::new();
    for wanted in 2..=4 {
        eventually("the certificates renew", || {
            serials.insert(certificate("serial"));
            host.run("sleep 2");
            serials.len() >= wanted
        });
        assert_says(&demo.fetch("deployment/hello", "http://hello"), &["hello from"]);
    }

    host.run("stockman rotate --wait; cp demo.conf old.conf; stockman kubeconfig demo > demo.conf");
    assert_says(&certificate("issuer"), &["demo-ca-2"]);
    host.run(
        "kubectl --kubeconfig old.conf get nodes; stockman rotate --overlap 0s --wait --timeout 3m",
    );
    host.assert_unknown("--kubeconfig old.conf");
    assert_says(&demo.fetch("deployment/hello", "http://hello"), &["hello from"]);
    assert!(demo.answers() > 0 && demo.workers() == [worker]);
    assert!(writer.assert_nothing_lost() <= LONGEST_GAP);
}

/// The subnet `far` can dial out, and nothing can dial in.
const NAT: &str = "nft 'add table ip nat
    add chain ip nat out { type nat hook postrouting priority srcnat; }
    add rule ip nat out ip saddr 10.184.5.0/24 masquerade
    add chain ip nat in { type filter hook forward priority 0; }
    add rule ip nat in ip daddr 10.184.5.0/24 ct state != established counter drop'";

/// The operator's load balancer, and an OpenID provider that prints a token.
const OUTSIDE_SERVICES: &str = r#"
nft "add table ip lb; add chain ip lb out { type nat hook output priority -100; }
    add rule ip lb out ip daddr 10.184.15.254 tcp dport 443 dnat to 10.184.4.2:6443"
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=outside -keyout outside.key -out outside.crt \
    -addext subjectAltName=IP:10.184.15.254,DNS:hook.default.svc 2>/dev/null
url() { basenc --base64url -w0 | tr -d =; }
issuer=https://10.184.15.254:8443; mkdir .well-known
echo "{\"issuer\": \"$issuer\", \"jwks_uri\": \"$issuer/keys\"}" > .well-known/openid-configuration
modulus=$(openssl rsa -in outside.key -noout -modulus | cut -d= -f2 | basenc -d --base16 | url)
echo "{\"keys\": [{\"kty\": \"RSA\", \"alg\": \"RS256\", \"e\": \"AQAB\", \"n\": \"$modulus\"}]}" > keys
setsid openssl s_server -quiet -WWW -accept 8443 -key outside.key -cert outside.crt >/dev/null 2>&1 &
claims="{\"iss\": \"$issuer\", \"aud\": \"kubernetes\", \"sub\": \"tester\", \"teams\": [\"web\"], \"exp\": $((EPOCHSECONDS + 3600))}"
signed=$(printf '{"alg": "RS256"}' | url).$(printf %s "$claims" | url)
echo "$signed.$(printf %s "$signed" | openssl dgst -sha256 -sign outside.key | url)"
"#;

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_supplied_endpoint_oidc_and_a_pool_behind_nat_work() {
    let host = Host::new();
    let token = host.run(OUTSIDE_SERVICES);
    let fleet =
        std::fs::read_to_string(repository().join("tests/e2e/manifests/two-subnets.yaml")).unwrap();
    host.write(
        "fleet.yaml",
        fleet.replace(
            "  site: split\n",
            "  site: split\n  controlPlane: {endpoint: '10.184.15.254:443'}\n",
        ),
    );
    // The pools come later, so that the control plane has the first address and the NAT is there.
    host.run(r"sed '/kind: NodePool/,$d' fleet.yaml | head -n -1 | stockman up --timeout 3m --network 10.184.0.0/20 -f -");
    host.run(&format!("nsenter -n -t $(pgrep -f '^stockman local-helper router') {NAT}"));
    host.run("stockman apply -f fleet.yaml --wait --timeout 3m");
    let split = host.cluster("split");
    assert_eq!(split.endpoint(), "https://10.184.15.254:443");
    let knock = format!(
        "nsenter -n -t {} curl -k -m 2 https://10.184.5.2:10250",
        host.init_of(&split.masters()[0])
    );
    assert_says(&host.fails(&knock), &["timed out"]);

    split.kubectl("create secret tls hook --cert outside.crt --key outside.key");
    split.kubectl(r#"create configmap hook --from-file "$REPO/tests/e2e/manifests/webhook.sh""#);
    host.run(r#"sed "s/CA_BUNDLE/$(base64 -w0 outside.crt)/" "$REPO/tests/e2e/manifests/webhook.yaml" > webhook.yaml"#);
    split.kubectl("apply -f webhook.yaml");
    split.kubectl("wait --for=condition=Ready pod/hook --timeout 150s");
    assert_eq!(split.kubectl("exec hook -- echo inside"), "inside");
    eventually("the webhook refuses", || {
        let said =
            host.attempt(&split.script("create quota any --hard pods=9 --dry-run=server")).stderr;
        String::from_utf8_lossy(&said).contains("no quotas here")
    });
    assert_says(&split.kubectl("logs hook"), &["reviewed"]);

    let ca = host.run("cat outside.crt");
    let oidc = serde_json::json!({ "issuer": "https://10.184.15.254:8443", "clientId": "kubernetes", "groupsClaim": "teams", "ca": ca });
    host.write("oidc.json", serde_json::json!({ "spec": { "oidc": oidc } }).to_string());
    let who_am_i = format!(
        "kubectl --server {} --insecure-skip-tls-verify --token {token} auth whoami",
        split.endpoint()
    );
    host.fails(&who_am_i);
    split.admin("patch cluster split --type merge --patch-file oidc.json");
    eventually("the token is accepted", || host.succeeds(&who_am_i));
    assert_says(&host.run(&who_am_i), &["oidc:tester", "oidc:web"]);
}
