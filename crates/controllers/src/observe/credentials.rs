//! Each cluster's authorities and keys, from their Secrets.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{Config, Event},
};
use stockman_api::{Cluster, keys};
use stockman_pki::{ClusterCredentials, Files};
use stockman_planner::Signing;
use tokio::sync::oneshot;

use crate::{Fleet, store};

/// With the uid, so that a new Cluster of an old name never meets the old one's keys.
pub fn secret_name(cluster_uid: &str) -> String {
    format!("cluster-credentials-{cluster_uid}")
}

pub fn secret_files(secret: &Secret) -> Files {
    let text = |(name, bytes): (&String, &k8s_openapi::ByteString)| {
        (name.clone(), String::from_utf8_lossy(&bytes.0).into_owned())
    };
    secret.data.iter().flatten().map(text).collect()
}

/// From the store itself. `None` until the manager has made them.
pub async fn read_credentials(
    store: &Client,
    cluster: &Cluster,
) -> Result<Option<ClusterCredentials>, store::Error> {
    let secrets =
        Api::<Secret>::namespaced(store.clone(), &cluster.namespace().unwrap_or_default());
    let secret = secrets.get_opt(&secret_name(&cluster.uid().unwrap_or_default())).await?;
    Ok(secret.map(|secret| ClusterCredentials::from_files(&secret_files(&secret))).transpose()?)
}

pub fn follow(fleet: Arc<Fleet>) -> oneshot::Receiver<()> {
    let config = Config::default().labels(keys::CLUSTER_UID_LABEL);
    super::watch(Api::all(fleet.store.clone()), config, move |event| match event {
        Event::InitApply(secret) | Event::Apply(secret) => stored(&fleet, &secret),
        Event::Delete(secret) => {
            if let Some((namespace, uid)) = owner(&secret) {
                removed(&fleet, &namespace, &uid);
            }
        }
        Event::Init | Event::InitDone => {}
    })
}

fn owner(secret: &Secret) -> Option<(String, String)> {
    let uid = secret.labels().get(keys::CLUSTER_UID_LABEL)?;
    (secret.name_any() == secret_name(uid)).then_some((secret.namespace()?, uid.clone()))
}

pub fn stored(fleet: &Arc<Fleet>, secret: &Secret) {
    let Some((namespace, uid)) = owner(secret) else { return };
    let Ok(credentials) = ClusterCredentials::from_files(&secret_files(secret)) else {
        return tracing::error!(
            "Secret {namespace}/{} is incomplete; restore it",
            secret.name_any()
        );
    };
    let mut state = fleet.state();
    // The reply to a rotation can overtake the watch.
    let held = state.cluster_credentials.get(&(namespace.clone(), uid.clone()));
    if held.is_some_and(|held| held.generation > credentials.generation) {
        return;
    }
    let since = Timestamp::from_second(credentials.rotated).unwrap_or_default();
    let scope = state.scope(&namespace);
    scope.credentials.insert(uid.clone());
    scope.authorities.insert(uid.clone(), Signing { generation: credentials.generation, since });
    state.cluster_credentials.insert((namespace.clone(), uid), Arc::new(credentials));
    drop(state);
    fleet.node_configs.send_replace(());
    fleet.wake(&namespace);
}

pub fn removed(fleet: &Arc<Fleet>, namespace: &str, uid: &str) {
    let mut state = fleet.state();
    state.scope(namespace).credentials.remove(uid);
    state.scope(namespace).authorities.remove(uid);
    let key = (namespace.to_owned(), uid.to_owned());
    state.cluster_credentials.remove(&key);
    state.externals.remove(&key);
    drop(state);
    fleet.wake(namespace);
}
