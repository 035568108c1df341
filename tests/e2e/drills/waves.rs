//! One edit of a template, through three real clusters.

use serde_json::{Value, json};

use crate::harness::*;

fn template(version: &str, manifests: &str) -> Value {
    let wave =
        |stage: &str| json!({ "selector": { "matchLabels": { "stage": stage } }, "soak": "20s" });
    let spec = json!({
        "cluster": { "site": "local", "version": version, "addons": [{ "name": "banner", "namespace": "default", "manifests": manifests }] },
        "pools": [{ "name": "workers", "spec": { "replicas": 1, "machineType": "small" } }],
        "waves": [wave("dev"), wave("prod")],
    });
    json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "ClusterTemplate", "metadata": { "name": "standard" }, "spec": spec })
}

fn follower(name: &str, stage: &str) -> Value {
    let metadata = json!({ "name": name, "labels": { "stage": stage } });
    json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "Cluster", "metadata": metadata, "spec": { "template": "standard" } })
}

const WORKING: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: banner}, data: {text: welcome}}";
/// It installs, and its pod never becomes ready.
const BROKEN: &str = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: banner}, data: {text: broken}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: banner}
spec:
  selector: {matchLabels: {app: banner}}
  template:
    metadata: {labels: {app: banner}}
    spec: {containers: [{name: main, image: 'localhost/stockman/busybox:builtin', command: ['false']}]}
";

impl Cluster<'_> {
    /// Those of its API server and its kubelets.
    fn minors(&self) -> Vec<String> {
        let server =
            self.host.json(&self.script("version -o json"))["serverVersion"]["gitVersion"].take();
        let kubelets = self.select("nodes", ".status.nodeInfo.kubeletVersion");
        let all = [server.as_str().unwrap()].into_iter().chain(kubelets.iter().map(String::as_str));
        all.map(|version| version.split('.').nth(1).unwrap().to_owned()).collect()
    }

    fn banner(&self) -> Vec<u8> {
        self.host.attempt(&self.script("get configmap banner -o jsonpath={.data.text}")).stdout
    }

    fn first_machine_made(&self) -> String {
        let made = self.admin("get machines -o jsonpath='{.items[*].metadata.creationTimestamp}'");
        words(&made).into_iter().min().unwrap()
    }
}

fn fleet(host: &Host) -> [Cluster<'_>; 3] {
    let all = json!([
        template("1.33", WORKING),
        follower("dev", "dev"),
        follower("east", "prod"),
        follower("west", "prod")
    ]);
    host.write("fleet.json", all.to_string());
    host.run("stockman up --timeout 8m -f fleet.json");
    ["dev", "east", "west"].map(|name| host.cluster(name))
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn three_clusters_in_two_waves_are_upgraded_by_one_edit() {
    let host = Host::new();
    let [dev, east, west] = fleet(&host);
    host.write("next.json", template("1.34", WORKING).to_string());
    assert_says(
        &host.run("stockman plan -f next.json || test $? = 3"),
        &["wave 1", "wave 2", "6 to replace"],
    );
    host.run("stockman apply -f next.json --wait --timeout 12m");
    for cluster in [&dev, &east, &west] {
        assert_eq!(cluster.minors(), ["34", "34"], "{}", cluster.name);
    }
    let soaked = host.run(&format!(
        "date -u +%FT%TZ -d '{} + 20 seconds'",
        dev.admin("get cluster dev -o jsonpath={.status.template.healthySince}")
    ));
    assert!(east.first_machine_made().min(west.first_machine_made()) >= soaked);
}

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_broken_add_on_stops_at_the_first_wave_and_undo_restores_it() {
    let host = Host::new();
    let [dev, east, west] = fleet(&host);
    let later =
        || [&east, &west].map(|cluster| (cluster.masters(), cluster.workers(), cluster.banner()));
    let before = later();
    host.apply(&[template("1.34", BROKEN)], "");
    in_the_end("the first wave is upgraded", || {
        dev.workers().len() == 1
            && dev.masters().len() == 1
            && host.succeeds(&dev.script("get nodes | grep ' v1.34'"))
    });
    host.why_says("clustertemplate/standard", &["cluster dev", "add-on banner"]);
    // This is three times the soak time.
    host.run("sleep 60");
    assert_eq!((dev.banner(), later()), (b"broken".to_vec(), before.clone()));

    host.run("stockman undo clustertemplate/standard --wait --timeout 5m");
    assert_eq!((dev.banner(), later()), (b"welcome".to_vec(), before));
    assert!(dev.all("deployments").iter().all(|own| own["metadata"]["name"] != "banner"));
    assert_eq!([dev.minors(), east.minors(), west.minors()], [["34"; 2], ["33"; 2], ["33"; 2]]);
    assert_says(
        &host.run("stockman get cluster dev -o effective"),
        &["kept, since template standard"],
    );
}
