//! A cluster's PersistentVolumes, and on `local` its claims and its Services of type LoadBalancer.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{self, Event, watcher},
};
use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{NodeSelector, keys};
use stockman_planner::{Claim, Contents, Service, Volume};

use super::workload::watch_config;
use crate::Fleet;

const VOLUME: &str = "PersistentVolume";
const CLAIM: &str = "PersistentVolumeClaim";
const SERVICE: &str = "Service";

/// However the watching ends, what it saw is not left behind to go stale.
struct Forget<'a>(&'a Fleet, &'a str);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0
            .state()
            .snapshot
            .scopes
            .get_mut(self.1)
            .into_iter()
            .for_each(|scope| scope.contents = None);
    }
}

pub async fn follow(fleet: &Arc<Fleet>, namespace: &str, client: &Client) -> Infallible {
    loop {
        watch(fleet, namespace, client).await.ok();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn watch(fleet: &Arc<Fleet>, namespace: &str, client: &Client) -> Result<(), watcher::Error> {
    let is_local = {
        let snapshot = &fleet.state().snapshot;
        snapshot
            .scopes
            .get(namespace)
            .and_then(|scope| scope.cluster())
            .is_some_and(|own| snapshot.is_local(own))
    };
    let _forget = Forget(fleet, namespace);
    let mut unlisted: BTreeSet<&str> =
        if is_local { [VOLUME, CLAIM, SERVICE].into() } else { [VOLUME].into() };
    let events = |kind: &&'static str| {
        let (kind, resource) =
            (*kind, ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind)));
        let config = if kind == SERVICE {
            watch_config().fields("spec.type=LoadBalancer")
        } else {
            watch_config()
        };
        watcher(Api::<DynamicObject>::all_with(client.clone(), &resource), config)
            .map_ok(move |event| (kind, event))
            .boxed()
    };
    let (mut events, mut listing) =
        (stream::select_all(unlisted.iter().map(events)), Some(Contents::default()));
    while let Some((kind, event)) = events.try_next().await? {
        let mut state = fleet.state();
        let published = &mut state.scope(namespace).contents;
        let exists = !matches!(event, Event::Delete(_));
        match event {
            Event::Init => {}
            Event::InitDone => {
                unlisted.remove(kind);
                listing
                    .take_if(|_| unlisted.is_empty())
                    .into_iter()
                    .for_each(|whole| *published = Some(whole));
            }
            Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) => {
                listing
                    .as_mut()
                    .or(published.as_mut())
                    .into_iter()
                    .for_each(|own| see(own, kind, &json!(object), exists));
            }
        }
        drop(state);
        fleet.wake(namespace);
    }
    Ok(())
}

fn see(contents: &mut Contents, kind: &str, object: &Value, exists: bool) {
    let [namespace, name, uid] = ["namespace", "name", "uid"]
        .map(|own| object["metadata"][own].as_str().unwrap_or_default().to_owned());
    let spec = &object["spec"];
    match kind {
        VOLUME => {
            contents.volumes.remove(&name);
            contents.volumes.extend(exists.then(|| (name, volume(object))));
        }
        CLAIM => {
            let waits = object["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"]
                == keys::VOLUME_DRIVER
                && object["metadata"]["deletionTimestamp"].is_null()
                && spec["volumeName"].is_null();
            contents.claims.remove(&uid);
            contents
                .claims
                .extend((exists && waits).then(|| (uid.clone(), Claim { namespace, name, uid })));
        }
        _ => {
            let has_ipv4 =
                spec["ipFamilies"].as_array().is_some_and(|all| all.contains(&json!("IPv4")));
            let published =
                Deserialize::deserialize(&object["status"]["loadBalancer"]["ingress"][0]["ip"])
                    .ok();
            let service =
                Service { published, keeps_to_its_nodes: spec["externalTrafficPolicy"] == "Local" };
            contents.services.remove(&(namespace.clone(), name.clone()));
            let is_ours = exists && has_ipv4 && spec["loadBalancerClass"].is_null();
            contents.services.extend(is_ours.then_some(((namespace, name), service)));
        }
    }
}

pub fn volume(object: &Value) -> Volume {
    let (spec, claim) = (&object["spec"], &object["spec"]["claimRef"]);
    let is_unwanted = object["status"]["phase"] == "Released"
        && spec["persistentVolumeReclaimPolicy"] == "Delete";
    let holds = claim["namespace"].as_str().zip(claim["name"].as_str()).filter(|_| !is_unwanted);
    Volume {
        holds: holds.map(|(namespace, name)| format!("{namespace}/{name}")),
        nodes: NodeSelector::deserialize(&spec["nodeAffinity"]["required"]).unwrap_or_default(),
        is_local: spec["local"].is_object() || spec["hostPath"].is_object(),
        is_spent: is_unwanted
            && spec["csi"]["driver"] == keys::VOLUME_DRIVER
            && spec["csi"]["volumeHandle"] == object["metadata"]["name"],
    }
}
