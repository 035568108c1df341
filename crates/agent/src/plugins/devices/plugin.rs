//! One driver, as the kubelet sees it. It keeps no state, since a device needs no setting up.

use std::{convert::Infallible, sync::Arc};

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{DeviceGroup, Digest};
use tonic::Status;

use super::messages::{
    Claim, ClaimsRequest, Device, PREPARE, PrepareResponse, PreparedClaim, UNPREPARE,
    UnprepareResponse,
};
use crate::{
    error::{Error, Result},
    layout::Layout,
    plugins::grpc::{self, Plugin, Request, Response},
};

struct DraPlugin {
    client: Client,
    driver: String,
    /// The vendor and class of its CDI devices.
    cdi_kind: String,
}

/// One device that the scheduler has allocated to a claim.
#[derive(Deserialize)]
struct Allocation {
    request: String,
    driver: String,
    pool: String,
    device: String,
}

/// The Kubernetes types that Stockman is built with are older than `resource.k8s.io/v1`.
pub fn dra_resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", "v1", kind))
}

pub async fn serve(
    layout: &Layout,
    obstacles: &crate::obstacles::Obstacles,
    client: Client,
    driver: &str,
    groups: &[DeviceGroup],
) -> Result<Infallible> {
    let id = Digest::of(driver).suffix();
    let cdi_kind = format!("stockman.dev/d{id}");
    let groups = groups.iter().filter(|group| group.driver() == driver);
    let devices: Vec<Value> = groups.flat_map(DeviceGroup::members).map(cdi_device).collect();
    let spec = json!({ "cdiVersion": "0.5.0", "kind": cdi_kind, "devices": devices });
    stockman_disk::write_json(&layout.path(format!("/var/run/cdi/stockman-{id}.json")), &spec)?;
    Ok(grpc::serve(
        layout,
        obstacles,
        &id,
        DraPlugin { client, driver: driver.to_owned(), cdi_kind },
    )
    .await?)
}

fn cdi_device((name, paths): (String, Vec<String>)) -> Value {
    let variable = format!("STOCKMAN_DEVICE_{}={name}", name.to_uppercase().replace('-', "_"));
    let mut nodes: Vec<Value> = paths.iter().map(|path| json!({ "path": path })).collect();
    if nodes.is_empty() {
        nodes.push(json!({ "path": format!("/dev/simulated/{name}"), "hostPath": "/dev/null" }));
    }
    json!({ "name": name, "containerEdits": { "env": [variable], "deviceNodes": nodes } })
}

impl Plugin for DraPlugin {
    const TYPE: &str = "DRAPlugin";
    const VERSION: &str = "v1.DRAPlugin";

    fn driver_name(&self) -> &str {
        &self.driver
    }

    async fn route(self: Arc<Self>, request: Request) -> Response {
        match request.uri().path() {
            PREPARE => grpc::unary(request, |claims| self.prepare(claims)).await,
            UNPREPARE => grpc::unary(request, unprepare).await,
            _ => grpc::unimplemented(&request),
        }
    }
}

async fn unprepare(request: ClaimsRequest) -> std::result::Result<UnprepareResponse, Status> {
    let claims = request.claims.into_iter().map(|claim| (claim.uid, ()));
    Ok(UnprepareResponse { claims: claims.collect() })
}

impl DraPlugin {
    /// A claim that fails says so in its own entry, and does not hold up the others.
    async fn prepare(
        &self,
        request: ClaimsRequest,
    ) -> std::result::Result<PrepareResponse, Status> {
        let mut response = PrepareResponse::default();
        for claim in request.claims {
            let mut prepared = PreparedClaim::default();
            match self.devices_of(&claim).await {
                Ok(devices) => prepared.devices = devices,
                Err(error) => prepared.error = error.to_string(),
            }
            response.claims.insert(claim.uid, prepared);
        }
        Ok(response)
    }

    async fn devices_of(&self, claim: &Claim) -> Result<Vec<Device>> {
        let resource = dra_resource("ResourceClaim");
        let api =
            Api::<DynamicObject>::namespaced_with(self.client.clone(), &claim.namespace, &resource);
        let stored = api.get(&claim.name).await?;
        if stored.uid().as_ref() != Some(&claim.uid) {
            return Err(Error::ClaimReplaced);
        }
        let results = &stored.data["status"]["allocation"]["devices"]["results"];
        let mut allocations = Option::<Vec<Allocation>>::deserialize(results)?.unwrap_or_default();
        allocations.retain(|allocation| allocation.driver == self.driver);
        Ok(allocations.into_iter().map(|allocation| self.device(allocation)).collect())
    }

    fn device(&self, allocation: Allocation) -> Device {
        // A container names the request, and not the alternative that met it.
        let request = match allocation.request.split_once('/') {
            Some((request, _alternative)) => request,
            None => &allocation.request,
        };
        Device {
            request_names: vec![request.to_owned()],
            pool_name: allocation.pool,
            cdi_device_ids: vec![format!("{}={}", self.cdi_kind, allocation.device)],
            device_name: allocation.device,
        }
    }
}
