//! Add-ons, with the real Helm.

use super::*;

const REPOSITORY: &str = "http://127.0.0.1:8879";

fn chart(name: &str, version: &str, values: Value) -> Value {
    let chart = json!({ "repository": REPOSITORY, "name": name, "version": version });
    json!({ "name": name, "namespace": "shop", "chart": chart, "values": values })
}

fn with_addons(all: &[Value]) -> [Value; 1] {
    [cluster(json!({ "addons": all }))]
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_chart_is_installed_upgraded_repaired_and_removed() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    host.run(r#"bash "$REPO/tests/e2e/manifests/charts.sh" "$PWD/private.json""#);
    let helm = |args: &str| host.run(&format!("helm --kubeconfig demo.conf {args}"));
    let page =
        || host.attempt(&demo.script("-n shop get configmap web -o jsonpath={.data}")).stdout;

    host.refuses(
        &with_addons(&[chart("web", "1.0.0", json!({}))]),
        &["spec.addons[0] (web) does not render", "give a greeting"],
    );
    assert_says(&host.fails("helm template pry"), &["the-managers-secret"]);
    let said = host.refuses(&with_addons(&[chart("pry", "1.0.0", json!({}))]), &["no such file"]);
    assert!(!said.contains("the-managers-secret"), "{said}");
    let leaky = with(
        &chart("web", "1.0.0", json!({ "greeting": "hi", "leak": true })),
        "/valuesSecret",
        json!("values"),
    );
    let values = |text: &str| secret("values", json!({ "values.yaml": text }));
    host.refuses(
        &[with_addons(&[leaky])[0].clone(), values("password: open-sesame")],
        &["the password is <hidden>"],
    );

    let note = "\u{feff}# ours\r\n---\r\n{apiVersion: v1, kind: ConfigMap, metadata: {name: note}, data: {text: '{{ as typed }}'}}\r\n";
    let note = json!({ "name": "note", "namespace": "shop", "after": ["web"], "manifests": note });
    let first = chart("web", "1.0.0", json!({ "greeting": "hello" }));
    host.apply(&with_addons(&[note.clone(), first.clone()]), "--wait");
    assert_eq!(page(), br#"{"old":"dropped later","page":"hello from 1.0.0"}"#);
    assert_eq!(
        demo.kubectl("-n shop get configmap note -o jsonpath={.data.text}"),
        "{{ as typed }}"
    );
    assert_eq!(
        demo.select("-n shop deployments", ".spec.template.spec.volumes[0].configMap.defaultMode"),
        ["288"]
    );
    assert_eq!(
        host.run("grep -o 'installing add-on .*' home/logs/manager.log"),
        "installing add-on web\ninstalling add-on note"
    );

    // It renders, and only the cluster can refuse it.
    let broken = json!({ "name": "broken", "manifests": "{apiVersion: none.test/v1, kind: Nothing, metadata: {name: x}}" });
    let second = with(
        &chart("web", "2.0.0", json!({ "greeting": "hello" })),
        "/valuesSecret",
        json!("values"),
    );
    host.apply(
        &[
            with_addons(&[broken, note.clone(), second.clone()])[0].clone(),
            values("greeting: welcome"),
        ],
        "",
    );
    host.why_says("cluster/demo", &["add-on broken", "Nothing"]);
    let upgraded = || page() == br#"{"page":"welcome from 2.0.0"}"#;
    eventually("it is upgraded", upgraded);
    let lost = demo.workers().remove(0);
    demo.destroy(&lost);
    eventually("the machine is replaced", || !demo.workers().contains(&lost));
    host.apply(&with_addons(&[note, second]), "--wait");

    demo.kubectl(r#"-n shop patch configmap web -p '{"data": {"page": "defaced"}}'"#);
    demo.kubectl("-n shop delete deployment web");
    host.kill_manager();
    host.run("stockman up --timeout 3m");
    eventually("the edits are undone", || {
        upgraded() && demo.select("-n shop deployments", ".status.readyReplicas") == ["1"]
    });
    assert_eq!(helm("-n shop history web -o json | grep -o '\"revision\"' | wc -l"), "2");

    helm(&format!("install mine web --repo {REPOSITORY} --set greeting=mine --wait"));
    demo.admin("create configmap packaged --from-file charts/web-1.0.0.tgz");
    host.apply(
        &with_addons(&[
            json!({ "name": "offline", "configMap": "packaged", "values": first["values"] }),
        ]),
        "--wait",
    );
    assert_eq!(helm("list -A -q"), "mine\noffline");
    assert_eq!(
        demo.kubectl("-n shop get deployments,configmaps -o name"),
        "configmap/kube-root-ca.crt"
    );

    demo.admin(r#"patch nodepool workers --type merge -p '{"spec": {"labels": {"api": "here"}}}'"#);
    host.run(&format!(r#"sed 's|stockman.dev/pool: far|api: here|' "$REPO/tests/e2e/manifests/aggregated-api.yaml" | {}"#, demo.script("apply -f -")));
    eventually("the aggregated API answers", || {
        host.succeeds(&demo.script("get --raw /apis/example.test/v1 | grep APIResourceList"))
    });
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn an_add_on_that_is_renamed_moved_or_removed_keeps_what_holds_data() {
    const MANIFESTS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: orders}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: orders}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: orders}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: orders.shop.test}
spec:
  group: shop.test
  names: {kind: Order, plural: orders}
  scope: Namespaced
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";
    let addon = |name: &str, namespace: &str, manifests: &str| {
        with_addons(&[json!({ "name": name, "namespace": namespace, "manifests": manifests })])
    };
    let host = Host::new();
    let demo = host.demo_of(&addon("shop", "default", MANIFESTS));
    host.write("order.yaml", "{apiVersion: shop.test/v1, kind: Order, metadata: {name: first}}");
    eventually("a user's object is stored", || {
        host.succeeds(&demo.script("-n orders create -f order.yaml"))
    });
    demo.kubectl("-n orders create secret generic the-users-own");
    let uids = |objects: &str| {
        let path = "{.items[*].metadata.uid} {.items[*].metadata.deletionTimestamp}";
        demo.kubectl(&format!("-n orders get {objects} -o jsonpath='{path}'"))
    };
    let data = "namespace/orders crd/orders.shop.test pvc/data order/first secret/the-users-own";
    let everything = format!("{data} configmap/settings");
    let (kept, all) = (uids(data), uids(&everything));
    let releases =
        || host.run("helm --kubeconfig demo.conf list -A --no-headers | awk '{print $1, $2}'");

    let renamed = addon("store", "default", MANIFESTS);
    assert_says(
        &host.plan(&renamed),
        &["Namespace/orders", "0 to delete, 0 to keep, 4 to hand on"],
    );
    host.apply(&renamed, "--wait");
    eventually("only the new name is left", || releases() == "store default");
    assert_eq!(uids(&everything), all);

    host.apply(&addon("store", "elsewhere", MANIFESTS), "--wait");
    eventually("only the new place is left", || releases() == "store elsewhere");
    assert_eq!(uids(&everything), all);

    // A new version that drops an object is a removal too.
    let without_claim: Vec<_> =
        MANIFESTS.split("---").filter(|document| !document.contains("Claim")).collect();
    let smaller = addon("store", "elsewhere", &without_claim.join("---"));
    assert_says(&host.plan(&smaller), &["= keep     PersistentVolumeClaim/orders/data"]);
    host.apply(&smaller, "--wait");
    assert_eq!(uids(&everything), all);

    assert_says(
        &host.plan(&with_addons(&[])),
        &["- delete   ConfigMap/orders/settings", "= keep     Namespace/orders", "1 to delete"],
    );
    host.apply(&with_addons(&[]), "--wait");
    eventually("the release has gone", || releases().is_empty());
    assert_says(&host.fails(&demo.script("-n orders get configmap settings")), &["not found"]);
    assert_eq!(uids(data), kept);

    let discard =
        [cluster(json!({ "discardAddonObjects": ["PersistentVolumeClaim/orders/data"] }))];
    assert_says(&host.plan(&discard), &["- delete   PersistentVolumeClaim/orders/data"]);
    host.apply(&discard, "--wait");
    eventually("the claim has gone", || demo.select("-n orders pvc", ".metadata.name").is_empty());
    demo.kubectl("-n orders get order/first secret/the-users-own");
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_chart_sees_the_apis_of_an_earlier_add_on_and_a_correction_overtakes_a_hook() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({}))]);
    host.run(r#"bash "$REPO/tests/e2e/manifests/charts.sh" "$PWD/private.json""#);
    let schema = json!({ "openAPIV3Schema": { "type": "object" } });
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": "widgets.example.com" },
        "spec": { "group": "example.com", "scope": "Namespaced", "names": { "kind": "Widget", "plural": "widgets" },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }] },
    });
    let widgets = json!({ "name": "widgets", "manifests": definition.to_string() });
    host.refuses(
        &with_addons(&[chart("picky", "1.0.0", json!({}))]),
        &["install the widgets first"],
    );
    let picky = |values| with(&chart("picky", "1.0.0", values), "/after", json!(["widgets"]));

    // The cluster has no Node, so the hook never ends.
    let stuck = with_addons(&[widgets.clone(), picky(json!({ "hook": true }))]);
    assert_says(&host.plan(&stuck), &["would be configured"]);
    host.apply(&stuck, "");
    host.why_says("cluster/demo", &["Helm waits for its hook job/migrate"]);
    assert_says(&demo.kubectl("-n shop get configmaps -o name"), &["only-with-hook"]);
    // Helm itself would wait five minutes, which is longer than this does.
    host.apply(&with_addons(&[widgets, picky(json!({}))]), "--wait");
    assert_eq!(demo.select("-n shop widgets", ".metadata.name"), ["mine"]);
    assert!(!demo.kubectl("-n shop get configmaps -o name").contains("only-with-hook"));
}
