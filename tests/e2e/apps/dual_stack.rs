//! IPv6 beside IPv4, and several ranges.

use super::*;

fn pods_reach_each_other_and_a_service(demo: &Cluster<'_>) {
    let nodes = demo.nodes();
    demo.pod_on(&nodes[0], "server", "echo here > /tmp/index.html; httpd -f -p 80 -h /tmp");
    demo.pod_on(&nodes[1], "client", "sleep 1000");
    let spec = json!({ "ipFamilyPolicy": "RequireDualStack", "selector": { "run": "server" }, "ports": [{ "port": 80 }] });
    demo.send("create", &[json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": "web" }, "spec": spec })]);
    let (pod, service) = (
        demo.select("pods -l run=server", ".status.podIPs[*].ip"),
        words(&demo.kubectl("get service web -o jsonpath={.spec.clusterIPs[*]}")),
    );
    for [ipv4, ipv6] in
        [&pod, &service].map(|addresses| <&[String; 2]>::try_from(&addresses[..]).unwrap())
    {
        assert!(ipv6.starts_with("fd00:"), "{ipv6}");
        for url in [format!("http://{ipv4}"), format!("http://[{ipv6}]")] {
            assert_eq!(demo.fetch("client", &url), "here\n");
            assert_eq!(demo.host.on(&nodes[1], &format!("curl -gs -m 10 {url}")), "here");
        }
    }
    assert_says(
        &demo.kubectl("exec client -- nslookup -type=aaaa web.default.svc.cluster.local"),
        &[&service[1]],
    );
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn pods_and_services_answer_in_both_families() {
    let host = Host::new();
    let network = json!({ "pods": ["10.244.0.0/16", "fd00:1::/56"], "services": ["10.96.0.0/16", "fd00:2::/112"] });
    host.write("half.json", cluster(json!({ "network": { "pods": network["pods"] } })).to_string());
    assert_says(
        &host.fails("stockman up -f half.json"),
        &["spec.network.services", "needs an IPv6 range"],
    );
    pods_reach_each_other_and_a_service(
        &host.demo_of(&[cluster(json!({ "network": network })), pool(2, json!({}))]),
    );
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn nodes_and_services_go_on_into_further_ranges() {
    let host = Host::new();
    let network = json!({ "pods": ["10.50.0.0/24", "fd00:1::/112", "10.60.0.0/24"], "services": ["10.96.0.0/24", "fd00:2::/116", "10.97.0.0/24"] });
    let demo = host.demo_of(&[cluster(json!({ "network": network })), pool(1, json!({}))]);
    let filler = |index: u32| json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": format!("zz-{index}") } });
    demo.send("create", &(0..15).map(filler).collect::<Vec<_>>());
    host.run("stockman scale nodepool/workers --replicas 2 --wait --timeout 3m");
    let mut ranges = demo.select("nodes -l stockman.dev/pool", ".spec.podCIDR");
    ranges.sort();
    assert_eq!(ranges, ["10.50.0.0/28", "10.60.0.0/28"]);
    pods_reach_each_other_and_a_service(&demo);
    demo.kubectl("expose pod server --name far --port 80 --cluster-ip 10.97.0.7");
    assert_eq!(demo.fetch("client", "http://far"), "here\n");
}
