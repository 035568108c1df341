//! What a neighbour, a pod, a worker and a hosted control plane can reach, with default settings.

use super::*;

/// A server on the machines' subnet that is no part of the cluster. Prints its pid.
const NEIGHBOUR: &str = r#"
setsid unshare --net sleep 1d >/dev/null 2>&1 & neighbour=$!
until test "$(readlink /proc/$neighbour/ns/net)" != "$(readlink /proc/self/ns/net)"; do sleep 0.05; done
nsenter -n -t "$(pgrep -f '^stockman local-helper router')" sh -ec "
    ip link add neighbour type veth peer name eth0 netns $neighbour
    ip link set neighbour master s0ab80000-22 up"
nsenter -n -t $neighbour sh -ec '
    ip link set eth0 up; ip address add 10.184.2.99/22 dev eth0; ip address add fd99::1/64 dev eth0 nodad
    echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter > /dev/null'
echo $neighbour"#;

/// The test's host is a namespace with no way out, so this stand-in is all that has the address.
const METADATA_SERVICE: &str = "ip address add 169.254.169.254/32 dev lo; mkdir metadata
    echo token > metadata/index.html; busybox httpd -p 169.254.169.254:80 -h metadata";
/// A server in a cloud reaches its metadata service, which the router on `local` lets no machine do.
const AS_IN_A_CLOUD: &str = r#"nsenter -n -t "$(pgrep -f '^stockman local-helper router')" \
    nft flush chain ip stockman-outbound closed"#;

