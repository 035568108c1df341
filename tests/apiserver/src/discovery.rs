//! The paths that hold no objects.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::catalogue::Catalogue;

pub fn document(catalogue: &Catalogue, path: &str) -> Option<Value> {
    match path {
        "/version" => Some(json!({
            "major": "1", "minor": "34", "gitVersion": "v1.34.0", "gitCommit": "",
            "gitTreeState": "clean", "buildDate": "", "goVersion": "", "compiler": "",
            "platform": "linux/amd64",
        })),
        "/api" => Some(
            json!({ "kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": [] }),
        ),
        "/apis" => Some(groups(catalogue)),
        _ => resources(catalogue, path.strip_prefix("/apis/").or(path.strip_prefix("/api/"))?),
    }
}

fn groups(catalogue: &Catalogue) -> Value {
    let mut versions: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for resource in catalogue.all().filter(|resource| !resource.api.group.is_empty()) {
        versions.entry(&resource.api.group).or_default().insert(&resource.api.version);
    }
    let mut groups = Vec::new();
    for (group, versions) in versions {
        let entry =
            |version| json!({ "groupVersion": format!("{group}/{version}"), "version": version });
        let versions: Vec<Value> = versions.into_iter().map(entry).collect();
        groups
            .push(json!({ "name": group, "preferredVersion": versions[0], "versions": versions }));
    }
    json!({ "apiVersion": "v1", "kind": "APIGroupList", "groups": groups })
}

fn resources(catalogue: &Catalogue, api_version: &str) -> Option<Value> {
    let mut resources = Vec::new();
    for resource in catalogue.all().filter(|resource| resource.api.api_version == api_version) {
        resources.push(json!({
            "name": resource.api.plural,
            "singularName": resource.api.kind.to_lowercase(),
            "kind": resource.api.kind,
            "namespaced": resource.namespaced,
            "verbs": ["create", "delete", "get", "list", "patch", "update", "watch"],
        }));
    }
    (!resources.is_empty()).then(|| {
        json!({
            "apiVersion": "v1", "kind": "APIResourceList",
            "groupVersion": api_version, "resources": resources,
        })
    })
}
