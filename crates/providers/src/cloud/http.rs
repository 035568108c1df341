//! Requests to one cloud: a few at a time, and none while it has asked for quiet.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use reqwest::{Client, ClientBuilder, RequestBuilder, StatusCode, header::HeaderMap};
use stockman_api::{Fault, FaultKind};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};

use crate::{Result, faults::root_cause};

/// More than this at once would get a large pool's creation throttled.
const CONCURRENT_REQUESTS: usize = 8;
/// The pauses between the four tries of a request. Longer outages are for the controllers to retry.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(150))
    .with_max_times(3)
    .with_jitter();
/// Takes the place of a pause after the fourth try, so that the Site's next request waits too.
const LAST_PAUSE: Duration = Duration::from_millis(1600);
/// No `Retry-After` keeps a Site out of sight for longer.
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
            turns: Semaphore::new(CONCURRENT_REQUESTS),
            quiet_until: Mutex::new(Instant::now()),
            is_throttled,
        })
    }

    /// Returns the last reply whatever its status, unless the cloud was still throttling.
    pub async fn send(&self, request: RequestBuilder, repeat: Repeat) -> Result<Reply> {
        let _turn = self.turns.acquire().await;
        let mut pauses = PAUSES.build();
        loop {
            let quiet_until = *self.quiet_until.lock();
            sleep_until(quiet_until).await;
            let Some(attempt) = request.try_clone() else {
                return Err(Fault::invalid("the cloud's URL or a credential is malformed"));
            };
            let outcome = exchange(attempt).await;
            let pause = pauses.next();
            match (&outcome, pause) {
                // A throttled request was not carried out, so any kind may be sent again.
                (Ok(reply), _) if self.asks_for_quiet(reply) => {
                    self.keep_quiet(reply, pause.unwrap_or(LAST_PAUSE));
                    if pause.is_none() {
                        let message = "the cloud limits the rate of requests";
                        return Err(Fault::new(FaultKind::Throttled, message));
                    }
                }
                (Ok(reply), _) if !reply.status.is_server_error() => return outcome,
                (_, Some(pause)) if repeat == Repeat::Freely => tokio::time::sleep(pause).await,
                _ => return outcome,
            }
        }
    }

    fn asks_for_quiet(&self, reply: &Reply) -> bool {
        reply.status == StatusCode::TOO_MANY_REQUESTS || (self.is_throttled)(reply)
    }

    /// Holds back all of the Site's requests, for as long as the reply asks or else for twice `pause`.
    fn keep_quiet(&self, reply: &Reply, pause: Duration) {
        let header = reply.headers.get("retry-after");
        let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok());
        let quiet = seconds.map_or(2 * pause, Duration::from_secs).min(LONGEST_QUIET);
        let mut quiet_until = self.quiet_until.lock();
        // Replies overlap, and a short pause must not cut short a longer one that was asked for.
        *quiet_until = (Instant::now() + quiet).max(*quiet_until);
    }
}

async fn exchange(request: RequestBuilder) -> Result<Reply> {
    let silent = |error: reqwest::Error| {
        let host = error.url().and_then(|url| url.host_str()).unwrap_or("the cloud").to_owned();
        Fault::transient(format!("{host} does not answer: {}", root_cause(&error.without_url())))
    };
    let response = request.send().await.map_err(silent)?;
    let status = response.status();
    let headers = response.headers().clone();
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
