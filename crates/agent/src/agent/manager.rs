//! The agent's connection to its manager: enrolment, then mutual TLS.

use std::{
    collections::VecDeque,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Result, bail};
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, Response, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
use stockman_api::agent::{self, EnrolRequest, Enrolment, Sensitive, UserData};
use stockman_pki::{Credential, is_due_for_renewal};
use tokio::sync::Mutex;

use super::{certificates::key_at, state_file};

const CERTIFICATE: &str = "agent.crt";
const ANSWER_LIMIT: Duration = agent::SYNC_HOLD.saturating_add(Duration::from_secs(5));
const TRANSFER_LIMIT: Duration = Duration::from_secs(30 * 60);

pub struct Manager {
    user_data: UserData,
    /// Stored before it is first used, so that a retry presents the key that the token bound to.
    key: Sensitive,
    /// Of several managers, only the leader answers. The one to try is in front.
    urls: parking_lot::Mutex<VecDeque<String>>,
    /// The certificate in use, and a client that presents it.
    session: Mutex<Option<(String, Client)>>,
    /// A manager has answered this process.
    has_answered: AtomicBool,
}

impl Manager {
    pub fn new(user_data: UserData) -> Result<Self> {
        let urls = parking_lot::Mutex::new([user_data.manager_url.clone()].into());
        let manager = Self {
            user_data,
            urls,
            key: key_at(&state_file("agent.key"))?,
            session: Mutex::default(),
            has_answered: AtomicBool::new(false),
        };
        manager.learn(&manager.user_data.other_managers);
        Ok(manager)
    }

    pub fn learn(&self, managers: &[String]) {
        let mut urls = self.urls.lock();
        let new: Vec<String> = managers.iter().filter(|url| !urls.contains(url)).cloned().collect();
        urls.extend(new);
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        let client = self.client().await?;
        let response = self.send(path, |url| client.post(url).json(body).timeout(ANSWER_LIMIT));
        let answer = response.await?.json().await?;
        self.has_answered.store(true, Relaxed);
        Ok(answer)
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    pub async fn get(&self, path: &str) -> Result<Response> {
        let client = self.client().await?;
        self.send(path, |url| client.get(url).timeout(TRANSFER_LIMIT)).await
    }

    pub async fn upload(&self, path: &str, file: &Path) -> Result<()> {
        let (client, file) = (self.client().await?, tokio::fs::File::open(file).await?);
        self.send(path, |url| client.put(url).body(file).timeout(TRANSFER_LIMIT)).await.map(drop)
    }

    async fn send(
        &self,
        path: &str,
        request: impl FnOnce(String) -> RequestBuilder,
    ) -> Result<Response> {
        let tried = self.urls.lock().front().cloned().unwrap_or_default();
        let sent = request(format!("{tried}{path}")).send().await;
        if !sent.as_ref().is_ok_and(|answer| answer.status() != StatusCode::MISDIRECTED_REQUEST) {
            let mut urls = self.urls.lock();
            if urls.front() == Some(&tried) {
                urls.rotate_left(1);
            }
        }
        let response = sent?;
        match response.status() {
            StatusCode::OK => Ok(response),
            status => bail!(Refused { status, text: response.text().await? }),
        }
    }

    fn builder(&self) -> Result<ClientBuilder> {
        Ok(Client::builder()
            .tls_certs_only([Certificate::from_pem(self.user_data.manager_ca.as_bytes())?])
            .no_proxy()
            .connect_timeout(Duration::from_secs(3)))
    }

    async fn client(&self) -> Result<Client> {
        let mut session = self.session.lock().await;
        let is_good = |certificate: &str| is_due_for_renewal(certificate).is_ok_and(|due| !due);
        if let Some((_, client)) = session.as_ref().filter(|(certificate, _)| is_good(certificate))
        {
            return Ok(client.clone());
        }
        let certificate = match fs_err::read_to_string(state_file(CERTIFICATE)) {
            Ok(stored) if is_good(&stored) => stored,
            _ => self.enrol().await?,
        };
        let identity =
            Credential { certificate: certificate.clone(), key: self.key.clone() }.bundle();
        let client = self.builder()?.identity(reqwest::Identity::from_pem(&identity)?).build()?;
        *session = Some((certificate, client.clone()));
        Ok(client)
    }

    /// This also renews: once a key is bound, the manager needs no token from it.
    async fn enrol(&self) -> Result<String> {
        let request = EnrolRequest {
            machine: self.user_data.machine.clone(),
            token: self.user_data.token.clone(),
            csr: stockman_pki::Profile::client("agent").request(&self.key)?,
        };
        let client = self.builder()?.timeout(ANSWER_LIMIT).build()?;
        let Enrolment { certificate } =
            self.send(agent::ENROL, |url| client.post(url).json(&request)).await?.json().await?;
        stockman_disk::write(&state_file(CERTIFICATE), &certificate)?;
        tracing::info!("enrolled as {}", self.user_data.machine);
        Ok(certificate)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the manager answered {status}: {text}")]
pub struct Refused {
    pub status: StatusCode,
    text: String,
}
