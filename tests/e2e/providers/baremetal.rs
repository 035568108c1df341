//! Bare metal, against hosts in namespaces with a real sshd, and sushy-tools' Redfish emulator.

use super::*;

fn peer() -> Peer {
    let subnet = json!({ "name": "lan", "cidr": "10.184.1.0/24", "endpoints": "10.184.1.248/30" });
    Peer {
        start: r#"TMPDIR=$PWD "$PEERS/tools/bin/python" "$REPO/tests/peers/server/rack.py" > rack.log 2>&1 &
            until peer list; do kill -0 $!; sleep 0.2; done"#,
        view: r#"peer() { curl -fs --retry 3 --retry-all-errors "127.0.0.1:9999/$1?name=${2:-}"; }"#,
        secret: json!({}),
        site: json!({
            "provider": "baremetal",
            "access": { "secret": "cloud" },
            "zones": ["a"],
            "machineTypes": [{ "name": "small", "cpus": 2, "memoryMiB": 4096 }],
            "networks": [{ "name": "lan", "cidr": "10.184.1.0/24", "subnets": [subnet] }],
        }),
    }
}

#[test]
#[ignore = "needs the peers"]
fn baremetal_keeps_the_contract() {
    let cloud = peer().start();
    // The contract needs no Nodes.
    cloud.host.run("for own in servers/local/machines/*/root/opt/test; do touch $own/idle; done");
    contract::holds(&cloud);
}

#[test]
#[ignore = "needs the peers"]
fn baremetal_takes_no_host_that_is_in_use_or_shows_another_key() {
    let cloud = peer().start();
    let (host, mut site) = (&cloud.host, cloud.site("cloud"));
    let listed = &cloud.peer.site["hosts"];
    let impostor = with(&listed[2], "/hostKey", json!(host.run("cat login.pub")));
    host.run("echo -n stockman:other:1:0:a:theirs:b > servers/local/machines/r1-0/root/etc/stockman-owner");
    site["spec"]["hosts"] = json!([host.json("cat bystander.json"), listed[0], impostor]);
    let before = cloud.listing();
    cloud.apply(&[site.clone(), cluster()], "--wait");
    assert_says(
        &host.fails("stockman site check cloud >&2"),
        &[
            "FAIL  host r0: /var/lib/containerd is not empty",
            "FAIL  host r1: it belongs to stockman:other",
            "FAIL  host r3: it shows another key",
        ],
    );
    cloud.apply(&[pool(1)], "");
    cloud.why_says("nodepool/workers", &["host r0: /var/lib/containerd is not empty"]);
    host.run("stockman delete nodepool/workers --timeout 2m");
    assert_eq!(cloud.listing(), before);

    // One that is powered on, and never answers.
    site["spec"]["hosts"] = json!([with(&listed[4], "/address", json!("10.184.1.99"))]);
    cloud.apply(&[site.clone(), pool(1)], "");
    cloud.why_says("nodepool/workers", &["host r5", "waits for it to boot at 10.184.1.99"]);
    host.run("stockman delete nodepool/workers --wait=false");
    site["spec"]["hosts"] = json!([]);
    cloud.apply(&[site.clone()], "");
    eventually("its Machine is gone", || cloud.machines().is_empty());

    // One that never answers again is given up by taking it off its Site.
    site["spec"]["hosts"] = json!([with(&listed[3], "/bmc", Value::Null)]);
    cloud.apply(&[site.clone(), pool(1)], "--wait");
    host.run(&format!(
        "kill -KILL {}; stockman delete nodepool/workers --wait=false",
        host.init_of("r4")
    ));
    cloud.why_says("nodepool/workers", &["host r4: it does not answer", "remove it from the Site"]);
    site["spec"]["hosts"] = json!([]);
    cloud.apply(&[site], "");
    eventually("its Machine is gone", || cloud.machines().is_empty());
}

