//! A shell script stands in for Helm, outside the confinement, against a simulated API server.

use std::{io::Write, path::Path};

use base64::prelude::*;
use flate2::{Compression, write::GzEncoder};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use stockman_api::{AddonObject, Digest, Source};
use stockman_apiserver::ApiServer;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{Error, Jail, Material, Release, delete_object, objects, render, sign_in};

const SHOWS_ARGUMENTS: &str = r#"echo "Error: $*" >&2; exit 1"#;

fn simulated_helm(script: &str) -> (Jail, TempDir) {
    let scratch = tempfile::tempdir().unwrap();
    let program = scratch.path().join("held/program");
    stockman_disk::write(&program, script).unwrap();
    let shell = |root: &Path| {
        let mut command = Command::new("/bin/sh");
        command.arg("helm").current_dir(root);
        Ok(command)
    };
    (Jail::with_launcher(scratch.path(), &program, shell).unwrap(), scratch)
}

fn material(mut addon: Value, sources: &[(Source, &[(&str, &str)])]) -> Material {
    addon["name"] = json!("web");
    addon["namespace"] = json!("apps");
    let entry = |(key, text): &(&str, &str)| (key.to_string(), ByteString(text.as_bytes().into()));
    let sources =
        sources.iter().map(|(source, data)| (source.clone(), data.iter().map(entry).collect()));
    Material { addon: serde_json::from_value(addon).unwrap(), sources: sources.collect() }
}

fn config_map(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name, "namespace": "apps" } })
}

fn listed(name: &str) -> AddonObject {
    objects::identify(&config_map(name), "apps")
}

fn plain() -> Material {
    material(json!({ "manifests": config_map("a").to_string() }), &[])
}

fn inputs() -> Digest {
    Digest::of("inputs")
}

fn put_record(cluster: &ApiServer, version: u32, status: &str, objects: &[Value]) {
    let manifest: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
    let info = json!({ "status": status, "description": format!("stockman {}", inputs()) });
    let release = json!({ "version": version, "manifest": manifest, "info": info });
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(release.to_string().as_bytes()).unwrap();
    put_secret(cluster, version, status, &BASE64_STANDARD.encode(packed.finish().unwrap()));
}

fn put_secret(cluster: &ApiServer, version: u32, status: &str, text: &str) {
    let labels = json!({ "owner": "helm", "name": "web", "status": status });
    cluster.put(&json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": { "namespace": "apps", "name": format!("web.v{version}"), "labels": labels },
        "data": { "release": BASE64_STANDARD.encode(text) },
    }));
}

async fn rendered(script: &str, material: &Material) -> Result<Vec<AddonObject>, Error> {
    let (jail, _scratch) = simulated_helm(script);
    render(jail, material, "1.34.1".parse().unwrap(), &crate::Apis::default()).await
}

#[tokio::test]
async fn manifests_are_wrapped_in_a_chart_and_come_back_as_objects() {
    let script =
        "test -f chart/Chart.yaml -a -f chart/templates/all.yaml && cat chart/manifests/00000";
    assert_eq!(rendered(script, &plain()).await.unwrap(), [listed("a")]);
}

#[tokio::test]
async fn each_kind_of_chart_is_named_after_the_options() {
    let chart =
        |repository| json!({ "chart": { "repository": repository, "name": "c", "version": "1" } });
    let archive = (Source::ConfigMap("files".into()), &[("c.tgz", "x")][..]);
    for (addon, end) in [
        (chart("oci://charts.test/"), "--version=1 -- web oci://charts.test/c"),
        (chart("https://charts.test"), "--version=1 --repo=https://charts.test -- web c"),
        (json!({ "configMap": "files" }), "-- web /chart.tgz"),
    ] {
        let material = material(addon, std::slice::from_ref(&archive));
        let said = rendered(SHOWS_ARGUMENTS, &material).await.unwrap_err().to_string();
        assert!(said.starts_with("template --no-hooks --kube-version="), "{said}");
        assert!(
            said.ends_with(&format!("apps --values=/values.json --values=/secret.json {end}")),
            "{said}"
        );
    }
}

