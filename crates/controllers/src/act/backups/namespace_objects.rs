//! Which of a namespace's objects a restore is about, and how one is put over its later self.

use std::{collections::BTreeMap, time::Duration};

use kube::{
    Client, Discovery,
    discovery::{Scope, verbs},
};
use serde_json::{Value, json};
use stockman_store::ignore_not_found;

use super::cluster_objects::{
    Objects, as_new, empty_token, has_controller, is_deleting, is_token, strip, text,
};

/// The name of the quota that keeps pods from starting, and of the Secret that holds those to start.
pub const OWN_NAME: &str = "stockman-restoring";
const TRIES: usize = 5;
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

/// The namespaced kinds that etcd holds, each in the version that it is stored in.
pub async fn kinds(client: &Client) -> kube::Result<Vec<Objects>> {
    let services =
        Objects::of(client, "apiregistration.k8s.io/v1", "APIService").list("", "").await?;
    let aggregated = services.iter().filter(|service| service["spec"]["service"].is_object());
    let mut excluded: Vec<&str> =
        aggregated.filter_map(|service| service["spec"]["group"].as_str()).collect();
    excluded.push("events.k8s.io");
    let definitions = Objects::of(client, "apiextensions.k8s.io/v1", "CustomResourceDefinition");
    // Reading another version would call a conversion webhook.
    let mut stored_versions = BTreeMap::new();
    for definition in definitions.list("", "").await? {
        let mut versions = definition["spec"]["versions"].as_array().into_iter().flatten();
        let stored =
            versions.find(|version| version["storage"] == true && version["served"] == true);
        let version = stored.and_then(|version| version["name"].as_str()).map(str::to_owned);
        stored_versions
            .extend(version.map(|version| (text(&definition, "name").to_owned(), version)));
    }
    let discovery = Discovery::new(client.clone()).exclude(&excluded).run().await?;
    let mut kinds = Vec::new();
    for (mut resource, capabilities) in
        discovery.groups().flat_map(|group| group.resources_by_stability())
    {
        let is_stored =
            [verbs::LIST, verbs::CREATE].iter().all(|verb| capabilities.supports_operation(verb));
        if capabilities.scope == Scope::Namespaced && is_stored && resource.plural != "events" {
            if let Some(version) =
                stored_versions.remove(&format!("{}.{}", resource.plural, resource.group))
            {
                resource.api_version = format!("{}/{version}", resource.group);
                resource.version = version;
            }
            kinds.push(Objects { client: client.clone(), resource });
        }
    }
    // What others need comes first, and what could refuse others last.
    kinds.sort_by_key(|kind| match (&*kind.resource.group, &*kind.resource.kind) {
        ("", "ServiceAccount") => 0,
        ("", "ResourceQuota" | "LimitRange") => 3,
        ("", _) => 1,
        _ => 2,
    });
    Ok(kinds)
}

pub fn is_core(object: &Value, kind: &str) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == kind
}

/// Returns true if Kubernetes makes the object from others, or if making it again would repeat work.
pub fn is_left_alone(object: &Value) -> bool {
    let version = object["apiVersion"].as_str().unwrap_or_default();
    let group = version.split_once('/').map_or("", |(group, _)| group);
    let (name, labels) = (text(object, "name"), &object["metadata"]["labels"]);
    match (group, object["kind"].as_str().unwrap_or_default()) {
        ("coordination.k8s.io", _) | ("", "Pod") => true,
        ("", "ConfigMap") => name == "kube-root-ca.crt",
        ("", "ResourceQuota" | "Secret") => name == OWN_NAME,
        ("", "Endpoints") => !labels["endpoints.kubernetes.io/managed-by"].is_null(),
        ("batch", "Job") => {
            let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
            has_controller(object)
                || conditions.any(|found| found["type"] == "Complete" || found["type"] == "Failed")
        }
        ("apps", "ReplicaSet" | "ControllerRevision")
        | ("discovery.k8s.io" | "resource.k8s.io", _) => has_controller(object),
        _ => false,
    }
}

fn wanted(backed_up: &Value) -> Value {
    if is_core(backed_up, "Secret") && is_token(backed_up) {
        return empty_token(backed_up);
    }
    let mut wanted = as_new(backed_up);
    if backed_up["apiVersion"] == "batch/v1"
        && backed_up["kind"] == "Job"
        && backed_up["spec"]["manualSelector"] != true
    {
        // These hold the old Job's uid.
        let labels = ["controller-uid", "batch.kubernetes.io/controller-uid"];
        strip(&mut wanted, "/spec", &["selector"]);
        strip(&mut wanted, "/metadata/labels", &labels);
        strip(&mut wanted, "/spec/template/metadata/labels", &labels);
    }
    wanted
}

