//! Turns an API server into a Stockman store, or checks one that is.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use stockman_api::{Cidr, HomeId, Site, StoreIdentity, keys};
use stockman_backups::Key;
use stockman_pki::ManagerCredentials;

use crate::{
    definitions,
    error::{Error, FORMAT, ignore_conflict, ignore_not_found},
    record::{RECORD, amend, identity, is_paused, records},
    rotation,
    secrets::{BACKUP_KEY, CREDENTIALS, manager_credentials, system_secrets},
    write,
};

const MACHINES_HOME: &str = "machines-home";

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
    pub id: HomeId,
    pub network: Cidr,
    pub dir: PathBuf,
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}

/// A new store gets `machines` as its machines' home, and the first Sites for that.
pub async fn open(
    client: &Client,
    machines: MachinesHome,
    first_sites: impl FnOnce(Cidr) -> Vec<Site>,
) -> Result<Store, Error> {
    let recorded = records(client).get_opt(RECORD).await?.map(identity).transpose()?;
    let installed = definitions::install(client).await?;
    if recorded.is_none() {
        initialize(client, machines, first_sites).await?;
    }
    if let Some(entry) = installed {
        amend(client, entry).await?;
    }
    rotation::finish(client).await?;
    Ok(Store {
        identity: identity(records(client).get(RECORD).await?)?,
        paused: is_paused(client).await?,
        credentials: manager_credentials(client).await?,
        machines: machines_home(client).await?,
    })
}

/// Of two managers that start together, the first to write each part wins. The record is written
/// last, so an interrupted start carries on.
async fn initialize(
    client: &Client,
    machines: MachinesHome,
    first_sites: impl FnOnce(Cidr) -> Vec<Site>,
) -> Result<(), Error> {
    let post = PostParams::default();
    let record = async |name: &str, data: Vec<(&str, String)>| {
        let data = data.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        let record = ConfigMap { metadata: named(name), data: Some(data), ..ConfigMap::default() };
        ignore_conflict(records(client).create(&post, &record).await)
    };
    let namespace = Namespace { metadata: named(keys::SYSTEM_NAMESPACE), ..Namespace::default() };
    ignore_conflict(Api::all(client.clone()).create(&post, &namespace).await)?;
    let backup_key = rotation::backup_key_files(&Key::generate());
    for (name, files) in
        [(CREDENTIALS, ManagerCredentials::generate()?.to_files()), (BACKUP_KEY, backup_key)]
    {
        let secret =
            Secret { metadata: named(name), string_data: Some(files), ..Secret::default() };
        ignore_conflict(system_secrets(client).create(&post, &secret).await)?;
    }
    record(MACHINES_HOME, vec![("home", json!(machines).to_string())]).await?;
    for site in first_sites(machines_home(client).await?.network) {
        ignore_conflict(write::create(client, &site.into()).await)?;
    }
    let id = uuid::Uuid::new_v4().to_string();
    let mut data = vec![("format", "1".to_owned()), ("id", id), ("epoch", "1".to_owned())];
    // A store that was closed has kept its managers' keys, and those count on.
    let generation = manager_credentials(client).await?.generation;
    if generation > 1 {
        data.extend([("format", FORMAT.to_string()), (rotation::ASKED, generation.to_string())]);
    }
    Ok(record(RECORD, data).await?)
}

async fn machines_home(client: &Client) -> Result<MachinesHome, Error> {
    let record = records(client).get_opt(MACHINES_HOME).await?;
    let parsed = record.and_then(|record| serde_json::from_str(record.data?.get("home")?).ok());
    parsed.ok_or(Error::Damaged("ConfigMap stockman-system/machines-home"))
}

/// Makes the store a new one for whichever manager opens it next. No instance may be left.
pub async fn close(client: &Client) -> Result<(), Error> {
    for name in [RECORD, MACHINES_HOME] {
        ignore_not_found(records(client).delete(name, &Default::default()).await)?;
    }
    Ok(())
}