fn address_of(cluster: &Cluster<'_>, machine: &str) -> String {
    cluster.admin(&format!("get machine {machine} -o jsonpath={{.status.addresses[0].address}}"))
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_neighbour_reaches_only_what_is_published_and_a_worker_changes_only_what_is_its_own() {
    let host = Host::new();
    let network = json!({ "pods": ["10.244.0.0/16", "fd00:1::/56"], "services": ["10.96.0.0/16", "fd00:2::/112"] });
    host.write(
        "fleet.json",
        json!([cluster(json!({ "network": network })), pool(2, json!({}))]).to_string(),
    );
    host.run("stockman up --timeout 3m --network 10.184.0.0/20 -f fleet.json");
    let demo = host.cluster("demo");
    let [worker, other] = &demo.nodes()[..] else { panic!("two nodes") };
    let master = demo.masters().remove(0);
    demo.pod_on(worker, "web", "echo here > /tmp/index.html; httpd -f -p 80 -h /tmp");
    demo.pod_on(other, "client", "sleep 1000");
    demo.kubectl("expose pod web --port 80 --type LoadBalancer");
    demo.kubectl("wait service/web --for=jsonpath={.status.loadBalancer.ingress}");
    let of_service = |path: &str| demo.kubectl(&format!("get service web -o jsonpath={{{path}}}"));
    let [pod, pod6] = &demo.select("pods -l run=web", ".status.podIPs[*].ip")[..] else {
        panic!("two addresses")
    };
    let (node, etcd) = (address_of(&demo, worker), address_of(&demo, &master));
    let service = of_service(".spec.clusterIP");
    let balancer = of_service(".status.loadBalancer.ingress[0].ip");
    let node_port = of_service(".spec.ports[0].nodePort");
    for url in [format!("http://{pod}"), format!("http://[{pod6}]")] {
        assert_eq!(demo.fetch("client", &url), "here\n");
    }

    let neighbour = host.run(NEIGHBOUR);
    let next_door = |script: &str| format!("nsenter -n -t {neighbour} bash -ec '{script}'");
    host.on(worker, "ip address add fd99::2/64 dev eth0 nodad");
    let vxlan = host.on(worker, "cat /sys/class/net/stockman-vxlan/address");
    host.run(&next_door(&format!(
        "ip route add {service} via {node}; ip route add {pod6} via fd99::2
        ip link add tunnel up type vxlan id 1 remote {node} dstport 4789
        ip neighbour add {pod} lladdr {vxlan} dev tunnel"
    )));
    let dial =
        |address: &str, port: &str| format!("timeout 2 bash -c \"</dev/tcp/{address}/{port}\"");
    let connects = |script: &str| host.succeeds(&next_door(script));
    let published = [dial(&balancer, "80"), dial(&node, &node_port), dial(&etcd, "6443")];
    let private = [
        format!("ip route replace {pod} via {node}; {}", dial(pod, "80")),
        format!("ip route replace {pod} dev tunnel src 10.184.2.99; {}", dial(pod, "80")),
        dial(pod6, "80"),
        dial(&service, "80"),
        dial(&node, "10250"),
        dial("fd99::2", "10250"),
        dial(&node, "10256"),
        dial(&etcd, "2379"),
        dial(&etcd, "2380"),
    ];
    for script in &published {
        eventually(script, || connects(script));
    }
    for script in &private {
        assert!(!connects(script), "{script}");
    }
    let from_pod =
        |target: String| demo.script(&format!("exec client -- nc -w 2 {target} -e true"));
    assert_says(&host.fails(&from_pod(format!("{etcd} 2379"))), &["refused"]);
    host.run(&from_pod(format!("{node} 10250")));

    host.run(METADATA_SERVICE);
    host.run(AS_IN_A_CLOUD);
    let read_token = "timeout 2 wget -qO- http://169.254.169.254";
    assert_eq!(host.on(worker, "curl -sm 5 http://169.254.169.254"), "token");
    assert_says(&host.fails(&demo.script(&format!("exec web -- {read_token}"))), &["refused"]);

    a_worker_changes_only_what_is_its_own(&demo, worker, other);

    // The group applies to the load balancer, and opens the kubelet only by its number.
    let set_group = |ingress: Value| {
        let groups =
            json!({ "spec": { "securityGroups": [{ "name": "web", "ingress": ingress }] } });
        demo.admin(&format!("patch site local --type merge -p '{groups}'"));
    };
    set_group(json!([{ "protocol": "tcp", "port": 80, "from": ["10.184.15.254/32"] }]));
    demo.admin(r#"patch nodepool workers --type merge -p '{"spec": {"securityGroup": "web"}}'"#);
    eventually("the group applies", || !connects(&published[0]) && !connects(&published[1]));
    assert_eq!(host.run(&format!("curl -sm 5 http://{balancer}")), "here");
    set_group(json!([
        { "protocol": "tcp", "port": 1, "endPort": 65535 },
        { "protocol": "udp", "port": 1, "endPort": 65535 },
        { "protocol": "tcp", "port": 10256 },
    ]));
    eventually("the group is wide open", || connects(&published[0]) && connects(&published[1]));
    for script in &private {
        assert_eq!(connects(script), script.contains("/10256"), "{script}");
    }

    // Without the rules each attempt works, so it was they that stopped it.
    for machine in [worker, &master] {
        host.on(machine, "/opt/stockman/bin/nft delete table inet stockman-firewall");
    }
    for script in &private {
        assert!(connects(script), "{script}");
    }
    assert_eq!(demo.kubectl(&format!("exec web -- {read_token}")), "token");
}

fn a_worker_changes_only_what_is_its_own(demo: &Cluster<'_>, worker: &str, other: &str) {
    let as_node = |name: &str, args: &str| {
        demo.script(&format!("--as system:node:{name} --as-group system:nodes {args}"))
    };
    // kubectl would first read the status, which a kubelet may not.
    let files = format!("/proc/{}/root/var/lib/stockman/config", demo.host.init_of(worker));
    let login = format!("--cert {files}/kubelet-client.crt --key {files}/kubelet-client.key");
    let url = format!("{}/api/v1/nodes/{worker}", demo.endpoint());
    let patch = |part: &str, patch: Value| {
        let body = format!("-H 'Content-Type: application/merge-patch+json' -d '{patch}'");
        format!("curl -sk --fail-with-body {login} -X PATCH {body} {url}{part} >&2")
    };
    let status = "/status";
    let addresses = |name: &str, address: &str| {
        let listed = json!([{ "type": "Hostname", "address": name }, { "type": "InternalIP", "address": address }]);
        patch(status, json!({ "status": { "addresses": listed } }))
    };
    let metadata = |subresource, part: &str, key: &str, value: Value| {
        patch(subresource, json!({ "metadata": { part: { key: value } } }))
    };
    let register = |spec: Value| {
        let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "gone" }, "spec": spec });
        format!("echo '{node}' | {}", as_node("gone", "create --dry-run=server -f -"))
    };
    let joining = json!([{ "key": "stockman.dev/joining", "effect": "NoSchedule" }]);
    let mirror = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": "static", "labels": { "run": "web" }, "annotations": { "kubernetes.io/config.mirror": "1" },
            "ownerReferences": [{
                "apiVersion": "v1", "kind": "Node", "name": worker, "controller": true,
                "uid": demo.kubectl(&format!("get node {worker} -o jsonpath={{.metadata.uid}}")),
            }],
        },
        "spec": { "nodeName": worker, "containers": [{ "name": "web", "image": BUSYBOX }] },
    });
    demo.kubectl(&format!("taint node {worker} suspect:NoSchedule"));
    demo.kubectl(&format!("cordon {worker}"));
    let (own, others) = (address_of(demo, worker), address_of(demo, other));
    for (attempt, refusal) in [
        (patch("", json!({ "spec": { "unschedulable": false } })), "spec: a kubelet"),
        (addresses(worker, &others), "status.addresses"),
        (addresses(other, &own), "status.addresses"),
        (metadata("", "labels", "tier", json!("payments")), "metadata.labels"),
        (metadata(status, "labels", "stockman.dev/pool", json!("other")), "metadata.labels"),
        (metadata("", "labels", "kubernetes.io/hostname", json!(other)), "metadata.labels"),
        (metadata("", "labels", "topology.kubernetes.io/zone", Value::Null), "metadata.labels"),
        (metadata(status, "annotations", "stockman.dev/address", json!(others)), "annotations"),
        (register(json!({ "taints": joining, "podCIDR": "10.244.0.0/25" })), "spec.podCIDR"),
        (register(json!({})), "spec.taints"),
        (format!("echo '{mirror}' | {}", as_node(worker, "create -f -")), "any Service"),
    ] {
        assert_says(&demo.host.fails(&attempt), &[refusal]);
    }
    demo.host.run(&addresses(worker, &own));
    demo.host.run(&metadata(status, "labels", "topology.csi.example/zone", json!("a")));
    demo.kubectl(&format!("uncordon {worker}"));

    // A pool's own taint still comes and goes, and the administrator's stays.
    let taints = || demo.kubectl(&format!("get node {worker} -o jsonpath={{.spec.taints[*].key}}"));
    for (asked, expected) in [
        (json!([{ "key": "pools", "effect": "NoSchedule" }]), &["pools", "suspect"][..]),
        (json!([]), &["suspect"]),
    ] {
        let spec = json!({ "spec": { "taints": asked } });
        demo.admin(&format!("patch nodepool workers --type merge -p '{spec}'"));
        eventually("the Node has its pool's taints", || {
            let mut present = words(&taints());
            present.sort();
            present == expected
        });
    }
}

