//! What every request goes through: who it is from, how many they send, its size, and the audit log.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{ConnectInfo, Request, State},
    http::{HeaderValue, Method, header, request::Parts, uri::Authority},
    response::{IntoResponse, Response},
};
use futures::TryStreamExt;
use percent_encoding::percent_decode_str;

use crate::{
    Gateway, Guests,
    access::Caller,
    call::Call,
    console,
    failure::{Cause, Result},
    gkeonprem, seca,
};

const LARGEST_BODY: usize = 256 << 10;
/// A client that is cut off while it sends never reads why, so this much is read and dropped.
const LARGEST_DRAINED: usize = 32 << 20;
const BODY_TIME: Duration = Duration::from_secs(10);

pub async fn receive(
    State(gateway): State<Arc<Gateway>>,
    ConnectInfo(remote): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    // On its own, so that a client who hangs up leaves no change half made or unrecorded.
    let answered = tokio::spawn(async move {
        let (parts, body) = request.into_parts();
        let mut caller = None;
        let result = answer(&gateway, &parts, body, &mut caller).await;
        let response = render(&parts, result);
        // An open console reads every second or two.
        if !(is_console(&parts) && parts.method == Method::GET && response.status().is_success()) {
            gateway.audit.record(remote, caller.as_ref(), &parts, response.status());
        }
        response
    });
    answered.await.unwrap_or_else(|_| axum::http::StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn is_google(parts: &Parts) -> bool {
    parts.uri.path().starts_with("/v1/")
}

fn is_console(parts: &Parts) -> bool {
    parts.uri.path().starts_with("/console/api/")
}

fn render(parts: &Parts, result: Result<Response>) -> Response {
    let hint = match result.as_ref().map_err(|failure| failure.cause) {
        Err(Cause::Unauthenticated) => Some((header::WWW_AUTHENTICATE, "Bearer")),
        Err(Cause::Throttled | Cause::Unavailable) => Some((header::RETRY_AFTER, "1")),
        _ => None,
    };
    let mut response = result.unwrap_or_else(|failure| match is_google(parts) {
        true => gkeonprem::refuse(&failure),
        false if is_console(parts) => console::refuse(&failure),
        false => seca::refuse(&failure, parts.uri.path()),
    });
    // A reply may hold a kubeconfig.
    for (name, value) in hint.into_iter().chain([(header::CACHE_CONTROL, "no-store")]) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn answer(
    gateway: &Gateway,
    parts: &Parts,
    body: Body,
    identified: &mut Option<Caller>,
) -> Result<Response> {
    let decoded: Vec<_> = parts
        .uri
        .path()
        .split('/')
        .skip(1)
        .map(|part| percent_decode_str(part).decode_utf8_lossy())
        .collect();
    let path: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
    let base = base_url(parts)?;
    if seca::is_discovery(&path) && parts.method == Method::GET {
        return Ok(seca::discovery(&base));
    }
    if is_console(parts) {
        console::ensure_same_origin(parts, &base)?;
    }
    if path == ["console", "api", "sign-in"] && parts.method == Method::POST {
        return gateway.console.redeem(&read_in_time(body).await?);
    }

    let tenant = if is_google(parts) { gkeonprem::tenant(&path) } else { seca::tenant(&path) };
    let tenant = tenant.filter(|_| !is_console(parts));
    let admits_operators = parts.extensions.get() == Some(&Guests::TenantsAndOperators);
    let caller = identified.insert(match gateway.identify_operator(&parts.headers) {
        Some(operator) if is_console(parts) && admits_operators => operator?,
        _ => gateway.identify(&parts.headers, tenant).await?,
    });
    gateway.limits.take(&caller.tenant)?;
    if let Some(other) = tenant.filter(|tenant| *tenant != caller.name()) {
        return Err(Cause::Forbidden.with(format!("this token is not for {other:?}")));
    }
    let body = read_in_time(body).await?;
    let call = Call { gateway, caller, parts, body, base, offer: gateway.offer() };
    if is_google(parts) {
        gkeonprem::answer(&call, &path).await
    } else if is_console(parts) {
        console::answer(&call, &path[2..]).await
    } else {
        seca::answer(&call, &path).await
    }
}

/// As the client reached it, which may be through a load balancer.
fn base_url(parts: &Parts) -> Result<String> {
    let host = parts.headers.get(header::HOST).map(HeaderValue::as_bytes);
    let host = host.and_then(|host| Authority::try_from(host).ok());
    Ok(format!("https://{}", host.ok_or(Cause::Malformed.at("Host", "it names no host"))?))
}

async fn read_in_time(body: Body) -> Result<Vec<u8>> {
    let body = tokio::time::timeout(BODY_TIME, read(body)).await;
    body.map_err(|_| Cause::Malformed.with("the body did not arrive in time"))?
}

async fn read(body: Body) -> Result<Vec<u8>> {
    let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
    while size <= LARGEST_DRAINED
        && let Some(chunk) =
            chunks.try_next().await.map_err(|_| Cause::Malformed.with("the body is cut short"))?
    {
        size += chunk.len();
        if size <= LARGEST_BODY {
            bytes.extend(chunk);
        }
    }
    if size > LARGEST_BODY {
        return Err(Cause::TooLarge.with(format!("the body is over {} KiB", LARGEST_BODY >> 10)));
    }
    Ok(bytes)
}
