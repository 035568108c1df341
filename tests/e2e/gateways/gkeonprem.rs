//! The GKE On-Prem API's rules, and the requests that gcloud was seen to send.

use serde_json::{Value, json};

use super::*;
use crate::harness::*;

#[test]
fn operations_etags_and_masks_follow_googles_rules() {
    let host = Host::new();
    host.run("stockman up --empty");
    let (acme, none) = (host.tenant("--tenant acme"), &Value::Null);
    let list = "/v1/projects/acme/locations/sim/vmwareClusters";
    let (cluster, pool) = (&format!("{list}/c"), &format!("{list}/c/vmwareNodePools/p"));
    let finish = |operation: Value| {
        let path = format!("/v1/{}", operation["name"].as_str().unwrap());
        eventually(&format!("{path} is done"), || acme.get(&path)["done"] == true);
        acme.get(&path)
    };
    let refusal = |method: &str, path: &str, body: &Value| {
        let error = acme.call_with(method, path, "", body).1["error"].take();
        let field = error["details"][0]["fieldViolations"][0]["field"].as_str().unwrap_or_default();
        format!("{} {} {field}", error["code"], error["status"].as_str().unwrap_or_default())
    };

    let (create, order) = (
        format!("{list}?vmware_cluster_id=c"),
        with(&vmware_cluster(), "/vcenter/folder", json!("kept")),
    );
    finish(acme.expect(200, "POST", &format!("{create}&validateOnly=True"), &order));
    assert_eq!(host.run("stockman get clusters -o name"), "");
    let made = acme.expect(200, "POST", &create, &order);
    let nodes = json!({ "config": { "imageType": "cos", "replicas": 2, "cpus": "3", "memory_mb": 3000, "bootDiskSizeGb": 40 } });
    let joined =
        acme.expect(200, "POST", &format!("{cluster}/vmwareNodePools?vmwareNodePoolId=p"), &nodes);
    assert_eq!(
        (&made["done"], &acme.get(cluster)["state"]),
        (&json!(false), &json!("PROVISIONING"))
    );
    host.kill_manager();
    host.run("stockman up --timeout 3m");
    assert_eq!(finish(made)["response"]["vcenter"], order["vcenter"]);
    assert_eq!(finish(joined)["response"]["state"], "RUNNING");
    host.write(
        "c.conf",
        acme.get(&format!("{cluster}:kubeconfig"))["kubeconfig"].as_str().unwrap(),
    );
    let is_admin = |user: &str| {
        host.succeeds(&format!("kubectl --kubeconfig c.conf auth can-i '*' '*' --as {user}"))
    };
    for (users, expected) in [(json!([{ "username": "ann" }]), true), (json!([]), false)] {
        let edit = json!({ "authorization": { "adminUsers": users } });
        finish(acme.expect(200, "PATCH", cluster, &edit));
        eventually("the API server has seen the binding", || is_admin("ann") == expected);
        assert!(!is_admin("bob"));
    }
    let capacity = host.json("kubectl --kubeconfig c.conf get nodes -o json")["items"][1]["status"]
        ["capacity"]
        .take();
    assert_eq!(
        capacity,
        json!({ "cpu": "3", "memory": "3000Mi", "ephemeral-storage": "40G", "pods": "110" })
    );

    let before = (acme.get(cluster), acme.get(pool));
    let patch = |path: &str, mask: &str, body: Value| {
        refusal("PATCH", &format!("{path}?updateMask={mask}"), &body)
    };
    let refusals = [
        (refusal("POST", &create, &order), "409 ALREADY_EXISTS "),
        (
            refusal("POST", &format!("{list}?vmwareClusterId=d"), &json!({})),
            "400 INVALID_ARGUMENT adminClusterMembership",
        ),
        (
            refusal("POST", &format!("{list}?vmwareClusterId=D_"), &order),
            "400 INVALID_ARGUMENT vmwareClusterId",
        ),
        (refusal("DELETE", cluster, none), "400 FAILED_PRECONDITION "),
        (refusal("DELETE", &format!("{cluster}?force=true&etag=old"), none), "409 ABORTED etag"),
        (
            refusal("DELETE", &format!("{pool}?validateonly=true"), none),
            "400 INVALID_ARGUMENT validateonly",
        ),
        (
            refusal("DELETE", &format!("{pool}?validateOnly="), none),
            "400 INVALID_ARGUMENT validateOnly",
        ),
        (refusal("DELETE", &format!("{cluster}:unenroll"), none), "501 UNIMPLEMENTED "),
        (refusal("GET", &format!("{pool}:getIamPolicy"), none), "501 UNIMPLEMENTED "),
        (refusal("GET", &cluster.replace("vmware", "bareMetal"), none), "404 NOT_FOUND "),
        (
            patch(cluster, "on_prem_version", json!({ "onPremVersion": "1.33.4-gke.1" })),
            "400 INVALID_ARGUMENT onPremVersion",
        ),
        (patch(cluster, "on_prem_version", json!({})), "400 INVALID_ARGUMENT onPremVersion"),
        (
            patch(cluster, "", json!({ "controlPlaneNode": { "replicas": 2 } })),
            "400 INVALID_ARGUMENT controlPlaneNode.replicas",
        ),
        (
            patch(
                cluster,
                "",
                json!({ "networkConfig": { "podAddressCidrBlocks": ["10.1.0.0/16"] } }),
            ),
            "400 INVALID_ARGUMENT networkConfig.podAddressCidrBlocks",
        ),
        (patch(pool, "config.size", json!({})), "400 INVALID_ARGUMENT updateMask"),
        (
            patch(pool, "", json!({ "config": { "replicas": -1 } })),
            "400 INVALID_ARGUMENT config.replicas",
        ),
        (
            patch(pool, "", json!({ "config": { "memoryMb": 1 } })),
            "400 INVALID_ARGUMENT config.memoryMb",
        ),
        (
            patch(pool, "", json!({ "config": { "bootDiskSizeGb": 2_000_000 } })),
            "400 INVALID_ARGUMENT config.bootDiskSizeGb",
        ),
        (
            patch(pool, "", json!({ "config": { "labels": { "a b": "" } } })),
            "400 INVALID_ARGUMENT config.labels",
        ),
        (patch(pool, "", json!({ "name": "q" })), "400 INVALID_ARGUMENT name"),
        (patch(pool, "", json!({ "etag": "old" })), "409 ABORTED etag"),
    ];
    refusals.iter().for_each(|(got, wanted)| assert_eq!(got, wanted));
    acme.expect(200, "DELETE", &format!("{cluster}?force=true&validate_only=true"), none);
    acme.expect(
        200,
        "PATCH",
        &format!("{pool}?validateOnly=true"),
        &json!({ "config": { "replicas": 9 } }),
    );
    assert_eq!((acme.get(cluster), acme.get(pool)), before);

    host.write("same.json", before.1.to_string());
    let racer = acme.curl("PATCH", pool, "--json @same.json -o /dev/null");
    let statuses = words(&host.run(&format!("for _ in $(seq 50); do {racer} & done; wait")));
    let count = |status: &str| statuses.iter().filter(|found| *found == status).count();
    assert_eq!((count("200"), count("409")), (1, 49));

    host.run("stockman scale nodepool/p --replicas 3 --wait");
    assert_eq!(acme.get(pool)["config"]["replicas"], "3");
    acme.expect(200, "PATCH", cluster, &json!({ "autoRepairConfig": { "enabled": false } }));
    finish(acme.expect(200, "PATCH", &format!("{pool}?updateMask=config.replicas"), &json!({})));
    let spec = host.json("stockman get nodepool/p -o json")["spec"].take();
    assert_eq!((&spec["replicas"], &spec["repair"]["enabled"]), (&json!(0), &json!(false)));
    assert_eq!(
        finish(acme.expect(200, "DELETE", &format!("{cluster}?force=true"), none)).get("error"),
        None
    );
    assert_eq!(host.run("stockman get clusters,pools,machines -o name"), "");
}

