use serde_json::{Value, json};
use stockman_api::{OLD_DEVICE_API, manifest};

use super::{Converted, convert};
use crate::{Device, Selector, class::UNSTRUCTURED, items, text};

const CLASS: &str = "{kind: ResourceClass, metadata: {name: gpu}, driverName: gpu.example.com";
const NVIDIA: &str = "apiVersion: gpu.resource.nvidia.com/v1alpha1";
const INTEL: &str = "apiVersion: gpu.resource.intel.com/v1alpha2";

/// Each document is YAML, and is of the old API unless it says otherwise.
fn converted(documents: &[&str]) -> Vec<Converted> {
    let read = |yaml: &&str| {
        let mut document = manifest::read_yaml::<Value>(yaml.as_bytes()).unwrap().remove(0);
        document.as_object_mut().unwrap().entry("apiVersion").or_insert(json!(OLD_DEVICE_API));
        document
    };
    convert(&documents.iter().map(read).collect::<Vec<_>>())
}

fn object(converted: &Converted) -> &Value {
    converted.object.as_ref().unwrap().as_ref().unwrap()
}

#[track_caller]
fn assert_notes(converted: &Converted, starts: &[&str]) {
    let notes = &converted.notes;
    let all_match = notes.iter().zip(starts).all(|(note, start)| note.starts_with(start));
    assert!(all_match && notes.len() == starts.len(), "{notes:#?}");
}

#[track_caller]
fn assert_refused(converted: &Converted, cause: &str) {
    let error = converted.object.as_ref().unwrap_err();
    assert!(error.to_string().starts_with(cause) && !error.is_retryable(), "{error}");
}

/// A claim whose parameters are of that kind, and have these fields.
fn claim_with(kind: &str, fields: &str) -> Converted {
    let spec = format!("{{resourceClassName: gpu, parametersRef: {{kind: {kind}, name: p}}}}");
    let claim = format!("{{kind: ResourceClaim, metadata: {{name: c}}, spec: {spec}}}");
    converted(&[&claim, &format!("{{kind: {kind}, metadata: {{name: p}}, {fields}}}")]).remove(0)
}

fn nvidia_claim(spec: &str) -> Converted {
    claim_with("GpuClaimParameters", &format!("{NVIDIA}, spec: {{{spec}}}"))
}

fn request(claim: &Converted) -> &Value {
    &object(claim)["spec"]["devices"]["requests"][0]["exactly"]
}

fn expressions(holder: &Value) -> Vec<&str> {
    items(&holder["selectors"]).map(|selector| text(&selector["cel"]["expression"])).collect()
}

#[test]
fn a_class_takes_in_the_parameters_of_its_own_driver() {
    let all = converted(&[
        "{kind: ResourceClass, metadata: {name: gpu, uid: old, labels: {a: b}, annotations: {c: d}},
          driverName: gpu.resource.nvidia.com, structuredParameters: true,
          parametersRef: {kind: ResourceClassParameters, name: p}}",
        "{kind: ResourceClassParameters, metadata: {name: p},
          vendorParameters: [{driverName: gpu.resource.nvidia.com, parameters: {mode: fast}}],
          filters: [{driverName: gpu.resource.nvidia.com, namedResources: {selector: 'true'}},
                    {driverName: other.test, namedResources: {selector: 'false'}}]}",
        "{kind: ResourceClassParameters, metadata: {name: unused}}",
    ]);
    let class = object(&all[0]);
    let metadata = json!({ "name": "gpu", "labels": { "a": "b" }, "annotations": { "c": "d" } });
    assert_eq!((text(&class["kind"]), &class["metadata"]), ("DeviceClass", &metadata));
    let is_gpu = r#"device.attributes["gpu.nvidia.com"].?type.orValue("gpu") == "gpu""#;
    assert_eq!(
        expressions(&class["spec"]),
        [r#"device.driver == "gpu.nvidia.com""#, is_gpu, "true"]
    );
    let config = json!({ "driver": "gpu.nvidia.com", "parameters": { "mode": "fast" } });
    assert_eq!(class["spec"]["config"], json!([{ "opaque": config }]));
    assert_notes(&all[0], &["the filter for other.test is left out"]);
    assert!(matches!(all[1].object, Ok(None)));
    assert_notes(&all[1], &[]);
    assert_notes(&all[2], &["parameters are now part of a class or claim"]);
}

