//! The objects in an add-on's manifests, and the same objects in its cluster.

use std::collections::{BTreeMap, btree_map::Entry};

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams},
    discovery::{self, Scope},
    error::DiscoveryError,
};
use serde_json::{Value, json};
use stockman_api::{AddonObject, manifest};
use stockman_store::ignore_not_found;

use crate::error::{Error, Result};

/// Helm does not delete an object that leaves a release while this says `keep` on it.
const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

/// It names a namespace whatever its kind, since only a cluster knows which kinds have one.
pub fn identify(object: &Value, default_namespace: &str) -> AddonObject {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let api_version = text(&object["apiVersion"]);
    let namespace = text(&object["metadata"]["namespace"]);
    AddonObject {
        group: api_version.split_once('/').map_or("", |(group, _)| group).to_owned(),
        kind: text(&object["kind"]),
        namespace: Some(if namespace.is_empty() {
            default_namespace.to_owned()
        } else {
            namespace
        }),
        name: text(&object["metadata"]["name"]),
        owns_claims: object["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"]
            == "Delete",
    }
}

pub fn listed(manifests: &[u8], default_namespace: &str) -> Result<Vec<AddonObject>> {
    let objects = manifest::values_as_kubectl(manifests).map_err(Error::manifests)?;
    let objects = objects.iter().map(|object| identify(object, default_namespace));
    // The store would refuse a status that names one of any other length.
    let is_real = |object: &AddonObject| object.to_string().len() + object.group.len() < 1024;
    Ok(objects.filter(is_real).collect())
}

/// Succeeds if the object is gone already.
pub async fn delete_object(client: &Client, object: &AddonObject) -> Result<()> {
    Ok(Objects::new(client).delete(object).await?)
}

pub struct Objects<'a> {
    client: &'a Client,
    /// By group: each kind that the cluster serves, and whether it has namespaces.
    groups: BTreeMap<String, Vec<(ApiResource, bool)>>,
}

impl<'a> Objects<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, groups: BTreeMap::new() }
    }

    async fn resource(
        &mut self,
        object: &AddonObject,
    ) -> kube::Result<Option<(ApiResource, bool)>> {
        let kinds = match self.groups.entry(object.group.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let served = match discovery::group(self.client, &object.group).await {
                    Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => Vec::new(),
                    group => group?.resources_by_stability(),
                };
                let served =
                    served.into_iter().map(|(kind, can)| (kind, can.scope == Scope::Namespaced));
                unknown.insert(served.collect())
            }
        };
        Ok(kinds.iter().find(|(resource, _)| resource.kind == object.kind).cloned())
    }

    /// Takes the namespace off each whose kind has none.
    pub async fn resolve(&mut self, objects: &mut [AddonObject]) -> kube::Result<()> {
        for object in objects {
            if let Some((_, false)) = self.resource(object).await? {
                object.namespace = None;
            }
        }
        Ok(())
    }

    /// `None` if the cluster does not serve its kind, and so has no such object.
    async fn api(&mut self, object: &AddonObject) -> kube::Result<Option<Api<DynamicObject>>> {
        let Some((resource, is_namespaced)) = self.resource(object).await? else { return Ok(None) };
        Ok(Some(match object.namespace.as_deref().filter(|_| is_namespaced) {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }))
    }

    async fn annotate(&mut self, object: &AddonObject, annotations: Value) -> kube::Result<()> {
        let Some(api) = self.api(object).await? else { return Ok(()) };
        let patch = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
        ignore_not_found(api.patch_metadata(&object.name, &PatchParams::default(), &patch).await)
    }

    /// Tells Helm to keep it. False if it says so already, or is not there.
    pub async fn protect(&mut self, object: &AddonObject) -> kube::Result<bool> {
        let Some(api) = self.api(object).await? else { return Ok(false) };
        let live = api.get_metadata_opt(&object.name).await?;
        if live.is_none_or(|live| {
            live.annotations().get(RESOURCE_POLICY).is_some_and(|policy| policy == "keep")
        }) {
            return Ok(false);
        }
        self.annotate(object, json!({ RESOURCE_POLICY: "keep" })).await.map(|()| true)
    }

    pub async fn unprotect(&mut self, object: &AddonObject) -> kube::Result<()> {
        self.annotate(object, json!({ RESOURCE_POLICY: null })).await
    }

    /// Helm takes an object that is there already only if it names the release.
    pub async fn hand_to(
        &mut self,
        object: &AddonObject,
        name: &str,
        namespace: &str,
    ) -> kube::Result<()> {
        let owner = json!({ "meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace });
        self.annotate(object, owner).await
    }

    pub async fn delete(&mut self, object: &AddonObject) -> kube::Result<()> {
        let Some(api) = self.api(object).await? else { return Ok(()) };
        ignore_not_found(api.delete(&object.name, &DeleteParams::background()).await)
    }
}