/// The cluster `b1` has the control-plane address 10.1.0.3, and its pool `n1` has .4 and .5.
fn no_machine_goes_in_place_of_the_address_that_was_removed(demo: &Tenant) {
    let cluster = "/v1/projects/demo/locations/us-west1/bareMetalClusters/b1";
    let pool = &format!("{cluster}/bareMetalNodePools/n1");
    let nodes = |ends: &[u8]| {
        let entry = |end: &u8| match end {
            0 => json!({}),
            _ => json!({ "nodeIp": format!("10.1.0.{end}") }),
        };
        json!({ "nodePoolConfig": { "nodeConfigs": ends.iter().map(entry).collect::<Value>() } })
    };
    let plane = |ends| json!({ "controlPlane": { "controlPlaneNodePoolConfig": nodes(ends) } });
    let refused = |path: &str, body: Value, says: &str| {
        let before = demo.get(path)["etag"].take();
        assert_says(&demo.expect(400, "PATCH", path, &body).to_string(), &["nodeConfigs", says]);
        assert_eq!(demo.get(path)["etag"], before);
    };
    let workers = || demo.host.json("stockman get nodepool/n1 -o json")["spec"]["replicas"].take();

    assert_eq!(workers(), 2);
    refused(pool, nodes(&[4, 6]), "taking out 10.1.0.5");
    refused(pool, nodes(&[4, 6, 7]), "taking out 10.1.0.5");
    demo.expect(200, "PATCH", pool, &nodes(&[5, 4, 0]));
    refused(pool, nodes(&[5, 4]), "cannot choose the machine");
    demo.expect(200, "PATCH", pool, &nodes(&[0]));
    assert_eq!(workers(), 1);

    refused(cluster, plane(&[9]), "taking out 10.1.0.3");
    demo.expect(200, "PATCH", cluster, &plane(&[3, 8, 9]));
    refused(cluster, plane(&[9]), "cannot choose the machine");
    demo.expect(200, "PATCH", cluster, &plane(&[0]));
    let spec = demo.host.json("stockman get cluster/b1 -o json")["spec"].take();
    assert_eq!(spec["controlPlane"]["replicas"], 1);
}

