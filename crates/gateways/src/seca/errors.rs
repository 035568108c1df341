//! SECA's errors, which are problem details as in RFC 7807.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;

use crate::failure::{Cause, Failure, clip};

pub fn unknown_path() -> Failure {
    Cause::NotFound.with("nothing is served at this path; start at /.wellknown/secapi")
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
