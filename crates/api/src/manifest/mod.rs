//! Reads users' YAML and JSON into checked documents.

mod fields;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    Kind, OLD_DEVICE_API, Object,
    validation::{self, Problem},
};

pub const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 64;
const MAX_ALIASES: usize = 10_000;
pub const MAX_DOCUMENTS: usize = 20_000;
const MAX_NODES: usize = 1_000_000;

/// Core kinds that belong in the store beside Stockman's own.
const CORE_KINDS: [&str; 3] = ["Namespace", "Secret", "ConfigMap"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is larger than {} MiB; split it into several files", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it holds more than {MAX_DOCUMENTS} objects; split it into several files")]
    TooMany,
    #[error("it is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("{message}")]
    Syntax { message: String, line: Option<u64> },
    #[error("{document}: {problem}")]
    Invalid { document: String, problem: Problem },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// As the user wrote it, so that applying it claims no field that they left out.
    pub value: Value,
    /// `None` for a core kind.
    pub object: Option<Object>,
}

impl Document {
    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty())
    }

    pub fn is_namespaced(&self) -> bool {
        self.object.as_ref().map_or(self.kind() != "Namespace", |o| o.kind().is_namespaced())
    }

    pub fn set_namespace(&mut self, namespace: &str) {
        self.value["metadata"]["namespace"] = namespace.into();
        if let Some(object) = &mut self.object {
            object.meta_mut().namespace = Some(namespace.to_owned());
        }
    }

    /// As kubectl spells it: `nodepool/workers`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind().to_lowercase(), self.name())
    }
}

/// Every document of a YAML or JSON file, within the limits above.
pub fn read_yaml<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, Error> {
    read(bytes, false)
}

fn read<T: DeserializeOwned>(bytes: &[u8], as_kubectl: bool) -> Result<Vec<T>, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let text = str::from_utf8(bytes).map_err(|_| Error::NotText)?;
    let options = serde_saphyr::options! {
        // In Stockman's own files `no` and `y` are names, as in YAML 1.2.
        strict_booleans: !as_kubectl,
        legacy_octal_numbers: as_kubectl,
        // A snippet could show a Secret's data.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_aliases: MAX_ALIASES,
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| Error::Syntax {
        message: error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
        line: error.location().map(|at| at.line()),
    })
}

/// Each object of a file, with lists unpacked.
pub fn values(bytes: &[u8]) -> Result<Vec<Value>, Error> {
    objects_in(read_yaml(bytes)?)
}

/// The same for a cluster's own objects, in which `0644` is octal and `yes` is true.
pub fn values_as_kubectl(bytes: &[u8]) -> Result<Vec<Value>, Error> {
    objects_in(read(bytes, true)?)
}

fn objects_in(documents: Vec<Value>) -> Result<Vec<Value>, Error> {
    let mut values = Vec::new();
    documents.into_iter().for_each(|value| flatten(value, &mut values));
    if values.len() > MAX_DOCUMENTS { Err(Error::TooMany) } else { Ok(values) }
}

pub fn documents(values: Vec<Value>) -> Result<Vec<Document>, Error> {
    let checked =
        values.into_iter().enumerate().map(|(index, mut value)| match check(&mut value) {
            Ok(object) => Ok(Document { value, object }),
            Err(problem) => {
                let document = match (value["kind"].as_str(), value["metadata"]["name"].as_str()) {
                    (Some(kind), Some(name)) => format!("{}/{name}", kind.to_lowercase()),
                    _ => format!("document {}", index + 1),
                };
                Err(Error::Invalid { document, problem })
            }
        });
    checked.collect()
}

fn flatten(mut value: Value, into: &mut Vec<Value>) {
    if value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
        && value.get("items").is_some()
    {
        value = value["items"].take();
    }
    match value {
        Value::Null => {}
        Value::Array(items) => items.into_iter().for_each(|item| flatten(item, into)),
        other => into.push(other),
    }
}

/// A v1alpha2 class, or its parameters, as the kind that it is stored as.
fn rehome(value: &mut Value) {
    let is_parameters = value["kind"] == "ResourceClassParameters";
    if value["apiVersion"] != OLD_DEVICE_API || !(is_parameters || value["kind"] == "ResourceClass")
    {
        return;
    }
    let mut spec = value.take();
    let mut take = |name: &str| spec.as_object_mut().and_then(|fields| fields.remove(name));
    let (kind, mut metadata, _) = (take("kind"), take("metadata"), take("apiVersion"));
    // That one was inside its cluster, and says nothing of which cluster it is for.
    let namespace = metadata.as_mut().and_then(|own| own.as_object_mut()?.remove("namespace"));
    if is_parameters {
        spec["namespace"] = namespace.into();
    }
    *value = serde_json::json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec });
}

fn check(value: &mut Value) -> Result<Option<Object>, Problem> {
    rehome(value);
    let text = |field: &str| {
        let found = field.split('.').fold(&*value, |value, name| &value[name]);
        match found {
            Value::String(text) if !text.is_empty() => Ok(text.clone()),
            Value::Number(_) | Value::Bool(_) => Err(fields::unquoted(field)),
            _ => Err(Problem::new(field, "it is missing; add it")),
        }
    };
    let (kind, api_version) = (text("kind")?, text("apiVersion")?);
    let ours = Kind::ALL.iter().find(|known| known.resource().kind == kind);
    if ours.is_none() && !CORE_KINDS.contains(&kind.as_str()) {
        return Err(unknown_kind(&kind, &api_version));
    }
    let expected = ours.map_or("v1".to_owned(), |kind| kind.resource().api_version);
    if api_version != expected {
        let message = format!("{api_version:?} does not serve {kind}; write {expected}");
        return Err(Problem::new("apiVersion", message));
    }
    // A name becomes part of a URL, in which it must not be able to name anything else.
    validation::subdomain("metadata.name", &text("metadata.name")?)?;
    drop_server_fields(value);
    let Some(kind) = ours else { return Ok(None) };
    fields::check(*kind, value)?;
    let parsed =
        kind.parse(value).map_err(|e| Problem::new(e.path().to_string(), e.inner().to_string()));
    parsed.map(Some)
}

fn unknown_kind(kind: &str, api_version: &str) -> Problem {
    if api_version.starts_with("stockman.dev") || api_version.starts_with("machine.openshift.io") {
        return Problem::unknown("kind", "kind", kind, Kind::ALL.iter().map(|k| k.resource().kind));
    }
    if api_version == OLD_DEVICE_API || kind.ends_with("Parameters") {
        return Problem::new(
            "kind",
            format!("no cluster takes a {kind} of {api_version} any more; see `stockman convert`"),
        );
    }
    let fix = "apply it with kubectl and the file that `stockman kubeconfig NAME` prints";
    Problem::new("kind", format!("a {kind} belongs inside a cluster; {fix}"))
}

/// So that the output of `get -o yaml` can be applied again, here or in another home.
fn drop_server_fields(value: &mut Value) {
    const SET_BY_SERVER: [&str; 6] =
        ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"];
    if let Some(metadata) = value["metadata"].as_object_mut() {
        metadata.retain(|name, _| !SET_BY_SERVER.contains(&name.as_str()));
    }
    if let Some(fields) = value.as_object_mut() {
        fields.remove("status");
    }
}
