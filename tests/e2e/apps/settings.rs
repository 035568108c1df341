//! Node and control-plane settings, right and wrong.

use super::*;

fn puller(name: &str, image: &str) -> Value {
    let container = json!({ "name": "main", "image": image, "imagePullPolicy": "Always", "command": ["/sleep", "1000"] });
    with(&sleeper(name), "/spec/containers", json!([container]))
}

/// Tunnels each request that has the password, and notes its target.
const PROXY: &str = r#"
import socket, socketserver, threading
class Proxy(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        if b"c2hvcDpvcGVuLXNlc2FtZQ==" not in head: return
        print(head.split()[1].decode(), flush=True)
        host, port = head.split()[1].decode().split(":")
        far = socket.create_connection((host, int(port)))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        def copy(a, b):
            while data := a.recv(65536): b.sendall(data)
        threading.Thread(target=copy, args=(far, self.request)).start()
        copy(self.request, far)
socketserver.ThreadingTCPServer(("", 3128), Proxy).serve_forever()"#;

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_pod_pulls_from_a_registry_with_a_password_and_a_private_authority() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    let (node, address) = (
        demo.workers(),
        host.run("ip -o -4 address show scope global | grep -oP 'inet \\K[0-9.]+'"),
    );
    host.run(&format!(r#"bash "$REPO/tests/e2e/manifests/registry.sh" {address}"#));
    let registry = format!("{address}:5000");
    let fails_with = |name: &str, cause: &str| {
        eventually(&format!("a pull fails with {cause}"), || {
            demo.kubectl(&format!("delete pod {name} --ignore-not-found"));
            demo.send("create", &[puller(name, &format!("{registry}/shop/app:1"))]);
            host.run("sleep 3");
            demo.kubectl(&format!("events --for pod/{name}")).contains(cause)
        });
    };
    fails_with("untrusted", "unknown authority");
    let mut settings = json!({ "trustedCAs": [host.run("cat ca.crt")] });
    assert_says(
        &host.plan(&[pool(1, settings.clone())]),
        &["in place", "spec.node.trustedCAs", "0 to replace"],
    );
    host.apply(&[pool(1, settings.clone())], "--wait");
    fails_with("unknown", "no basic auth credentials");

    host.write("proxy.py", PROXY);
    host.run("setsid /usr/bin/python3 proxy.py > proxy.out 2> /dev/null &");
    settings["proxy"] = json!({ "url": format!("http://{address}:3128"), "secret": "login" });
    settings["registries"] = json!([{ "host": registry, "secret": "login" }, { "host": "images.test", "mirrors": [format!("https://{registry}")] }]);
    host.apply(&[pool(1, settings)], "");
    host.why_says("nodepool/workers", &["there is no Secret login"]);
    host.apply(&[secret("login", json!({ "username": "shop", "password": "open-sesame\n" }))], "");
    demo.send(
        "create",
        &[
            puller("direct", &format!("{registry}/shop/app:1")),
            puller("mirrored", "images.test/shop/app:1"),
        ],
    );
    assert_eq!(
        [demo.node_of("direct"), demo.node_of("mirrored")],
        [node[0].clone(), node[0].clone()]
    );
    assert_eq!((host.run("sort -u proxy.out"), demo.workers()), (registry, node));
    host.fails("stockman get all -o yaml | grep -re open-sesame -e c2hvcDpvcGVuLXNlc2FtZQ - home/logs home/local/machines/*/root/var/log");
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_node_is_set_up_as_asked_and_a_bad_setting_stops_at_the_first_machine() {
    let host = Host::new();
    let text = "'$(reboot)' \"\n`x` \\";
    let good = json!({
        "kubelet": { "maxPods": 42 },
        "sysctls": { "net.core.somaxconn": "1234" },
        "files": [{ "path": "/etc/shop/greeting", "content": text, "mode": "0640" }],
        "commands": ["cat /etc/shop/greeting >> /var/once"],
        "sshKeys": ["ssh-ed25519 AAAAfirst"],
    });
    let demo = host.demo_of(&[cluster(json!({})), pool(2, good.clone())]);
    let first = demo.workers();
    host.run(&format!("stockman reboot machine/{} --wait --timeout 3m", first[0]));
    assert_eq!(demo.select("nodes", ".status.capacity.pods"), ["42", "42"]);
    assert_eq!(
        host.on(&first[0], "cat /proc/sys/net/core/somaxconn /var/once"),
        format!("1234\n{text}")
    );
    assert_eq!(host.on(&first[0], "stat -c %a /etc/shop/greeting"), "640");
    let changed = |pointer: &str, value: Value| [pool(2, with(&good, pointer, value))];
    host.apply(&changed("/sshKeys", json!(["ssh-ed25519 AAAAsecond"])), "--wait");
    eventually("the key is replaced", || {
        host.on(&first[0], "cat /root/.ssh/authorized_keys")
            == "ssh-ed25519 AAAAsecond stockman-managed"
    });

    host.refuses(
        &changed("/kubelet", json!({ "maxPod": 9 })),
        &["spec.node.kubelet.maxPod", "maxPods"],
    );
    host.refuses(&changed("/kubelet", json!({ "maxPods": "9" })), &["a whole number"]);
    host.refuses(
        &changed("/sysctls", json!({ "vm.swappiness": "1" })),
        &["vm.swappiness", "shares that with its host"],
    );
    let mistakes = [
        ("/kubelet", json!({ "topologyManagerPolicy": "wrong" }), "topologyManagerPolicy"),
        ("/commands", json!(["echo no such disk >&2; exit 3"]), "no such disk"),
    ];
    for (pointer, value, cause) in mistakes {
        let bad = changed(pointer, value);
        assert_says(&host.plan(&bad), &["2 to replace", &format!("spec.node.{}", &pointer[1..])]);
        host.apply(&bad, "");
        host.why_says("nodepool/workers", &[cause]);
        assert_eq!((demo.workers().len(), demo.nodes()), (3, first.clone()));
        host.run("stockman undo nodepool/workers --wait --timeout 3m");
        assert_eq!(demo.workers(), first);
    }
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_bad_argument_on_three_machines_causes_no_outage() {
    let host = Host::new();
    let with_args =
        |args: Value| [cluster(json!({ "controlPlane": { "replicas": 3, "extraArgs": args } }))];
    let demo = host.demo_of(&with_args(json!({})));
    let (writer, first) = (demo.start_writing(), demo.masters());
    host.refuses(
        &with_args(json!({ "etcd": { "data-dir": "/tmp" } })),
        &["extraArgs.etcd.data-dir", "sets this itself"],
    );
    let unknown = "unknown flag: --no-such-flag";
    for (component, flag, said) in [
        ("apiServer", "no-such-flag", ["kube-apiserver", unknown]),
        ("scheduler", "no-such-flag", ["kube-scheduler", unknown]),
        // Only a leader reads this file.
        ("controllerManager", "root-ca-file", ["would fail as the leader", "/no-such-file"]),
    ] {
        let bad = with_args(json!({ component: { flag: "/no-such-file" } }));
        assert_says(&host.plan(&bad), &["3 to replace", "spec.controlPlane.extraArgs"]);
        host.apply(&bad, "");
        host.why_says("cluster/demo", &said);
        host.run("sleep 20");
        assert_eq!(demo.admin("get machines --no-headers | grep -c Running"), "3");
        assert_eq!(demo.masters().len(), 4);
        host.apply(&with_args(json!({})), "--wait");
        demo.await_control_plane_of(3);
        assert_eq!(demo.masters(), first);
    }
    assert!(writer.assert_nothing_lost() <= 5.0);
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn good_settings_roll_out_and_the_users_issuer_signs_while_old_tokens_still_work() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({}))]);
    let (old_token, first) = (demo.kubectl("create token default"), demo.masters());
    let args = json!({
        "apiServer": { "service-account-issuer": "https://issuer.test", "authorization-mode": "Node,RBAC" },
        "controllerManager": { "terminated-pod-gc-threshold": "100" },
    });
    host.apply(&[cluster(json!({ "controlPlane": { "extraArgs": args } }))], "--wait");
    demo.await_control_plane_of(1);
    assert_ne!(demo.masters(), first);
    let claims = demo
        .kubectl("create token default | cut -d. -f2 | basenc -d --base64url 2>/dev/null || true");
    assert_says(&claims, &[r#""iss":"https://issuer.test""#]);
    let whoami = format!(
        "kubectl --server {} --insecure-skip-tls-verify --token {old_token} auth whoami",
        demo.endpoint()
    );
    assert_says(&host.run(&whoami), &["system:serviceaccount:default:default"]);
    let trial =
        host.run(&format!("stockman logs {} kube-controller-manager-trial", demo.masters()[0]));
    assert_says(&trial, &["failed to list"]);
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_cluster_that_a_setting_kept_from_starting_heals_and_takes_its_settings() {
    let host = Host::new();
    host.run("stockman up --empty");
    host.apply(
        &[cluster(json!({ "controlPlane": { "featureGates": { "NoSuchGate": true } } }))],
        "",
    );
    host.why_says("cluster/demo", &["NoSuchGate"]);
    let defaults = json!({ "apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration", "defaults": { "enforce": "restricted" } });
    let settings = json!({
        "extraArgs": { "apiServer": { "service-node-port-range": "20000-20009" } },
        "featureGates": { "ContainerStopSignals": true },
        "certificateNames": ["api.shop.test"],
        "auditPolicy": { "rules": [{ "level": "Metadata", "verbs": ["create"], "resources": [{ "resources": ["services"] }] }] },
        "admissionConfiguration": { "plugins": [{ "name": "PodSecurity", "configuration": defaults }] },
    });
    host.apply(&[cluster(json!({ "controlPlane": settings }))], "--wait");
    let demo = host.cluster("demo");
    assert_says(
        &demo.kubectl(
            "--tls-server-name api.shop.test create service nodeport web --tcp 80 -o yaml",
        ),
        &["nodePort: 2000"],
    );
    assert_says(
        &host.fails(&demo.script(&format!("run plain --image {BUSYBOX}"))),
        &["violates PodSecurity"],
    );
    assert_says(
        &host.run(&format!("stockman logs {} audit", demo.masters()[0])),
        &["/namespaces/default/services"],
    );
    assert_says(
        &demo.kubectl("get --raw /metrics | grep 'feature_enabled.*ContainerStopSignals'"),
        &["} 1"],
    );
}
