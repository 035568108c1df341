//! The agent's connection to its manager: enrolment, then mutual TLS.

use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::{Certificate, Client, ClientBuilder, Response, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
use stockman_api::agent::{self, EnrolRequest, Enrolment, Sensitive, UserData};
use stockman_pki::{Credential, is_due_for_renewal};
use tokio::sync::Mutex;

use super::{certificates::key_at, state_file};

const CERTIFICATE: &str = "agent.crt";

pub struct Manager {
    user_data: UserData,
    /// Stored before it is first used, so that a retry presents the key that the token bound to.
    key: Sensitive,
    /// The certificate in use, and a client that presents it.
    session: Mutex<Option<(String, Client)>>,
}

impl Manager {
    pub fn new(user_data: UserData) -> Result<Self> {
        Ok(Self { user_data, key: key_at(&state_file("agent.key"))?, session: Mutex::default() })
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        let response = self.client().await?.post(self.url(path)).json(body).send().await?;
        Ok(self.accepted(response).await?.json().await?)
    }

    pub async fn get(&self, path: &str) -> Result<Response> {
        self.accepted(self.client().await?.get(self.url(path)).send().await?).await
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.user_data.manager_url)
    }

    fn builder(&self) -> Result<ClientBuilder> {
        Ok(Client::builder()
            .tls_certs_only([Certificate::from_pem(self.user_data.manager_ca.as_bytes())?])
            .no_proxy()
            .connect_timeout(Duration::from_secs(3))
            .read_timeout(agent::SYNC_HOLD + Duration::from_secs(10)))
    }

    async fn accepted(&self, response: Response) -> Result<Response> {
        match response.status() {
            StatusCode::OK => Ok(response),
            status => bail!("the manager answered {status}: {}", response.text().await?),
        }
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
        let response =
            self.builder()?.build()?.post(self.url(agent::ENROL)).json(&request).send().await?;
        let Enrolment { certificate } = self.accepted(response).await?.json().await?;
        stockman_disk::write(&state_file(CERTIFICATE), &certificate)?;
        tracing::info!("enrolled as {}", self.user_data.machine);
        Ok(certificate)
    }
}
