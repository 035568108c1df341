//! A request, parsed into Kubernetes's terms.

use std::{collections::BTreeMap, fmt};

use http::{HeaderMap, Method, request::Parts};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::{catalogue::Collection, metadata};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

impl Verb {
    pub fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::List | Self::Watch)
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Prints as `patch machines/status shop/m1`.
#[derive(Clone, Debug)]
pub struct Request {
    pub verb: Verb,
    /// The plural, or the whole path if that holds no objects, as `/readyz` does not.
    pub resource: String,
    pub subresource: Option<String>,
    pub namespace: Option<String>,
    /// For a creation, this comes from the body.
    pub name: Option<String>,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    /// Null if there was none, or if it was not JSON.
    pub body: Value,
    /// `None` for a path that holds no objects.
    pub(crate) collection: Option<Collection>,
}

impl Request {
    pub(crate) fn parse(parts: Parts, body: &[u8]) -> Self {
        let path = percent_decode_str(parts.uri.path()).decode_utf8_lossy();
        let query = parts.uri.query().unwrap_or_default();
        let mut request = Self {
            verb: Verb::Get,
            resource: path.trim_end_matches('/').to_owned(),
            subresource: None,
            namespace: None,
            name: None,
            query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            headers: parts.headers,
            body: serde_json::from_slice(body).unwrap_or_default(),
            collection: None,
        };
        request.locate(&path);
        request.verb = match parts.method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ if request.collection.is_none() || request.name.is_some() => Verb::Get,
            _ if matches!(request.parameter("watch"), Some("true" | "1")) => Verb::Watch,
            _ => Verb::List,
        };
        if request.verb == Verb::Create && request.name.is_none() {
            request.name = metadata::text(&request.body, "name").map(str::to_owned);
        }
        request
    }

    fn locate(&mut self, path: &str) {
        let segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let (group, mut rest) = match segments.as_slice() {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return,
        };
        if let ["namespaces", namespace, inner, ..] = rest
            && *inner != "status"
        {
            self.namespace = Some((*namespace).to_owned());
            rest = &rest[2..];
        }
        let Some(plural) = rest.first() else { return };
        self.collection = Some(Collection::new(group, plural));
        self.resource = (*plural).to_owned();
        self.name = rest.get(1).map(|name| (*name).to_owned());
        self.subresource = rest.get(2).map(|subresource| (*subresource).to_owned());
    }

    /// Returns a parameter of the query, or `None` if it is missing or empty.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn is_dry_run(&self) -> bool {
        let in_body = self.verb == Verb::Delete && self.body["dryRun"].is_array();
        in_body || self.parameter("dryRun").is_some()
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(crate) fn full_resource(&self) -> String {
        match &self.subresource {
            Some(subresource) => format!("{}/{subresource}", self.resource),
            None => self.resource.clone(),
        }
    }

    /// Returns `NAMESPACE/NAME`, or whichever of the two the request has.
    pub(crate) fn full_name(&self) -> Option<String> {
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => Some(format!("{namespace}/{name}")),
            (namespace, name) => name.clone().or(namespace.clone()),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.full_resource())?;
        if let Some(name) = self.full_name() {
            write!(f, " {name}")?;
        }
        Ok(())
    }
}
