//! Applies a release's objects again, as Helm did, and reads their health from the replies.

use std::collections::BTreeMap;

use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, GroupVersionKind, Patch, PatchParams},
    discovery::{self, Scope},
};
use serde_json::Value;
use stockman_api::{keys, manifest};

use crate::error::{Error, Result};

/// Returns the first object that is not ready, if there is one.
pub async fn undo(
    client: &Client,
    release: &str,
    release_namespace: &str,
    manifests: &str,
) -> Result<Option<String>> {
    let mut kinds = BTreeMap::new();
    let mut unready = None;
    for value in manifest::values_as_kubectl(manifests.as_bytes()).map_err(Error::manifests)? {
        let mut object: DynamicObject = serde_json::from_value(value).map_err(Error::manifests)?;
        let types = object.types.clone().unwrap_or_default();
        let kind = GroupVersionKind::try_from(types).map_err(Error::manifests)?;
        // One that has finished and been cleared away would run again.
        if kind.kind == "Job" {
            continue;
        }
        let key = (kind.api_version(), kind.kind.clone());
        if !kinds.contains_key(&key) {
            kinds.insert(key.clone(), discovery::pinned_kind(client, &kind).await?);
        }
        let (resource, capabilities) = &kinds[&key];
        let api: Api<DynamicObject> = if capabilities.scope == Scope::Namespaced {
            let namespace = object.namespace().filter(|namespace| !namespace.is_empty());
            Api::namespaced_with(
                client.clone(),
                namespace.as_deref().unwrap_or(release_namespace),
                resource,
            )
        } else {
            Api::all_with(client.clone(), resource)
        };
        object.labels_mut().insert(keys::MANAGED_BY_LABEL.to_owned(), "Helm".to_owned());
        for (key, value) in [("name", release), ("namespace", release_namespace)] {
            object
                .annotations_mut()
                .insert(format!("meta.helm.sh/release-{key}"), value.to_owned());
        }
        // Under any other name, a field that the next version drops would stay.
        let live = api
            .patch(&object.name_any(), &PatchParams::apply("helm").force(), &Patch::Apply(&object))
            .await?;
        if !is_ready(&kind.kind, live.metadata.generation, &live.data) {
            unready.get_or_insert(format!("{} {}", kind.kind, live.name_any()));
        }
    }
    Ok(unready)
}

fn is_ready(kind: &str, generation: Option<i64>, object: &Value) -> bool {
    let status = &object["status"];
    let number = |name: &str| status[name].as_i64().unwrap_or(0);
    let (wanted, ready, updated) = match kind {
        "Deployment" | "StatefulSet" => (
            object["spec"]["replicas"].as_i64().unwrap_or(1),
            "availableReplicas",
            "updatedReplicas",
        ),
        "DaemonSet" => {
            (number("desiredNumberScheduled"), "numberAvailable", "updatedNumberScheduled")
        }
        _ => {
            let is_verdict = |condition: &&Value| {
                ["Ready", "Available", "Established"].iter().any(|name| condition["type"] == *name)
            };
            let has_ended = status["phase"] == "Succeeded";
            return has_ended
                || status["conditions"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter(is_verdict)
                    .all(|condition| condition["status"] == "True");
        }
    };
    let rolls = object["spec"]["updateStrategy"]["type"] != "OnDelete";
    let has_rolled = number(updated) >= wanted && number("replicas") <= wanted;
    Some(number("observedGeneration")) >= generation
        && number(ready) >= wanted
        && (has_rolled || !rolls)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_deployment_is_not_ready_while_old_pods_cover_for_a_new_one() {
        let is_ready = |replicas: u32, seen: u32| {
            let status = json!({ "observedGeneration": seen, "replicas": replicas, "availableReplicas": 1, "updatedReplicas": 1 });
            super::is_ready(
                "Deployment",
                Some(2),
                &json!({ "spec": { "replicas": 1 }, "status": status }),
            )
        };
        assert_eq!([is_ready(1, 2), is_ready(2, 2), is_ready(1, 1)], [true, false, false]);
    }
}
