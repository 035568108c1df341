//! A SECA cluster's life on real machines.

use serde_json::{Value, json};

use super::*;
use crate::harness::*;

#[test]
fn a_seca_cluster_runs_pods_and_follows_changes_through_either_door() {
    let host = Host::new();
    host.run("stockman up --empty; stockman kubeconfig --admin > admin.conf");
    let group = json!({ "spec": { "securityGroups": [{ "name": "web", "ingress": [{ "protocol": "tcp", "port": 30080 }] }] } });
    host.run(&format!(
        "kubectl --kubeconfig admin.conf patch site local --type merge -p '{group}'"
    ));
    let stranger = host.tenant("--tenant acme");
    stranger.expect(404, "PUT", &workspace("local", "acme"), &json!({ "spec": {} }));
    let acme = host.tenant("--tenant acme --site local");
    let (list, name) = (clusters("local", "acme"), format!("shop.{}", "a".repeat(100)));
    let (cluster, pool) = (format!("{list}/{name}"), format!("{list}/{name}/node-pools/front.end"));

    let mut order = with(&seca_cluster(), "/spec/podCidr", json!("192.168.0.0/24"));
    order["labels"] = json!({ "env": "prod", "billing:team": "ü \u{0}\"", "stockman.dev/tenant": "other", "": "" });
    order["annotations"] = json!({ "note": "x".repeat(1024) });
    order["extensions"] = json!({ "a b": "$(c)\n" });
    acme.expect(404, "PUT", &cluster, &order);
    acme.expect(201, "PUT", &workspace("local", "acme"), &json!({ "spec": {} }));
    assert_eq!(acme.expect(201, "PUT", &cluster, &order)["metadata"]["resourceVersion"], 1);
    let mut nodes = with(
        &seca_pool(2),
        "/spec/nodeTemplate/securityGroupRef",
        json!({ "resource": "security-groups/web" }),
    );
    nodes["spec"]["taints"] =
        json!([{ "key": "for", "value": "web", "effect": "PreferNoSchedule" }]);
    acme.expect(201, "PUT", &pool, &nodes);
    refuses_bad_input(&acme, &cluster, &pool);

    let (shown_pool, shown) = (acme.active(&pool), acme.active(&cluster));
    for part in ["labels", "annotations", "extensions", "spec"] {
        assert_eq!((&shown[part], &shown_pool[part]), (&order[part], &nodes[part]), "{part}");
    }
    assert_eq!(shown_pool["status"]["nodes"].as_array().unwrap().len(), 2);
    assert_eq!(acme.expect(200, "PUT", &cluster, &shown)["metadata"]["resourceVersion"], 1);
    host.write("shop.conf", shown["status"]["kubeConfig"].as_str().unwrap());
    let shop = Cluster { host: &host, name: "shop" };
    shop.deploy_hello();
    let viewer = host.tenant("--tenant acme --role viewer");
    assert!(!viewer.get(&list).to_string().contains("kubeConfig"));

    // The security group lets in its one port, and the cluster itself.
    shop.kubectl("create service nodeport open --tcp 80 --node-port 30080");
    shop.kubectl("set selector service/open app=hello");
    let node =
        shop.select("nodes", r#".status.addresses[?(@.type=="InternalIP")].address"#).remove(0);
    eventually("the open port answers", || host.succeeds(&format!("curl -m 2 {node}:30080")));
    assert_says(&host.fails(&format!("curl -k -m 1 https://{node}:10250")), &["timed out"]);
    acme.expect(
        200,
        "PUT",
        &pool,
        &with(&nodes, "/spec/nodeTemplate/securityGroupRef", Value::Null),
    );
    eventually("the group has gone, and the kubelet is still closed", || {
        host.fails(&format!("curl -vk -m 1 https://{node}:10250")).contains("refused")
    });

    let restrict = |ranges: Value| {
        acme.expect(200, "PUT", &cluster, &with(&order, "/spec/restrictKubernetesApi", ranges));
        acme.active(&cluster);
    };
    restrict(json!(["192.0.2.7", "2002::1234:abcd:ffff:c0a8:101/64"]));
    assert_says(&host.fails(&shop.script("get nodes")), &["refused"]);
    // The manager and a new node still get in.
    let inner = host.json("stockman get pools -o json")["items"][0]["metadata"]["name"].clone();
    host.run(&format!("stockman scale nodepool {inner} --replicas 3 --wait --timeout 3m"));
    restrict(json!(["0.0.0.0/1", "128.0.0.0/1", "10.0.0.0/8"]));
    assert_eq!(shop.ready_nodes(), 3);
    restrict(json!([]));
    assert_eq!(shop.ready_nodes(), 3);

    let scaled = acme.get(&pool);
    assert_eq!(
        (&scaled["spec"]["instances"], &scaled["metadata"]["resourceVersion"]),
        (&json!(3), &json!(3))
    );
    let stored =
        host.json("stockman get clusters -l env=prod -o json")["items"][0]["metadata"].clone();
    host.run(&format!(
        "kubectl --kubeconfig admin.conf -n {} label cluster {} size=12",
        stored["namespace"], stored["name"]
    ));
    let found = |selector: &str| {
        acme.get(&format!("{list}?labels={selector}"))["items"].as_array().unwrap().len()
    };
    assert_eq!(["size%3E9,billing:*=*", "size%3E12", "env!=prod"].map(found), [1, 0, 0]);

    // They all ask for what is there already, and still only one may win.
    host.write("same.json", scaled.to_string());
    let racer =
        acme.curl("PUT", &pool, "-H 'if-unmodified-since: 3' --json @same.json -o /dev/null");
    let statuses = words(&host.run(&format!("for _ in $(seq 50); do {racer} & done; wait")));
    let count = |status: &str| statuses.iter().filter(|found| *found == status).count();
    assert_eq!((count("200"), count("412")), (1, 49));
    assert_eq!(acme.call_with("DELETE", &pool, "-H 'if-unmodified-since: 3'", &Value::Null).0, 412);

    // A hook keeps the cluster in the middle of its deletion.
    let hooks = |hooks: &str| {
        let patch =
            format!(r#"-p '{{"spec": {{"lifecycleHooks": {{"preTerminate": {hooks}}}}}}}'"#);
        let kubectl = format!("kubectl --kubeconfig admin.conf -n {}", stored["namespace"]);
        host.run(&format!(
            "{kubectl} patch $({kubectl} get machines -o name | grep master) --type merge {patch}"
        ));
    };
    hooks(r#"[{"name": "wait", "owner": "test"}]"#);
    for path in [&workspace("local", "acme"), &cluster] {
        assert_eq!(acme.status("DELETE", path), 202);
    }
    acme.expect(409, "PUT", &cluster, &order);
    assert_eq!(acme.get(&cluster)["status"]["state"], "deleting");
    let listed = |accept: &str| {
        let (_, reply) = acme.call_with(
            "GET",
            &list,
            &format!("-H 'Accept: application/json{accept}'"),
            &Value::Null,
        );
        reply["items"].as_array().unwrap().len()
    };
    assert_eq!(["", "; deleted=true", "; deleted=only"].map(listed), [0, 1, 1]);
    hooks("[]");
    eventually("the cluster has gone", || acme.status("DELETE", &cluster) == 404);
    eventually("the workspace has gone", || {
        acme.status("DELETE", &workspace("local", "acme")) == 404
    });
    assert_eq!(host.run("ls home/local/machines"), "");
}

fn refuses_bad_input(acme: &Tenant<'_>, cluster: &str, pool: &str) {
    let taint = |value: &str| json!({ "key": "a", "value": value, "effect": "NoSchedule" });
    let new = format!("{}/new", clusters("local", "acme"));
    let cases = [
        (&*new, "/spec/skuRef", json!({ "resource": "skus/k8s-1.2-shared" })),
        (&new, "/spec/skuRef", Value::Null),
        (&new, "/spec/podCidr", json!("fd00::/64")),
        (&new, "/spec/podCidr", json!("10.96.0.0/16")),
        (&new, "/spec/restrictKubernetesAPI", json!(["192.0.2.7"])),
        (&new, "/spec/restrictKubernetesApi", json!(["1.2.3.4; flush ruleset"])),
        (&new, "/spec/restrictKubernetesApi", json!(vec!["192.0.2.7"; 101])),
        (&new, "/labels/long", json!("x".repeat(64))),
        (cluster, "/spec/skuRef", json!("skus/k8s-1.34-dedicated")),
        (cluster, "/spec/podCidr", json!("192.168.0.0/16")),
        (pool, "/spec/instances", json!(0)),
        (pool, "/spec/instances", json!(5001)),
        (pool, "/spec/instances", json!("3")),
        (pool, "/spec/instances", json!(16)),
        (pool, "/spec/taints", json!([taint("")])),
        (pool, "/spec/taints", json!([taint("a b")])),
        (pool, "/spec/taints", json!(vec![taint("a"); 51])),
        (pool, "/spec/nodeTemplate/zone", json!("a")),
        (pool, "/spec/nodeTemplate/skuRef", json!("skus/large")),
        (pool, "/spec/nodeTemplate/subnetRef", json!("subnets/none")),
        (
            pool,
            "/spec/nodeTemplate/subnetRef",
            json!({ "resource": "subnets/default", "tenant": "other" }),
        ),
        (pool, "/spec/nodeTemplate/securityGroupRef", json!("security-groups/none")),
        (pool, "/spec/nodeTemplate/rootVolume/skuRef", json!("skus/fast")),
        (pool, "/spec/nodeTemplate/rootVolume/sizeGB", json!(19)),
    ];
    for (path, pointer, value) in cases {
        let body = with(&if path == pool { seca_pool(2) } else { seca_cluster() }, pointer, value);
        let problem = acme.expect(422, "PUT", path, &body);
        assert_eq!(problem["type"], "http://secapi.cloud/errors/validation-error");
        assert!(
            problem["sources"][0]["pointer"].as_str().unwrap().starts_with(pointer),
            "{problem}"
        );
    }
    acme.expect(
        413,
        "PUT",
        &new,
        &with(&seca_cluster(), "/extensions/a", json!("x".repeat(8 << 20))),
    );
    acme.host.write("deep.json", format!(r#"{{"spec": {}"#, "[".repeat(100_000)));
    assert_eq!(acme.call_with("PUT", &new, "--json @deep.json", &Value::Null).0, 400);
    acme.expect(400, "PUT", &format!("{new}_name"), &seca_cluster());
    for query in ["limit=0", "skipToken=x", "labels=env", "labelSelector=a"] {
        assert_eq!(
            acme.status("GET", &format!("{}?{query}", clusters("local", "acme"))),
            400,
            "{query}"
        );
    }
    assert_eq!(acme.status("GET", &new), 404);
    for path in [cluster, pool] {
        assert_eq!(acme.get(path)["metadata"]["resourceVersion"], 1);
    }
}
