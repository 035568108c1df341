//! A command's connections to the store and to the manager.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, ListParams},
    config::Kubeconfig,
};
use serde::de::DeserializeOwned;
use stockman_pki::{DAY, ManagerCredentials, Profile};
use stockman_state::NotReady;
use stockman_store::Raw;

use crate::{
    errors::see_why,
    home::{Home, HomeSettings, StoreSettings},
    person,
    terminal::note,
};

pub struct Session {
    pub home: Home,
    pub settings: HomeSettings,
    pub store: Client,
}

pub async fn store_client(kubeconfig: &Path) -> Result<Client> {
    Ok(store_config(kubeconfig).await?.try_into()?)
}

async fn store_config(kubeconfig: &Path) -> Result<kube::Config> {
    let unusable = || format!("cannot use {}", kubeconfig.display());
    let kubeconfig = Kubeconfig::read_from(kubeconfig).with_context(unusable)?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default())
        .await
        .with_context(unusable)?;
    if config.cluster_url.host() == Some("127.0.0.1") {
        config.proxy_url = None;
    }
    config.connect_timeout = Some(Duration::from_secs(5));
    Ok(config)
}

/// Parses objects of one kind. One that cannot be read is named in a warning and left out, so that
/// it stops no command about the others.
pub fn readable<K: DeserializeOwned>(kind: &str, stored: impl IntoIterator<Item = Raw>) -> Vec<K> {
    let mut objects = Vec::new();
    for object in stored {
        match object.read() {
            Ok(parsed) => objects.push(parsed),
            Err(_) => {
                let title = format!("{kind}/{}", object.name_any());
                let hint = see_why(&title, object.namespace().as_deref());
                note!("warning: {title} cannot be read; {hint}");
            }
        }
    }
    objects
}

fn manager_client(ca: &[u8]) -> Result<reqwest::ClientBuilder> {
    Ok(reqwest::Client::builder().no_proxy().tls_certs_only([reqwest::Certificate::from_pem(ca)?]))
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

impl Session {
    /// The store may outlive a killed manager, but a change to it would then do nothing.
    pub async fn open(home: &Home) -> Result<Self> {
        let stopped = || {
            format!(
                "no manager is running in {}; start one with `stockman up`",
                home.dir().display()
            )
        };
        let settings = home.settings()?.with_context(stopped)?;
        ensure!(home.manager().holder()?.is_some(), stopped());
        let mut config = store_config(&home.admin_kubeconfig(&settings)).await?;
        if let StoreSettings::Embedded(_) = settings.store {
            // The store's audit log then says whose command it was.
            config.auth_info.impersonate = Some(person::name());
            config.auth_info.impersonate_groups = Some(vec!["system:masters".to_owned()]);
        }
        Ok(Self { store: config.try_into()?, settings, home: home.clone() })
    }

    /// Lists a kind's objects in all namespaces.
    pub async fn list<K>(&self) -> Result<Vec<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let api = Api::<Raw>::all_with(self.store.clone(), &ApiResource::erase::<K>(&()));
        let stored = api.list(&ListParams::default()).await.context("cannot read the store")?;
        Ok(readable(&K::kind(&()).to_lowercase(), stored))
    }

    /// Whoever may read the manager's authority from the store is its operator.
    pub async fn operator(&self) -> Result<Operator> {
        let ca = stockman_store::manager_credentials(&self.store).await?.ca;
        let credential = ca.issue(
            &Profile::client(&format!("operator:{}", person::name()))
                .in_group(ManagerCredentials::OPERATOR_GROUP)
                .lasting(DAY),
        )?;
        let client = manager_client(ca.certificate().as_bytes())?
            .identity(reqwest::Identity::from_pem(&credential.bundle())?);
        let leader = stockman_store::lease::leader_url(&self.store).await?;
        let client = client.connect_timeout(Duration::from_secs(5)).build()?;
        Ok(Operator { client, url: leader.unwrap_or(self.settings.url()) })
    }
}

pub struct Operator {
    client: reqwest::Client,
    pub url: String,
}

impl Operator {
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