/// A Service leaves its addresses and ports to Kubernetes, which keeps those that it has.
fn without_allocations(service: &Value) -> Value {
    let mut service = service.clone();
    if service["spec"]["clusterIP"] != "None" {
        strip(&mut service, "/spec", &["clusterIP", "clusterIPs", "healthCheckNodePort"]);
    }
    for port in service["spec"]["ports"].as_array_mut().into_iter().flatten() {
        strip(port, "", &["nodePort"]);
    }
    service
}

fn has_code<T>(result: &kube::Result<T>, code: u16) -> bool {
    matches!(result, Err(kube::Error::Api(status)) if status.code == code)
}

/// Makes the cluster's object as it was, and returns it. One whose immutable fields differ is made anew.
pub async fn put(kind: &Objects, backed_up: &Value) -> kube::Result<Value> {
    let mut wanted = wanted(backed_up);
    let mut tries = 0;
    loop {
        tries += 1;
        let present = kind.get(text(&wanted, "namespace"), text(&wanted, "name")).await?;
        let written = match &present {
            None => kind.create(&wanted).await,
            // Its token works, and its Job has done part of its work.
            Some(present)
                if text(present, "uid") == text(backed_up, "uid")
                    && wanted != as_new(backed_up)
                    && !is_core(present, "Service") =>
            {
                return Ok(present.clone());
            }
            Some(present) => {
                let mut update = wanted.clone();
                for field in ["uid", "resourceVersion", "ownerReferences", "finalizers"] {
                    update["metadata"][field] = present["metadata"][field].clone();
                }
                kind.replace(&update).await
            }
        };
        let is_going = written.as_ref().is_ok_and(is_deleting);
        if tries == TRIES || !(has_code(&written, 409) || has_code(&written, 422) || is_going) {
            return written;
        }
        if has_code(&written, 409) {
            continue;
        }
        if is_core(&wanted, "Service") && wanted != without_allocations(&wanted) && !is_going {
            wanted = without_allocations(&wanted);
        } else if let Some(present) = present {
            remove_for(kind, &present, &wanted).await?;
        }
    }
}

/// It goes only if the API server would accept its successor.
async fn remove_for(kind: &Objects, present: &Value, successor: &Value) -> kube::Result<()> {
    let (api, name) = (kind.api(text(present, "namespace")), text(present, "name"));
    let body = serde_json::from_value(successor.clone()).map_err(kube::Error::SerdeError)?;
    let tried =
        api.create(&kube::api::PostParams { dry_run: true, field_manager: None }, &body).await;
    if !has_code(&tried, 409) {
        tried?;
    }
    ignore_not_found(api.delete(name, &kube::api::DeleteParams::background()).await)?;
    await_removal(kind, present).await
}

/// Returns once the object is gone, or has been waited for long enough.
pub async fn await_removal(kind: &Objects, object: &Value) -> kube::Result<()> {
    let began = tokio::time::Instant::now();
    let is_it = |found: Value| text(&found, "uid") == text(object, "uid");
    while kind.get(text(object, "namespace"), text(object, "name")).await?.is_some_and(is_it)
        && began.elapsed() < REMOVAL_TIMEOUT
    {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

/// The patch that gives an object its owners, by their present uids, and its fields' managers.
/// An owner that is gone is left out, since the garbage collector would delete the object for it.
pub fn relations(backed_up: &Value, present_uids: &BTreeMap<String, String>) -> Value {
    let owners = backed_up["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    let renewed = owners.filter_map(|owner| {
        let mut renewed = owner.clone();
        renewed["uid"] = json!(present_uids.get(owner["uid"].as_str()?)?);
        Some(renewed)
    });
    let mut metadata = json!({ "managedFields": backed_up["metadata"]["managedFields"] });
    let renewed: Vec<Value> = renewed.collect();
    if !renewed.is_empty() {
        metadata["ownerReferences"] = json!(renewed);
    }
    json!({ "metadata": metadata })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_controllers_make_and_jobs_that_have_ended_are_left_alone() {
        let owned = json!({ "ownerReferences": [{ "controller": true }] });
        let ended = json!({ "conditions": [{ "type": "Complete" }] });
        for (version, kind, metadata, status, expected) in [
            ("apps/v1", "ReplicaSet", owned.clone(), json!({}), true),
            ("apps/v1", "ReplicaSet", json!({}), json!({}), false),
            ("v1", "Secret", owned.clone(), json!({}), false),
            ("batch/v1", "Job", json!({}), ended.clone(), true),
            ("batch/v1", "Job", json!({}), json!({}), false),
            ("example.com/v1", "Job", owned, ended, false),
        ] {
            let object = json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "status": status });
            assert_eq!(is_left_alone(&object), expected, "{object}");
        }
    }

    #[test]
    fn an_owner_is_named_by_its_new_uid_or_not_at_all() {
        let object =
            json!({ "metadata": { "ownerReferences": [{ "uid": "old" }, { "uid": "gone" }] } });
        let patch = relations(&object, &[("old".to_owned(), "new".to_owned())].into());
        assert_eq!(patch["metadata"]["ownerReferences"], json!([{ "uid": "new" }]));
    }
}
