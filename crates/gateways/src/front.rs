//! What every request goes through: who it is from, how many they send, its size, and the audit log.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{ConnectInfo, Request},
    http::{HeaderValue, Method, StatusCode, header, request::Parts, uri::Authority},
    response::{IntoResponse, Response},
    routing::{MethodRouter, any},
};
use futures::TryStreamExt;
use percent_encoding::percent_decode_str;
use tower_http::set_header::SetResponseHeaderLayer;

use crate::{
    access::{Account, Caller, Connection, Guests, InFlight, RateLimits, Turn},
    audit,
    call::{Call, TenantCall},
    failure::{Cause, Failure, Result},
    gateway::Gateway,
};

const LARGEST_BODY: usize = 256 << 10;
/// A client that is cut off while it sends never reads why, so this much is read and dropped.
/// tower-http's limit would cut it off, and would answer before the caller is known.
const LARGEST_DRAINED: usize = 32 << 20;
const BODY_TIME: Duration = Duration::from_secs(10);
/// Refusals cost CPU too, and no tenant's share bounds them. Beyond this rate each one waits, which
/// slows a client that retries at once and costs nothing to a caller who is within its bounds.
const PROMPT_REFUSALS_PER_SECOND: u32 = 50;
const REFUSAL_DELAY: Duration = Duration::from_secs(1);

/// SECA, GKE On-Prem or the console's requests.
pub trait Api: Clone + Send + Sync + 'static {
    /// What the audit log calls it.
    const NAME: &str;

    /// `path` holds the segments of the request's path, each percent-decoded.
    fn answer(
        &self,
        incoming: &mut Incoming<'_>,
        path: &[&str],
    ) -> impl Future<Output = Result<Response>> + Send;

    /// Gives a failure this API's own status and error shape.
    fn refuse(failure: &Failure, path: &str) -> Response;

    fn is_audited(_method: &Method, _status: StatusCode) -> bool {
        true
    }
}

/// A request whose caller is not known yet. Only admitting it gives a [`Call`].
pub struct Incoming<'a> {
    pub parts: &'a Parts,
    /// The scheme and host.
    pub base: String,
    gateway: &'a Arc<Gateway>,
    body: Body,
    /// The audit log names a caller who was identified, even if the request is then refused.
    identified: &'a mut Option<Caller>,
    /// These count against the caller's share until the request has been answered.
    in_flight: Option<InFlight>,
    turn: Option<Turn>,
}

impl Incoming<'_> {
    /// For the console, where a sign-in works as well as a token.
    pub async fn admit(&mut self, guests: Guests) -> Result<Call> {
        let caller = match self.gateway.identify_sign_in(&self.parts.headers, guests) {
            Some(signed_in) => signed_in?,
            None => self.gateway.identify(&self.parts.headers, None).await?,
        };
        self.count(&caller)?;
        self.accept(caller).await
    }

    /// `named` is the tenant in the path, if it names one.
    pub(crate) async fn admit_tenant(&mut self, named: Option<&str>) -> Result<TenantCall> {
        let caller = self.gateway.identify(&self.parts.headers, named).await?;
        self.count(&caller)?;
        let tenant = caller.tenant().cloned();
        let tenant = tenant.ok_or(Cause::Forbidden.with("this needs a tenant's token"))?;
        if let Some(named) = named
            && tenant.metadata.name.as_deref() != Some(named)
        {
            return Err(Cause::Forbidden.with(format!("this token is not for {named:?}")));
        }
        Ok(TenantCall { call: self.accept(caller).await?, tenant })
    }

    pub async fn read_body(&mut self) -> Result<Vec<u8>> {
        read_in_time(std::mem::take(&mut self.body)).await
    }

    /// Counts the request against the caller's bounds, and gives the audit log their name.
    pub fn count(&mut self, caller: &Caller) -> Result<()> {
        *self.identified = Some(caller.clone());
        self.claim_connection(caller)?;
        self.in_flight = Some(self.gateway.rate_limits.take(caller)?);
        Ok(())
    }

    fn claim_connection(&self, caller: &Caller) -> Result<()> {
        let Some(connection) = self.parts.extensions.get::<Connection>() else { return Ok(()) };
        let owner = match caller.account() {
            Account::Operator => "console".to_owned(),
            Account::Tenant(name) => format!("tenant/{name}"),
        };
        let most = RateLimits::most_connections(caller);
        if self.gateway.connections.claim(connection, owner, most) {
            return Ok(());
        }
        Err(Cause::Throttled.with(format!("this tenant may have {most} connections open")))
    }

    async fn accept(&mut self, caller: Caller) -> Result<Call> {
        let body = self.read_body().await?;
        if let Some(in_flight) = self.in_flight.as_ref().filter(|_| !caller.is_operator()) {
            self.turn = Some(in_flight.wait_for_turn(self.parts.method != Method::GET).await?);
        }
        Ok(Call {
            gateway: self.gateway.clone(),
            caller,
            parts: self.parts.clone(),
            body,
            base: self.base.clone(),
            offer: self.gateway.offer(),
            sites_in_use: Default::default(),
        })
    }
}

/// Hands every method to `api`.
pub fn serve(gateway: Arc<Gateway>, api: impl Api) -> MethodRouter {
    let handler = move |ConnectInfo(remote): ConnectInfo<SocketAddr>, request: Request| {
        // In its own task, a client who hangs up leaves no change half made or unrecorded. The task
        // also contains a panic.
        let answered = tokio::spawn(receive(gateway.clone(), api.clone(), remote, request));
        async {
            answered.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
        }
    };
    // A reply may hold a kubeconfig.
    let no_store = HeaderValue::from_static("no-store");
    any(handler).layer(SetResponseHeaderLayer::overriding(header::CACHE_CONTROL, no_store))
}

async fn receive<A: Api>(
    gateway: Arc<Gateway>,
    api: A,
    remote: SocketAddr,
    request: Request,
) -> Response {
    let (parts, body) = request.into_parts();
    let segments = parts.uri.path().split('/').skip(1);
    let decoded: Vec<_> =
        segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
    let path: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
    let mut caller = None;
    let (answer, changes) = audit::with_changes(async {
        let mut incoming = Incoming {
            parts: &parts,
            base: base_url(&parts)?,
            gateway: &gateway,
            body,
            identified: &mut caller,
            in_flight: None,
            turn: None,
        };
        api.answer(&mut incoming, &path).await
    })
    .await;
    let is_unbounded =
        answer.as_ref().is_err_and(|failure| caller.is_none() || failure.cause == Cause::Throttled);
    let response = answer.unwrap_or_else(|failure| refuse::<A>(&failure, parts.uri.path()));
    if A::is_audited(&parts.method, response.status()) {
        let request = audit::Request::new(A::NAME, remote, &parts);
        gateway.audit.record(request.by(caller.as_ref()), response.status(), changes);
    }
    if is_unbounded && !gateway.refusals.lock().take(PROMPT_REFUSALS_PER_SECOND) {
        tokio::time::sleep(REFUSAL_DELAY).await;
    }
    response
}

fn refuse<A: Api>(failure: &Failure, path: &str) -> Response {
    let response = A::refuse(failure, path);
    match failure.cause {
        Cause::Unauthenticated => {
            ([(header::WWW_AUTHENTICATE, "Bearer")], response).into_response()
        }
        Cause::Throttled | Cause::Unavailable => {
            ([(header::RETRY_AFTER, "1")], response).into_response()
        }
        _ => response,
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
