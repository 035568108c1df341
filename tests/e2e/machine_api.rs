//! The CRDs against OpenShift's own test cases and real manifests, from `../shared`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stockman_api::manifest::read_yaml;

use crate::harness::*;

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn yaml(text: impl AsRef<[u8]>) -> Value {
    read_yaml(text.as_ref()).unwrap().remove(0)
}

/// The path of a field of `sent` that `stored` lacks. To an API server, null or empty means absent.
fn lost(sent: &Value, stored: &Value) -> Option<String> {
    match sent {
        Value::Null => None,
        Value::Object(fields) if fields.is_empty() && stored.is_null() => None,
        Value::Object(fields) if stored.is_object() => fields
            .iter()
            .find_map(|(name, value)| Some(format!(".{name}{}", lost(value, &stored[name])?))),
        Value::Array(items) if stored.as_array().map(Vec::len) == Some(items.len()) => items
            .iter()
            .enumerate()
            .find_map(|(i, item)| Some(format!("[{i}]{}", lost(item, &stored[i])?))),
        _ => (sent != stored).then(String::new),
    }
}

#[test]
fn the_crds_pass_upstreams_cases_and_keep_every_field_of_real_manifests() {
    let Some(specs) = shared("specs/machine-api") else { return };
    // The cases quote an API server's errors as 1.33 words them, so a 1.33 cluster is the store.
    let host = Host::new();
    host.up(&manifest("base", "local", "1.33", 0, ""));
    let store = host.cluster("base");
    host.run("setsid stockman --home second serve --kubeconfig base.conf >second.log 2>&1 &");
    eventually("its manager is ready", || {
        host.json("stockman --home second status -o json")["manager"]["ready"] == true
    });
    let send = |verb: &str, object: &Value| {
        host.write("object.json", object.to_string());
        let output =
            host.attempt(&store.script(&format!("{verb} -f object.json --validate=false -o json")));
        serde_json::from_slice::<Value>(&output.stdout)
            .map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())
    };

    let mut cases = 0;
    for suite in files(&specs.join("tests")) {
        let tests = &yaml(std::fs::read(suite).unwrap())["tests"];
        for case in ["onCreate", "onUpdate"]
            .iter()
            .flat_map(|when| tests[when].as_array().into_iter().flatten())
        {
            cases += 1;
            let object = |part: &str| {
                let mut object = yaml(case[part].as_str()?);
                object["metadata"] = json!({ "name": format!("case-{cases}") });
                Some(object)
            };
            let mut result = send("create", &object("initial").unwrap());
            if let Some(updated) = object("updated") {
                result.as_ref().unwrap();
                // The manager writes its status at about this time.
                eventually("the update meets no conflict", || {
                    result = send("replace", &updated);
                    !result.as_ref().is_err_and(|said| said.contains("has been modified"))
                });
            }
            match (result, case["expectedError"].as_str()) {
                (Ok(stored), None) => assert_eq!(
                    stored["spec"],
                    object("expected").unwrap()["spec"],
                    "{}",
                    case["name"]
                ),
                // kubectl lists an API server's causes one to a line.
                (Err(said), Some(expected)) => {
                    assert_says(&said.replace("\n* ", ", "), &[expected])
                }
                (result, expected) => {
                    panic!("{}: expected {expected:?}, and got {result:?}", case["name"])
                }
            }
        }
    }
    assert!(cases >= 50, "only {cases} cases were found");

    let mut applied = 0;
    for (index, file) in files(&specs.join("manifests")).into_iter().enumerate() {
        let mut sent = yaml(std::fs::read(&file).unwrap());
        applied += 1;
        // Several share a name, and one has an owner that is not here.
        sent["metadata"]["namespace"] = json!(format!("real-{index}"));
        sent["metadata"]["ownerReferences"].take();
        host.write("real.json", sent.to_string());
        // OpenShift refuses this one too, and one of its cases above demands that.
        if file.ends_with("controlplanemachineset-openstack-root-volume-zones.yaml") {
            assert_says(
                &host.fails("stockman --home second apply -f real.json"),
                &["rootVolume.volumeType"],
            );
            continue;
        }
        host.run("stockman --home second apply -f real.json");
        if sent["status"].is_object() && sent["kind"] == "Machine" {
            host.write("status.json", json!({ "status": sent["status"] }).to_string());
            store.kubectl(
                "patch -f real.json --subresource status --type merge --patch-file status.json",
            );
        } else {
            // A set's status is the manager's to write.
            sent["status"].take();
        }
        assert_eq!(
            lost(&sent, &host.json(&store.script("get -f real.json -o json"))),
            None,
            "{}",
            file.display()
        );
    }
    assert!(applied >= 21, "only {applied} manifests were found");
}
