//! The store's own record: its format, its id, its epoch, whether it is paused, and where its
//! manager is.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use stockman_api::{StoreIdentity, keys};

use crate::error::{Error, FORMAT};

pub(crate) const RECORD: &str = "store";

pub(crate) fn records(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), keys::SYSTEM_NAMESPACE)
}

/// For a store that has just been restored. The epoch follows the clock, so that of two copies of
/// one backup the later wins.
pub async fn begin_epoch(client: &Client) -> Result<(), Error> {
    let last = identity(records(client).get(RECORD).await?)?.epoch;
    let epoch = jiff::Timestamp::now().as_second().unsigned_abs().max(last + 1);
    amend(client, json!({ "epoch": epoch.to_string(), "paused": "true" })).await
}

/// The record is the last thing that a new store gets.
pub async fn is_initialized(client: &Client) -> kube::Result<bool> {
    Ok(records(client).get_opt(RECORD).await?.is_some())
}

pub async fn is_paused(client: &Client) -> Result<bool, Error> {
    let record = records(client).get_opt(RECORD).await?;
    Ok(record.and_then(|record| record.data).is_some_and(|data| data.contains_key("paused")))
}

/// How a command on another host finds the manager that leads. Nothing in it is secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagerAddress {
    pub url: String,
    /// The certificate of the authority that signs the manager's own.
    pub ca: String,
    /// The manager then knows each personal kubeconfig of the store.
    pub store_is_embedded: bool,
}

const MANAGER: &str = "manager";

pub async fn manager_address(client: &Client) -> kube::Result<Option<ManagerAddress>> {
    let data = records(client).get_opt(RECORD).await?.and_then(|record| record.data);
    Ok(data.and_then(|data| serde_json::from_str(data.get(MANAGER)?).ok()))
}

/// An API server writes nothing if it is as before.
pub async fn publish(client: &Client, address: &ManagerAddress) -> Result<(), Error> {
    amend(client, json!({ MANAGER: json!(address).to_string() })).await
}

pub async fn unpause(client: &Client) -> Result<(), Error> {
    amend(client, json!({ "paused": null })).await
}

pub(crate) async fn amend(client: &Client, data: serde_json::Value) -> Result<(), Error> {
    records(client)
        .patch(RECORD, &PatchParams::default(), &Patch::Merge(json!({ "data": data })))
        .await?;
    Ok(())
}

pub(crate) fn identity(record: ConfigMap) -> Result<StoreIdentity, Error> {
    let data: BTreeMap<String, String> = record.data.unwrap_or_default();
    let damaged = || Error::Damaged("ConfigMap stockman-system/store");
    let number =
        |key: &str| data.get(key).and_then(|text| text.parse::<u64>().ok()).ok_or_else(damaged);
    match number("format")? {
        format if format > FORMAT.into() => Err(Error::Newer(format)),
        _ => Ok(StoreIdentity {
            id: data.get("id").ok_or_else(damaged)?.as_str().into(),
            epoch: number("epoch")?,
        }),
    }
}