#[test]
fn every_recorded_gcloud_request_is_understood() {
    let Some(specs) = shared("specs/gkeonprem") else { return };
    let host = Host::new();
    host.run("stockman up --empty; stockman get site sim -o yaml | sed 's/name: sim/name: us-west1/' | stockman apply -f - --wait");
    let demo = host.tenant("--tenant demo");
    // The stand-in that answered them had these versions, and numbered its operations and pages.
    let recorded = std::fs::read_to_string(specs.join("gcloud.jsonl")).unwrap();
    let recorded = recorded.replace("1.30.0-gke", "1.33.4-gke").replace("1.31.0-gke", "1.34.3-gke");
    let (mut operation, mut next_page) = (String::new(), String::new());
    for line in recorded.lines() {
        let request: Value = line.parse().unwrap();
        let mut path = request["path"].as_str().unwrap().replace("pageToken=1", &next_page);
        if path.contains("/operations/") {
            path = format!("/v1/{operation}?alt=json");
        }
        let status = match request["command"].as_u64() {
            Some(10) => 404,
            // It takes one of two addresses out of a pool, on a Site that has no hosts.
            Some(50) if request["method"] == "PATCH" => 400,
            _ => 200,
        };
        let reply =
            demo.expect(status, request["method"].as_str().unwrap(), &path, &request["body"]);
        if let Some(token) = reply["nextPageToken"].as_str() {
            next_page = format!("pageToken={token}");
        }
        if reply.get("done").is_some() {
            reply["name"].as_str().unwrap().clone_into(&mut operation);
        }
        if status == 400 {
            assert_says(&reply.to_string(), &["FAILED_PRECONDITION", "no nodeIp in any entry"]);
            no_machine_goes_in_place_of_the_address_that_was_removed(&demo);
        }
        if request["command"] == 28 {
            let pool = host.json("stockman get nodepool/p1 -o json")["spec"].take();
            assert_eq!((&pool["replicas"], &pool["machineType"]), (&json!(5), &json!("large")));
            assert_eq!(
                (&pool["labels"], &pool["taints"][0]["effect"]),
                (&json!({ "tier": "api" }), &json!("NoExecute"))
            );
            let cluster = host.json("stockman get cluster/c1 -o json")["spec"].take();
            assert_eq!(
                (&cluster["version"], &cluster["controlPlane"]["machineType"]),
                (&json!("1.34.3"), &json!("custom-8-16384"))
            );
        }
    }
    eventually("all has gone", || host.run("stockman get clusters,machines -o name").is_empty());
}
