//! Each cluster's authorities and keys, from their Secrets.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{Config, Event},
};
use stockman_api::{ClusterUid, keys};
use stockman_pki::ClusterCredentials;
use stockman_store::{credentials_secret_name, secret_files};
use tokio::sync::oneshot;

use super::watch::watch_store;
use crate::context::Context;

pub fn follow(context: Arc<Context>) -> oneshot::Receiver<()> {
    let config = Config::default().labels(keys::CLUSTER_UID_LABEL);
    // While listing, these are the credentials that were held before and that the list has not shown yet.
    let mut unlisted = BTreeSet::new();
    watch_store(Api::all(context.store.clone()), config, move |event| match event {
        Event::InitApply(secret) | Event::Apply(secret) => {
            if let Some(owner) = owner(&secret) {
                unlisted.remove(&owner);
            }
            stored(&context, &secret);
        }
        Event::Delete(secret) => {
            if let Some((namespace, uid)) = owner(&secret) {
                context.state.remove_credentials(&namespace, &uid);
            }
        }
        Event::Init => unlisted = context.state.credential_owners(),
        Event::InitDone => {
            for (namespace, uid) in std::mem::take(&mut unlisted) {
                context.state.remove_credentials(&namespace, &uid);
            }
        }
    })
}

fn owner(secret: &Secret) -> Option<(String, ClusterUid)> {
    let uid = ClusterUid::from(secret.labels().get(keys::CLUSTER_UID_LABEL)?.as_str());
    (secret.name_any() == credentials_secret_name(&uid)).then_some((secret.namespace()?, uid))
}

pub fn stored(context: &Context, secret: &Secret) {
    let Some((namespace, uid)) = owner(secret) else { return };
    let Ok(credentials) = ClusterCredentials::from_files(&secret_files(secret)) else {
        return tracing::error!(
            "Secret {namespace}/{} is incomplete; restore it",
            secret.name_any()
        );
    };
    context.state.set_credentials(&namespace, &uid, credentials);
}
