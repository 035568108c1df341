//! Makes, rotates and destroys a cluster's authorities and keys.

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;
use stockman_api::{ClusterUid, Fault, keys};
use stockman_pki::ClusterCredentials;
use stockman_store::{credentials_secret_name, ignore_not_found, request_fault, secret_files};

use crate::{context::Context, observe::credentials::stored};

pub async fn create(
    context: &Context,
    namespace: &str,
    cluster: &str,
    uid: &ClusterUid,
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
        string_data: Some(
            ClusterCredentials::generate(cluster).map_err(Fault::transient)?.to_files(),
        ),
        ..Secret::default()
    };
    stored(context, &secrets.create(&PostParams::default(), &secret).await.map_err(request_fault)?);
    Ok(())
}

/// Conditional on the Secret as it was read, so a repeated step rotates nothing.
pub async fn rotate(
    context: &Context,
    namespace: &str,
    cluster: &str,
    uid: &ClusterUid,
    from: u32,
    generation: u32,
) -> Result<(), Fault> {
    let secrets = Api::<Secret>::namespaced(context.store.clone(), namespace);
    let mut secret = secrets.get(&credentials_secret_name(uid)).await.map_err(request_fault)?;
    let old = ClusterCredentials::from_files(&secret_files(&secret)).map_err(Fault::transient)?;
    if old.generation < generation && old.generation == from {
        let new = old.rotate(cluster, generation, jiff::Timestamp::now().as_second());
        secret.string_data = Some(new.map_err(Fault::transient)?.to_files());
        secret = secrets
            .replace(&credentials_secret_name(uid), &PostParams::default(), &secret)
            .await
            .map_err(request_fault)?;
    }
    stored(context, &secret);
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
