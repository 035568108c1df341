//! Runs an API's axum routes on a request that has been admitted and authorised.
//!
//! axum matches a path as it was sent, while clients may percent-encode any segment, and Google's
//! put `:verb` after a parameter. So routes are matched against a canonical spelling of the same
//! decoded segments that authorisation saw, and the two cannot disagree about a path.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{FromRequestParts, MatchedPath, Request},
    http::{Method, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tower::ServiceExt;

use crate::failure::{Cause, Failure, Result};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
/// No fixed segment of a route is longer, and a URI has a limit that escaping could pass.
const LONGEST_FIXED_SEGMENT: usize = 64;
/// Stands for a segment that only a parameter can match.
const PLACEHOLDER: &str = "_";

#[derive(Clone)]
struct Segments(Vec<String>);

/// The values of a route's last `N` parameters, in order. One may be empty, or hold a slash.
pub struct Params<const N: usize>(pub [String; N]);

impl<const N: usize, S: Sync> FromRequestParts<S> for Params<N> {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> std::result::Result<Self, StatusCode> {
        const MISROUTED: StatusCode = StatusCode::INTERNAL_SERVER_ERROR;
        let route = parts.extensions.get::<MatchedPath>().ok_or(MISROUTED)?;
        let Segments(segments) = parts.extensions.get().ok_or(MISROUTED)?;
        let mut values = Vec::new();
        for (pattern, segment) in route.as_str().rsplit('/').zip(segments.iter().rev()) {
            if pattern.starts_with('{') && values.len() < N {
                values.insert(0, segment.clone());
            }
        }
        values.try_into().map(Self).map_err(|_| MISROUTED)
    }
}

/// Carries a handler's failure out to [`dispatch`], since each API renders failures its own way.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = StatusCode::INTERNAL_SERVER_ERROR.into_response();
        response.extensions_mut().insert(self);
        response
    }
}

/// Spells the route of the custom method `route:verb`. axum allows nothing after a parameter, so the
/// verb goes first. No other route of the same router may start with a parameter.
pub fn with_verb(route: &str, verb: &str) -> String {
    format!("/verb={}{route}", canonical(verb))
}

fn canonical(segment: &str) -> String {
    match segment.len() {
        1..=LONGEST_FIXED_SEGMENT => utf8_percent_encode(segment, ESCAPED).to_string(),
        _ => PLACEHOLDER.to_owned(),
    }
}

/// Handlers receive `context` as an `Extension<Arc<T>>`.
pub async fn dispatch<T: Send + Sync + 'static>(
    routes: &Router,
    method: Method,
    path: &[&str],
    verb: Option<&str>,
    context: T,
) -> Result<Response> {
    let mut uri: String = path.iter().map(|segment| format!("/{}", canonical(segment))).collect();
    if let Some(verb) = verb {
        uri = with_verb(&uri, verb);
    }
    // axum would run a GET handler for HEAD, which no API here serves, and none serves TRACE.
    let method = if method == Method::HEAD { Method::TRACE } else { method };
    let request = Request::builder()
        .method(method)
        .uri(uri)
        .extension(Segments(path.iter().map(|segment| (*segment).to_owned()).collect()))
        .extension(Arc::new(context))
        .body(Body::empty())
        .map_err(|_| Cause::NotFound.with("the path is too long"))?;
    let Ok(mut response) = routes.clone().oneshot(request).await;
    match response.extensions_mut().remove::<Failure>() {
        Some(failure) => Err(failure),
        None => Ok(response),
    }
}
