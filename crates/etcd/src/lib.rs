//! A client of etcd's JSON gateway, for the few calls that concern its members and its upkeep.

mod maintenance;
mod members;
mod snapshot;

use std::{net::Ipv4Addr, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use reqwest::{Certificate, Client, Response};
use serde_json::{Value, json};
use stockman_api::etcd::MemberId;

pub use snapshot::restore;

const PROMPTLY: Duration = Duration::from_secs(2);

pub const CLIENT_PORT: u16 = 2379;
pub const PEER_PORT: u16 = 2380;

/// The files with which a client and etcd prove themselves to each other.
#[derive(Clone, Debug)]
pub struct ClientFiles {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone)]
pub struct Etcd {
    client: Client,
    port: u16,
}

pub struct Status {
    pub id: MemberId,
    pub leader: Option<MemberId>,
    pub learner: bool,
    pub has_alarm: bool,
    revision: u64,
    size: u64,
    used: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    /// gRPC's.
    code: u64,
    message: String,
}

/// The gateway writes 64-bit numbers as text, and leaves zero out.
fn number(value: &Value) -> u64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl Etcd {
    /// With the certificate that is on disk now. Every member listens on `port`.
    pub fn open(files: &ClientFiles, port: u16) -> Result<Self> {
        let client = Client::builder()
            .tls_certs_only([Certificate::from_pem(&fs_err::read(&files.ca)?)?])
            .identity(reqwest::Identity::from_pem(
                &[fs_err::read(&files.certificate)?, fs_err::read(&files.key)?].join(&b'\n'),
            )?)
            .no_proxy()
            .connect_timeout(Duration::from_secs(1));
        Ok(Self { client: client.build()?, port })
    }

    fn url(&self, member: Ipv4Addr, path: &str) -> String {
        format!("https://{member}:{}{path}", self.port)
    }

    async fn send(
        &self,
        member: Ipv4Addr,
        path: &str,
        body: Value,
        limit: Duration,
    ) -> Result<Response> {
        let response =
            self.client.post(self.url(member, path)).json(&body).timeout(limit).send().await?;
        if !response.status().is_success() {
            let refusal: Value = response.json().await?;
            let message = refusal["message"].as_str().unwrap_or("etcd refused the request");
            bail!(Refusal {
                code: refusal["code"].as_u64().unwrap_or(0),
                message: message.to_owned()
            });
        }
        Ok(response)
    }

    async fn call(
        &self,
        member: Ipv4Addr,
        path: &str,
        body: Value,
        limit: Duration,
    ) -> Result<Value> {
        Ok(self.send(member, path, body, limit).await?.json().await?)
    }

    /// What one member believes, whether or not there is a quorum.
    pub async fn status(&self, member: Ipv4Addr) -> Result<Status> {
        let status = self.call(member, "/v3/maintenance/status", json!({}), PROMPTLY).await?;
        let mut errors =
            status["errors"].as_array().into_iter().flatten().filter_map(Value::as_str);
        Ok(Status {
            has_alarm: errors.any(|error| error.contains("alarm:")),
            revision: number(&status["header"]["revision"]),
            id: MemberId(number(&status["header"]["member_id"])),
            leader: Some(number(&status["leader"])).filter(|id| *id != 0).map(MemberId),
            learner: status["isLearner"] == true,
            size: number(&status["dbSize"]),
            used: number(&status["dbSizeInUse"]),
        })
    }
}
