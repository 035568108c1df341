//! Makes, rotates and destroys a cluster's authorities and keys.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;
use stockman_api::{ClusterUid, Fault, KeyStage, keys};
use stockman_pki::{ClusterCredentials, Keys};
use stockman_planner::Rewrite;
use stockman_store::{
    credentials_secret_name, ignore_not_found, request_fault, rotation::replace_files, secret_files,
};
use tokio::time::timeout;

use crate::{context::Context, observe::credentials::stored};

/// It is enough for about a hundred thousand Secrets.
const REWRITE_TIMEOUT: Duration = Duration::from_mins(30);

pub async fn create(
    context: &Context,
    namespace: &str,
    cluster: &str,
    uid: &ClusterUid,
) -> Result<(), Fault> {
    store(context, namespace, uid, ClusterCredentials::generate(cluster).map_err(Fault::transient)?)
        .await
}

/// Any that are stored already stay, since a machine may have been given them.
pub async fn store(
    context: &Context,
    namespace: &str,
    uid: &ClusterUid,
    credentials: ClusterCredentials,
) -> Result<(), Fault> {
    let secrets = Api::<Secret>::namespaced(context.store.clone(), namespace);
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(credentials_secret_name(uid)),
            labels: Some([(keys::CLUSTER_UID_LABEL.to_owned(), uid.to_string())].into()),
            // Deleting the namespace must not take the keys before the machines have gone.
            finalizers: Some(vec![keys::FINALIZER.to_owned()]),
            ..ObjectMeta::default()
        },
        string_data: Some(credentials.to_files()),
        ..Secret::default()
    };
    let created = match secrets.create(&PostParams::default(), &secret).await {
        Err(kube::Error::Api(status)) if status.code == 409 => {
            secrets.get(&credentials_secret_name(uid)).await
        }
        other => other,
    };
    stored(context, &created.map_err(request_fault)?);
    Ok(())
}

pub async fn rotate(
    context: &Context,
    namespace: &str,
    cluster: &str,
    uid: &ClusterUid,
    from: u32,
    generation: u32,
) -> Result<(), Fault> {
    let next = |old: ClusterCredentials| {
        let is_due = old.generation < generation && old.generation == from;
        is_due.then(|| old.rotate(cluster, generation, jiff::Timestamp::now().as_second()))
    };
    change(context, namespace, uid, next).await
}

pub async fn add_keys(
    context: &Context,
    namespace: &str,
    uid: &ClusterUid,
    from: u32,
) -> Result<(), Fault> {
    stockman_store::rotation::lock_out_earlier_releases(&context.store).await?;
    let next = |mut credentials: ClusterCredentials| {
        (credentials.key_generation() == from).then(|| {
            credentials.keys.push(Keys::generate()?);
            Ok(credentials)
        })
    };
    change(context, namespace, uid, next).await
}

/// Conditional on the Secret as it was read, so a repeated step changes nothing. `next` returns
/// `None` if the change has been made already.
async fn change(
    context: &Context,
    namespace: &str,
    uid: &ClusterUid,
    next: impl FnOnce(ClusterCredentials) -> Option<stockman_pki::Result<ClusterCredentials>>,
) -> Result<(), Fault> {
    let secrets = Api::<Secret>::namespaced(context.store.clone(), namespace);
    let mut secret = secrets.get(&credentials_secret_name(uid)).await.map_err(request_fault)?;
    let old = ClusterCredentials::from_files(&secret_files(&secret)).map_err(Fault::transient)?;
    if let Some(new) = next(old) {
        let files = new.map_err(Fault::transient)?.to_files();
        secret = replace_files(&context.store, secret, files).await.map_err(request_fault)?;
    }
    stored(context, &secret);
    Ok(())
}

pub async fn rewrite_secrets(
    context: &Context,
    namespace: &str,
    rewrite: Rewrite,
) -> Result<(), Fault> {
    let stage = KeyStage::settled_on(rewrite.keys);
    let credentials = context.cluster_credentials(namespace)?;
    let key = credentials.api_server_keys(stage).map_err(Fault::transient)?.service_account_key;
    let client = context.cluster_client(namespace)?;
    let rewritten = timeout(REWRITE_TIMEOUT, stockman_store::rewrite_secrets(&client, &key)).await;
    match rewritten.map_err(|_| Fault::transient("it takes too long"))? {
        // That error's own text would blame the store.
        Err(stockman_store::Error::Request(error)) => return Err(request_fault(*error)),
        other => other.map_err(Fault::transient)?,
    }
    context.state.update_scope(namespace, |scope| scope.rewritten_secrets = Some(rewrite));
    Ok(())
}

pub async fn delete(context: &Context, namespace: &str, uid: &ClusterUid) -> Result<(), Fault> {
    let secrets = Api::<Secret>::namespaced(context.store.clone(), namespace);
    let name = credentials_secret_name(uid);
    if !context.state.has_credentials_elsewhere(namespace, uid) {
        context.settings.images.forget(uid).map_err(Fault::transient)?;
    }
    ignore_not_found(secrets.delete(&name, &DeleteParams::default()).await)
        .map_err(request_fault)?;
    let release =
        json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [keys::FINALIZER] } });
    ignore_not_found(
        secrets.patch(&name, &PatchParams::default(), &Patch::Strategic(release)).await,
    )
    .map_err(request_fault)?;
    context.state.remove_credentials(namespace, uid);
    Ok(())
}
