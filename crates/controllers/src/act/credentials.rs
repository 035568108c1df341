//! Makes and destroys a cluster's authorities and keys.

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
    observe::credentials::{removed, secret_name, stored},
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