#[test]
fn a_claim_of_a_monitoring_class_gets_admin_access() {
    let all = converted(&[
        &format!("{CLASS}, parametersRef: {{kind: GpuClassParameters, name: p}}}}"),
        "{kind: GpuClassParameters, metadata: {name: p}, spec: {monitor: true, shared: false, x: 1}}",
        "{kind: ResourceClaim, spec: {resourceClassName: gpu, allocationMode: Immediate},
          status: {allocation: {}}}",
    ]);
    assert_notes(&all[0], &["monitor is now", "spec.x of its GpuClassParameters", UNSTRUCTURED]);
    let watcher = json!({ "deviceClassName": "gpu", "adminAccess": true, "allocationMode": "All" });
    assert_eq!(request(&all[2]), &watcher);
    assert_notes(&all[2], &["allocationMode \"Immediate\"", "its allocation", "it monitors"]);
}

#[test]
fn a_pod_names_its_claim_directly_and_keeps_to_its_classs_suitable_nodes() {
    let terms = |key: &str| {
        format!("{{nodeSelectorTerms: [{{matchExpressions: [{{key: {key}, operator: Exists}}]}}]}}")
    };
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let deployment = |affinity: &str| {
        format!(
            "{{apiVersion: apps/v1, kind: Deployment, spec: {{template: {{spec: {{affinity: {affinity},
               resourceClaims: [{{name: a, source: {{resourceClaimTemplateName: t}}}}]}}}}}}}}"
        )
    };
    let all = converted(&[
        &format!("{CLASS}, suitableNodes: {}}}", terms("licence")),
        "{kind: ResourceClaimTemplate, metadata: {name: t}, spec: {metadata: {labels: {a: b}},
          spec: {resourceClassName: gpu, allocationMode: WaitForFirstConsumer}}}",
        &deployment(&format!("{{nodeAffinity: {{{required}: {}}}}}", terms("zone"))),
        &deployment("7"),
    ]);
    assert_notes(&all[0], &[UNSTRUCTURED, "suitableNodes has no equivalent"]);
    assert_notes(&all[1], &[]);
    let requests = json!([{ "name": "device", "exactly": { "deviceClassName": "gpu" } }]);
    let template = json!({ "metadata": { "labels": { "a": "b" } }, "spec": { "devices": { "requests": requests } } });
    assert_eq!(object(&all[1])["spec"], template);

    let pod = &object(&all[2])["spec"]["template"]["spec"];
    assert_eq!(pod["resourceClaims"], json!([{ "name": "a", "resourceClaimTemplateName": "t" }]));
    let term = &pod["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"][0];
    let keys: Vec<_> = items(&term["matchExpressions"]).map(|test| text(&test["key"])).collect();
    assert_eq!(keys, ["zone", "licence"]);
    assert_refused(&all[3], "affinity: this must be a map");
}

