//! The API's paths. The API server has authenticated and authorised each caller.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    objects::{API_VERSION, Subject},
    sources::{self, Sources},
};

/// Longer than an API server keeps an idle connection.
const IDLE_LIMIT: Duration = Duration::from_mins(2);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    namespace: Option<String>,
    name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    label_selector: Option<String>,
    field_selector: Option<String>,
    watch: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Node,
    Pod,
}

struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({ "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message });
        (code, Json(status)).into_response()
    }
}

/// Answers the requests of one connection.
pub async fn serve(
    sources: Arc<Sources>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let of = |kind| {
        get(
            move |State(sources): State<Arc<Sources>>,
                  place: Option<Path<Place>>,
                  Query(options)| async move {
                read(&sources, kind, place.map(|place| place.0).unwrap_or_default(), options)
                    .await
                    .map(Json)
            },
        )
    };
    let fixed = |answer: Value| get(move || std::future::ready(Json(answer.clone())));
    let resource = |name, kind, namespaced| json!({ "name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": ["get", "list"] });
    let resources = [resource("nodes", "NodeMetrics", false), resource("pods", "PodMetrics", true)];
    let root = format!("/apis/{API_VERSION}");
    let router = Router::new()
        .route(&root, fixed(json!({ "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION, "resources": resources })))
        .route(&format!("{root}/nodes"), of(Kind::Node))
        .route(&format!("{root}/nodes/{{name}}"), of(Kind::Node))
        .route(&format!("{root}/pods"), of(Kind::Pod))
        .route(&format!("{root}/namespaces/{{namespace}}/pods"), of(Kind::Pod))
        .route(&format!("{root}/namespaces/{{namespace}}/pods/{{name}}"), of(Kind::Pod))
        // An API server asks for these again and again, and logs an error each time there are none.
        .route("/openapi/v2", fixed(json!({ "swagger": "2.0", "info": { "title": "metrics", "version": "v1beta1" }, "paths": {} })))
        .route("/openapi/v3", fixed(json!({ "paths": {} })))
        .with_state(sources);
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
    let served = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    served.await.map_err(io::Error::other)
}

async fn read(
    sources: &Sources,
    kind: Kind,
    place: Place,
    options: Options,
) -> Result<Value, Failure> {
    if options.watch.is_some_and(|watch| !["false", "0"].contains(&&*watch)) {
        return Err(Failure(
            StatusCode::METHOD_NOT_ALLOWED,
            "metrics cannot be watched".to_owned(),
        ));
    }
    // Both become part of a request that is made with more rights than the caller has.
    if place.namespace.iter().chain(&place.name).any(|name| !is_plain(name)) {
        return Err(Failure(StatusCode::BAD_REQUEST, "that is no object's name".to_owned()));
    }
    let (path, list) = match (kind, &place.namespace) {
        (Kind::Node, _) => ("/api/v1/nodes".to_owned(), "NodeMetricsList"),
        (Kind::Pod, None) => ("/api/v1/pods".to_owned(), "PodMetricsList"),
        (Kind::Pod, Some(namespace)) => {
            (format!("/api/v1/namespaces/{namespace}/pods"), "PodMetricsList")
        }
    };
    let named = place.name.as_ref().map(|name| format!("metadata.name={name}"));
    let params = ListParams {
        label_selector: options.label_selector,
        field_selector: named.or(options.field_selector),
        ..ListParams::default()
    };
    let unavailable = |cause: String| Failure(StatusCode::SERVICE_UNAVAILABLE, cause);
    let client = sources.client().await.map_err(|error| unavailable(error.to_string()))?;
    let subjects = sources::list(&client, &path, params).await.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 400 => {
            Failure(StatusCode::BAD_REQUEST, status.message)
        }
        other => unavailable(other.to_string()),
    })?;

    let node_of = |subject: &Subject| match kind {
        Kind::Node => subject.metadata.name.clone(),
        Kind::Pod => subject.spec.node_name.clone(),
    };
    let summaries = sources.summaries(&client, subjects.iter().map(node_of).collect()).await;
    let mut items = subjects.iter().filter_map(|subject| {
        let summary = summaries.get(&node_of(subject))?;
        if kind == Kind::Node { summary.of_node(subject) } else { summary.of_pod(subject) }
    });
    match place.name {
        Some(name) => items.next().ok_or_else(|| {
            Failure(StatusCode::NOT_FOUND, format!("there are no metrics of {name:?} yet"))
        }),
        None => Ok(
            json!({ "apiVersion": API_VERSION, "kind": list, "metadata": {}, "items": Vec::from_iter(items) }),
        ),
    }
}

fn is_plain(name: &str) -> bool {
    !name.starts_with('.') && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}
