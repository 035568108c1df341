//! A command's connections to the store and to the manager, from the manager's host or any other.

mod kubeconfig;
mod operator;
mod patience;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, ListParams},
};
use serde::de::DeserializeOwned;
use stockman_api::{Kind, Version};
use stockman_store::{Raw, api_of};
use tokio::sync::OnceCell;

use kubeconfig::store_config;
pub use operator::{Operator, manager_readiness};
pub use patience::{Setback, is_broken_connection};

use crate::{
    errors::see_why,
    home::{Home, HomeSettings, StoreSettings},
    person,
    terminal::note,
};

/// No command watches, so a store that is silent for this long has frozen.
const SILENCE: Duration = Duration::from_secs(30);

/// Where a command finds its fleet.
pub enum Location {
    Home(Home),
    Kubeconfig { file: PathBuf, context: Option<String> },
}

pub struct Session {
    pub store: Client,
    pub way: Way,
    operator: OnceCell<Operator>,
}

pub enum Way {
    Home(Box<(Home, HomeSettings)>),
    Kubeconfig(Box<kube::Config>),
}

pub async fn store_client(kubeconfig: &Path) -> Result<Client> {
    Ok(store_config(kubeconfig, None).await?.try_into()?)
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

fn connect(mut config: kube::Config) -> Result<Client> {
    config.read_timeout = Some(SILENCE);
    Ok(config.try_into()?)
}

/// A list goes to etcd, so it fails for a store that is frozen too.
async fn probe(store: &Client) -> kube::Result<()> {
    let sites = api_of::<Raw>(store, Kind::Site, None);
    sites.list(&ListParams::default().limit(1)).await.map(drop)
}

fn advice_at(home: &Home) -> String {
    format!("see `stockman status`, and {}", home.manager_log().display())
}

const ADVICE_FROM_AFAR: &str = "check the network, and run `stockman status` on the manager's host";

impl Session {
    pub fn new(store: Client, way: Way) -> Self {
        Self { store, way, operator: OnceCell::new() }
    }

    pub async fn open(location: &Location) -> Result<Self> {
        match location {
            Location::Home(home) => Self::at_home(home).await,
            Location::Kubeconfig { file, context } => Self::from_afar(file, context.clone()).await,
        }
    }

    /// The store may outlive a killed manager, but a change to it would then do nothing.
    pub async fn at_home(home: &Home) -> Result<Self> {
        let stopped = || {
            anyhow!(
                "no manager is running in {}; start one with `stockman up`, or name another host's with --kubeconfig",
                home.dir().display()
            )
        };
        let settings = home.settings()?.ok_or_else(stopped)?;
        let is_embedded = matches!(settings.store, StoreSettings::Embedded(_));
        let starting = || Setback::Passing("it is still starting".to_owned());
        let attempt = async || {
            home.manager().holder().map_err(anyhow::Error::from)?.ok_or_else(stopped)?;
            let file = home.admin_kubeconfig(&settings);
            if is_embedded && !file.exists() {
                return Err(starting());
            }
            let mut config = store_config(&file, None).await?;
            if is_embedded {
                // The store's audit log then says whose command it was.
                config.auth_info.impersonate = Some(person::name());
                config.auth_info.impersonate_groups = Some(vec!["system:masters".to_owned()]);
            }
            let store = connect(config)?;
            probe(&store).await?;
            // A new store has its kinds a moment before it has its first Sites.
            if is_embedded && !stockman_store::is_initialized(&store).await? {
                return Err(starting());
            }
            Ok(store)
        };
        let store = patience::patiently("the store", &advice_at(home), attempt).await?;
        Ok(Self::new(store, Way::Home(Box::new((home.clone(), settings)))))
    }

    async fn from_afar(file: &Path, context: Option<String>) -> Result<Self> {
        let config = store_config(file, context).await?;
        let who = format!("the store at {}", config.cluster_url);
        let store = connect(config.clone())?;
        let attempt = async || match probe(&store).await {
            Err(kube::Error::Api(status)) if status.code == 401 => Err(Setback::Final(anyhow!(
                "{} has expired or has been revoked; get another with `stockman kubeconfig --admin`",
                file.display()
            ))),
            probed => Ok(probed?),
        };
        patience::patiently(&who, ADVICE_FROM_AFAR, attempt).await?;
        Ok(Self::new(store, Way::Kubeconfig(Box::new(config))))
    }

    /// Returns `None` with `--kubeconfig`.
    pub fn home(&self) -> Option<(&Home, &HomeSettings)> {
        match &self.way {
            Way::Home(own) => Some((&own.0, &own.1)),
            Way::Kubeconfig(_) => None,
        }
    }

    pub fn require_home(&self) -> Result<(&Home, &HomeSettings)> {
        self.home().context(NEEDS_THE_HOST)
    }

    /// Makes a request that is safe to repeat, and bears with a store that is briefly away.
    pub async fn patiently<T, F>(&self, request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let attempt = async || match request().await.map_err(Setback::from) {
            Err(Setback::Passing(cause)) => {
                self.ensure_manager_runs()?;
                Err(Setback::Passing(cause))
            }
            other => other,
        };
        patience::patiently("the store", &self.advice(), attempt).await
    }

    fn advice(&self) -> String {
        self.home().map_or(ADVICE_FROM_AFAR.to_owned(), |(home, _)| advice_at(home))
    }

    /// From another host this cannot be seen.
    pub fn ensure_manager_runs(&self) -> Result<()> {
        let Some((home, _)) = self.home() else { return Ok(()) };
        ensure!(
            home.manager().holder()?.is_some(),
            "the manager has stopped; see {}, then run `stockman up` to carry on",
            home.manager_log().display()
        );
        Ok(())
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

    /// The Kubernetes releases in the manager's catalogue.
    pub async fn releases(&self) -> Result<Vec<Version>> {
        match self.home() {
            Some((home, _)) => Ok(home.catalogue()?.releases()),
            None => Ok(self.operator().await?.about.releases.clone()),
        }
    }

    /// Those of them that the manager has, or can download.
    pub async fn obtainable_releases(&self) -> Result<Vec<Version>> {
        if let Some((home, _)) = self.home() {
            return home.obtainable_releases().await;
        }
        let about = &self.operator().await?.about;
        Ok(about.releases.iter().copied().filter(|own| !about.out_of_reach.contains(own)).collect())
    }

    pub async fn operator(&self) -> Result<&Operator> {
        let advice = self.advice();
        let connect = || patience::patiently("the manager", &advice, || self.reach_manager());
        self.operator.get_or_try_init(connect).await
    }

    async fn reach_manager(&self) -> Result<Operator, Setback> {
        self.ensure_manager_runs()?;
        let (client, url) = match &self.way {
            Way::Home(own) => {
                let leader = stockman_store::lease::leader_url(&self.store).await?;
                (None, leader.unwrap_or(own.1.url()))
            }
            Way::Kubeconfig(config) => {
                let unknown =
                    || Setback::Passing("it has not told the store where it is".to_owned());
                let address =
                    stockman_store::manager_address(&self.store).await?.ok_or_else(unknown)?;
                let client = kubeconfig::client_by_credential(config, &address)?;
                (client, kubeconfig::manager_url(config, &address))
            }
        };
        match client {
            Some(client) => Operator::connect(client, url).await,
            None => Operator::connect(operator::client_by_authority(&self.store).await?, url).await,
        }
    }
}

pub const NEEDS_THE_HOST: &str =
    "this works only on the manager's host; run it there, without --kubeconfig";