#[test]
#[ignore = "needs the peers"]
fn baremetal_with_no_spare_host_is_upgraded_in_place() {
    let cloud = peer().start();
    let (host, mut site) = (&cloud.host, cloud.site("cloud"));
    site["spec"]["hosts"].as_array_mut().unwrap().truncate(2);
    let at = |version: &str| with(&cluster(), "/spec/version", json!(version));
    cloud.apply(&[site, at("1.33"), pool(2)], "--wait");
    let demo = host.cluster("demo");
    let workers = demo.workers();
    demo.deploy_hello();
    demo.kubectl("create poddisruptionbudget hello --selector app=hello --min-available 1");
    demo.keep_on_the_disk_of(&workers[0], "orders");
    demo.kubectl(r#"patch service hello -p '{"spec": {"type": "NodePort"}}'"#);
    let port = demo.kubectl("get service hello -o jsonpath={.spec.ports[0].nodePort}");
    // Both hosts are drained in turn, so the client is on neither, and asks both.
    let ask = format!("curl -fsSm 10 10.184.1.11:{port} && curl -fsSm 10 10.184.1.12:{port}");
    eventually("the Service answers", || {
        host.succeeds(&format!("for i in 1 2 3 4; do {{ {ask}; }} || exit 1; done"))
    });
    host.run(&format!(
        "(while sleep 0.2; do {ask} || echo FAILED $(date +%T); done) > answers 2>&1 &"
    ));

    cloud.apply(&[at("1.34")], "");
    cloud.why_says("cluster/demo", &["pool workers has no free host", "InPlace"]);
    let in_place = with(&pool(2), "/spec/rollout/strategy", json!("InPlace"));
    host.write("in-place.json", json!([at("1.34"), in_place]).to_string());
    assert_says(
        &host.run("stockman plan -f in-place.json || test $? = 3"),
        &["2 to change in place", "1 to replace"],
    );
    host.run("stockman apply -f in-place.json --wait --timeout 8m");

    let kubelets = demo.select("nodes", ".status.nodeInfo.kubeletVersion");
    assert!(kubelets.iter().all(|version| version.starts_with("v1.34.")), "{kubelets:?}");
    assert_eq!((demo.workers(), demo.ready_nodes()), (workers, 2));
    assert_eq!(demo.kept_on_a_disk(), "orders");
    assert_eq!(host.run("grep -v 'hello from' answers || true"), "");
    assert!(host.run("grep -c 'hello from' answers").parse::<u32>().unwrap() > 100);
}

fn nodes(numbers: &[u8]) -> Value {
    let each =
        numbers.iter().map(|number| json!({ "nodeIp": format!("10.184.1.{}", 10 + number) }));
    json!({ "nodePoolConfig": { "nodeConfigs": each.collect::<Value>() } })
}

fn gke_cluster() -> Value {
    let volumes = json!({ "path": "/mnt/local", "storageClass": "local" });
    json!({
        "adminClusterMembership": "projects/acme/locations/global/memberships/a",
        "bareMetalVersion": "1.34.3-gke.1",
        "controlPlane": { "controlPlaneNodePoolConfig": nodes(&[3]) },
        "networkConfig": { "islandModeCidr": { "podAddressCidrBlocks": ["192.168.0.0/16"], "serviceAddressCidrBlocks": ["10.96.0.0/20"] } },
        "loadBalancer": { "vipConfig": { "controlPlaneVip": "10.184.1.250" } },
        "storage": { "lvpNodeMountsConfig": volumes, "lvpShareConfig": { "lvpConfig": volumes } },
    })
}

#[track_caller]
fn finish(tenant: &Tenant<'_>, operation: Value) {
    let path = format!("/v1/{}", operation["name"].as_str().unwrap());
    eventually("the operation is done", || tenant.get(&path)["done"] == true);
    assert_eq!(tenant.get(&path)["error"], Value::Null);
}

#[test]
#[ignore = "needs the peers"]
fn baremetal_serves_a_load_balancer_from_a_metallb_pool_and_moves_it_when_its_node_dies() {
    let cloud = peer().start();
    let (host, acme) = (&cloud.host, cloud.host.tenant("--tenant acme"));
    let clusters = "/v1/projects/acme/locations/cloud/bareMetalClusters";
    let create = format!("{clusters}?bareMetalClusterId=c");
    let with_pool = |range: &str| {
        let pools = json!([{ "pool": "lb", "addresses": [range] }]);
        let wanted = with(&gke_cluster(), "/loadBalancer/metalLbConfig/addressPools", pools);
        with(&wanted, "/nodeConfig/maxPodsPerNode", json!("48"))
    };
    for (range, cause) in
        [("10.184.1.10-10.184.1.20", "overlaps a host"), ("10.0.0.0/28", "lies in no subnet")]
    {
        let refusal = acme.expect(400, "POST", &create, &with_pool(range));
        assert_says(&refusal.to_string(), &["metalLbConfig.addressPools[0].addresses[0]", cause]);
    }
    finish(&acme, acme.expect(200, "POST", &create, &with_pool("10.184.1.200-10.184.1.209")));
    let pools = format!("{clusters}/c/bareMetalNodePools?bareMetalNodePoolId=p");
    finish(&acme, acme.expect(200, "POST", &pools, &nodes(&[1, 2])));
    let c = host.cluster("c");
    assert_eq!(c.select("nodes", ".status.allocatable.pods"), ["48", "48"]);
    c.deploy_hello();
    // Kubernetes goes on sending a share of other Services' requests to a dead node's pods.
    c.kubectl(r#"patch service hello -p '{"spec": {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}}'"#);
    let answer = || host.run("curl -sm 0.5 10.184.1.200 || true");
    eventually("the pool's first address answers", || answer().contains("hello from"));
    let before = answer();

    let holds = |name: &&str| host.on(name, "ip -o address").contains("10.184.1.200/");
    let holder = ["r1", "r2"].into_iter().find(holds).unwrap();
    // With no manager either, so that nothing powers the host on again.
    host.run(&format!("stockman stop; kill -KILL {}", host.init_of(holder)));
    let killed = std::time::Instant::now();
    eventually("the other node answers", || ![String::new(), before.clone()].contains(&answer()));
    println!("it answered again after {:?}", killed.elapsed());
    // Kubernetes has not noticed yet, so the address did not wait for it.
    assert_eq!(c.ready_nodes(), 2);
}

#[test]
#[ignore = "needs the peers"]
fn baremetal_runs_a_cluster_from_the_gke_api_repairs_by_redfish_and_cleans_its_hosts() {
    let cloud = peer().start();
    let (host, acme) = (&cloud.host, cloud.host.tenant("--tenant acme"));
    let wanted = gke_cluster();
    let clusters = "/v1/projects/acme/locations/cloud/bareMetalClusters";
    let (create, pools) =
        (format!("{clusters}?bareMetalClusterId=c"), format!("{clusters}/c/bareMetalNodePools"));
    let finish = |operation| finish(&acme, operation);
    let stray = with(&wanted, "/controlPlane/controlPlaneNodePoolConfig", nodes(&[9]));
    assert_says(
        &acme.expect(400, "POST", &create, &stray).to_string(),
        &["nodeConfigs", "no host at 10.184.1.19"],
    );
    for address in ["127.0.0.1", "10.184.15.254"] {
        let balancer = json!({ "vipConfig": { "controlPlaneVip": address }, "manualLbConfig": { "enabled": true } });
        let refusal = acme.expect(400, "POST", &create, &with(&wanted, "/loadBalancer", balancer));
        assert_says(&refusal.to_string(), &["controlPlaneVip", "is not open to tenants"]);
    }
    finish(acme.expect(200, "POST", &create, &wanted));
    finish(acme.expect(200, "POST", &format!("{pools}?bareMetalNodePoolId=p"), &nodes(&[2, 5])));
    assert_eq!(acme.get(&format!("{clusters}/c"))["endpoint"], "10.184.1.250:6443");
    assert_says(&host.run("cat rack.log"), &["r5 On from Cd"]);

    let c = host.cluster("c");
    let addresses = || {
        let mut all = c.select("nodes", r#".status.addresses[?(@.type=="InternalIP")].address"#);
        all.sort();
        all
    };
    assert_eq!(addresses(), ["10.184.1.12", "10.184.1.15"]);
    c.deploy_hello();
    let on = |name: &str| {
        let found = cloud.servers().into_iter().find(|server| server["host"] == name);
        found.map(|server| server["name"].as_str().unwrap().to_owned())
    };
    let (stays, first) = (on("r5").unwrap(), on("r2").unwrap());
    c.pod_on(&stays, "client", "sleep 1000");
    eventually("the other host's pod answers", || {
        c.fetch("client", "http://hello").contains(&first)
    });

    let list = |numbers: &[u8]| {
        finish(acme.expect(
            200,
            "PATCH",
            &format!("{pools}/p?updateMask=nodePoolConfig.nodeConfigs"),
            &nodes(numbers),
        ))
    };
    list(&[5]);
    assert_eq!((addresses(), on("r2")), (vec!["10.184.1.15".to_owned()], None));
    assert_eq!(cloud.listing()["parts"], cloud.at_first["parts"]);
    let running = host.on("r2", "sh -c 'cat /proc/[0-9]*/comm /proc/mounts; ip -o link'");
    assert!(["kube", "containerd", "veth"].iter().all(|part| !running.contains(part)), "{running}");
    list(&[5, 2]);
    assert_eq!((c.ready_nodes(), on("r5")), (2, Some(stays)));

    // It hangs, so nothing but its BMC can help.
    let (second, namespace) = (on("r2"), cloud.machines()[0]["metadata"]["namespace"].take());
    host.run(&format!(r#"kubectl --kubeconfig admin.conf -n {namespace} patch nodepool p --type merge -p '{{"spec": {{"repair": {{"unhealthyAfter": "20s"}}}}}}'"#));
    host.on("r2", "pkill -STOP -x 'stockman|kubelet|sshd'");
    eventually("it is power-cycled", || host.succeeds("grep -A9 'r2 Off' rack.log | grep 'r2 On'"));
    eventually("its Node is Ready again", || c.ready_nodes() == 2);
    assert_eq!(on("r2"), second);

    finish(acme.expect(200, "DELETE", &format!("{clusters}/c?force=true"), &Value::Null));
    cloud.assert_clean();
    assert_says(&host.run("cat rack.log"), &["r5 Off from Hdd"]);

    // Its hosts stay with the tenant. Only r5 has an installer, and so changes hands by itself.
    let check = || host.run("stockman site check cloud || true");
    assert_says(&check(), &["host r2: free, kept for tenant acme"]);
    let listing = with(&pool(2), "/spec/hosts", json!(["10.184.1.12", "10.184.1.15"]));
    cloud.apply(&[cluster(), listing], "");
    eventually("r5 is reinstalled for another", || on("r5").is_some());
    cloud.why_says("nodepool/workers", &["1 kept back"]);
    assert_eq!(on("r2"), None);
    assert_says(&host.fails("stockman site free cloud r5"), &["in use"]);
    assert_says(&host.run("stockman site free cloud r2"), &["it was kept for tenant acme"]);
    cloud.settled_at(2);

    host.on("r2", "sh -c 'echo edited > /etc/stockman-owner'");
    host.run("stockman delete nodepool/workers --timeout 3m");
    assert_says(&check(), &["FAIL  host r2: in quarantine", "host r5: off, kept for the operator"]);
}

#[test]
#[ignore = "needs the peers"]
fn baremetal_makes_a_node_of_the_guest_over_ssh() {
    let start = r#"ssh-keygen -q -t ed25519 -N '' -f guest-key; ssh-keygen -q -t ed25519 -N '' -f host-key
        CARD=vmxnet3 /usr/bin/python3 "$REPO/tests/peers/server/guest.py" r1 10.184.1.11 < /dev/null"#;
    let cloud = Peer { start, view: r#"peer() { echo '{"servers": []}'; }"#, ..peer() }.start();
    let host = &cloud.host;
    cloud.apply(&[cluster(), guest::neighbour()], "--wait");
    in_the_end("its SSH server answers", || host.succeeds("stockman site check cloud"));
    cloud.await_ready(&[pool(1)]);
    let demo = host.cluster("demo");
    let guest = guest::Guest::of(&demo);
    guest.serve();
    guest.assert_is_set_up_as_a_server();
    // Its routes lead through its own link here, so these are the ones that networkd drops.
    guest.assert_survives_a_restart_of_networkd();
    guest.assert_computes_its_tunnels_checksums();
    host.run("stockman delete nodepool/workers --timeout 10m");
    guest.run("set -e; test ! -e /opt/stockman; test ! -e /etc/stockman-owner");
}
