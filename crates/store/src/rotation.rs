//! Rotating the managers' own keys. A command asks for it in the store's record, and a manager does
//! it as it starts, so that nothing which runs ever sees its keys change.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
    runtime::wait::await_condition,
};
use serde_json::json;
use stockman_api::{Kind, keys};
use stockman_backups::{CurrentCredentials, Key};
use stockman_pki::{Files, ManagerCredentials};

use crate::{
    access,
    error::{Error, FORMAT, ignore_conflict, ignore_not_found},
    raw::Raw,
    record::{RECORD, amend, records},
    secrets::{BACKUP_KEY, CREDENTIALS, manager_credentials, secret_files, system_secrets},
    write::api_of,
};

/// In the store's record: the generation that is asked for, and the latest that a leak has called for.
pub(crate) const ASKED: &str = "rotation";
const AFTER_LEAK: &str = "leak";

fn number(record: Option<&ConfigMap>, key: &str) -> u32 {
    record.and_then(|record| record.data.as_ref()?.get(key)?.parse().ok()).unwrap_or(1)
}

/// The generation that the managers' keys, and the embedded store's, should have.
pub async fn wanted(client: &Client) -> Result<u32, Error> {
    Ok(number(records(client).get_opt(RECORD).await?.as_ref(), ASKED))
}

/// The generation of the managers' keys that their latest leak has called for, or else 1.
pub async fn after_latest_leak(client: &Client) -> Result<u32, Error> {
    Ok(number(records(client).get_opt(RECORD).await?.as_ref(), AFTER_LEAK))
}

/// It comes before any new key is stored. A manager that knows only the first generation would hand
/// that out again, and no API server could then read its Secrets.
pub async fn lock_out_earlier_releases(client: &Client) -> Result<(), Error> {
    amend(client, json!({ "format": FORMAT.to_string() })).await
}

/// Returns the generation that it has asked for. What is asked for already may have leaked too.
pub async fn ask(client: &Client, has_leaked: bool) -> Result<u32, Error> {
    lock_out_earlier_releases(client).await?;
    let generation = wanted(client).await?.saturating_add(1);
    let mut data = json!({ ASKED: generation.to_string() });
    if has_leaked {
        data[AFTER_LEAK] = data[ASKED].clone();
    }
    amend(client, data).await?;
    Ok(generation)
}

/// Waits until a later generation than `present` is asked for, and returns that.
pub async fn asked_beyond(client: &Client, present: u32) -> u32 {
    loop {
        let is_asked = |record: Option<&ConfigMap>| number(record, ASKED) > present;
        match await_condition(records(client), RECORD, is_asked).await {
            Ok(record) => return number(record.as_ref(), ASKED),
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

/// Rotates the managers' keys if that is asked for. They are stored last, so a manager that is
/// killed on the way leaves it all to the next.
pub(crate) async fn finish(client: &Client) -> Result<(), Error> {
    let record = records(client).get(RECORD).await?;
    let Some(secret) = system_secrets(client).get_opt(CREDENTIALS).await? else { return Ok(()) };
    let old = ManagerCredentials::from_files(&secret_files(&secret))?;
    let generation = number(Some(&record), ASKED);
    if generation <= old.generation {
        return Ok(());
    }
    let has_leaked = number(Some(&record), AFTER_LEAK) > old.generation;
    if has_leaked {
        access::revoke_all_but(client, &BTreeSet::new()).await?;
        match rotate_backup_key(client).await {
            // Another manager has just done it.
            Err(Error::Request(error)) => ignore_conflict::<()>(Err(*error))?,
            other => drop(other?),
        }
        declare_leaks(client, |_| Some(format!("manager-{generation}"))).await?;
    }
    let new = old.rotate(generation, Timestamp::now().as_second(), has_leaked)?;
    // Of several managers, the first to get here wins.
    Ok(ignore_conflict(replace_files(client, secret, new.to_files()).await)?)
}

/// `id_for` is given each Cluster's uid.
async fn declare_leaks(
    client: &Client,
    id_for: impl Fn(&str) -> Option<String>,
) -> kube::Result<()> {
    let clusters = api_of::<Raw>(client, Kind::Cluster, None);
    for cluster in clusters.list_metadata(&ListParams::default()).await? {
        let Some(id) = cluster.uid().and_then(|uid| id_for(&uid)) else { continue };
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { keys::LEAK: id } } }));
        let api = api_of::<Raw>(client, Kind::Cluster, cluster.namespace().as_deref());
        ignore_not_found(api.patch(&cluster.name_any(), &PatchParams::default(), &patch).await)?;
    }
    Ok(())
}

/// Returns the new key, which holds the earlier ones too.
pub async fn rotate_backup_key(client: &Client) -> Result<Key, Error> {
    let secret = system_secrets(client).get(BACKUP_KEY).await?;
    let key = crate::secrets::backup_key_in(&secret)?.successor();
    replace_files(client, secret, backup_key_files(&key)).await?;
    Ok(key)
}

/// Lets the store open the backups of another home. With `leads`, that key encrypts new ones too.
pub async fn add_backup_key(client: &Client, other: &Key, leads: bool) -> Result<(), Error> {
    let secret = system_secrets(client).get(BACKUP_KEY).await?;
    let own = crate::secrets::backup_key_in(&secret)?;
    let key = if leads { other.including(&own) } else { own.including(other) };
    replace_files(client, secret, backup_key_files(&key)).await?;
    Ok(())
}

pub(crate) fn backup_key_files(key: &Key) -> Files {
    [("key".to_owned(), key.text().0)].into()
}

/// Brings a store that has just been restored up to date with what was revoked and rotated since.
/// `key` has opened `current`, so it is no older than the one in the store.
pub async fn catch_up(
    client: &Client,
    current: &CurrentCredentials,
    key: &Key,
) -> Result<(), Error> {
    crate::definitions::install(client).await?;
    access::revoke_all_but(client, &current.standing.ids).await?;
    declare_leaks(client, |uid| current.standing.leaks.get(uid).cloned()).await?;
    let secrets = system_secrets(client);
    replace_files(client, secrets.get(BACKUP_KEY).await?, backup_key_files(key)).await?;
    let generation = ManagerCredentials::from_files(&current.manager)?.generation;
    if generation > manager_credentials(client).await?.generation {
        lock_out_earlier_releases(client).await?;
        let asked = generation.max(wanted(client).await?);
        amend(client, json!({ ASKED: asked.to_string() })).await?;
        replace_files(client, secrets.get(CREDENTIALS).await?, current.manager.clone()).await?;
    }
    Ok(())
}

/// It is refused if the Secret has changed since it was read.
pub async fn replace_files(client: &Client, secret: Secret, files: Files) -> kube::Result<Secret> {
    let secrets = Api::namespaced(client.clone(), &secret.namespace().unwrap_or_default());
    let data = files.into_iter().map(|(name, text)| (name, ByteString(text.into_bytes())));
    let secret = Secret { data: Some(data.collect()), ..secret };
    secrets.replace(&secret.name_any(), &PostParams::default(), &secret).await
}
