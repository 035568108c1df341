//! Volumes that a provider makes for a cluster's claims, each with its PersistentVolume.

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{Event, PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{
    Api, Resource,
    api::{DeleteParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use stockman_api::{Cluster, Fault, keys, quantity};
use stockman_planner::Claim;
use stockman_providers::VolumeStore;
use stockman_store::{ignore_conflict, ignore_not_found, request_fault};

use crate::{context::Context, observe::contents};

/// One that exists already is left as it is.
async fn create<K>(api: Api<K>, object: Value) -> Result<(), Fault>
where
    K: Resource + Clone + Serialize + DeserializeOwned + std::fmt::Debug,
{
    let object = serde_json::from_value(object).map_err(Fault::transient)?;
    ignore_conflict(api.create(&PostParams::default(), &object).await).map_err(request_fault)
}

fn unsupported(spec: &Value) -> Option<&'static str> {
    let mut modes = spec["accessModes"].as_array().into_iter().flatten();
    let causes = [
        (
            modes.any(|mode| mode != "ReadWriteOnce" && mode != "ReadWriteOncePod"),
            "a volume of this class is on one node at a time; ask for ReadWriteOnce",
        ),
        (
            spec["volumeMode"] == "Block",
            "a volume of this class is a file system; remove volumeMode",
        ),
        (
            spec["dataSourceRef"].is_object() || spec["selector"].is_object(),
            "a volume of this class starts empty; remove dataSource and selector",
        ),
    ];
    causes.into_iter().find_map(|(applies, cause)| applies.then_some(cause))
}

/// A size that cannot be read, or is beyond any disk, counts as too large for all of them.
fn requested_bytes(spec: &Value) -> u64 {
    let size = spec["resources"]["requests"]["storage"].as_str().and_then(quantity::parse);
    let bytes = size.map(|thousandths| thousandths.unsigned_abs().div_ceil(1000));
    bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or(u64::MAX)
}

async fn volume_store(context: &Context, namespace: &str) -> Result<Arc<dyn VolumeStore>, Fault> {
    let site = context.cluster(namespace)?.spec.site;
    let volumes = context.provider(&site).await?.volumes();
    volumes.ok_or_else(|| Fault::invalid(format!("Site {site} provides no volumes")))
}

/// Returns `None` if Stockman provides no volumes to that cluster.
pub async fn provided_to(
    context: &Context,
    cluster: &Cluster,
) -> Result<Option<Arc<dyn VolumeStore>>, Fault> {
    if !context.site(&cluster.spec.site)?.capabilities().provides_volumes {
        return Ok(None);
    }
    Ok(context.provider(&cluster.spec.site).await?.volumes())
}

pub async fn provide(context: &Context, namespace: &str, claim: &Claim) -> Result<(), Fault> {
    let client = context.cluster_client(namespace)?;
    let name = claim.volume_name();
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &claim.namespace);
    let stored = claims.get_opt(&claim.name).await.map_err(request_fault)?;
    let Some(stored) = stored.filter(|stored| stored.metadata.uid.as_ref() == Some(&claim.uid))
    else {
        return Ok(());
    };
    let spec = json!(stored.spec);
    let reference = stored.object_ref(&());
    let events = Api::<Event>::namespaced(client.clone(), &claim.namespace);
    let warning = |cause: &str| json!({ "metadata": { "name": name }, "involvedObject": reference, "type": "Warning", "reason": "ProvisioningFailed", "message": cause });
    let naming = |cause: &str| format!("claim {}/{}: {cause}", claim.namespace, claim.name);
    if let Some(cause) = unsupported(&spec) {
        create(events, warning(cause)).await?;
        return Err(Fault::invalid(naming(cause)));
    }
    let class = spec["storageClassName"].as_str().unwrap_or_default();
    let policy = Api::<StorageClass>::all(client.clone())
        .get(class)
        .await
        .map_err(request_fault)?
        .reclaim_policy;
    let volumes = volume_store(context, namespace).await?;
    if let Err(error) = volumes.create(namespace, &name, requested_bytes(&spec)).await {
        let cause = error.to_string();
        create(events, warning(&cause)).await?;
        return Err(Fault::transient(naming(&cause)));
    }
    let volume = json!({
        "metadata": { "name": name, "annotations": { "pv.kubernetes.io/provisioned-by": keys::VOLUME_DRIVER } },
        "spec": {
            "capacity": { "storage": spec["resources"]["requests"]["storage"] },
            "accessModes": spec["accessModes"],
            "storageClassName": class,
            "persistentVolumeReclaimPolicy": policy,
            "claimRef": reference,
            "csi": { "driver": keys::VOLUME_DRIVER, "volumeHandle": name },
        },
    });
    create(Api::<PersistentVolume>::all(client), volume).await
}

/// It asks the cluster again, since a watch may lag behind a user who has just saved the volume.
pub async fn delete(context: &Context, namespace: &str, name: &str) -> Result<(), Fault> {
    let volumes = Api::<PersistentVolume>::all(context.cluster_client(namespace)?);
    let stored = volumes.get_opt(name).await.map_err(request_fault)?;
    let Some(stored) = stored.filter(|volume| contents::volume(&json!(volume)).is_to_be_deleted())
    else {
        return Ok(());
    };
    volume_store(context, namespace).await?.remove(namespace, name).await?;
    let only = DeleteParams::default()
        .preconditions(Preconditions { uid: stored.metadata.uid, resource_version: None });
    ignore_not_found(volumes.delete(name, &only).await).map_err(request_fault)
}
