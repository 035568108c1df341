//! Requests to one cloud: a few at a time, and none while it has asked for quiet.

use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Client, ClientBuilder, RequestBuilder, StatusCode, header::HeaderMap};
use stockman_api::{Fault, FaultKind};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};

use crate::Result;

const AT_ONCE: usize = 8;
const TRIES: u32 = 4;
const LONGEST_QUIET: Duration = Duration::from_secs(60);

pub struct Http {
    pub client: Client,
    turns: Semaphore,
    quiet_until: Mutex<Instant>,
    /// For clouds that do not say so with 429.
    is_throttled: fn(&Reply) -> bool,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

/// Whether a request may be sent again when nobody knows if it arrived.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    Freely,
    Never,
}

impl Http {
    /// `ca` takes the place of the host's own roots.
    pub fn new(ca: Option<&String>, is_throttled: fn(&Reply) -> bool) -> Result<Self> {
        Self::of(Client::builder(), ca, is_throttled)
    }

    pub fn unverified() -> Result<Self> {
        Self::of(Client::builder().tls_danger_accept_invalid_certs(true), None, |_| false)
    }

    fn of(
        builder: ClientBuilder,
        ca: Option<&String>,
        is_throttled: fn(&Reply) -> bool,
    ) -> Result<Self> {
        // A redirect could carry a token to another host.
        let mut builder = builder.redirect(reqwest::redirect::Policy::none());
        if let Some(ca) = ca {
            let roots = reqwest::Certificate::from_pem_bundle(ca.as_bytes())
                .ok()
                .filter(|roots| !roots.is_empty());
            builder = builder.tls_certs_only(
                roots.ok_or(Fault::invalid("its Secret's CA is not a PEM certificate"))?,
            );
        }
        let builder =
            builder.connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(60));
        let client = builder.build().map_err(Fault::transient)?;
        Ok(Self {
            client,
            turns: Semaphore::new(AT_ONCE),
            quiet_until: Mutex::new(Instant::now()),
            is_throttled,
        })
    }

    pub async fn send(&self, request: RequestBuilder, repeat: Repeat) -> Result<Reply> {
        let _turn = self.turns.acquire().await;
        let mut tries = 0;
        loop {
            let quiet_until = *self.quiet_until.lock();
            sleep_until(quiet_until).await;
            let reply = exchange(
                request
                    .try_clone()
                    .ok_or(Fault::invalid("the cloud's URL or a credential is malformed"))?,
            )
            .await;
            tries += 1;
            let pause = Duration::from_millis(100 << tries);
            match &reply {
                Ok(own)
                    if own.status == StatusCode::TOO_MANY_REQUESTS || (self.is_throttled)(own) =>
                {
                    let asked = own
                        .headers
                        .get("retry-after")
                        .and_then(|value| value.to_str().ok()?.parse().ok());
                    *self.quiet_until.lock() = Instant::now()
                        + asked.map_or(2 * pause, Duration::from_secs).min(LONGEST_QUIET);
                    if tries == TRIES {
                        return Err(Fault::new(
                            FaultKind::Throttled,
                            "the cloud limits the rate of requests",
                        ));
                    }
                }
                Ok(own) if !own.status.is_server_error() => return reply,
                _ if repeat == Repeat::Never || tries == TRIES => return reply,
                _ => tokio::time::sleep(pause).await,
            }
        }
    }
}

async fn exchange(request: RequestBuilder) -> Result<Reply> {
    let silent = |error: reqwest::Error| {
        let host = error.url().and_then(|url| url.host_str()).unwrap_or("the cloud").to_owned();
        Fault::transient(format!(
            "{host} does not answer: {}",
            anyhow::anyhow!(error.without_url()).root_cause()
        ))
    };
    let response = request.send().await.map_err(silent)?;
    let (status, headers) = (response.status(), response.headers().clone());
    Ok(Reply { status, headers, body: response.text().await.map_err(silent)? })
}

/// A cloud's own words, as one short line for a condition.
pub fn quote(text: &str) -> String {
    text.split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .replace(char::is_control, "")
        .chars()
        .take(300)
        .collect()
}
