//! What charts take for granted: hostPorts, certificates that are signed and renewed, and load balancers from a pool.

use super::*;

#[test]
#[ignore = "slow: cargo xtask apps"]
fn after_a_rotation_a_kubelet_shows_its_new_certificate_to_a_client_that_dials_its_address() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    let node = demo.workers().remove(0);
    let mut steady = running("steady", "touch /well; sleep 1000");
    steady["spec"]["containers"][0]["readinessProbe"] = json!({ "exec": { "command": ["test", "-e", "/well"] }, "periodSeconds": 10, "failureThreshold": 1 });
    demo.send("create", &[steady]);
    demo.kubectl("wait --for=condition=Ready pod/steady --timeout 100s");
    let address = demo.select("nodes", ".status.addresses[0].address").remove(0);
    let serial = "openssl x509 -noout -serial";
    let shown = || {
        host.on(&node, &format!("sh -c 'openssl s_client -connect {address}:10250 < /dev/null 2> /dev/null | {serial}; true'"))
    };
    let before = shown();
    assert_says(&before, &["serial="]);
    host.run("stockman rotate demo --yes --wait --timeout 4m");
    let on_disk =
        host.on(&node, &format!("{serial} -in /var/lib/stockman/config/kubelet-server.crt"));
    assert_ne!(on_disk, before);
    let demo = host.cluster("demo");
    let readiness =
        r#"get pod steady -o jsonpath='{.status.conditions[?(@.type=="Ready")].status}'"#;
    host.run(&format!("setsid {} --watch > readiness 2>&1 &", demo.script(readiness)));
    in_the_end("it shows the new one", || shown() == on_disk);

    // The new kubelet's first word on the pod is held back, and a real failure is not.
    eventually("the kubelet calls it unready", || {
        host.on(&node, "cat /var/log/stockman/kubelet.log").contains("the pod stays ready")
    });
    host.run("sleep 15");
    let seen = host.run("cat readiness");
    assert!(seen.starts_with("True") && !seen.contains("False"), "{seen}");
    // An API server drops its first connection to a kubelet after its own certificate has changed.
    eventually("it is made ill", || host.succeeds(&demo.script("exec steady -- rm /well")));
    eventually("the failure counts", || demo.kubectl(readiness) == "False");
    eventually("the label is gone", || {
        demo.kubectl("get leases -A -l stockman.dev/kubelet-restarting -o name").is_empty()
    });
    assert_eq!(demo.select("pods", ".status.containerStatuses[0].restartCount"), ["0"]);
}

fn balancer(name: &str, annotations: Value) -> Value {
    let spec = json!({ "type": "LoadBalancer", "selector": { "app": "hello" }, "ports": [{ "port": 80 }] });
    json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": name, "annotations": annotations }, "spec": spec })
}

fn on_host_ports(name: &str) -> Value {
    let mut pod = running(
        name,
        &format!("mkdir /www; echo {name} > /www/index.html; httpd -f -p 8080 -h /www"),
    );
    pod["spec"]["containers"][0]["ports"] = json!([
        { "containerPort": 8080, "hostPort": 80 },
        { "containerPort": 9, "hostPort": 9, "protocol": "UDP" },
    ]);
    pod
}

