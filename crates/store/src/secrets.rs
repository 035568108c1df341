//! The Secrets that hold the manager's keys, the backup key, and each cluster's authorities.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, ResourceExt};
use stockman_api::{Cluster, ClusterUid, keys};
use stockman_backups::Key;
use stockman_pki::{ClusterCredentials, Files, ManagerCredentials};

use crate::error::Error;

pub(crate) const BACKUP_KEY: &str = "backup-key";
pub(crate) const CREDENTIALS: &str = "manager-credentials";

pub fn system_secrets(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), keys::SYSTEM_NAMESPACE)
}

/// With the uid, so that a new Cluster of an old name never meets the old one's keys.
pub fn credentials_secret_name(cluster_uid: &ClusterUid) -> String {
    format!("cluster-credentials-{cluster_uid}")
}

pub fn secret_files(secret: &Secret) -> Files {
    let text = |(name, bytes): (&String, &ByteString)| {
        (name.clone(), String::from_utf8_lossy(&bytes.0).into_owned())
    };
    secret.data.iter().flatten().map(text).collect()
}

/// Asks the store itself, and no cache. Returns `None` until the manager has made them.
pub async fn read_credentials(
    store: &Client,
    cluster: &Cluster,
) -> Result<Option<ClusterCredentials>, Error> {
    let Some(namespace) = cluster.namespace() else {
        return Ok(None);
    };
    let secrets = Api::<Secret>::namespaced(store.clone(), &namespace);
    let secret = secrets.get_opt(&credentials_secret_name(cluster.cluster_uid())).await?;
    Ok(secret.map(|secret| ClusterCredentials::from_files(&secret_files(&secret))).transpose()?)
}

pub async fn backup_key(client: &Client) -> Result<Key, Error> {
    backup_key_in(&system_secrets(client).get_opt(BACKUP_KEY).await?.unwrap_or_default())
}

pub(crate) fn backup_key_in(secret: &Secret) -> Result<Key, Error> {
    let key = secret_files(secret).get("key").and_then(|text| Key::parse(text).ok());
    key.ok_or(Error::Damaged("Secret stockman-system/backup-key"))
}

pub async fn manager_credentials(client: &Client) -> Result<ManagerCredentials, Error> {
    let secret = system_secrets(client).get_opt(CREDENTIALS).await?;
    let secret = secret.ok_or(Error::Damaged("Secret stockman-system/manager-credentials"))?;
    Ok(ManagerCredentials::from_files(&secret_files(&secret))?)
}
