//! Labels the CRDs that have no objects, which are the only ones that the store lets go.
//!
//! Deleting a CRD deletes its objects without passing admission, so the CRD's own deletion is the
//! only request to refuse. An admission policy cannot list a kind across namespaces, so the one in
//! `policies.yaml` reads this label instead. A CRD without the label is protected, so the
//! protection needs no running manager.

use std::{pin::pin, time::Duration};

use futures::{
    TryStreamExt,
    future::{join_all, try_join_all},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Definition;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams, Patch, PatchParams, WatchEvent, WatchParams},
    core::PartialObjectMeta,
};
use serde_json::json;
use stockman_api::Kind;

use crate::{
    error::{Error, describe, ignore_not_found},
    raw::FIELD_MANAGER,
    write::store_api,
};

const EMPTY_LABEL: &str = "stockman.dev/empty";
/// A label that somebody else has set or removed is put right within this time.
const RECHECK_SECONDS: u32 = 60;
const RETRY: Duration = Duration::from_secs(2);
/// While thousands of Machines go, this keeps the store from being listed once for each.
const PAUSE_AFTER_DELETION: Duration = Duration::from_millis(100);

/// What a consistent list of one kind showed.
struct Sample {
    /// Any one of its objects.
    object: Option<PartialObjectMeta<DynamicObject>>,
    resource_version: String,
}

/// Keeps the labels true, and never returns.
pub async fn follow_empty_kinds(client: Client) {
    join_all(Kind::ALL.iter().map(|kind| follow(&client, *kind))).await;
}

/// Makes the labels true once, for a store whose last manager has stopped.
pub async fn label_empty_kinds(client: &Client) -> Result<(), Error> {
    let once = async |kind: &Kind| ignore_not_found(label(client, *kind).await);
    try_join_all(Kind::ALL.iter().map(once)).await?;
    Ok(())
}

async fn follow(client: &Client, kind: Kind) {
    let mut was_failing = false;
    loop {
        let round = match label(client, kind).await {
            Ok(sample) => until_outdated(client, kind, sample).await,
            Err(error) => Err(error),
        };
        if let Err(error) = &round {
            if !was_failing {
                tracing::warn!("cannot tell whether any {kind} exists: {}", describe(error));
            }
            tokio::time::sleep(RETRY).await;
        }
        was_failing = round.is_err();
    }
}

async fn label(client: &Client, kind: Kind) -> kube::Result<Sample> {
    let definitions = Api::<Definition>::all(client.clone());
    let name = kind.crd_name();
    let definition = definitions.get_metadata(&name).await?;
    let list = store_api(client, kind, None).list_metadata(&ListParams::default().limit(1)).await?;
    let object = list.items.into_iter().next();
    let wanted = object.is_none().then_some("true");
    if definition.labels().get(EMPTY_LABEL).map(String::as_str) != wanted {
        let patch = Patch::Merge(json!({ "metadata": { "labels": { EMPTY_LABEL: wanted } } }));
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        definitions.patch_metadata(&name, &params, &patch).await?;
    }
    Ok(Sample { object, resource_version: list.metadata.resource_version.unwrap_or_default() })
}

/// A kind has objects for as long as any one lasts, so only that one is watched, and a busy fleet
/// sends next to no events here.
async fn until_outdated(client: &Client, kind: Kind, sample: Sample) -> kube::Result<()> {
    let mut params = WatchParams::default().timeout(RECHECK_SECONDS);
    let mut namespace = None;
    if let Some(object) = &sample.object {
        params = params.fields(&format!("metadata.name={}", object.name_any()));
        namespace = object.namespace();
    }
    let api = store_api(client, kind, namespace.as_deref());
    let mut events = pin!(api.watch_metadata(&params, &sample.resource_version).await?);
    while let Some(event) = events.try_next().await? {
        match event {
            WatchEvent::Added(_) => break,
            WatchEvent::Deleted(_) | WatchEvent::Error(_) => {
                tokio::time::sleep(PAUSE_AFTER_DELETION).await;
                break;
            }
            WatchEvent::Modified(_) | WatchEvent::Bookmark(_) => {}
        }
    }
    Ok(())
}