#[tokio::test]
async fn what_cannot_be_laid_out_is_refused_for_good_before_helm_runs() {
    let sources = [
        (Source::ConfigMap("mixed".into()), &[("c.tgz", "x"), ("more", "y")][..]),
        (Source::Secret("keyless".into()), &[][..]),
        (Source::Secret("broken".into()), &[(stockman_api::Addon::VALUES_KEY, "{hunter2")][..]),
    ];
    for (addon, cause) in [
        (json!({ "configMap": "absent" }), "create it in the Cluster's namespace"),
        (json!({ "configMap": "mixed" }), "holds a chart and more"),
        (json!({ "valuesSecret": "keyless" }), "has no key"),
        (json!({ "valuesSecret": "broken" }), "is empty, or is not YAML"),
        (json!({ "manifests": "" }), "hold no objects"),
        (json!({ "manifests": "{" }), "manifests: "),
        (json!({ "manifests": "kind: Pod" }), "needs an apiVersion"),
    ] {
        let error = rendered(SHOWS_ARGUMENTS, &material(addon, &sources)).await.unwrap_err();
        assert!(error.to_string().contains(cause) && !error.is_retryable(), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}

#[test]
fn secret_values_are_hidden_however_they_are_quoted() {
    let values =
        r#"{"a": ["pass", "pass-longer"], "b": {"pin": 123456, "c": "qu\"ote", "d": "yes"}}"#;
    let secret = (Source::Secret("s".into()), &[(stockman_api::Addon::VALUES_KEY, values)][..]);
    let material = material(json!({ "valuesSecret": "s" }), &[secret]);
    let said = "yes:\n pass-longer pass cGFzcw== 123456 qu\\\"ote";
    assert_eq!(material.describe(&said), format!("yes:{}", " <hidden>".repeat(5)));
    assert_eq!(material.describe(&"é".repeat(700)), "é".repeat(600));
}

#[tokio::test]
async fn a_helm_that_dies_silently_still_has_a_cause() {
    let error = rendered("exit 2", &plain()).await.unwrap_err();
    assert_eq!(error.to_string(), "Helm ended with exit status: 2");
    assert!(error.is_retryable());
}

#[tokio::test]
async fn helm_gets_a_token_and_none_of_the_managers_environment() {
    let cluster = ApiServer::new();
    let (mut jail, _scratch) = simulated_helm(
        r#"echo "$HELM_KUBETOKEN ${NO_PROXY%%,*} $(cat cluster-ca.crt) [$CARGO_MANIFEST_DIR]""#,
    );
    sign_in(&mut jail, &cluster.client(), "https://127.0.0.1:1/k8s", "CA").await.unwrap();
    let said = String::from_utf8(jail.helm(&["env"]).await.unwrap()).unwrap();
    assert_eq!(said, "simulated-token-of-stockman-addons 127.0.0.1:1 CA []\n");
}

#[tokio::test]
async fn a_release_is_its_last_deployed_record_and_those_since() {
    let cluster = ApiServer::new();
    let client = cluster.client();
    let read = async || Release::read(&client, "web", "apps").await.unwrap();
    assert!(!read().await.is_made_from(inputs()));

    put_record(&cluster, 8, "failed", &[config_map("old")]);
    put_record(&cluster, 9, "deployed", &[config_map("a")]);
    assert!(read().await.is_made_from(inputs()));
    assert!(!read().await.is_made_from(Digest::of("other")));

    let role = json!({ "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": { "name": "r" } });
    put_record(&cluster, 10, "failed", &[config_map("a"), role]);
    assert!(!read().await.is_made_from(inputs()));
    let objects = read().await.objects().await.unwrap();
    let places: Vec<_> =
        objects.iter().map(|object| (&*object.name, object.namespace.as_deref())).collect();
    assert_eq!(places, [("a", Some("apps")), ("r", None)]);
}

#[tokio::test]
async fn a_refusal_an_outage_and_a_damaged_record_are_told_apart() {
    let cluster = ApiServer::new();
    let client = cluster.client();
    let error = async || Release::read(&client, "web", "apps").await.err().unwrap();
    put_secret(&cluster, 1, "deployed", "not base64");
    assert!(error().await.to_string().starts_with("Helm's record web.v1: "));
    cluster.fail_next("list secrets", 1, 403);
    assert!(matches!(error().await, Error::Refused(_)));
    cluster.set_away(true);
    assert!(matches!(error().await, Error::Unreachable(_)));
}

#[tokio::test]
async fn a_failed_upgrade_takes_back_only_the_protection_that_it_gave() {
    let cluster = ApiServer::new();
    let client = cluster.client();
    let mut kept = config_map("kept");
    kept["metadata"]["annotations"] = json!({ "helm.sh/resource-policy": "keep" });
    for object in [kept, config_map("spared"), config_map("handed")] {
        cluster.put(&object);
    }
    put_record(&cluster, 1, "pending-install", &[]);
    let (jail, _scratch) = simulated_helm(SHOWS_ARGUMENTS);
    let release = Release::read(&client, "web", "apps").await.unwrap();
    let spare = ["kept", "spared", "absent"].map(listed);
    let error =
        release.upgrade(&jail, &plain(), inputs(), &spare, &[listed("handed")]).await.unwrap_err();

    assert!(error.to_string().contains(&format!("--description=stockman {}", inputs())));
    let writes = [
        "delete secrets apps/web.v1",
        "patch configmaps apps/spared",
        "patch configmaps apps/handed",
        "patch configmaps apps/spared",
    ];
    assert_eq!(cluster.take_writes(), writes);
    let annotations =
        |name| cluster.get_json("configmaps", name).unwrap()["metadata"]["annotations"].clone();
    assert!(annotations("apps/spared")["helm.sh/resource-policy"].is_null());
    assert_eq!(annotations("apps/handed")["meta.helm.sh/release-name"], "web");
}

#[tokio::test]
async fn what_is_spared_leaves_the_record_before_an_uninstall() {
    let cluster = ApiServer::new();
    let client = cluster.client();
    put_record(&cluster, 1, "deployed", &[config_map("data"), config_map("other")]);
    let (jail, _scratch) =
        simulated_helm(r#"test "$*" = "uninstall --ignore-not-found --namespace apps -- web""#);
    let read = async || Release::read(&client, "web", "apps").await.unwrap();
    read().await.uninstall(&jail, &[]).await.unwrap();
    assert!(cluster.take_writes().is_empty());
    read().await.uninstall(&jail, &[listed("data")]).await.unwrap();
    assert_eq!(read().await.objects().await.unwrap(), [listed("other")]);
}

#[tokio::test]
async fn drift_is_undone_but_a_job_is_not_run_again() {
    let cluster = ApiServer::new();
    let client = cluster.client();
    let object = |api: &str, kind: &str| json!({ "apiVersion": api, "kind": kind, "metadata": { "name": "x" } });
    put_record(
        &cluster,
        1,
        "deployed",
        &[config_map("a"), object("batch/v1", "Job"), object("apps/v1", "Deployment")],
    );
    let release = Release::read(&client, "web", "apps").await.unwrap();
    assert_eq!(release.undo_drift().await.unwrap().as_deref(), Some("Deployment x"));
    assert_eq!(cluster.take_writes(), ["patch configmaps apps/a", "patch deployments apps/x"]);

    let unserved = AddonObject { group: "absent.test".into(), ..listed("a") };
    delete_object(&client, &unserved).await.unwrap();
    assert!(cluster.get_json("configmaps", "apps/a").is_some());
    for _ in 0..2 {
        delete_object(&client, &listed("a")).await.unwrap();
    }
    assert_eq!(cluster.get_json("configmaps", "apps/a"), None);
}
