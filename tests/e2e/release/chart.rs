//! Two managers in pods of a Stockman cluster, with hosts that have a real sshd as their Site.

use serde_json::{Value, json};

use super::*;

#[test]
#[ignore = "needs `cargo xtask dist` and the peers"]
fn the_chart_runs_two_managers_that_bring_up_a_cluster_and_stand_in_for_each_other() {
    let host = Host::new();
    host.write("first.yaml", manifest("first", "local", "1.34", 1, ""));
    host.run(&format!(
        r#"stockman up --timeout 3m --network 10.184.0.0/20 -f first.yaml
        PEERS=$REPO/target/peers PYTHONDONTWRITEBYTECODE=1 TMPDIR=$PWD \
            "$REPO/target/peers/tools/bin/python" "$REPO/tests/peers/server/rack.py" > rack.log 2>&1 &
        stockman image load {DIST}/stockman-*-image.tar
        until test -s peer.json; do kill -0 $!; sleep 0.2; done"#
    ));
    let first = host.cluster("first");
    host.run(&format!(
        "helm --kubeconfig first.conf install stockman {DIST}/stockman-*-chart.tgz \
            --namespace stockman-system --create-namespace --wait --timeout 2m"
    ));
    let leaders =
        || first.select("pods -n stockman-system -l stockman.dev/leader=true", ".metadata.name");
    let standby =
        first.select("pods -n stockman-system -l stockman.dev/leader=false", ".metadata.name");
    assert_eq!((leaders().len(), standby.len()), (1, 1));

    let peer = host.json("cat peer.json");
    let address =
        first.select("services -n stockman-system", ".status.loadBalancer.ingress[0].ip").remove(0);
    // Their management controllers are on the test's loopback, which no pod reaches.
    let without_bmc = |entry: &Value| with(entry, "/bmc", Value::Null);
    let hosts: Vec<Value> =
        peer["site"]["hosts"].as_array().unwrap()[..3].iter().map(without_bmc).collect();
    let subnet = json!({ "name": "lan", "cidr": "10.184.1.0/24", "endpoints": "10.184.1.248/30" });
    let site = json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "Site", "metadata": { "name": "rack" }, "spec": {
        "provider": "baremetal", "access": { "secret": "rack" }, "managerUrl": format!("https://{address}:8443"),
        "zones": ["a"], "hosts": hosts, "machineTypes": [{ "name": "small", "cpus": 2, "memoryMiB": 4096 }],
        "networks": [{ "name": "lan", "cidr": "10.184.1.0/24", "subnets": [subnet] }],
    }});
    let metadata = json!({ "name": "rack", "namespace": "stockman-system" });
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": peer["secret"] });
    host.write(
        "second.yaml",
        format!("{secret}\n---\n{site}\n---\n{}", manifest("second", "rack", "1.34", 1, "")),
    );
    let inside = |command: &str| {
        first.kubectl(&format!("-n stockman-system exec -i service/stockman -- stockman {command}"))
    };
    first.kubectl("create namespace second");
    first.kubectl(
        "apply -f <(sed 's/{name: second}/{name: second, namespace: second}/' second.yaml)",
    );
    first.kubectl(
        "-n second wait --for=condition=Ready cluster/second nodepool/workers --timeout 5m",
    );
    host.write("second.conf", inside("kubeconfig second"));
    let second = Cluster { host: &host, name: "second" };
    second.deploy_hello();

    first.kubectl(&format!("-n stockman-system delete pod {}", leaders()[0]));
    eventually("another leads", || leaders().len() == 1);
    first.kubectl("-n second scale nodepool/workers --replicas 2");
    eventually("the second cluster has grown", || second.ready_nodes() == 2);
    assert!(
        !first
            .kubectl("-n stockman-system logs -l app.kubernetes.io/name=stockman --tail=-1")
            .contains("forbidden")
    );
}
