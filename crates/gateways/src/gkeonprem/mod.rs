//! Google's GKE On-Prem API: its routes, the role that each needs, and its errors.

mod admin;
mod clusters;
pub mod flat;
mod flavour;
mod hosts;
mod locations;
mod node_configs;
mod operations;
mod output;
mod pools;
mod request;
mod shape;
mod translate;

use axum::{
    Json,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use stockman_api::TenantRole;

use flavour::Flavour;
pub use operations::settle as settle_operations;
use request::Request;

use crate::{
    call::Call,
    failure::{Cause, Failure, Result},
};

pub fn tenant<'a>(path: &'a [&'a str]) -> Option<&'a str> {
    if let ["v1", "projects", project, ..] = path { Some(project) } else { None }
}

fn unserved() -> Failure {
    Cause::Unserved.with("this method is not served")
}

pub async fn answer(call: &Call<'_>, path: &[&str]) -> Result<Response> {
    let ["v1", "projects", _, "locations", path @ ..] = path else {
        return Err(Cause::NotFound.with("paths start with /v1/projects/PROJECT/locations"));
    };
    let (mut path, mut custom) = (path.to_vec(), None);
    if let Some(last) = path.last_mut()
        && let Some((name, verb)) = last.split_once(':')
    {
        (*last, custom) = (name, Some(verb));
    }
    // In one place and before any route, so that none can forget it.
    let reads = call.parts.method == Method::GET || custom == Some("queryVersionConfig");
    let role =
        if reads && custom != Some("kubeconfig") { TenantRole::Viewer } else { TenantRole::Editor };
    call.caller.require(role, None)?;
    let _turn = if reads { None } else { Some(call.gateway.turn(call.tenant()).await?) };

    let (location, path) =
        path.split_first().map_or((None, &[][..]), |(first, rest)| (Some(*first), rest));
    let named =
        |flavour: &Flavour| path.first().is_some_and(|first| first.starts_with(flavour.prefix));
    let flavour = Flavour::ALL.into_iter().find(named).unwrap_or(Flavour::VMWARE);
    let request = Request::new(call, flavour, location.unwrap_or("-"))?;
    let reply = match (call.parts.method.as_str(), path, custom) {
        ("GET", [], None) => locations::read(&request, location),
        ("GET", [parent @ .., "operations"], None) if parent.len() % 2 == 0 => {
            operations::list(&request, parent).await
        }
        ("GET", [parent @ .., "operations", id], None) if parent.len() % 2 == 0 => {
            operations::get(&request, id).await
        }
        (method, [first, rest @ ..], _) => match first.strip_prefix(flavour.prefix) {
            Some("Clusters") => in_clusters(&request, method, rest, custom).await,
            Some("AdminClusters") => in_admin_clusters(&request, method, rest, custom).await,
            _ => Err(unserved()),
        },
        _ => Err(unserved()),
    };
    Ok(Json(reply.map_err(|failure| flavour.rename(failure))?).into_response())
}

async fn in_clusters(
    request: &Request<'_>,
    method: &str,
    path: &[&str],
    custom: Option<&str>,
) -> Result<Value> {
    match (method, path, custom) {
        ("GET", [], None) => clusters::list(request).await,
        ("POST", [], None) => clusters::create(request).await,
        ("POST", [], Some("queryVersionConfig")) => clusters::versions(request).await,
        ("GET", [name], None) => clusters::get(request, name).await,
        ("GET", [name], Some("kubeconfig")) => clusters::kubeconfig(request, name).await,
        ("PATCH", [name], None) => clusters::update(request, name).await,
        ("DELETE", [name], None) => clusters::delete(request, name).await,
        (_, [cluster, pools, rest @ ..], None) if *pools == request.collection("NodePool") => {
            match (method, rest) {
                ("GET", []) => pools::list(request, cluster).await,
                ("POST", []) => pools::create(request, cluster).await,
                ("GET", [name]) => pools::get(request, cluster, name).await,
                ("PATCH", [name]) => pools::update(request, cluster, name).await,
                ("DELETE", [name]) => pools::delete(request, cluster, name).await,
                _ => Err(unserved()),
            }
        }
        _ => Err(unserved()),
    }
}

async fn in_admin_clusters(
    request: &Request<'_>,
    method: &str,
    path: &[&str],
    custom: Option<&str>,
) -> Result<Value> {
    match (method, path, custom) {
        ("GET", [], None) => admin::list(request).await,
        ("POST", [], Some("enroll")) => admin::enrol(request).await,
        ("GET", [name], None) => admin::get(request, name).await,
        ("PATCH", [name], None) => admin::update(request, name).await,
        ("DELETE", [name], Some("unenroll")) => admin::unenrol(request, name).await,
        _ => Err(unserved()),
    }
}

pub fn refuse(failure: &Failure) -> Response {
    let (code, status) = match failure.cause {
        Cause::Malformed | Cause::Invalid | Cause::TooLarge => {
            (StatusCode::BAD_REQUEST, "INVALID_ARGUMENT")
        }
        Cause::WrongState => (StatusCode::BAD_REQUEST, "FAILED_PRECONDITION"),
        Cause::Unauthenticated => (StatusCode::UNAUTHORIZED, "UNAUTHENTICATED"),
        Cause::Forbidden => (StatusCode::FORBIDDEN, "PERMISSION_DENIED"),
        Cause::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
        Cause::AlreadyExists => (StatusCode::CONFLICT, "ALREADY_EXISTS"),
        Cause::Stale | Cause::Raced => (StatusCode::CONFLICT, "ABORTED"),
        Cause::OverQuota | Cause::Throttled => {
            (StatusCode::TOO_MANY_REQUESTS, "RESOURCE_EXHAUSTED")
        }
        Cause::Unserved => (StatusCode::NOT_IMPLEMENTED, "UNIMPLEMENTED"),
        Cause::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
    };
    let mut error =
        json!({ "code": code.as_u16(), "message": failure.to_string(), "status": status });
    if let Some(field) = &failure.field {
        error["details"] = json!([{
            "@type": "type.googleapis.com/google.rpc.BadRequest",
            "fieldViolations": [{ "field": field, "description": failure.message }],
        }]);
    }
    (code, Json(json!({ "error": error }))).into_response()
}
