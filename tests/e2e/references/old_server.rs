//! What is a valid ResourceClass, by an API server that still had them.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
#[ignore = "needs Kubernetes 1.30"]
fn a_class_is_valid_exactly_when_kubernetes_1_30_takes_it() {
    let host = Host::new();
    let old = host.bare(r#""$REPO/target/kubernetes-1.30/bin/kube-apiserver" --feature-gates DynamicResourceAllocation=true --runtime-config resource.k8s.io/v1alpha2=true"#);
    let terms = |term: Value| json!({ "nodeSelectorTerms": [term] });
    let mut changes = vec![
        ("/suitableNodes", json!({})),
        ("/suitableNodes", terms(json!({}))),
        ("/unknown", json!(1)),
    ];
    changes.extend(
        ["a.b", "", "Upper", "a_b", "a:b", &"a".repeat(254)]
            .map(|name| ("/metadata", json!({ "name": name }))),
    );
    changes.extend(
        ["a", "", "GPU.example.com", "a_b", "-a", &"a".repeat(63), &"a".repeat(64)]
            .map(|driver| ("/driverName", json!(driver))),
    );
    changes.extend(
        [json!(false), json!("yes"), Value::Null].map(|value| ("/structuredParameters", value)),
    );
    for (kind, name, namespace) in
        [("K", "n", ""), ("", "n", ""), ("K", "", ""), ("K", "Any Name", "ns"), ("K", "n", "a.b")]
    {
        changes.push((
            "/parametersRef",
            json!({ "apiGroup": "any/v1", "kind": kind, "name": name, "namespace": namespace }),
        ));
    }
    for (list, key) in [
        ("matchExpressions", "a.io/b"),
        ("matchExpressions", "a b"),
        ("matchFields", "metadata.name"),
        ("matchFields", "spec.x"),
    ] {
        for operator in ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Is"] {
            for values in [json!([]), json!(["1"]), json!(["Not a label"]), json!(["1", "2"])] {
                changes.push((
                    "/suitableNodes",
                    terms(
                        json!({ list: [{ "key": key, "operator": operator, "values": values }] }),
                    ),
                ));
            }
        }
    }
    let mut valid = 0;
    for (field, value) in &changes {
        let mut class = old_class("class", "gpu.example.com");
        class[&field[1..]] = value.clone();
        host.write("class.json", class.to_string());
        let [theirs, ours] = [
            &old.script("create --dry-run=server -f class.json"),
            "stockman convert -f class.json",
        ]
        .map(|script| host.attempt(script));
        // A reference that leads nowhere is valid.
        let said = String::from_utf8_lossy(&ours.stderr);
        assert_eq!(
            ours.status.success() || said.contains("in the input"),
            theirs.status.success(),
            "{class}\n{said}\n{theirs:?}"
        );
        valid += usize::from(theirs.status.success());
    }
    println!("{valid} of {} were valid", changes.len());
    assert!(valid > 20 && valid < changes.len() - 20);
}
