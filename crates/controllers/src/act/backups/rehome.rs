//! Edits a backup's etcd for a cluster that has new machines, before anything runs on it.

use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use serde_json::Value;
use stockman_api::{Fault, RestoreMode, keys};
use stockman_store::{describe, request_fault};

use super::{
    cluster_objects::{
        Objects, as_new, empty_token, is_deleting, rescheduled, text, unbound_claim,
    },
    scratch::Scratch,
    source::Source,
};
use crate::context::Context;

const CONCURRENT_EDITS: usize = 16;

/// Replaces the source's snapshot with the edited one.
pub async fn edit_snapshot(
    context: &Context,
    source: &Source,
    mode: RestoreMode,
) -> Result<(), Fault> {
    let (scratch, client) = Scratch::reading(context, source, None).await?;
    forget_machines(&client).await.map_err(request_fault)?;
    if mode == RestoreMode::Copy {
        disown_original(&client).await.map_err(request_fault)?;
    }
    scratch.snapshot(source.opened.snapshot.path()).await
}

/// Erases those objects, and makes in the place of each what `successor` returns.
async fn replace_all(
    kind: &Objects,
    objects: Vec<Value>,
    successor: fn(&Value) -> Option<Value>,
) -> kube::Result<()> {
    let replace = |object: Value| {
        let kind = kind.clone();
        async move {
            kind.erase(&object).await?;
            let Some(new) = successor(&object).filter(|_| !is_deleting(&object)) else {
                return Ok(());
            };
            match kind.create(&new).await {
                // Its namespace may have been on its way out.
                Err(kube::Error::Api(status)) if matches!(status.code, 403 | 422) => {
                    let (name, cause) = (text(&new, "name"), describe(&kube::Error::Api(status)));
                    tracing::warn!("cannot make {} {name} again: {cause}", kind.resource.kind);
                    Ok(())
                }
                created => created.map(drop),
            }
        }
    };
    stream::iter(objects).map(replace).buffer_unordered(CONCURRENT_EDITS).try_collect().await
}

async fn replace_kind(
    client: &Client,
    (version, kind): (&str, &str),
    fields: &str,
    successor: fn(&Value) -> Option<Value>,
) -> kube::Result<()> {
    let kind = Objects::of(client, version, kind);
    replace_all(&kind, kind.list("", fields).await?, successor).await
}

/// Kubernetes would take minutes to find that every Node is gone, and would drop the pods that no
/// controller owns.
async fn forget_machines(client: &Client) -> kube::Result<()> {
    let running = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
    replace_kind(client, ("v1", "Pod"), running, rescheduled).await?;
    replace_kind(client, ("v1", "Node"), "", |_| None).await?;
    for leader in ["kube-controller-manager", "kube-scheduler"] {
        let named = format!("metadata.namespace=kube-system,metadata.name={leader}");
        replace_kind(client, ("coordination.k8s.io/v1", "Lease"), &named, |_| None).await?;
    }
    Ok(())
}

/// Removes all by which a copy could reach the original, or what is the original's.
async fn disown_original(client: &Client) -> kube::Result<()> {
    let tokens = "type=kubernetes.io/service-account-token";
    replace_kind(client, ("v1", "Secret"), tokens, |secret| Some(empty_token(secret))).await?;
    // Aggregated APIs would go on trusting the original's authorities.
    let trusted = "metadata.namespace=kube-system,metadata.name=extension-apiserver-authentication";
    replace_kind(client, ("v1", "ConfigMap"), trusted, |_| None).await?;
    // A cloud names a load balancer after its Service's uid.
    let balancers = "spec.type=LoadBalancer";
    replace_kind(client, ("v1", "Service"), balancers, |service| Some(as_new(service))).await?;
    for kind in [
        ("storage.k8s.io/v1", "VolumeAttachment"),
        ("snapshot.storage.k8s.io/v1", "VolumeSnapshotContent"),
    ] {
        replace_kind(client, kind, "", |_| None).await?;
    }
    let volumes = Objects::of(client, "v1", "PersistentVolume");
    let mut foreign = volumes.list("", "").await?;
    foreign.retain(|volume| volume["spec"]["csi"]["driver"] != keys::VOLUME_DRIVER);
    let claims = Objects::of(client, "v1", "PersistentVolumeClaim");
    let mut bound = claims.list("", "").await?;
    bound.retain(|claim| {
        foreign.iter().any(|volume| claim["spec"]["volumeName"] == text(volume, "name"))
    });
    replace_all(&volumes, foreign, |_| None).await?;
    replace_all(&claims, bound, |claim| Some(unbound_claim(claim, None))).await
}
