//! The flat Anthos document.

use serde_json::json;

use super::*;
use crate::harness::*;

#[test]
fn a_flat_document_makes_a_cluster_and_any_cluster_prints_as_one() {
    let host = Host::new();
    host.run(r#"stockman up --timeout 3m -f "$REPO/examples/anthos.yaml""#);
    let flat = host.cluster("flat");
    flat.assert_settled_at(2);
    flat.deploy_hello();
    assert_eq!(host.run(r#"stockman plan -f "$REPO/examples/anthos.yaml""#), "No changes.");
    let printed = host.json("stockman get cluster flat -o anthos");
    let pool = json!({ "name": "workers", "displayName": "Workers", "cpus": 1, "memoryMb": 1536, "replicas": 2, "imageType": "ubuntu_containerd", "state": "RUNNING" });
    assert_eq!(
        (&printed["description"], &printed["nodePools"]),
        (&json!("Two small workers"), &json!([pool]))
    );

    // One through each other door, with settings that the document cannot say.
    let own = manifest("own", "sim", "1.34", 2, "certificates: {overlap: 1h}");
    host.write(
        "own.yaml",
        own.replace("small}", "small, zones: [b], labels: {tier: web}}")
            .replace("namespace: own", "namespace: team")
            .replace("{name: own}", "{name: own, namespace: team}"),
    );
    host.run("stockman apply -f own.yaml --wait --timeout 3m");
    let acme = host.tenant("--tenant acme");
    acme.expect(201, "PUT", &workspace("sim", "acme"), &json!({ "spec": {} }));
    acme.expect(201, "PUT", &format!("{}/s.1", clusters("sim", "acme")), &seca_cluster());
    acme.expect(
        201,
        "PUT",
        &format!("{}/s.1/node-pools/p.1", clusters("sim", "acme")),
        &seca_pool(1),
    );
    host.write(
        "tenants.yaml",
        "{name: projects/acme/locations/sim/vmwareClusters/g, nodePools: [{name: p}]}",
    );
    host.run("stockman apply -f tenants.yaml; stockman up --timeout 3m");
    assert_eq!(
        acme.get("/v1/projects/acme/locations/sim/vmwareClusters/g/vmwareNodePools/p")["state"],
        "RUNNING"
    );
    assert_eq!(
        host.json("stockman get clusters -o anthos | tee all.json").as_array().unwrap().len(),
        4
    );
    assert_eq!(host.run("stockman plan -f all.json"), "No changes.");

    host.run(
        r#"stockman get cluster own -o anthos | sed 's/"replicas": 2/"replicas": 3/' > own.json"#,
    );
    assert_says(
        &host.run("stockman plan -f own.json || test $? = 3"),
        &["1 to create, 0 to change in place, 0 to replace"],
    );
    host.run("stockman apply -f own.json --wait");
    let spec = host.json("stockman get nodepool workers -n team -o json")["spec"].take();
    assert_eq!(
        (&spec["replicas"], &spec["labels"]["tier"], &spec["zones"][0]),
        (&json!(3), &json!("web"), &json!("b"))
    );

    let mistakes = [
        ("{name: flat, onPremVersion: 1.34}", "onPremVersion: this must be text"),
        (
            "{name: flat, nodePools: [{name: workers, cpu: 2}]}",
            r#"nodePools[0].cpu: unknown field "cpu""#,
        ),
        (
            "{name: flat, nodePools: [{name: workers, memoryMb: 1}]}",
            "nodePools[0].memoryMb: write a number from 256",
        ),
        (
            "{name: flat, nodePools: [{name: workers, cpus: 0}]}",
            "nodePools[0].cpus: write at least 1",
        ),
        (
            "{name: flat, controlPlaneNode: {replicas: 2}}",
            "controlPlaneNode.replicas: etcd needs an odd number",
        ),
        (
            "{name: flat, networkConfig: {podAddressCidrBlocks: [10.1.0.0/16]}}",
            "podAddressCidrBlocks: it cannot change",
        ),
        ("{name: projects/a/locations/mars/vmwareClusters/b}", r#"name: unknown site "mars""#),
    ];
    for (document, message) in mistakes {
        host.write("bad.yaml", document);
        assert_says(&host.fails("stockman apply -f bad.yaml"), &["bad.yaml: ", message]);
    }
}