#[test]
fn generated_parameters_of_the_claims_namespace_win_over_the_vendors() {
    let generated = |namespace: &str, selector: &str| {
        format!(
            "{{kind: ResourceClaimParameters, metadata: {{name: g, namespace: {namespace}}},
               generatedFrom: {{kind: GpuClaimParameters, name: p}},
               driverRequests: [{{driverName: d.test, vendorParameters: {{all: 1}}, requests:
                 [{{namedResources: {{selector: {selector}}}, vendorParameters: {{one: 1}}}}]}}]}}"
        )
    };
    let all = converted(&[
        "{kind: ResourceClaim, metadata: {namespace: shop},
          spec: {resourceClassName: gpu, parametersRef: {kind: GpuClaimParameters, name: p}}}",
        &format!("{{{NVIDIA}, kind: GpuClaimParameters, metadata: {{name: p}}}}"),
        &generated("other", "false"),
        &generated("shop", "true"),
    ]);
    assert_eq!(expressions(request(&all[0])), [r#"device.driver == "d.test""#, "true"]);
    assert_eq!(
        object(&all[0])["spec"]["devices"]["config"],
        json!([
            { "opaque": { "driver": "d.test", "parameters": { "all": 1 } } },
            { "opaque": { "driver": "d.test", "parameters": { "one": 1 } }, "requests": ["device-0"] },
        ])
    );
    assert_notes(&all[0], &["it was not shareable"]);
    assert_eq!([1, 2, 3].map(|index| all[index].notes.len()), [0, 1, 0]);
}

#[test]
fn nvidias_selectors_choose_the_gpus_that_they_chose() {
    let gpu = |name: &str, memory: &str, version: &str| {
        let attributes = json!({
            "uuid": { "string": name },
            "productName": { "string": format!("NVIDIA {name}") },
            "driverVersion": { "version": version },
        });
        json!({ "name": name, "attributes": attributes, "capacity": { "memory": { "value": memory } } })
    };
    let gpus = [gpu("T4", "16Gi", "535.9.0"), gpu("A100", "80Gi", "550.0.0")];
    let gpus = Device::all_of(&json!({ "spec": { "driver": "gpu.nvidia.com", "devices": gpus } }));
    for (selector, expected) in [
        ("productName: '*a100'", "A100"),
        ("memory: {value: 16Gi, operator: GreaterThan}", "A100"),
        ("memory: {value: 16Gi, operator: GreaterThanOrEqualTo}", "T4 A100"),
        ("memory: {value: 80Gi, operator: LessThan}", "T4"),
        ("memory: {value: 80Gi, operator: LessThanOrEqualTo}", "T4 A100"),
        ("driverVersion: {value: v535.09, operator: Equals}", "T4"),
        ("orExpression: [{uuid: T4}, {uuid: A100}]", "T4 A100"),
        ("andExpression: [{uuid: T4}, {uuid: A100}]", ""),
        ("orExpression: [{uuid: T4}, {index: 1}]", "T4 A100"),
    ] {
        let claim = nvidia_claim(&format!("selector: {{{selector}}}"));
        let selectors = expressions(request(&claim));
        let is_chosen =
            |gpu: &&Device| selectors.iter().all(|text| Selector::new(*text).matches(gpu).unwrap());
        let chosen: Vec<_> = gpus.iter().filter(is_chosen).map(|gpu| gpu.name.as_str()).collect();
        assert_eq!(chosen.join(" "), expected, "{selector}");
    }
}

#[test]
fn the_vendors_other_fields_are_carried_over_or_noted() {
    let shared =
        nvidia_claim("count: 2, other: 1, sharing: {timeSlicingConfig: {timeSlice: Long}}");
    assert_eq!(request(&shared), &json!({ "deviceClassName": "gpu", "count": 2 }));
    let config = &object(&shared)["spec"]["devices"]["config"][0]["opaque"]["parameters"];
    assert_eq!(config["kind"], "GpuConfig");
    assert_eq!(config["sharing"], json!({ "timeSlicingConfig": { "interval": "Long" } }));
    assert_notes(&shared, &["spec.other of its GpuClaimParameters has no equivalent"]);

    let mig =
        claim_with("MigDeviceClaimParameters", &format!("{NVIDIA}, spec: {{profile: 1g.5gb}}"));
    assert_eq!(request(&mig)["deviceClassName"], "mig.nvidia.com");

    let spec = format!("{INTEL}, spec: {{count: 1, type: gpu, memory: 256}}");
    let intel = claim_with("GpuClaimParameters", &spec);
    let at_least = r#"device.capacity["gpu.intel.com"].memory.compareTo(quantity("256Mi")) >= 0"#;
    assert_eq!(expressions(request(&intel)), [at_least]);
    assert!(request(&intel)["count"].is_null());
    assert_notes(&intel, &["spec.memory was a share of a GPU"]);
}

#[test]
fn what_cannot_be_converted_says_why() {
    for (document, cause) in [
        ("{apiVersion: null}", "apiVersion: it is missing"),
        ("{apiVersion: resource.k8s.io/v1alpha3, kind: ResourceClaim}", "apiVersion: only"),
        ("{kind: ResourceClass, metadata: {name: a}, driverName: '!'}", "driverName"),
        ("{kind: ResourceClaim, spec: {}}", "resourceClassName"),
        ("{kind: ResourceClaim, spec: {resourceClassName: a, b: 1}}", "spec.b: a claim had no"),
        (
            &format!("{CLASS}, parametersRef: {{kind: A, name: b}}}}"),
            "parametersRef: there is no A \"b\"",
        ),
    ] {
        assert_refused(&converted(&[document])[0], cause);
    }
    for (spec, cause) in [
        ("count: 0", "spec.count must be at least 1"),
        ("selector: 1", "spec.selector must be a map"),
        ("selector: {memory: {value: 1, operator: Near}}", "\"Near\" is no operator"),
        ("selector: {driverVersion: {value: new}}", "driverVersion: \"new\" is no version"),
    ] {
        assert_refused(&nvidia_claim(spec), cause);
    }
    let unknown = claim_with("GpuClaimParameters", "apiVersion: a.test/v1");
    assert_refused(&unknown, "GpuClaimParameters of a.test has no equivalent");
    let broken = "driverRequests: [{requests: [{namedResources: {selector: '1 +'}}]}]";
    assert_refused(
        &claim_with("ResourceClaimParameters", broken),
        "its parameters' driverRequests[0].requests[0].namedResources.selector: it is not CEL",
    );
    assert_notes(
        &converted(&["{kind: ResourceSlice}"])[0],
        &["a ResourceSlice is made by its driver"],
    );
}
