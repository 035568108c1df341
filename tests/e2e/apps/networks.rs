//! Pod networks other than the default.

use crate::harness::*;

#[test]
#[ignore = "slow: cargo xtask apps"]
fn pods_and_the_api_server_reach_each_other_across_subnets() {
    let host = Host::new();
    host.run(r#"stockman up --timeout 3m --network 10.184.0.0/20 -f "$REPO/tests/e2e/manifests/two-subnets.yaml""#);
    let split = host.cluster("split");
    let [far, near] = &split.nodes()[..] else { panic!("two nodes") };
    // Larger than one packet, so that a wrong MTU shows.
    let serve = r"cd /tmp; seq 100000 > index.html; mkdir cgi-bin
        printf '#!/bin/sh\necho; echo $REMOTE_ADDR' > cgi-bin/caller; chmod +x cgi-bin/caller; httpd -f";
    split.pod_on(far, "far", serve);
    split.pod_on(near, "near", serve);
    split.kubectl("expose pod far --port 80");
    split.kubectl("expose pod near --port 80");
    for (from, to) in [("near", "far"), ("far", "near")] {
        assert_eq!(split.fetch(from, &format!("http://{to}")).lines().count(), 100_000);
        let address = split.kubectl(&format!("get pod {from} -o jsonpath='{{.status.podIP}}'"));
        assert!(address.starts_with("10.50."));
        assert_says(&split.fetch(from, &format!("http://{to}/cgi-bin/caller")), &[&address]);
    }
    assert_says(&host.on(near, "ip route"), &["via 10.184.5.2 dev stockman-vxlan"]);

    split.kubectl(r#"apply -f "$REPO/tests/e2e/manifests/aggregated-api.yaml""#);
    split.kubectl("wait apiservice/v1.example.test --for=condition=Available --timeout 150s");
    eventually("the aggregated API answers", || {
        host.succeeds(&split.script("get --raw /apis/example.test/v1 | grep APIResourceList"))
    });

    assert_says(&host.fails("stockman delete site split"), &["in use by cluster/split"]);
    split.kubectl("delete apiservice v1.example.test; kubectl --kubeconfig split.conf -n kube-system delete pod api --now");
    host.run("stockman delete nodepool far");
    eventually("the route to its pods has gone", || {
        !host.on(near, "ip route").contains("via 10.184.5.2")
    });
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_cluster_can_bring_its_own_cni() {
    let host = Host::new();
    host.write("fleet.yaml", manifest("own", "local", "1.34", 1, "network: {builtIn: false}"));
    assert_says(
        &host.run("stockman up --timeout 3m -f fleet.yaml 2>&1"),
        &["install a CNI plugin", "0 of 1 nodes Ready"],
    );
    let own = host.cluster("own");
    let node = own.nodes().remove(0);
    assert_eq!(host.on(&node, "ls /etc/cni/net.d"), "");

    // As a CNI's installer does it, from a pod on the node's own network.
    let config = r#"{"cniVersion":"1.0.0","name":"mine","plugins":[{"type":"bridge","isDefaultGateway":true,"ipam":{"type":"host-local","subnet":"10.244.99.0/24"}}]}"#;
    let installer = serde_json::json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "installer" },
        "spec": {
            "hostNetwork": true, "restartPolicy": "Never", "tolerations": [{ "operator": "Exists" }],
            "containers": [{
                "name": "install", "image": BUSYBOX,
                "command": ["sh", "-c", "echo \"$0\" > /cni/10-mine.conflist", config],
                "volumeMounts": [{ "name": "cni", "mountPath": "/cni" }],
            }],
            "volumes": [{ "name": "cni", "hostPath": { "path": "/etc/cni/net.d" } }],
        },
    });
    host.write("installer.json", installer.to_string());
    own.kubectl("wait --for=create serviceaccount/default --timeout 150s");
    own.kubectl("apply -f installer.json");
    own.admin("wait nodepool/workers --for=condition=Ready --timeout 150s");
    own.kubectl(r#"apply -f "$REPO/examples/default-deny.yaml""#);
    own.deploy_hello();
    assert!(!host.on(&node, "/opt/stockman/bin/nft list tables").contains("stockman-policy"));
    assert!(!own.kubectl("get clusterroles").contains("stockman:network-policy"));
    assert!(
        own.select("pods -l app=hello", ".status.podIP")
            .iter()
            .all(|ip| ip.starts_with("10.244.99."))
    );

    // The kubelet is open to that CNI's pods, and closed to the host.
    let address = own.select("nodes", ".status.addresses[0].address").remove(0);
    own.kubectl(&format!("exec deployment/hello -- nc -w 2 {address} 10250 -e true"));
    assert_says(&host.fails(&format!("curl -vk -m 2 https://{address}:10250")), &["refused"]);
}
