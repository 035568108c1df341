//! A cluster's PersistentVolumes, and on `local` its claims and its Services of type LoadBalancer.

use std::{convert::Infallible, sync::Arc, time::Duration};

use kube::{
    Client,
    api::{ApiResource, GroupVersionKind},
    runtime::watcher::Config,
};
use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{Fault, NodeSelector, keys};
use stockman_planner::{Claim, Contents, Scope, Service, Volume};

use super::{
    allowance,
    mirror::{self, Mirror},
    watch::cluster_watch_config,
};
use crate::context::Context;

const VOLUME: &str = "PersistentVolume";
const CLAIM: &str = "PersistentVolumeClaim";
const SERVICE: &str = "Service";

impl Mirror for Contents {
    type Kind = &'static str;

    const NAME: &str = "volumes, claims and Services";

    fn place(scope: &mut Scope) -> &mut Option<Self> {
        &mut scope.contents
    }

    fn source(kind: &str) -> (ApiResource, Config) {
        let field_selector = (kind == SERVICE).then(|| "spec.type=LoadBalancer".to_owned());
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        (resource, Config { field_selector, ..cluster_watch_config() })
    }

    fn reflect(&mut self, kind: &str, object: &Value, exists: bool) {
        see(self, kind, object, exists);
    }
}

/// Fails only if there are too many.
pub async fn follow(
    context: &Arc<Context>,
    namespace: &str,
    client: &Client,
) -> Result<Infallible, Fault> {
    let mut last = String::new();
    loop {
        let stands_in_for_cloud = context
            .cluster(namespace)
            .is_ok_and(|cluster| context.state.unscoped().stands_in_for_cloud(&cluster));
        let kinds: &[&str] =
            if stands_in_for_cloud { &[VOLUME, CLAIM, SERVICE] } else { &[VOLUME] };
        match mirror::follow::<Contents>(context, namespace, client, kinds).await {
            Err(fault) if allowance::is_exceeded(&fault) => return Err(fault),
            Err(fault) if std::mem::replace(&mut last, fault.to_string()) != last => {
                tracing::warn!("{namespace}: cannot watch the cluster's volumes: {last}");
            }
            _ => {}
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn see(contents: &mut Contents, kind: &str, object: &Value, exists: bool) {
    let [namespace, name, uid] = ["namespace", "name", "uid"]
        .map(|field| object["metadata"][field].as_str().unwrap_or_default().to_owned());
    let spec = &object["spec"];
    match kind {
        VOLUME => {
            contents.volumes.remove(&name);
            if exists {
                contents.volumes.insert(name, volume(object));
            }
        }
        CLAIM => {
            let waits = object["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"]
                == keys::VOLUME_DRIVER
                && object["metadata"]["deletionTimestamp"].is_null()
                && spec["volumeName"].is_null();
            contents.claims.remove(&uid);
            if exists && waits {
                contents.claims.insert(uid.clone(), Claim { namespace, name, uid });
            }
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
    let spec = &object["spec"];
    let claim = spec["claimRef"]["namespace"].as_str().zip(spec["claimRef"]["name"].as_str());
    Volume {
        claim: claim.map(|(namespace, name)| format!("{namespace}/{name}")),
        is_released: object["status"]["phase"] == "Released",
        is_deleted_with_claim: spec["persistentVolumeReclaimPolicy"] == "Delete",
        nodes: NodeSelector::deserialize(&spec["nodeAffinity"]["required"]).unwrap_or_default(),
        is_local: spec["local"].is_object() || spec["hostPath"].is_object(),
        is_provided: spec["csi"]["driver"] == keys::VOLUME_DRIVER
            && spec["csi"]["volumeHandle"] == object["metadata"]["name"],
    }
}
