//! SECA: its routes, the role that each needs, and its errors.

mod catalogue;
mod clusters;
mod document;
mod listing;
mod place;
mod pools;
mod reference;
mod regions;
mod roles;
mod status;
mod workspaces;

use axum::{
    Json,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use serde_json::json;
use stockman_api::TenantRole;

use place::{Place, Provider};
pub use regions::discovery;
pub use workspaces::finish_deletions;

use crate::{
    call::Call,
    failure::{Cause, Failure, Result, clip},
};

/// Anyone's token reads the SKUs of this tenant, as the specification's examples do.
const SKU_TENANT: &str = "seca";

pub fn is_discovery(path: &[&str]) -> bool {
    matches!(path, [".wellknown" | ".well-known", "secapi"])
}

fn split_region<'a>(path: &'a [&'a str]) -> (Option<&'a str>, &'a [&'a str]) {
    match path {
        ["regions", region, rest @ ..] => (Some(region), rest),
        _ => (None, path),
    }
}

pub fn tenant<'a>(path: &'a [&'a str]) -> Option<&'a str> {
    match split_region(path).1 {
        ["providers", _, _, "tenants", SKU_TENANT, "skus", ..] => None,
        ["providers", _, _, "tenants", tenant, ..] => Some(tenant),
        _ => None,
    }
}

fn unknown_path() -> Failure {
    Cause::NotFound.with("nothing is served at this path; start at /.wellknown/secapi")
}

pub async fn answer(call: &Call<'_>, path: &[&str]) -> Result<Response> {
    let (region, ["providers", name, version, rest @ ..]) = split_region(path) else {
        return Err(unknown_path());
    };
    let provider = Provider::ALL.into_iter().find(|own| own.name() == (*name, *version));
    let provider = provider.ok_or_else(unknown_path)?;
    let rest = match (provider, rest) {
        (Provider::Region, ["regions", name @ ..]) => return regions::read(call, name),
        (_, ["tenants", _, rest @ ..]) => rest,
        _ => return Err(unknown_path()),
    };
    authorize(call, provider, rest)?;
    if provider == Provider::Authorization {
        return roles::read(call, rest);
    }
    let place = Place::new(call, provider, region)?;
    match (provider, rest) {
        (_, ["skus", name @ ..]) => catalogue::skus(&place, name),
        (Provider::Workspace, ["workspaces"]) => workspaces::list(&place).await,
        (Provider::Workspace, ["workspaces", name]) => workspaces::one(&place, name).await,
        (_, ["workspaces", workspace, rest @ ..]) => {
            let place = Place { workspace: Some(workspace), ..place };
            match (provider, rest) {
                (Provider::Network, _) => catalogue::networking(&place, rest),
                (Provider::Kubernetes, ["clusters"]) => clusters::list(&place).await,
                (Provider::Kubernetes, ["clusters", name]) => clusters::one(&place, name).await,
                (Provider::Kubernetes, ["clusters", cluster, "node-pools"]) => {
                    pools::list(&place, cluster).await
                }
                (Provider::Kubernetes, ["clusters", cluster, "node-pools", name]) => {
                    pools::one(&place, cluster, name).await
                }
                _ => Err(unknown_path()),
            }
        }
        _ => Err(unknown_path()),
    }
}

/// In one place and before any route, so that none can forget it. `path` starts below the tenant.
fn authorize(call: &Call<'_>, provider: Provider, path: &[&str]) -> Result<()> {
    let reads = call.parts.method == Method::GET;
    let role = match (provider, path) {
        (Provider::Authorization, ["role-assignments", ..]) => TenantRole::Admin,
        // These are the same for the whole tenant, or are filtered by role.
        (_, ["skus" | "roles", ..] | ["workspaces"]) if reads => return Ok(()),
        _ if reads => TenantRole::Viewer,
        (Provider::Workspace, _) => TenantRole::WorkspaceAdmin,
        _ => TenantRole::Editor,
    };
    let workspace = if let ["workspaces", name, ..] = path { Some(*name) } else { None };
    call.caller.require(role, workspace)
}

pub fn refuse(failure: &Failure, path: &str) -> Response {
    let (status, kind) = match failure.cause {
        Cause::Malformed => (StatusCode::BAD_REQUEST, "invalid-request"),
        Cause::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "invalid-request"),
        Cause::Unserved => (StatusCode::METHOD_NOT_ALLOWED, "invalid-request"),
        Cause::Invalid => (StatusCode::UNPROCESSABLE_ENTITY, "validation-error"),
        Cause::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthorized"),
        Cause::Forbidden | Cause::OverQuota => (StatusCode::FORBIDDEN, "forbidden"),
        Cause::Throttled => (StatusCode::TOO_MANY_REQUESTS, "forbidden"),
        Cause::NotFound => (StatusCode::NOT_FOUND, "resource-not-found"),
        Cause::AlreadyExists | Cause::WrongState | Cause::Raced => {
            (StatusCode::CONFLICT, "resource-conflict")
        }
        Cause::Stale => (StatusCode::PRECONDITION_FAILED, "precondition-failed"),
        Cause::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "internal-server-error"),
    };
    // Both members are required, so a parameter points at the root and a field gives its last name.
    let source = failure.field.as_ref().map(|field| {
        let escaped = field.replace('~', "~0").replace('/', "~1");
        let pointer = escaped.replace(['.', '['], "/").replace(']', "");
        let pointer = if failure.cause == Cause::Invalid { &pointer } else { "" };
        let last = field.rsplit('.').find(|name| !name.is_empty()).unwrap_or(field);
        json!({ "pointer": clip(&format!("/{pointer}"), 256), "parameter": clip(last, 64) })
    });
    let problem = json!({
        "type": format!("http://secapi.cloud/errors/{kind}"),
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "detail": failure.to_string(),
        "instance": clip(path, 256),
        "sources": Vec::from_iter(source),
    });
    (status, Json(problem)).into_response()
}
