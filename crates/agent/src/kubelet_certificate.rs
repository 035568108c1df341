//! Notices that the kubelet goes on showing an old certificate to clients that dial its address.

use std::{convert::Infallible, time::Duration};

use reqwest::tls::TlsInfo;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use stockman_api::{
    Digest,
    agent::{Identity, Report, RoleConfig},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{background::JobInputs, error::Result};

const DEFAULT_PORT: u64 = 10250;
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// A kubelet that reads renewed certificates by itself looks for them once a minute.
const GRACE: Duration = Duration::from_secs(75);

/// Runs until something fails.
pub async fn watch(inputs: JobInputs, reports: watch::Sender<Report>) -> Result<Infallible> {
    // Nothing is sent but a request for `/healthz`, and an expired certificate has to be seen too.
    let client = reqwest::Client::builder()
        .tls_danger_accept_invalid_certs(true)
        .tls_info(true)
        .no_proxy()
        .pool_max_idle_per_host(0)
        .timeout(LOOK_EVERY)
        .build()?;
    let file = inputs.layout.config().certificate(Identity::KubeletServer);
    let mut confirmed = None;
    let mut differs_since = None;
    loop {
        sleep(LOOK_EVERY).await;
        let on_disk =
            Digest::of(CertificateDer::from_pem_file(&file).map_err(std::io::Error::other)?);
        if confirmed == Some(on_disk) {
            continue;
        }
        let Some(url) = kubelet_url(&inputs) else { continue };
        // A kubelet that is down has a cause of its own, and starts with the new certificate.
        let Ok(answer) = client.get(url).send().await else { continue };
        let shown = answer.extensions().get::<TlsInfo>().and_then(TlsInfo::peer_certificate);
        let old = shown.map(Digest::of).filter(|shown| *shown != on_disk);
        if old.is_none() {
            (confirmed, differs_since) = (Some(on_disk), None);
        }
        let stale =
            old.filter(|_| differs_since.get_or_insert_with(Instant::now).elapsed() >= GRACE);
        reports.send_if_modified(|report| {
            std::mem::replace(&mut report.stale_certificate, stale) != stale
        });
    }
}

/// Returns `None` if the pool's settings give the kubelet a certificate of the user's.
fn kubelet_url(inputs: &JobInputs) -> Option<String> {
    let node_config = inputs.node_config.borrow();
    let RoleConfig::Worker(role_config) = &node_config.role_config else { return None };
    let given = |name| role_config.boot.kubelet.as_ref()?.get(name);
    let port = given("port").and_then(serde_json::Value::as_u64).unwrap_or(DEFAULT_PORT);
    given("tlsCertFile")
        .is_none()
        .then(|| format!("https://{}:{port}/healthz", node_config.address))
}
