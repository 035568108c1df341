//! Makes, rotates and destroys a cluster's authorities and keys.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;
use stockman_api::{Fault, keys};
use stockman_pki::ClusterCredentials;

use crate::{
    Fleet, fault, gone,
    observe::credentials::{removed, secret_files, secret_name, stored},
};

pub async fn create(
    fleet: &Arc<Fleet>,
    namespace: &str,
    cluster: &str,
    uid: &str,
) -> Result<(), Fault> {
    let secrets = Api::<Secret>::namespaced(fleet.store.clone(), namespace);
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(secret_name(uid)),
            labels: Some([(keys::CLUSTER_UID_LABEL.to_owned(), uid.to_owned())].into()),
            // Deleting the namespace must not take the keys before the machines have gone.
            finalizers: Some(vec![keys::FINALIZER.to_owned()]),
            ..ObjectMeta::default()
        },
        string_data: Some(
            ClusterCredentials::generate(cluster).map_err(Fault::transient)?.to_files(),
        ),
        ..Secret::default()
    };
    stored(fleet, &secrets.create(&PostParams::default(), &secret).await.map_err(fault)?);
    Ok(())
}

/// Conditional on the Secret as it was read, so a repeated step rotates nothing.
pub async fn rotate(
    fleet: &Arc<Fleet>,
    namespace: &str,
    cluster: &str,
    uid: &str,
    generation: u32,
) -> Result<(), Fault> {
    let secrets = Api::<Secret>::namespaced(fleet.store.clone(), namespace);
    let mut secret = secrets.get(&secret_name(uid)).await.map_err(fault)?;
    let old = ClusterCredentials::from_files(&secret_files(&secret)).map_err(Fault::transient)?;
    let planned_from = fleet.state().scope(namespace).cluster().map(|own| own.trusted_authority());
    if old.generation < generation && Some(old.generation) == planned_from {
        let new = old.rotate(cluster, generation, jiff::Timestamp::now().as_second());
        secret.string_data = Some(new.map_err(Fault::transient)?.to_files());
        secret = secrets
            .replace(&secret_name(uid), &PostParams::default(), &secret)
            .await
            .map_err(fault)?;
    }
    stored(fleet, &secret);
    Ok(())
}

pub async fn delete(fleet: &Arc<Fleet>, namespace: &str, uid: &str) -> Result<(), Fault> {
    let (secrets, name) =
        (Api::<Secret>::namespaced(fleet.store.clone(), namespace), secret_name(uid));
    let claimed_elsewhere = (fleet.state().cluster_credentials.keys())
        .any(|(place, id)| id == uid && place != namespace);
    if !claimed_elsewhere {
        fleet.settings.images.forget(uid).map_err(Fault::transient)?;
    }
    gone(secrets.delete(&name, &DeleteParams::default()).await).map_err(fault)?;
    let release =
        json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [keys::FINALIZER] } });
    gone(secrets.patch(&name, &PatchParams::default(), &Patch::Strategic(release)).await)
        .map_err(fault)?;
    removed(fleet, namespace, uid);
    Ok(())
}
