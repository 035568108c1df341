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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::testing::{reply, serve};

    /// The outcome of one request to a cloud that answers with these statuses, and how many are left.
    async fn send(
        statuses: &[u16],
        repeat: Repeat,
    ) -> (std::result::Result<u16, FaultKind>, usize) {
        let left = Arc::new(Mutex::new(statuses.to_vec()));
        let url = serve(&left, |left, _| (left.remove(0), String::new())).await;
        let http = Http::new(None, |reply| reply.status == 418).unwrap();
        let outcome = http.send(http.client.get(url), repeat).await;
        (outcome.map(|reply| reply.status.as_u16()).map_err(|fault| fault.kind), left.lock().len())
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_is_tried_four_times_and_only_if_that_is_safe() {
        assert_eq!(send(&[500, 503, 502, 200], Repeat::Freely).await, (Ok(200), 0));
        assert_eq!(send(&[500; 5], Repeat::Freely).await, (Ok(500), 1));
        assert_eq!(send(&[500, 200], Repeat::Never).await, (Ok(500), 1));
        assert_eq!(send(&[404, 200], Repeat::Freely).await, (Ok(404), 1));
        assert_eq!(send(&[429, 418, 200], Repeat::Never).await, (Ok(200), 0));
        assert_eq!(send(&[429; 5], Repeat::Freely).await, (Err(FaultKind::Throttled), 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_time_is_bounded_and_is_never_cut_short() {
        stockman_pki::install_tls();
        let http = Http::new(None, |_| false).unwrap();
        for (asked, seconds) in [("soon", 2), ("20", 20), ("1", 20), ("86400", 60)] {
            let mut throttled = reply(429, "");
            throttled.headers.insert("retry-after", asked.parse().unwrap());
            http.keep_quiet(&throttled, Duration::from_secs(1));
            assert_eq!((*http.quiet_until.lock() - Instant::now()).as_secs(), seconds);
        }
    }

    #[test]
    fn a_ca_that_is_no_certificate_is_refused() {
        let fault = Http::new(Some(&"not PEM".to_owned()), |_| false).err().unwrap();
        assert_eq!(fault.kind, FaultKind::Invalid);
    }

    #[test]
    fn a_quote_is_one_short_line() {
        assert_eq!(quote(" no\n\troom\u{7} "), "no room");
        assert_eq!(quote(&"é".repeat(999)).chars().count(), 300);
    }
}
