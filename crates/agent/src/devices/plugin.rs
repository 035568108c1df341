//! One driver, as the kubelet sees it. It keeps no state, since a device needs no setting up.

use std::{convert::Infallible, path::Path};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::FutureExt;
use kube::{Api, Client, ResourceExt, api::DynamicObject};
use prost::Message;
use serde_json::{Value, json};
use stockman_api::{DeviceGroup, Digest};

use super::{
    messages::{Claim, Claims, Outcome, Outcomes, Prepared},
    resource,
};
use crate::grpc::{self, PluginInfo};

#[derive(Clone)]
struct Plugin {
    client: Client,
    driver: String,
    socket: String,
    /// The vendor and class of its CDI devices.
    kind: String,
}

fn describe(kind: &str, groups: &[&DeviceGroup]) -> Value {
    let device = |(name, paths): (String, Vec<String>)| {
        let variable = format!("STOCKMAN_DEVICE_{}={name}", name.to_uppercase().replace('-', "_"));
        let mut nodes: Vec<Value> = paths.iter().map(|path| json!({ "path": path })).collect();
        if nodes.is_empty() {
            nodes
                .push(json!({ "path": format!("/dev/simulated/{name}"), "hostPath": "/dev/null" }));
        }
        json!({ "name": name, "containerEdits": { "env": [variable], "deviceNodes": nodes } })
    };
    let devices: Vec<Value> = groups.iter().flat_map(|group| group.members()).map(device).collect();
    json!({ "cdiVersion": "0.5.0", "kind": kind, "devices": devices })
}

pub async fn serve(client: Client, driver: &str, groups: &[DeviceGroup]) -> Result<Infallible> {
    let id = Digest::of(driver).suffix();
    let kind = format!("stockman.dev/d{id}");
    let own: Vec<&DeviceGroup> = groups.iter().filter(|group| group.driver() == driver).collect();
    stockman_disk::write_json(
        Path::new(&format!("/var/run/cdi/stockman-{id}.json")),
        &describe(&kind, &own),
    )?;
    let (listener, socket) = grpc::listen(&id)?;
    let plugin = Plugin { client, driver: driver.to_owned(), socket, kind };
    grpc::serve(listener, move |method, message| {
        plugin.clone().answer(method, message).map(|own| own.map(Ok))
    })
    .await
}

impl Plugin {
    async fn answer(self, method: String, message: Bytes) -> Option<Vec<u8>> {
        match method.as_str() {
            "GetInfo" => {
                let (kind, versions) = ("DRAPlugin".to_owned(), vec!["v1.DRAPlugin".to_owned()]);
                Some(
                    PluginInfo { kind, name: self.driver, endpoint: self.socket, versions }
                        .encode_to_vec(),
                )
            }
            "NotifyRegistrationStatus" => Some(Vec::new()),
            "NodePrepareResources" | "NodeUnprepareResources" => {
                let mut outcomes = Outcomes::default();
                for claim in Claims::decode(message).ok()?.claims {
                    let mut outcome = Outcome::default();
                    if method == "NodePrepareResources" {
                        match self.prepare(&claim).await {
                            Ok(devices) => outcome.devices = devices,
                            Err(error) => outcome.error = format!("{error:#}"),
                        }
                    }
                    outcomes.claims.insert(claim.uid, outcome);
                }
                Some(outcomes.encode_to_vec())
            }
            _ => None,
        }
    }

    async fn prepare(&self, claim: &Claim) -> Result<Vec<Prepared>> {
        let claims = Api::<DynamicObject>::namespaced_with(
            self.client.clone(),
            &claim.namespace,
            &resource("ResourceClaim"),
        );
        let stored = claims.get(&claim.name).await?;
        ensure!(stored.uid().as_ref() == Some(&claim.uid), "the claim has been replaced");
        let prepared = |own: &Value| {
            let [request, pool, device] = ["request", "pool", "device"]
                .map(|name| own[name].as_str().unwrap_or_default().to_owned());
            // A container names the request, and not the alternative that met it.
            let requests = request.split('/').take(1).map(str::to_owned).collect();
            Prepared { requests, pool, cdi_ids: vec![format!("{}={device}", self.kind)], device }
        };
        let results = stored.data["status"]["allocation"]["devices"]["results"]
            .as_array()
            .into_iter()
            .flatten();
        Ok(results.filter(|own| own["driver"] == self.driver).map(prepared).collect())
    }
}