/// Sends from one port without a pause, so that the node's record of the flow never expires.
const STEADY_SENDER: &str = "import socket, sys, time
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
while True: sender.sendto(b'x', (sys.argv[1], 9)); time.sleep(0.1)";

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_host_port_answers_from_everywhere_with_no_iptables_and_goes_with_its_pod() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    let node = demo.workers().remove(0);
    host.on(&node, "sh -c 'for program in /usr/sbin/*tables-*multi; do ! test -e $program || mount --bind /dev/null $program; done'");
    let address =
        demo.select("nodes", r#".status.addresses[?(@.type=="InternalIP")].address"#).remove(0);
    host.write("send.py", STEADY_SENDER);
    host.run(&format!("setsid /usr/bin/python3 send.py {address} > /dev/null 2>&1 &"));
    demo.pod_on(&node, "client", "sleep 1000");
    for name in ["first", "second"] {
        demo.send("create", &[on_host_ports(name)]);
        demo.node_of(name);
        for pod in ["client", name] {
            assert_eq!(demo.fetch(pod, &format!("http://{address}")).trim(), name);
        }
        assert_eq!(host.run(&format!("curl -sm 5 {address}")), name);
        assert_eq!(
            host.on(&node, &format!("curl -sm 5 127.0.0.1 {address}")),
            format!("{name}\n{name}")
        );
        // Nothing listens, so each datagram that arrives counts under NoPorts.
        let arrived = || {
            words(&demo.kubectl(&format!("exec {name} -- grep '^Udp: [0-9]' /proc/net/snmp")))
                .remove(2)
        };
        eventually("the steady sender reaches the new pod", || arrived() != "0");
        host.on(&node, "/opt/stockman/bin/nft delete table inet stockman-host-ports");
        assert_eq!(demo.fetch("client", &format!("http://{address}")).trim(), name);
        demo.kubectl(&format!("delete pod {name}"));
        eventually("the port is closed", || {
            !host
                .on(&node, "/opt/stockman/bin/nft list table inet stockman-host-ports")
                .contains("dport")
        });
    }
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn an_approved_request_is_signed_and_a_service_gets_an_address_of_its_pool_or_an_event() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    let request = |name: &str, subject: &str| {
        let text = host.run(&format!("openssl req -new -newkey rsa:2048 -nodes -keyout {name}.key -subj {subject} 2>/dev/null | base64 -w0"));
        let spec = json!({ "request": text, "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"] });
        demo.send("create", &[json!({ "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": { "name": name }, "spec": spec })]);
    };
    let status = |name: &str, field: &str| {
        demo.kubectl(&format!("get csr {name} -o jsonpath='{{.status.{field}}}'"))
    };
    request("unapproved", "/CN=eve");
    request("ann", "/CN=ann/O=dev/O=ops");
    request("posing", "/CN=kube-apiserver");
    demo.kubectl("certificate approve ann posing");
    eventually("it is signed", || !status("ann", "certificate").is_empty());
    host.run(&format!("base64 -d <<< {} > ann.crt", status("ann", "certificate")));
    let whoami = format!(
        "kubectl --server {} --insecure-skip-tls-verify --client-certificate ann.crt --client-key ann.key auth whoami",
        demo.endpoint()
    );
    assert_says(&host.run(&whoami), &["ann", "dev", "ops"]);
    eventually("the other fails", || {
        status("posing", "conditions").contains("the control plane's own")
    });
    assert_eq!([status("posing", "certificate"), status("unapproved", "certificate")], ["", ""]);

    let site = host.json("stockman get site/local -o json");
    let subnet = &site["spec"]["networks"][0]["subnets"][0];
    let [kept, all] = ["endpoints", "cidr"]
        .map(|field| subnet[field].as_str().unwrap().parse::<ipnet::Ipv4Net>().unwrap());
    let free: Vec<String> = kept
        .hosts()
        .map(|address| address.to_string())
        .filter(|address| !demo.endpoint().contains(&format!("/{address}:")))
        .collect();
    let with_pools = |pools: Value| [cluster(json!({ "addressPools": pools }))];
    let one = |name: &str, address: &str| json!({ "name": name, "addresses": [address] });
    host.refuses(
        &with_pools(json!([one("a", &free[0]), one("b", &free[0])])),
        &["addressPools[1].addresses[0]", "overlaps pool a"],
    );
    host.refuses(
        &with_pools(json!([one("a", &all.hosts().nth(20).unwrap().to_string())])),
        &["the machines' range"],
    );
    let manual = with(&one("b", &free[1]), "/manualAssign", json!(true));
    host.apply(&with_pools(json!([one("a", &free[0]), manual])), "--wait");
    demo.deploy_hello();
    let address = |name: &str| {
        demo.kubectl(&format!(
            "get service {name} -o jsonpath={{.status.loadBalancer.ingress[0].ip}}"
        ))
    };
    demo.send(
        "create",
        &[
            balancer("plain", json!({})),
            balancer("named", json!({ "metallb.io/address-pool": "b" })),
        ],
    );
    eventually("each has its pool's address", || [address("plain"), address("named")] == free[..2]);
    eventually("it answers", || {
        host.succeeds(&format!("curl -sm 2 {} | grep 'hello from'", free[1]))
    });
    demo.send("create", &[balancer("late", json!({}))]);
    eventually("an Event says why", || {
        demo.kubectl("describe service late").contains("no address is free")
    });
    demo.kubectl("delete service plain");
    eventually("it gets the one that is freed", || address("late") == free[0]);
}
