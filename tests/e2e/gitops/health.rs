//! What the real Helm and kubectl see, what Argo CD's checks say in a real Lua, and Events.

use serde_json::{Value, json};
use stockman_api::Kind;

use super::*;

const HELM: &str = "helm --kubeconfig admin.conf -n shop";
const KUBECTL: &str = "kubectl --kubeconfig admin.conf -n shop";

fn chart(host: &Host, name: &str, objects: &str) {
    host.run(&format!("mkdir -p {name}/templates"));
    host.write(
        &format!("{name}/Chart.yaml"),
        format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"),
    );
    host.write(&format!("{name}/templates/all.yaml"), objects);
}

fn as_lua(value: &Value) -> String {
    let table = |fields: Vec<String>| format!("{{{}}}", fields.join(","));
    match value {
        Value::Null => "nil".to_owned(),
        Value::Array(items) => table(items.iter().map(as_lua).collect()),
        Value::Object(map) => {
            table(map.iter().map(|(key, own)| format!("[{key:?}]={}", as_lua(own))).collect())
        }
        plain => plain.to_string(),
    }
}

/// What Argo CD would show for the object that the script prints.
fn health(host: &Host, script: &str) -> String {
    let file = std::fs::read_to_string(repository().join("deploy/argocd/health.yaml")).unwrap();
    let patch: Value = serde_saphyr::from_str(&file).unwrap();
    let checks: Value =
        serde_saphyr::from_str(patch["data"]["resource.customizations"].as_str().unwrap()).unwrap();
    let object = host.json(script);
    let group = object["apiVersion"].as_str().unwrap().split('/').next().unwrap();
    let check = checks[format!("{group}/*")]["health.lua"].as_str().unwrap();
    let run = format!("obj = {}\nlocal found = (function() {check} end)()", as_lua(&object));
    host.write("check.lua", run + "\nprint(found.status .. ': ' .. (found.message or ''))");
    host.run("lua5.1 check.lua")
}

#[test]
fn helm_and_kubectl_wait_until_it_works_and_helm_fails_at_once_on_a_mistake() {
    let host = Host::new();
    host.run("stockman up --empty; stockman kubeconfig --admin > admin.conf");
    let of = |object: &str| health(&host, &format!("{KUBECTL} get {object} -o json"));
    let definitions = host.json(&format!("{KUBECTL} get crds -o json"));
    for kind in Kind::ALL.iter().filter(|kind| !kind.is_record()) {
        let mut all = definitions["items"].as_array().unwrap().iter();
        let own = all.find(|own| own["metadata"]["name"] == kind.crd_name()).unwrap();
        let status =
            &own["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
        assert_eq!(status["default"], json!({ "observedGeneration": -1 }), "{kind}");
    }

    // Helm makes the Cluster before its Site, and the pool has a moment without either.
    let mut site = host.json("stockman get site/sim -o json");
    (site["metadata"], site["status"]) = (json!({ "name": "late" }), Value::Null);
    site["spec"]["networks"] = json!([{ "name": "default", "cidr": "172.30.0.0/16", "subnets": [{ "name": "default", "cidr": "172.30.0.0/20" }] }]);
    let others =
        "apiVersion: stockman.dev/v1alpha1\nkind: Tenant\nmetadata: {name: acme}\nspec: {}\n---\n";
    chart(
        &host,
        "simulated",
        &format!(
            "{}{}{others}{site}",
            cluster("lab", "late").replace("lab}", "lab, namespace: lab}"),
            small("lab", "workers", 1)
        ),
    );
    host.run("helm --kubeconfig admin.conf -n lab install lab simulated --create-namespace --wait --timeout 4m");
    assert_eq!(host.cluster("lab").ready_nodes(), 1);
    host.run("stockman delete cluster/lab --purge");

    chart(&host, "good", &(cluster("shop", "local") + &small("shop", "workers", 1)));
    host.run(&format!("{HELM} install good good --create-namespace --wait --timeout 4m"));
    let shop = host.cluster("shop");
    assert_eq!(shop.ready_nodes(), 1);
    for object in ["cluster/shop", "nodepool/workers", &format!("machine/{}", shop.workers()[0])] {
        assert_eq!(of(object), "Healthy:");
    }
    host.run(&format!("{KUBECTL} scale nodepool/workers --replicas 2; {KUBECTL} wait --for condition=Ready nodepool/workers --timeout 3m"));
    assert_eq!(shop.ready_nodes(), 2);

    host.write("wrong.yaml", pool("shop", "wrong", "machineType: smal"));
    assert!(
        health(&host, &format!("{KUBECTL} create -f wrong.yaml -o json"))
            .starts_with("Progressing")
    );
    host.run(&format!("{KUBECTL} wait --for condition=Stalled nodepool/wrong --timeout 1m"));
    assert_says(&of("nodepool/wrong"), &["Degraded: spec.machineType", "small"]);
    host.fails(&format!("{KUBECTL} wait --for condition=Ready nodepool/wrong --timeout 1s"));
    // It was deployed two times in three, so once would prove little.
    for round in 0..3 {
        chart(&host, "wrong", &pool("shop", &format!("wrong-{round}"), "machineType: smal"));
        let refusal =
            host.fails(&format!("{HELM} install wrong-{round} wrong --wait --timeout 2m"));
        assert_says(&refusal, &["Failed", "spec.machineType"]);
        assert!(!refusal.contains("deadline"), "{refusal}");
    }
    host.run("stockman pause pool/workers; stockman replace pool/workers");
    eventually("it is suspended", || of("nodepool/workers") == "Suspended: the pool is paused");

    events_survive_a_restart_and_are_bounded(&host);
}

fn events_survive_a_restart_and_are_bounded(host: &Host) {
    let described =
        |object: &str| host.run(&format!("{KUBECTL} describe {object} | sed -n '/^Events/,$p'"));
    assert_says(&described("nodepool/wrong"), &["Warning", "Stalled", "spec.machineType"]);
    let machine = format!("machine/{}", host.cluster("shop").workers()[0]);
    assert_says(&described(&machine), &["Normal", "CreateInstance"]);
    host.run("stockman stop; stockman up --empty --timeout 1s || true");
    assert_says(&described(&machine), &["Normal", "CreateInstance"]);

    host.write("many.yaml", cluster("many", "sim") + &small("many", "workers", 40));
    host.write("wrong.yaml", pool("many", "wrong", "machineType: smal"));
    let kubectl = "kubectl --kubeconfig admin.conf -n many";
    host.run(&format!("stockman apply -f many.yaml; {kubectl} create -f wrong.yaml"));
    let events = |kind: &str| {
        host.run(&format!("{kubectl} get events --field-selector type={kind} --no-headers"))
    };
    eventually("the steps have filled their names", || events("Normal").lines().count() == 70);
    host.run("stockman scale pool/workers -n many --replicas 30");
    eventually("later steps are told", || events("Normal").contains("Delete"));
    assert_eq!(events("Normal").lines().count(), 70);
    assert_says(&events("Warning"), &["Stalled"]);
}
