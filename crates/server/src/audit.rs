//! Puts the operator's requests in the audit log, whichever route they take.

use std::net::SocketAddr;

use axum::{
    body::{Body, HttpBody, to_bytes},
    extract::{ConnectInfo, RawPathParams, Request, State},
    http::Method,
    middleware::Next,
    response::Response,
};
use kube::ResourceExt;
use serde_json::{Map, Value, json};
use stockman_gateways::{Connection, audit};

use crate::{
    operator::{ADDON_CHECK, ADOPTION, PLAN, SITE_CHECK, WHY_POD},
    people::Person,
    recovery::{BACKUP_OWNER, CLUSTER_DRAFT, VOLUME_FATES},
    refusal::Refusal,
    server::{LARGEST_AUDITED_BODY, Shared},
};

/// These change nothing, and `--wait` sends some of them again and again.
const QUESTIONS: [&str; 8] =
    [PLAN, WHY_POD, SITE_CHECK, ADOPTION, ADDON_CHECK, BACKUP_OWNER, VOLUME_FATES, CLUSTER_DRAFT];
/// A body is logged only by these fields, none of which is meant for a secret.
const ARGUMENTS: [&str; 12] = [
    "command",
    "tenant",
    "subject",
    "grant",
    "expires",
    "site",
    "user",
    "role",
    "cluster",
    "namespace",
    "policy",
    "backup",
];

pub async fn record(
    State(server): Shared,
    ConnectInfo(remote): ConnectInfo<SocketAddr>,
    params: RawPathParams,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (parts, mut body) = request.into_parts();
    let mut line = audit::Request::new("operator", remote, &parts);
    let mut asked = Value::Null;
    if let Some(person) = parts.extensions.get::<Person>() {
        if let Some(connection) = parts.extensions.get::<Connection>() {
            server.gateway.connections.claim(connection, "operator".to_owned(), usize::MAX);
        }
        if parts.method == Method::GET || QUESTIONS.contains(&parts.uri.path()) {
            return Ok(next.run(Request::from_parts(parts, body)).await);
        }
        line = line.by_operator(&person.subject);
        if body.size_hint().exact().is_some_and(|size| size <= LARGEST_AUDITED_BODY as u64) {
            let bytes = to_bytes(body, LARGEST_AUDITED_BODY).await.map_err(Refusal::bad_request)?;
            asked = serde_json::from_slice(&bytes).unwrap_or_default();
            body = bytes.into();
        }
    }
    if let Some((_, namespace)) = params.iter().find(|(name, _)| *name == "namespace") {
        let scope = server.view.scope(namespace);
        line =
            line.with("cluster", json!(scope.and_then(|scope| Some(scope.cluster()?.name_any()))));
    }
    let request = Request::<Body>::from_parts(parts, body);
    // In its own task, a client who hangs up leaves no change unrecorded.
    let answered = tokio::spawn(async move {
        let (response, changes) = audit::with_changes(next.run(request)).await;
        let line = line.with("arguments", arguments(&asked).into());
        server.gateway.audit.record(line, response.status(), changes);
        response
    });
    answered.await.map_err(Refusal::unavailable)
}

fn arguments(body: &Value) -> Map<String, Value> {
    let mut found = Map::new();
    for (name, value) in body.as_object().into_iter().flatten() {
        if ARGUMENTS.contains(&name.as_str()) {
            found.insert(name.clone(), value.clone());
        } else {
            found.extend(arguments(value));
        }
    }
    found
}
