//! Turns an API server into a Stockman store, or checks one that is.

mod definitions;
mod empty_kinds;

use std::{collections::BTreeMap, path::PathBuf};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use stockman_api::{Cidr, Site, StoreIdentity, keys};
use stockman_backups::Key;
use stockman_pki::ManagerCredentials;

pub use definitions::ensure_usable;
pub use empty_kinds::{follow_empty_kinds, label_empty_kinds};

use crate::{act::write, describe, observe::credentials::secret_files};

/// The version of all that Stockman keeps in a store.
pub const FORMAT: u32 = 1;
const RECORD: &str = "store";
const MACHINES_HOME: &str = "machines-home";
const BACKUP_KEY: &str = "backup-key";
const CREDENTIALS: &str = "manager-credentials";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the store has format {0}, and this stockman reads format {FORMAT}; use a newer stockman"
    )]
    Newer(u64),
    #[error("the store's {0} is damaged or missing; restore it from a backup")]
    Damaged(&'static str),
    #[error("another operator owns the definition {0}; give Stockman a cluster without it")]
    Foreign(String),
    #[error("the store refused a request: {}", describe(.0))]
    Request(Box<kube::Error>),
    #[error(transparent)]
    Pki(#[from] stockman_pki::Error),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Request(Box::new(error))
    }
}

pub struct Store {
    pub identity: StoreIdentity,
    pub paused: bool,
    pub credentials: ManagerCredentials,
    pub machines: MachinesHome,
}

/// The home that holds a store's `local` and `sim` machines: that of its first manager. Later
/// managers on the same host work in there too.
#[derive(Clone, Serialize, Deserialize)]
pub struct MachinesHome {
    pub id: String,
    pub network: Cidr,
    pub dir: PathBuf,
}

fn records(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), keys::SYSTEM_NAMESPACE)
}

fn secrets(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), keys::SYSTEM_NAMESPACE)
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}

/// A new store gets `own` as its machines' home, and the first Sites for that.
pub async fn open(
    client: &Client,
    own: MachinesHome,
    first_sites: impl FnOnce(Cidr) -> Vec<Site>,
) -> Result<Store, Error> {
    let recorded = records(client).get_opt(RECORD).await?.map(identity).transpose()?;
    let installed = definitions::install(client).await?;
    if recorded.is_none() {
        found(client, own, first_sites).await?;
    }
    if let Some(entry) = installed {
        amend(client, entry).await?;
    }
    Ok(Store {
        identity: identity(records(client).get(RECORD).await?)?,
        paused: is_paused(client).await?,
        credentials: manager_credentials(client).await?,
        machines: machines_home(client).await?,
    })
}

/// Of two managers that start together, the first to write each part wins. The record is written
/// last, so an interrupted start carries on.
async fn found(
    client: &Client,
    own: MachinesHome,
    first_sites: impl FnOnce(Cidr) -> Vec<Site>,
) -> Result<(), Error> {
    let post = PostParams::default();
    let record = async |name: &str, data: Vec<(&str, String)>| {
        let data = data.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        let record = ConfigMap { metadata: named(name), data: Some(data), ..ConfigMap::default() };
        unless_present(records(client).create(&post, &record).await)
    };
    let namespace = Namespace { metadata: named(keys::SYSTEM_NAMESPACE), ..Namespace::default() };
    unless_present(Api::all(client.clone()).create(&post, &namespace).await)?;
    let backup_key = [("key".to_owned(), Key::generate().text().0)].into();
    for (name, files) in
        [(CREDENTIALS, ManagerCredentials::generate()?.to_files()), (BACKUP_KEY, backup_key)]
    {
        let secret =
            Secret { metadata: named(name), string_data: Some(files), ..Secret::default() };
        unless_present(secrets(client).create(&post, &secret).await)?;
    }
    record(MACHINES_HOME, vec![("home", json!(own).to_string())]).await?;
    for site in first_sites(machines_home(client).await?.network) {
        unless_present(write::create(client, &site.into()).await)?;
    }
    let id = uuid::Uuid::new_v4().to_string();
    Ok(record(RECORD, vec![("format", FORMAT.to_string()), ("id", id), ("epoch", "1".to_owned())])
        .await?)
}

async fn machines_home(client: &Client) -> Result<MachinesHome, Error> {
    let record = records(client).get_opt(MACHINES_HOME).await?;
    let parsed = record.and_then(|record| serde_json::from_str(record.data?.get("home")?).ok());
    parsed.ok_or(Error::Damaged("ConfigMap stockman-system/machines-home"))
}

pub async fn backup_key(client: &Client) -> Result<Key, Error> {
    let secret = secrets(client).get_opt(BACKUP_KEY).await?;
    let key = secret.and_then(|secret| Key::parse(secret_files(&secret).get("key")?).ok());
    key.ok_or(Error::Damaged("Secret stockman-system/backup-key"))
}

/// For a store that has just been restored. The epoch follows the clock, so that of two copies of
/// one backup the later wins.
pub async fn begin_epoch(client: &Client) -> Result<(), Error> {
    let last = identity(records(client).get(RECORD).await?)?.epoch;
    let epoch = jiff::Timestamp::now().as_second().unsigned_abs().max(last + 1);
    amend(client, json!({ "epoch": epoch.to_string(), "paused": "true" })).await
}

pub async fn is_paused(client: &Client) -> Result<bool, Error> {
    let record = records(client).get_opt(RECORD).await?;
    Ok(record.and_then(|record| record.data).is_some_and(|data| data.contains_key("paused")))
}

pub(crate) async fn unpause(client: &Client) -> Result<(), Error> {
    amend(client, json!({ "paused": null })).await
}

async fn amend(client: &Client, data: serde_json::Value) -> Result<(), Error> {
    records(client)
        .patch(RECORD, &PatchParams::default(), &Patch::Merge(json!({ "data": data })))
        .await?;
    Ok(())
}

pub async fn manager_credentials(client: &Client) -> Result<ManagerCredentials, Error> {
    let secret = secrets(client).get_opt(CREDENTIALS).await?;
    let secret = secret.ok_or(Error::Damaged("Secret stockman-system/manager-credentials"))?;
    Ok(ManagerCredentials::from_files(&secret_files(&secret))?)
}

fn identity(record: ConfigMap) -> Result<StoreIdentity, Error> {
    let data: BTreeMap<String, String> = record.data.unwrap_or_default();
    let damaged = || Error::Damaged("ConfigMap stockman-system/store");
    let number =
        |key: &str| data.get(key).and_then(|text| text.parse::<u64>().ok()).ok_or_else(damaged);
    match number("format")? {
        format if format > FORMAT.into() => Err(Error::Newer(format)),
        _ => Ok(StoreIdentity {
            id: data.get("id").ok_or_else(damaged)?.clone(),
            epoch: number("epoch")?,
        }),
    }
}

fn unless_present<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        other => other.map(drop),
    }
}

/// Makes the store a new one for whichever manager opens it next. No instance may be left.
pub async fn close(client: &Client) -> Result<(), Error> {
    for name in [RECORD, MACHINES_HOME] {
        crate::gone(records(client).delete(name, &Default::default()).await)?;
    }
    Ok(())
}
