//! `convert` on the vendors' own files, from `../shared`, against a real API server and scheduler.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Value, json};
use stockman_api::manifest;

use crate::harness::*;

/// The files that cannot be converted whole, even beside those that they refer to.
const REFUSED: [(&str, &str); 7] = [
    (
        "nvidia/old/gpu-test5.yaml",
        "ComputeInstanceClaimParameters of gpu.resource.nvidia.com has no equivalent",
    ),
    (
        "intel/old/gaudi-resource-class.yaml",
        r#"there is no GaudiClassParameters "intel-gaudi-params""#,
    ),
    ("kubernetes/old/all-fields-ResourceClass.yaml", "metadata.name"),
    ("kubernetes/old/all-fields-ResourceClassParameters.yaml", "metadata.name"),
    ("kubernetes/old/all-fields-ResourceClaim.yaml", "resourceClassName"),
    ("kubernetes/old/all-fields-ResourceClaimTemplate.yaml", "resourceClassName"),
    ("nvidia/old/selectors-claims.yaml", "add its file with -f"),
];

fn read(file: &Path) -> Vec<Value> {
    manifest::values(&std::fs::read(file).unwrap()).unwrap()
}

#[test]
fn every_vendor_file_converts_or_says_why_not_and_its_classes_select_the_right_devices() {
    let Some(specs) = shared("specs/dra") else { return };
    let host = Host::new();
    let server = host.bare("kube-apiserver");
    host.run(&format!("ln -s '{}'/* .", specs.display()));
    for name in ["default", "kubecon-demo"] {
        server.send("apply", &[json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name, "labels": { "resource.kubernetes.io/admin-access": "true" } } })]);
    }
    let files = words(&host.run("echo {example-driver,intel,kubernetes,nvidia}/old/*"));
    assert!(files.len() >= 33, "{files:?}");
    for file in &files {
        let beside = match file.as_str() {
            "kubernetes/old/resourceclaimtemplate-structured.yaml" => {
                "-f kubernetes/old/resourceclaimparameters.yaml"
            }
            "intel/old/delayed-monitor-pod.yaml" => "-f intel/old/gpu-resource-class.yaml",
            _ => "",
        };
        let converted =
            host.succeeds(&format!("stockman convert -f {file} {beside} > new.yaml 2> notes"));
        let (notes, cause) =
            (host.run("cat notes"), REFUSED.iter().find(|(refused, _)| refused == file));
        assert_eq!(converted, cause.is_none(), "{file}: {notes}");
        cause.into_iter().for_each(|(_, cause)| assert_says(&notes, &[file, cause]));
        let made = read(&host.dir.path().join("new.yaml"));
        assert!(!(made.is_empty() && notes.is_empty()), "{file} was dropped in silence");
        if !made.is_empty() {
            server.kubectl("apply --validate=strict -f new.yaml");
            server
                .kubectl("delete pods,deployments,resourceclaims,resourceclaimtemplates -A --all");
        }
    }

    let mut slices = Vec::new();
    for file in words(&host.run("echo {example-driver,intel,nvidia}/new/*resourceslice*")) {
        for mut slice in read(&specs.join(file)) {
            slice["metadata"] = json!({ "name": format!("slice-{}", slices.len()) });
            (slice["spec"]["nodeName"], slice["spec"]["pool"]) = (
                json!("node"),
                json!({ "name": slice["metadata"]["name"], "generation": 1, "resourceSliceCount": 1 }),
            );
            slices.push(slice);
        }
    }
    // Today's driver may list these beside whole GPUs.
    let mut mig =
        slices.iter().find(|slice| slice["spec"]["driver"] == "gpu.nvidia.com").unwrap().clone();
    (mig["metadata"]["name"], mig["spec"]["pool"]["name"]) = (json!("mig"), json!("mig"));
    mig["spec"]["devices"][0]["attributes"]["type"]["string"] = json!("mig");
    let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "node" }, "status": { "allocatable": { "pods": "99" } } });
    server.send("create", &[slices.clone(), vec![mig, node]].concat());
    host.run("stockman convert -f nvidia/old/selectors-parameters.yaml -f nvidia/old/selectors-claims.yaml > new.yaml");
    server.kubectl("apply -f new.yaml");
    server.start_scheduler();

    let selected = |name: &str, mut request: Value| {
        (request["allocationMode"], request["adminAccess"]) = (json!("All"), json!(true));
        server.send("create", &claiming(name, request));
        server.kubectl(&format!("wait --for=condition=PodScheduled pod/{name}"));
        let claim = host.json(&server.script(&format!("get resourceclaim {name} -o json")));
        let results = claim["status"]["allocation"]["devices"]["results"].as_array().unwrap();
        results
            .iter()
            .map(|result| format!("{} {}", result["pool"], result["device"]))
            .collect::<BTreeSet<_>>()
    };
    let listed = |driver: &str, wanted: &dyn Fn(&Value) -> bool| {
        let specs = slices.iter().map(|part| &part["spec"]).filter(|part| part["driver"] == driver);
        let each = specs.flat_map(|spec| {
            spec["devices"].as_array().unwrap().iter().map(move |device| (spec, device))
        });
        each.filter(|(_, device)| wanted(device))
            .map(|(spec, device)| format!("{} {}", spec["pool"]["name"], device["name"]))
            .collect::<BTreeSet<_>>()
    };
    let classes = [
        ("gpu.example.com", "gpu.example.com"),
        ("gpu.nvidia.com", "gpu.nvidia.com"),
        ("intel-gpu", "gpu.intel.com"),
        ("intel-gpu-structured", "gpu.intel.com"),
        ("intel-gaudi-monitor", "gaudi.intel.com"),
    ];
    for (class, driver) in classes {
        assert_eq!(
            selected(class, json!({ "deviceClassName": class })),
            listed(driver, &|_| true),
            "{class}"
        );
    }
    for (name, is_large) in [("training-gpu", true), ("inference-gpu", false)] {
        let template = read(&host.dir.path().join("new.yaml"))
            .into_iter()
            .find(|document| document["metadata"]["name"] == name)
            .unwrap();
        let has_16g = |device: &Value| {
            stockman_api::quantity::parse(device["capacity"]["memory"]["value"].as_str().unwrap())
                >= Some(16_000_000_000_000)
        };
        assert_eq!(
            selected(name, template["spec"]["spec"]["devices"]["requests"][0]["exactly"].clone()),
            listed("gpu.nvidia.com", &|device| has_16g(device) == is_large)
        );
    }
}
