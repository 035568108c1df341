//! Google's error shape.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::json;

use crate::failure::{Cause, Failure};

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
