//! Asks an API server whether it is ready.

use std::time::{Duration, Instant};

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
        self.client.get(&self.url).send().await.is_ok_and(|answer| answer.status().is_success())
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
