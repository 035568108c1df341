//! A command's connection to the manager.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Client, ClientBuilder, Identity, StatusCode};
use serde::de::DeserializeOwned;
use stockman_pki::{DAY, ManagerCredentials, Profile};
use stockman_server::operator::{ABOUT, About};
use stockman_state::NotReady;

use super::patience::Setback;
use crate::{
    home::{Home, HomeSettings},
    person,
};

pub fn manager_client(ca: &[u8]) -> Result<ClientBuilder> {
    let client = Client::builder().no_proxy().connect_timeout(Duration::from_secs(5));
    Ok(client.tls_certs_only([reqwest::Certificate::from_pem(ca)?]))
}

/// The manager answers, and the statuses in its store are up to date.
pub async fn manager_readiness(home: &Home, settings: &HomeSettings) -> Result<(), NotReady> {
    let ask = async {
        let client = manager_client(&fs_err::read(home.ca_file())?)?
            .timeout(Duration::from_secs(2))
            .build()?;
        let answer =
            client.get(format!("{}{}", settings.url(), stockman_server::READY)).send().await?;
        anyhow::Ok(if answer.status().is_success() { Ok(()) } else { Err(answer.json().await?) })
    };
    ask.await.unwrap_or(Err(NotReady::Starting))
}

/// Whoever may read the manager's authority from the store is its operator.
pub async fn client_by_authority(store: &kube::Client) -> Result<Client, Setback> {
    let ca = match stockman_store::manager_credentials(store).await {
        Ok(credentials) => credentials.ca,
        Err(stockman_store::Error::Request(error)) => return Err((*error).into()),
        Err(other) => return Err(Setback::Final(other.into())),
    };
    let profile = Profile::client(&format!("operator:{}", person::name()));
    let profile = profile.in_group(ManagerCredentials::OPERATOR_GROUP).lasting(DAY);
    let build = || {
        let identity = Identity::from_pem(&ca.issue(&profile)?.bundle())?;
        anyhow::Ok(manager_client(ca.certificate().as_bytes())?.identity(identity).build()?)
    };
    Ok(build()?)
}

#[derive(Clone)]
pub struct Operator {
    client: Client,
    pub url: String,
    /// As it was when the command began.
    pub about: About,
}

impl Operator {
    pub(super) async fn connect(client: Client, url: String) -> Result<Self, Setback> {
        let broken = |error: reqwest::Error| {
            Setback::Passing(format!("{url}: {}", anyhow::Error::new(error).root_cause()))
        };
        let response = client.get(format!("{url}{ABOUT}")).send().await.map_err(broken)?;
        match response.status() {
            StatusCode::OK => {
                Ok(Self { about: response.json().await.map_err(broken)?, client, url })
            }
            StatusCode::MISDIRECTED_REQUEST => {
                Err(Setback::Passing("it is still starting, or does not lead".to_owned()))
            }
            StatusCode::SERVICE_UNAVAILABLE => {
                Err(Setback::Passing(response.text().await.map_err(broken)?))
            }
            StatusCode::FORBIDDEN => {
                Err(anyhow!("{}", response.text().await.map_err(broken)?).into())
            }
            _ => Err(anyhow!("the manager is of another release; restart it with this one").into()),
        }
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl serde::Serialize,
    ) -> Result<T> {
        answer(self.client.get(format!("{}{path}", self.url)).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl serde::Serialize,
    ) -> Result<T> {
        answer(self.client.post(format!("{}{path}", self.url)).json(body)).await
    }

    /// Posts `body`, and returns the connection, which speaks `protocol` from then on.
    pub async fn upgrade(
        &self,
        path: &str,
        protocol: &str,
        body: &impl serde::Serialize,
    ) -> Result<reqwest::Upgraded> {
        let request = self.client.post(format!("{}{path}", self.url)).json(body);
        let request = request.header("connection", "upgrade").header("upgrade", protocol);
        let response = request.send().await.context("the manager does not answer")?;
        if response.status() != reqwest::StatusCode::SWITCHING_PROTOCOLS {
            bail!("{}", response.text().await?);
        }
        Ok(response.upgrade().await?)
    }

    pub async fn text(&self, path: &str) -> Result<String> {
        let response = self.client.get(format!("{}{path}", self.url)).send().await?;
        Ok(response.error_for_status()?.text().await?)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        answer(self.client.delete(format!("{}{path}", self.url))).await
    }

    pub async fn upload<T: DeserializeOwned>(
        &self,
        path: &str,
        file: tokio::fs::File,
    ) -> Result<T> {
        answer(self.client.post(format!("{}{path}", self.url)).body(file)).await
    }
}

async fn answer<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T> {
    let response = request.send().await.context("the manager does not answer")?;
    if !response.status().is_success() {
        bail!("{}", response.text().await?);
    }
    Ok(response.json().await?)
}
