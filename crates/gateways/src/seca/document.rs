//! What all writable resources share: names, conditions, labels, and the three methods.

use axum::{
    Json,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use kube::ResourceExt;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use stockman_api::{StringMap, validation};
use tokio::sync::OwnedMutexGuard;

use crate::{
    call::TenantCall,
    failure::{Cause, Failure, Result},
    model::{Stamp, Stored, Write},
};

const KEPT: &str = "stockman.dev/seca";
const CONDITION: &str = "if-unmodified-since";

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Get,
    Put,
    Delete,
}

/// A request for one resource. Unless it only reads, it holds the tenant's turn.
pub struct Request {
    pub verb: Verb,
    version: Option<i128>,
    _turn: Option<OwnedMutexGuard<()>>,
}

impl Request {
    pub async fn begin(call: &TenantCall, name: &str) -> Result<Self> {
        let verb = match call.parts.method {
            Method::GET => Verb::Get,
            Method::PUT => Verb::Put,
            Method::DELETE => Verb::Delete,
            _ => return Err(Cause::Unserved.with("use GET, PUT or DELETE")),
        };
        if name.len() > 128 || validation::subdomain("", name).is_err() {
            let rule = "use at most 128 lower-case letters, digits, inner dashes and dots";
            return Err(Cause::Malformed.at("name", rule));
        }
        call.query(&[], str::to_owned)?;
        let given = call.parts.headers.get(CONDITION).filter(|_| verb != Verb::Get);
        let version = given.map(|value| value.to_str().ok().and_then(|text| text.parse().ok()));
        let bad =
            || Cause::Malformed.at(CONDITION, "write the resource's metadata.resourceVersion");
        let version = version.map(|version| version.ok_or_else(bad)).transpose()?;
        let _turn =
            if verb == Verb::Get { None } else { Some(call.gateway.turn(call.tenant()).await?) };
        Ok(Self { verb, version, _turn })
    }

    /// Holds the caller's condition against what is stored.
    pub fn check(&self, stored: Option<Stamp>) -> Result<Write> {
        match (self.version, stored.map(|stamp| stamp.version)) {
            (None, _) => Ok(Write::IfChanged),
            (Some(asked), Some(version)) if asked == i128::from(version) => Ok(Write::Always),
            (_, Some(version)) => {
                Err(Cause::Stale
                    .at(CONDITION, format!("the version is now {version}; read it again")))
            }
            (_, None) => Err(Cause::Stale.at(CONDITION, "the resource does not exist")),
        }
    }
}

pub fn missing(kind: &str, name: &str) -> Failure {
    Cause::NotFound.with(format!("there is no {kind} {name:?}"))
}

pub fn immutable(field: &str) -> Failure {
    Cause::Invalid.at(field, "it cannot change; make a new resource instead")
}

pub fn written(is_new: bool, view: Value) -> Response {
    (if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(view)).into_response()
}

pub fn accepted() -> Response {
    StatusCode::ACCEPTED.into_response()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body<S> {
    labels: Option<StringMap>,
    annotations: Option<StringMap>,
    extensions: Option<StringMap>,
    spec: S,
    #[serde(rename = "metadata")]
    _metadata: Option<IgnoredAny>,
    #[serde(rename = "status")]
    _status: Option<IgnoredAny>,
}

/// The user's own keys and values.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<StringMap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    annotations: Option<StringMap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extensions: Option<StringMap>,
}

pub fn parse<S: DeserializeOwned>(call: &TenantCall) -> Result<(Notes, S)> {
    let body: Body<S> = serde_path_to_error::deserialize(call.json()?).map_err(|error| {
        let (path, message) = (error.path().to_string(), error.inner().to_string());
        match message.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`')) {
            Some(name) => Cause::Invalid
                .at(format!("{path}.{name}").trim_start_matches('.'), "it is missing; add it"),
            None => Cause::Invalid.at(path, message),
        }
    })?;
    let Body { labels, annotations, extensions, spec, .. } = body;
    for (field, map, longest) in [("labels", &labels, 63), ("annotations", &annotations, 1024)] {
        if let Some((key, _)) =
            map.iter().flatten().find(|(_, value)| value.chars().count() > longest)
        {
            let message = format!("it is too long; use at most {longest} characters");
            return Err(Cause::Invalid.at(format!("{field}.{key}"), message));
        }
    }
    Ok((Notes { labels, annotations, extensions }, spec))
}

/// Such a label is also the stored object's own, so `kubectl -l` finds it. One with a prefix could
/// mean something to a controller.
fn is_shared(key: &str, value: &str) -> bool {
    !key.contains('/') && validation::label("", key, value).is_ok()
}

/// `references` are as the client spelt them.
pub fn keep(object: &mut impl Stored, mut notes: Notes, references: Value) -> Result<()> {
    object.labels_mut().retain(|key, value| !is_shared(key, value));
    if let Some(labels) = &mut notes.labels {
        object.labels_mut().extend(labels.extract_if(.., |key, value| is_shared(key, value)));
    }
    object.keep(KEPT, &json!({ "notes": notes, "references": references }))
}

/// The start of the object's view, and its references.
pub fn kept(object: &impl Stored) -> (Value, Value) {
    let mut kept = object.kept(KEPT);
    let mut notes = Notes::deserialize(&kept["notes"]).unwrap_or_default();
    for (key, value) in object.labels().iter().filter(|(key, value)| is_shared(key, value)) {
        notes.labels.get_or_insert_default().insert(key.clone(), value.clone());
    }
    (json!(notes), kept["references"].take())
}