/// Prints the port and the caller of each connection that begins a TLS handshake.
const LISTENER: &str = r#"
import select, socket
servers = [socket.create_server(("", port)) for port in range(9001, 9006)]
while True:
    for server in select.select(servers, [], [])[0]:
        client, (caller, _) = server.accept()
        if client.recv(1) == b"\x16":
            print(server.getsockname()[1], caller, flush=True)
        client.close()
"#;

#[test]
#[ignore = "slow: cargo xtask apps"]
fn whatever_a_tenants_hosted_control_plane_dials_is_dialled_by_its_node() {
    const MANAGER: &str = "10.184.15.254";
    let host = Host::new();
    let object = |api: &str, kind: &str, name: &str, mut fields: Value| {
        (fields["apiVersion"], fields["kind"]) = (json!(api), json!(kind));
        fields["metadata"]["name"] = json!(name);
        fields
    };
    let site = |name: &str, subnet: Value, control_plane_site: Value| {
        let spec = json!({
            "provider": "local", "zones": ["a"], "tenants": ["acme"], "controlPlaneSite": control_plane_site,
            "machineTypes": [{ "name": "small", "cpus": 2, "memoryMiB": 2048 }],
            "networks": [{ "name": "default", "cidr": "10.184.0.0/20", "subnets": [subnet] }],
        });
        object("stockman.dev/v1alpha1", "Site", name, json!({ "spec": spec }))
    };
    let hosting = json!({ "name": "a", "cidr": "10.184.4.0/24", "endpoints": "10.184.4.240/28" });
    let oidc = json!({ "issuer": format!("https://{MANAGER}:9001"), "clientId": "kubernetes" });
    let mut demo = cluster(json!({ "oidc": oidc }));
    demo["spec"]["site"] = json!("nodes");
    demo["metadata"]["labels"] = json!({ "stockman.dev/tenant": "acme" });
    let fleet = json!([
        object("stockman.dev/v1alpha1", "Tenant", "acme", json!({ "spec": {} })),
        site("hosting", hosting, Value::Null),
        site("nodes", json!({ "name": "b", "cidr": "10.184.5.0/24" }), json!("hosting")),
        demo,
        pool(1, json!({})),
    ]);
    host.write("fleet.json", fleet.to_string());
    host.write("listen.py", LISTENER);
    host.run("setsid /usr/bin/python3 listen.py > manager.calls 2>&1 &");
    host.run("stockman up --timeout 3m --network 10.184.0.0/20 -f fleet.json");
    let demo = host.cluster("demo");
    let (master, worker) = (demo.masters().remove(0), demo.workers().remove(0));
    for (machine, file) in [(&master, "master.calls"), (&worker, "worker.calls")] {
        let init = host.init_of(machine);
        host.run(&format!(
            "setsid nsenter -n -t {init} /usr/bin/python3 listen.py > {file} 2>&1 &"
        ));
    }

    let hook = |name: &str, url: String| {
        json!({
            "name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "failurePolicy": "Ignore", "clientConfig": { "url": url },
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["resourcequotas"] }],
        })
    };
    let hooks = [
        hook("far.example.test", format!("https://{MANAGER}:9002")),
        hook("loopback.example.test", "https://127.0.0.1:9005".to_owned()),
    ];
    let kubelet = json!({
        "addresses": [{ "type": "InternalIP", "address": MANAGER }],
        "daemonEndpoints": { "kubeletEndpoint": { "Port": 9003 } },
    });
    let endpoints = json!([{ "addresses": [{ "ip": MANAGER }], "ports": [{ "port": 9004 }] }]);
    let api = json!({
        "group": "example.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": { "namespace": "default", "name": "api" },
    });
    demo.send(
        "create",
        &[
            object(
                "admissionregistration.k8s.io/v1",
                "ValidatingWebhookConfiguration",
                "hooks",
                json!({ "webhooks": hooks }),
            ),
            object("v1", "Node", "made-up", json!({ "status": kubelet })),
            object("v1", "Service", "api", json!({ "spec": { "ports": [{ "port": 443 }] } })),
            object("v1", "Endpoints", "api", json!({ "subsets": endpoints })),
            object(
                "apiregistration.k8s.io/v1",
                "APIService",
                "v1.example.test",
                json!({ "spec": api }),
            ),
        ],
    );
    let calls = |file: &str| host.run(&format!("sort -u {file}"));
    eventually("each kind of dial has been made", || {
        host.attempt(&demo.script("create quota any --hard pods=9 --dry-run=server"));
        host.attempt(&demo.script("get --raw /api/v1/nodes/made-up/proxy/healthz"));
        calls("manager.calls").lines().count() >= 4
            && !(calls("worker.calls") + &calls("master.calls")).is_empty()
    });
    let node = address_of(&demo, &worker);
    let by_node = [9001, 9002, 9003, 9004].map(|port| format!("{port} {node}"));
    assert_eq!(calls("manager.calls"), by_node.join("\n"));
    assert_eq!([calls("master.calls"), calls("worker.calls")], ["", "9005 127.0.0.1"]);
}
