//! Brings back one claim of a namespace, with its data. No claim that exists is deleted for this.

use std::{sync::Arc, time::Duration};

use kube::Client;
use serde_json::{Value, json};
use stockman_api::{Digest, Fault, FaultKind};
use stockman_providers::{IfMounted, VolumeStore};
use stockman_store::ignore_conflict;

use super::{
    cluster_objects::{Objects, as_new, is_deleting, strip, text, unbound_claim},
    namespace_objects::await_removal,
    source::Source,
};
use crate::observe::contents;

/// A kubelet unmounts a volume some seconds after its pod has gone.
const UNMOUNT_TRIES: u32 = 20;

pub struct Claims<'a> {
    pub client: &'a Client,
    pub source: &'a Source,
    pub store: Option<Arc<dyn VolumeStore>>,
    /// The Cluster's namespace in the store.
    pub cluster_namespace: &'a str,
    /// It tells this restore from all others.
    pub request: String,
    /// The backup's PersistentVolumes.
    pub volumes: &'a [Value],
}

/// A refusal will be repeated, and is reported as a problem. Any other failure is tried again.
pub fn classify(error: kube::Error) -> Fault {
    let cause = stockman_store::describe(&error);
    match error {
        kube::Error::Api(status)
            if !matches!(status.code, 401 | 408 | 429 | 503 | 504)
                && !cause.contains("etcdserver") =>
        {
            Fault::invalid(cause)
        }
        _ => Fault::transient(cause),
    }
}

impl Claims<'_> {
    /// Returns the claim as it now is.
    pub async fn put(&self, backed_up: &Value) -> Result<Value, Fault> {
        let claims = Objects::of(self.client, "v1", "PersistentVolumeClaim");
        let (namespace, name) = (text(backed_up, "namespace"), text(backed_up, "name"));
        let mut present = claims.get(namespace, name).await.map_err(classify)?;
        if let Some(going) = present.take_if(|claim| is_deleting(claim)) {
            await_removal(&claims, &going).await.map_err(classify)?;
        }
        let former = self
            .volumes
            .iter()
            .find(|volume| backed_up["spec"]["volumeName"] == text(volume, "name"));
        let former_name = former.map(|volume| text(volume, "name"));
        let data = self.source.volumes().iter().find(|stored| Some(&*stored.name) == former_name);
        let volumes = Objects::of(self.client, "v1", "PersistentVolume");
        let volume = match (&present, former.zip(data).zip(self.store.as_ref())) {
            (Some(claim), None) => return Ok(claim.clone()),
            (Some(claim), Some(((_, data), store))) => {
                let bound = claim["spec"]["volumeName"].as_str().unwrap_or("-");
                let volume = volumes.get("", bound).await.map_err(classify)?;
                if !volume.is_some_and(|volume| contents::volume(&volume).is_provided) {
                    return Err(Fault::invalid(
                        "it now has no volume of Stockman's; delete it, and restore again",
                    ));
                }
                self.fill(store, data, bound).await?;
                return Ok(claim.clone());
            }
            (None, Some(((former, data), store))) => {
                // The old name may be that of a volume that was retained, or is being deleted.
                let new_name =
                    format!("pvc-{:.32}", Digest::of_json(&(&self.request, name)).to_string());
                self.fill(store, data, &new_name).await?;
                let mut volume = as_new(former);
                (volume["metadata"]["name"], volume["spec"]["csi"]["volumeHandle"]) =
                    (json!(new_name), json!(new_name));
                strip(&mut volume, "/spec/claimRef", &["uid", "resourceVersion"]);
                ignore_conflict(volumes.create(&volume).await).map_err(classify)?;
                Some(new_name)
            }
            (None, None) => self.free_if_retained(&volumes, former_name, namespace, name).await?,
        };
        claims.create(&unbound_claim(backed_up, volume.as_deref())).await.map_err(classify)
    }

    async fn fill(
        &self,
        store: &Arc<dyn VolumeStore>,
        data: &stockman_backups::StoredVolume,
        into: &str,
    ) -> Result<(), Fault> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self
                .source
                .put_volume(store, self.cluster_namespace, data, into, IfMounted::Fail)
                .await
            {
                Err(fault) if fault.kind == FaultKind::Transient && tries < UNMOUNT_TRIES => {
                    tokio::time::sleep(Duration::from_secs(1)).await
                }
                done => return done,
            }
        }
    }

    /// Returns the volume if it has outlived its claim, having let a new claim of that name have it.
    async fn free_if_retained(
        &self,
        volumes: &Objects,
        volume: Option<&str>,
        namespace: &str,
        claim: &str,
    ) -> Result<Option<String>, Fault> {
        let Some(name) = volume else { return Ok(None) };
        let Some(present) = volumes.get("", name).await.map_err(classify)? else { return Ok(None) };
        let seen = contents::volume(&present);
        if seen.holds() != Some(&format!("{namespace}/{claim}")) || is_deleting(&present) {
            return Ok(None);
        }
        let unbound = json!({ "spec": { "claimRef": { "uid": null, "resourceVersion": null } } });
        volumes.merge(&present, unbound).await.map_err(classify)?;
        Ok(Some(name.to_owned()))
    }
}
