//! Asks an API server whether it is ready.

use std::time::{Duration, Instant};

use crate::causes::with_causes;

const MOST_CHECKS_NAMED: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

pub struct Probe {
    client: reqwest::Client,
    url: String,
}

impl Probe {
    pub fn new(server: &str, ca: &str) -> reqwest::Result<Self> {
        let client = reqwest::Client::builder()
            .tls_certs_only([reqwest::Certificate::from_pem(ca.as_bytes())?])
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(ANSWER_TIMEOUT);
        Ok(Self { client: client.build()?, url: format!("{server}/readyz") })
    }

    pub async fn is_ready(&self) -> bool {
        self.check().await.is_ok()
    }

    /// The error completes "the API server …".
    pub async fn check(&self) -> Result<(), String> {
        let answer = self.client.get(&self.url).send().await;
        let answer = answer
            .map_err(|error| format!("does not answer: {}", with_causes(&error.without_url())))?;
        let status = answer.status();
        if status.is_success() {
            return Ok(());
        }
        Err(not_ready(status.as_u16(), &answer.text().await.unwrap_or_default()))
    }

    /// Waits until the server is ready.
    pub async fn ready(&self) {
        loop {
            let asked = Instant::now();
            if self.is_ready().await {
                return;
            }
            // The pause follows how long the answer took, and not how often it was asked for. On a
            // slow host, eager asking would starve the very server that is awaited.
            tokio::time::sleep((asked.elapsed() * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}

/// Completes "the API server …". `said` is its reply to `/readyz`, where `[-]` marks a failed check.
pub fn not_ready(status: u16, said: &str) -> String {
    let failing = said.split("[-]").skip(1).filter_map(|rest| rest.split_whitespace().next());
    match failing.take(MOST_CHECKS_NAMED).collect::<Vec<_>>().join(", ") {
        checks if checks.is_empty() => format!("is not ready, and answers with status {status}"),
        checks => format!("is not ready, by its own checks of {checks}"),
    }
}
