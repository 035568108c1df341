//! What a template gives its clusters, and what it refuses. Its waves are in `drills/waves.rs`.

use serde_json::{Value, json};

use crate::{gateways, harness::*};

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": kind, "metadata": { "name": name }, "spec": spec })
}

#[test]
fn a_template_is_followed_overridden_and_guarded() {
    let host = Host::new();
    host.run(r#"stockman up --timeout 3m -f "$REPO/examples/fleet.yaml""#);
    let prod = host.cluster("prod");
    assert_eq!(prod.ready_nodes(), 2);
    assert_eq!(host.run(r#"stockman plan -f "$REPO/examples/fleet.yaml""#), "No changes.");
    let effective = host.run("stockman get cluster prod -o effective | tr -s ' '");
    assert_says(
        &effective,
        &[
            "version 1.33 template standard",
            "certificates.overlap 1h cluster",
            "controlPlane.replicas 1 default",
        ],
    );

    let template = host.json("stockman get clustertemplate/standard -o json")["spec"].take();
    let edited = |pointer: &str, value| {
        object("ClusterTemplate", "standard", with(&template, pointer, value))
    };
    let follower = |pointer: &str, value| {
        object("Cluster", "new", with(&json!({ "template": "standard" }), pointer, value))
    };
    let nightly = |field: &str, value: &str| {
        json!([with(&json!({ "start": "22:00", "duration": "8h" }), field, json!(value))])
    };
    let generations = || {
        host.run(
            r#"stockman get clustertemplates,clusters,nodepools -o json | grep '"generation"'"#,
        )
    };
    let before = generations();
    for (refused, parts) in [
        (follower("/template", json!("standart")), ["spec.template", "standard"]),
        (
            follower("/controlPlane/machineType", json!("vast")),
            ["spec.controlPlane.machineType", "small"],
        ),
        (
            follower("/hibernation/schedule", nightly("/start", "10pm")),
            ["spec.hibernation.schedule[0].start", "22:30"],
        ),
        (
            follower("/maintenance/freezes", json!([{ "from": "24.12." }])),
            ["spec.maintenance.freezes[0].from", "2030-12-24"],
        ),
        (
            edited("/cluster/maintenance/windows", nightly("/timeZone", "Berlin")),
            ["spec.cluster.maintenance.windows[0].timeZone", "Europe/Berlin"],
        ),
        (edited("/cluster/verison", json!("1.34")), ["verison", "version"]),
        (
            edited("/pools/0/spec/machineType", json!("vast")),
            ["spec.pools[0].spec.machineType", "small"],
        ),
        (edited("/cluster/site", json!("local")), ["invalid for dev, prod", "spec.site"]),
    ] {
        host.write("refused.json", refused.to_string());
        assert_says(
            &host.fails("stockman apply -f refused.json"),
            &[&["refused.json"], &parts[..]].concat(),
        );
    }
    assert_says(&host.fails("stockman delete clustertemplate/standard"), &["dev", "prod"]);
    let admin = |args: &str| host.fails(&format!("kubectl --kubeconfig admin.conf -n prod {args}"));
    assert_says(&admin("delete clustertemplate standard"), &["still follow it"]);
    assert_says(
        &admin(r#"patch cluster prod --type merge -p '{"spec": {"site": "local"}}'"#),
        &["spec.site", "fixed"],
    );
    assert_eq!(generations(), before);

    // A client that goes to the store has had no such check, so the manager holds the change back.
    host.write("moved.json", edited("/cluster/site", json!("local")).to_string());
    prod.admin("apply -f moved.json");
    host.why_says("clustertemplate/standard", &["no cluster is changed", "dev, prod"]);
    assert_says(
        &host.run("stockman get cluster dev -o effective | tr -s ' '"),
        &["site sim template"],
    );
    host.run("stockman undo clustertemplate/standard --wait --timeout 3m");

    host.write("smaller.json", edited("/pools", json!([])).to_string());
    let plan = host.run("stockman plan -f smaller.json || test $? = 3");
    assert_says(&plan, &["wave 1", "wave 2", "4 to delete"]);
    assert_says(&plan, &prod.workers().iter().map(String::as_str).collect::<Vec<_>>());

    let mut site = host.json("stockman get site/sim -o json");
    for size in site["spec"]["machineTypes"].as_array_mut().unwrap() {
        size["price"] = json!(if size["name"] == "small" { 7 } else { 20 });
    }
    host.apply(&[site], "");
    eventually("the cluster has its cost", || {
        host.json("stockman get cluster/prod -o json")["status"]["cost"] == 14
    });
    host.write("larger.json", edited("/pools/0/spec/machineType", json!("medium")).to_string());
    assert_says(
        &host.run("stockman plan -f larger.json || test $? = 3"),
        &["4 to replace", "28", "80"],
    );

    let acme = host.tenant("--tenant acme");
    prod.admin(r#"patch tenant acme --type merge -p '{"spec": {"templates": ["standard"]}}'"#);
    let clusters = "/v1/projects/acme/locations/sim/vmwareClusters";
    let create = format!("{clusters}?vmwareClusterId=own");
    eventually("the tenant is held to the template's version", || {
        let (status, reply) = acme.call_with(
            "POST",
            &format!("{create}&validateOnly=true"),
            "",
            &gateways::vmware_cluster(),
        );
        status == 403 && reply.to_string().contains("template standard sets it")
    });
    acme.expect(
        200,
        "POST",
        &create,
        &with(&gateways::vmware_cluster(), "/onPremVersion", json!("1.33.4-gke.1")),
    );
    let pools = format!("{clusters}/own/vmwareNodePools");
    eventually("it has the template's pool", || {
        acme.call_with("GET", &format!("{pools}/workers"), "", &Value::Null).1["state"] == "RUNNING"
    });
    let pool = json!({ "config": { "imageType": "ubuntu_containerd", "replicas": "1" } });
    let refusal = acme.expect(403, "POST", &format!("{pools}?vmwareNodePoolId=more"), &pool);
    assert_says(&refusal.to_string(), &["can only be resized"]);
    eventually("the tenant has its cost", || {
        host.json("stockman get tenant/acme -o json")["status"]["cost"] == 14
    });
}
