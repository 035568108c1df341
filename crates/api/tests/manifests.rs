//! Files as people really save and type them.
#![allow(clippy::unwrap_used)]

use serde_json::{Value, json};
use stockman_api::manifest::{Document, Error, MAX_BYTES, documents, values};

fn parse(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    documents(values(bytes)?)
}

const EXAMPLES: [&str; 2] =
    [include_str!("../../../examples/demo.yaml"), include_str!("../../../examples/simulated.yaml")];
const POOL: &str = "apiVersion: stockman.dev/v1alpha1\nkind: NodePool\nmetadata: {name: w}\nspec:\n  machineType: small\n";

fn error(text: impl AsRef<[u8]>) -> String {
    parse(text.as_ref()).unwrap_err().to_string()
}

#[test]
fn the_examples_mean_the_same_however_they_are_saved() {
    for example in EXAMPLES {
        let clean: Vec<Document> = parse(example.as_bytes()).unwrap();
        assert_eq!(clean.len(), 2);
        let values: Vec<&Value> = clean.iter().map(|document| &document.value).collect();
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": values });
        let variants = [
            example.replace('\n', "\r\n"),
            format!("\u{feff}{example}"),
            format!("---\n# nothing\n---\n{example}\n---\n\n---\n...\n"),
            example.replace('\n', "  # note\n"),
            example.trim_end().to_owned(),
            list.to_string(),
            format!("\u{feff}{}", serde_json::to_string_pretty(&list).unwrap().replace("  ", "\t")),
            json!(values).to_string(),
            example
                .replace("spec:", "status: {replicas: 9}\nspec:")
                .replace("metadata: {", "metadata: {uid: x, creationTimestamp: null, "),
        ];
        for variant in variants {
            assert_eq!(parse(variant.as_bytes()).unwrap(), clean, "{variant}");
        }
    }
}

#[test]
fn words_that_old_yaml_took_for_booleans_stay_text() {
    let parsed = parse(format!("{POOL}  zones: [no, y]\n  labels:\n").as_bytes()).unwrap();
    assert_eq!(parsed[0].value["spec"], json!({ "machineType": "small", "zones": ["no", "y"] }));
}

#[test]
fn a_mistake_is_named_with_its_field_and_fix() {
    for (more, expected) in [
        (
            "  replica: 2",
            r#"nodepool/w: spec.replica: unknown field "replica"; did you mean "replicas"?"#,
        ),
        ("  replicas: -1", "spec.replicas: this must be a whole number from 0 to 10000"),
        ("  replicas: '2'", "without quotes"),
        ("  replicas: 2.5", "whole number"),
        ("  labels: {gpu: true}", "spec.labels.gpu: this must be text"),
        ("  hosts: [010.0.0.1]", "spec.hosts[0]: this must be an IPv4 address with no leading"),
        ("  taints: [{key: k, effect: e, timeAdded: now}]", "timeAdded: this must be a time like"),
        ("  zones: a", "spec.zones: this must be a list"),
        ("  taints: [{key: k}]", "spec.taints[0].effect: it is missing"),
        ("  machineType: large", "duplicate"),
        ("---\n{apiVersion: apps/v1, kind: Deployment}", "belongs inside a cluster"),
        ("---\n{apiVersion: stockman.dev/v1alpha1, kind: Nodepool}", r#"did you mean "NodePool"?"#),
        ("---\n{apiVersion: v1, kind: NodePool}", "write stockman.dev/v1alpha1"),
        ("---\njust words", "document 2: kind: it is missing"),
        ("---\n{kind: AllowList, apiVersion: v1}", "belongs inside a cluster"),
    ] {
        let said = error(format!("{POOL}{more}"));
        assert!(said.contains(expected), "{more}: {said}");
    }
    assert!(
        error(POOL.encode_utf16().flat_map(u16::to_le_bytes).chain([0xff]).collect::<Vec<_>>())
            .contains("save it as UTF-8")
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    assert!(error(vec![b'#'; MAX_BYTES + 1]).contains("larger than 16 MiB"));
    assert!(error(format!("a: {}{}", "[".repeat(100), "]".repeat(100))).contains("limit"));
    let doubling: String =
        (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    assert!(error(format!("a0: &a0 x\n{doubling}")).contains("limit"));
}

#[test]
fn a_syntax_error_does_not_quote_a_secret() {
    let said =
        error("apiVersion: v1\nkind: Secret\nstringData:\n  password: \"hunter2\n  other: [");
    assert!(said.contains("line") && !said.contains("hunter2"), "{said}");
}

#[test]
fn the_example_addons_are_valid_and_a_circle_is_not() {
    use stockman_api::validation::addon;
    let example = parse(include_bytes!("../../../examples/addons.yaml")).unwrap().remove(0);
    let Some(stockman_api::Object::Cluster(cluster)) = example.object else {
        panic!("it is no Cluster")
    };
    let mut all = cluster.spec.addons;
    assert_eq!([0, 1, 2].map(|index| addon(&all, index)), [Ok(()), Ok(()), Ok(())]);
    all[0].after = vec![all[2].name.clone()];
    assert!(addon(&all, 1).unwrap_err().message.contains("wait for itself"));
}

#[test]
fn an_empty_map_is_applied_as_none_except_among_another_programs_fields() {
    let applied = |more: &str| parse(format!("{POOL}{more}").as_bytes()).unwrap().remove(0).value;
    assert_eq!(applied("  labels: {}\n  node: {sysctls: {}, kubelet: {}}"), applied(""));
    assert_eq!(
        applied("  node: {kubelet: {evictionHard: {}}}")["spec"]["node"]["kubelet"],
        json!({ "evictionHard": {} })
    );
}
