//! A cluster's PersistentVolumes, and the objects in it that Stockman provides for.

use std::{convert::Infallible, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{
    Client,
    api::{ApiResource, GroupVersionKind},
    runtime::watcher::Config,
};
use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{
    Fault, NodeSelector,
    agent::{METRICS_API, METRICS_SERVICE},
    keys, text,
};
use stockman_pki::Signer;
use stockman_planner::{Claim, Contents, MetricsApi, Scope, Service, Volume};

use super::{
    allowance,
    mirror::{self, Mirror},
    watch::cluster_watch_config,
};
use crate::context::Context;

const VOLUME: &str = "PersistentVolume";
const CLAIM: &str = "PersistentVolumeClaim";
const SERVICE: &str = "Service";
const SIGNING_REQUEST: &str = "CertificateSigningRequest";
const API_SERVICE: &str = "APIService";
/// MetalLB has had both. Charts that were written for it ask in these words.
const METALLB_DOMAINS: [&str; 2] = ["metallb.io", "metallb.universe.tf"];
/// The labels by which the usual ingress controllers' Services are known.
const INGRESS_LABELS: [(&str, &str); 6] = [
    ("app.kubernetes.io/name", "ingress-nginx"),
    ("app.kubernetes.io/name", "nginx-ingress"),
    ("app.kubernetes.io/name", "traefik"),
    ("app.kubernetes.io/name", "kubernetes-ingress"),
    ("istio", "ingressgateway"),
    ("stockman.dev/ingress", "true"),
];

impl Mirror for Contents {
    type Kind = &'static str;
    const NAME: &str = "volumes, claims, Services and signing requests";

    fn place(scope: &mut Scope) -> &mut Option<Self> {
        &mut scope.contents
    }

    fn source(kind: &str) -> (ApiResource, Config) {
        let (group, field_selector) = match kind {
            SERVICE => ("", Some("spec.type=LoadBalancer".to_owned())),
            SIGNING_REQUEST => ("certificates.k8s.io", None),
            API_SERVICE => ("apiregistration.k8s.io", Some(format!("metadata.name={METRICS_API}"))),
            _ => ("", None),
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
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
        let kinds = kinds(context, namespace);
        if let Err(fault) = mirror::follow::<Contents>(context, namespace, client, &kinds).await {
            if allowance::is_exceeded(&fault) {
                return Err(fault);
            }
            context.note_setback(namespace, "follow the cluster's contents", &fault);
            if std::mem::replace(&mut last, fault.to_string()) != last {
                tracing::warn!("{namespace}: {last}");
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn kinds(context: &Context, namespace: &str) -> Vec<&'static str> {
    let Ok(cluster) = context.cluster(namespace) else { return vec![VOLUME] };
    let fleet = context.state.unscoped();
    let all = [
        (VOLUME, true),
        (CLAIM, fleet.stands_in_for_cloud(&cluster)),
        (SERVICE, fleet.can_balance(&cluster)),
        (SIGNING_REQUEST, !cluster.is_external()),
        (API_SERVICE, !cluster.is_external()),
    ];
    all.into_iter().filter_map(|(kind, is_needed)| is_needed.then_some(kind)).collect()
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
        SIGNING_REQUEST => {
            contents.signing_requests.remove(&name);
            if exists && awaits_signing(object) {
                contents.signing_requests.insert(name);
            }
        }
        API_SERVICE => {
            contents.metrics_api = match (exists, is_built_in_metrics_api(object)) {
                (false, _) => MetricsApi::Deleted(Timestamp::now()),
                (true, true) => MetricsApi::BuiltIn,
                (true, false) => MetricsApi::Other,
            };
        }
        _ => {
            let key = (namespace, name);
            let before = contents.services.remove(&key).filter(|old| old.uid == uid);
            if exists && spec["loadBalancerClass"].is_null() {
                let warned = before.and_then(|old| old.warned);
                contents.services.insert(key, Service { uid, warned, ..service(object) });
            }
        }
    }
}

pub fn is_built_in_metrics_api(api_service: &Value) -> bool {
    api_service["spec"]["service"]["name"] == METRICS_SERVICE
}

pub fn awaits_signing(request: &Value) -> bool {
    let has = |kind: &str| {
        let mut conditions = request["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
    };
    request["spec"]["signerName"].as_str().and_then(Signer::named).is_some()
        && request["status"]["certificate"].is_null()
        && has("Approved")
        && !has("Denied")
        && !has("Failed")
}

fn service(object: &Value) -> Service {
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let text = |value: &Value| {
        value.as_str().filter(|text| !text.is_empty()).map(|text| text::bounded(text.to_owned()))
    };
    let asks_metallb = |key: &str| {
        let annotation = |domain| text(&metadata["annotations"][format!("{domain}/{key}")]);
        METALLB_DOMAINS.into_iter().find_map(annotation)
    };
    let ingress = &object["status"]["loadBalancer"]["ingress"][0];
    Service {
        created: Timestamp::deserialize(&metadata["creationTimestamp"]).unwrap_or_default(),
        published: text(&ingress["ip"]).or_else(|| text(&ingress["hostname"])),
        keeps_to_its_nodes: spec["externalTrafficPolicy"] == "Local",
        lacks_ipv4: !spec["ipFamilies"].as_array().is_some_and(|all| all.contains(&json!("IPv4"))),
        wanted_address: asks_metallb("loadBalancerIPs").or_else(|| text(&spec["loadBalancerIP"])),
        wanted_pool: asks_metallb("address-pool"),
        is_ingress_controller: INGRESS_LABELS
            .iter()
            .any(|(key, value)| metadata["labels"][key] == *value),
        ..Service::default()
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
