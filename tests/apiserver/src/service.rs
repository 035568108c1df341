//! Turns an HTTP request into a response, or into the fault that a test arranged for it.

use std::{io, sync::Arc};

use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use futures::stream;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    discovery,
    faults::{Faults, Injected},
    request::{Request, Verb},
    routes,
    status::{Refusal, Result},
    store::Store,
    watch::Watch,
};

/// A real server's limit.
const LARGEST_BODY: usize = 3 << 20;

pub struct Service {
    pub store: Mutex<Store>,
    pub faults: Mutex<Faults>,
    pub requests: Mutex<Vec<Request>>,
}

impl Default for Service {
    fn default() -> Self {
        let mut store = Store::empty();
        for namespace in ["default", "kube-node-lease", "kube-public", "kube-system"] {
            store.ensure_namespace(namespace);
        }
        Self { store: Mutex::new(store), faults: Mutex::default(), requests: Mutex::default() }
    }
}

impl Service {
    pub async fn call(self: Arc<Self>, request: http::Request<Body>) -> io::Result<Response> {
        let (parts, body) = request.into_parts();
        let Ok(body) = axum::body::to_bytes(body, LARGEST_BODY).await else {
            return Ok(refuse(&Refusal::new(413, "the request is too large")));
        };
        let request = Request::parse(parts, &body);
        self.requests.lock().push(request.clone());
        self.ensure_present()?;
        let fault = self.faults.lock().take(&request);
        match fault {
            Some(Injected::Refuse(code)) => {
                return Ok(refuse(&Refusal::new(code, format!("simulated failure of {request}"))));
            }
            Some(Injected::Delay(delay)) => tokio::time::sleep(delay).await,
            Some(Injected::LoseReply) | None => {}
        }
        let response = self.respond(request).unwrap_or_else(|refusal| refuse(&refusal));
        if let Some(Injected::LoseReply) = fault {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        Ok(response)
    }

    fn ensure_present(&self) -> io::Result<()> {
        if self.faults.lock().away { Err(io::ErrorKind::ConnectionRefused.into()) } else { Ok(()) }
    }

    fn respond(self: Arc<Self>, request: Request) -> Result<Response> {
        let Some(collection) = request.collection.clone() else {
            if matches!(request.resource.as_str(), "/healthz" | "/livez" | "/readyz") {
                return Ok("ok".into_response());
            }
            let document = discovery::document(&self.store.lock().catalogue, &request.resource);
            return Ok(reply(200, document.ok_or_else(Refusal::no_such_path)?));
        };
        if request.verb == Verb::Watch {
            return Ok(self.stream(Watch::start(request, &collection)?));
        }
        if request.subresource.as_deref() == Some("eviction")
            && let Some(cause) = &self.faults.lock().eviction_refusal
        {
            return Err(Refusal::disruption_budget(cause));
        }
        let answer = routes::answer(&mut self.store.lock(), &request, &collection)?;
        Ok(reply(if request.verb == Verb::Create { 201 } else { 200 }, answer))
    }

    fn stream(self: Arc<Self>, mut watch: Watch) -> Response {
        // The watch starts now, even if the client reads from it later.
        let first = watch.catch_up(&self.store.lock());
        let rest = stream::try_unfold((self, watch), |(service, mut watch)| async move {
            let events = service.next_events(&mut watch).await?;
            io::Result::Ok(events.map(|events| (events, (service, watch))))
        });
        let first = stream::iter((!first.is_empty()).then_some(Ok(first)));
        Body::from_stream(futures::StreamExt::chain(first, rest)).into_response()
    }

    /// Returns `None` once the watch has ended.
    async fn next_events(&self, watch: &mut Watch) -> io::Result<Option<String>> {
        let mut changes = self.store.lock().subscribe();
        while !watch.has_expired {
            self.ensure_present()?;
            let events = watch.catch_up(&self.store.lock());
            if !events.is_empty() {
                return Ok(Some(events));
            }
            if tokio::time::timeout_at(watch.deadline, changes.changed()).await.is_err() {
                break;
            }
        }
        Ok(None)
    }
}

fn refuse(refusal: &Refusal) -> Response {
    reply(refusal.code, refusal.to_status())
}

fn reply(code: u16, body: Value) -> Response {
    (StatusCode::from_u16(code).expect("a fault needs an HTTP status code"), Json(body))
        .into_response()
}
