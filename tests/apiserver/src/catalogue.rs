//! The kinds that the server knows: built in, defined by a CRD, or learned from their first object.

use std::collections::BTreeMap;

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;

use crate::metadata::items;

/// A group and a plural. All versions of a group share their objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Collection {
    pub group: String,
    pub plural: String,
}

impl Collection {
    pub fn new(group: &str, plural: &str) -> Self {
        Self { group: group.to_owned(), plural: plural.to_owned() }
    }

    pub fn defined_by(crd: &Value) -> Self {
        let group = crd["spec"]["group"].as_str().unwrap_or_default();
        Self::new(group, crd["spec"]["names"]["plural"].as_str().unwrap_or_default())
    }

    /// The name in messages, such as `pods` or `clusters.stockman.dev`.
    pub fn title(&self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').to_owned()
    }

    pub fn is_namespaces(&self) -> bool {
        self.title() == "namespaces"
    }

    pub fn is_crds(&self) -> bool {
        self.title() == "customresourcedefinitions.apiextensions.k8s.io"
    }
}

#[derive(Clone)]
pub struct ResourceType {
    pub api: ApiResource,
    pub namespaced: bool,
    pub has_status: bool,
    pub is_custom: bool,
    /// Its entry in a CRD's `spec.versions`, or null.
    pub definition: Value,
}

impl ResourceType {
    fn guess(api_version: &str, kind: &str, namespaced: bool) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let api = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Self { api, namespaced, has_status: true, is_custom: true, definition: Value::Null }
    }

    pub fn collection(&self) -> Collection {
        Collection::new(&self.api.group, &self.api.plural)
    }
}

/// Each row has a version, its kinds in namespaces, and its other kinds. A `+` marks `/status`.
const BUILT_IN: &[(&str, &str, &str)] = &[
    (
        "v1",
        "ConfigMap Endpoints Event PersistentVolumeClaim+ Pod+ Secret Service+ ServiceAccount",
        "Namespace+ Node+ PersistentVolume+",
    ),
    (
        "admissionregistration.k8s.io/v1",
        "",
        "MutatingWebhookConfiguration ValidatingAdmissionPolicy+ ValidatingAdmissionPolicyBinding \
         ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io/v1", "", "CustomResourceDefinition+"),
    ("apps/v1", "DaemonSet+ Deployment+ ReplicaSet+ StatefulSet+", ""),
    ("batch/v1", "CronJob+ Job+", ""),
    ("certificates.k8s.io/v1", "", "CertificateSigningRequest+"),
    ("coordination.k8s.io/v1", "Lease", ""),
    ("discovery.k8s.io/v1", "EndpointSlice", ""),
    ("policy/v1", "PodDisruptionBudget+", ""),
    ("rbac.authorization.k8s.io/v1", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    ("storage.k8s.io/v1", "", "CSIDriver CSINode StorageClass VolumeAttachment+"),
];

pub struct Catalogue(BTreeMap<Collection, ResourceType>);

impl Catalogue {
    pub fn built_in() -> Self {
        let mut types = BTreeMap::new();
        for &(api_version, in_namespaces, others) in BUILT_IN {
            for (kinds, namespaced) in [(in_namespaces, true), (others, false)] {
                for kind in kinds.split_whitespace() {
                    let known = ResourceType {
                        has_status: kind.ends_with('+'),
                        is_custom: false,
                        ..ResourceType::guess(api_version, kind.trim_end_matches('+'), namespaced)
                    };
                    types.insert(known.collection(), known);
                }
            }
        }
        Self(types)
    }

    pub fn all(&self) -> impl Iterator<Item = &ResourceType> {
        self.0.values()
    }

    pub fn get(&self, collection: &Collection) -> Option<&ResourceType> {
        self.0.get(collection)
    }

    /// Returns the type that an object names, which is a guess if the kind is new.
    pub fn type_of(&self, object: &Value, namespaced: bool) -> Option<ResourceType> {
        let kind = object["kind"].as_str()?;
        let guess = ResourceType::guess(object["apiVersion"].as_str()?, kind, namespaced);
        let known =
            self.all().find(|known| known.api.group == guess.api.group && known.api.kind == kind);
        Some(known.cloned().unwrap_or(guess))
    }

    pub fn learn(&mut self, resource: &ResourceType) {
        self.0.entry(resource.collection()).or_insert_with(|| resource.clone());
    }

    pub fn define(&mut self, crd: &Value) {
        let spec = &crd["spec"];
        let versions = items(&spec["versions"]);
        let Some(stored) = versions.iter().find(|version| version["storage"] == true) else {
            return;
        };
        let collection = Collection::defined_by(crd);
        let version = stored["name"].as_str().unwrap_or_default();
        let kind = spec["names"]["kind"].as_str().unwrap_or_default();
        let gvk = GroupVersionKind::gvk(&collection.group, version, kind);
        let defined = ResourceType {
            api: ApiResource::from_gvk_with_plural(&gvk, &collection.plural),
            namespaced: spec["scope"] == "Namespaced",
            has_status: stored["subresources"]["status"].is_object(),
            is_custom: true,
            definition: stored.clone(),
        };
        self.0.insert(collection, defined);
    }

    pub fn forget(&mut self, crd: &Value) {
        self.0.remove(&Collection::defined_by(crd));
    }
}
