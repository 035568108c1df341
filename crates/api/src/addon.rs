//! A Cluster's add-ons, and the ConfigMaps and Secrets that settings refer to.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::ByteString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Digest, schema};

/// One Helm release. It has exactly one of `chart`, `manifests` and `configMap`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Addon {
    pub name: String,
    /// In the cluster. It is made if need be. Default: kube-system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Add-ons that have to be healthy before this one is installed or changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<Chart>,
    /// YAML documents, as text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifests: Option<String>,
    /// A ConfigMap beside the Cluster, with one packaged chart or with manifest files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::any_object")]
    pub values: Option<Value>,
    /// A Secret beside the Cluster, whose `values.yaml` is laid over `values`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values_secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Chart {
    /// Its URL, which starts with `https://`, `http://` or `oci://`.
    pub repository: String,
    pub name: String,
    pub version: String,
}

/// It is stored before anything is installed, so that whatever is can be removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AddonStatus {
    pub name: String,
    pub namespace: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// A digest of what was last installed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installed: Option<Digest>,
    pub healthy: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// An object that an add-on has put into the cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddonObject {
    /// Empty for Kubernetes' core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub kind: String,
    /// Absent if its kind has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    /// It is a StatefulSet whose claims are deleted with it.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub owns_claims: bool,
}

impl AddonObject {
    /// Only a cluster knows which kinds have namespaces, so an object that was rendered without one
    /// always names a namespace.
    pub fn is(&self, other: &AddonObject) -> bool {
        let namespaces = self.namespace.as_ref().zip(other.namespace.as_ref());
        (&self.name, &self.kind, &self.group) == (&other.name, &other.kind, &other.group)
            && namespaces.is_none_or(|(own, others)| own == others)
    }
}

/// As `spec.discardAddonObjects` spells it.
impl fmt::Display for AddonObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{}/{namespace}/{}", self.kind, self.name),
            None => write!(f, "{}/{}", self.kind, self.name),
        }
    }
}

/// An object in a Cluster's namespace whose data some setting uses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Source {
    ConfigMap(String),
    Secret(String),
}

/// A source's content, by key.
pub type SourceData = BTreeMap<String, ByteString>;

impl Source {
    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Source::ConfigMap(name) => ("ConfigMap", name),
            Source::Secret(name) => ("Secret", name),
        }
    }

    /// From the object, as stored or as a user wrote it.
    pub fn data(&self, object: &Value) -> SourceData {
        let (encoded, plain) = match self {
            Source::ConfigMap(_) => ("binaryData", "data"),
            Source::Secret(_) => ("data", "stringData"),
        };
        let mut all = SourceData::deserialize(&object[encoded]).unwrap_or_default();
        let texts = object[plain].as_object().into_iter().flatten();
        all.extend(
            texts.filter_map(|(key, text)| Some((key.clone(), ByteString(text.as_str()?.into())))),
        );
        all
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.parts();
        write!(f, "{kind} {name}")
    }
}

impl Addon {
    pub const VALUES_KEY: &str = "values.yaml";

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("kube-system")
    }

    pub fn sources(&self) -> impl Iterator<Item = Source> + use<> {
        let (files, values) = (self.config_map.clone(), self.values_secret.clone());
        files.map(Source::ConfigMap).into_iter().chain(values.map(Source::Secret))
    }
}
