//! The DRA driver: it publishes the machine type's devices, and hands them to containers through CDI.

mod messages;
mod plugin;

use std::{collections::BTreeSet, convert::Infallible, path::Path, pin::pin};

use anyhow::{Context, Result};
use futures::{TryStreamExt, future::select_all};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    runtime::watcher::{Config, Event, watcher},
};
use stockman_api::{
    DeviceGroup,
    agent::{NodeConfig, RoleConfig},
    keys, slices,
};
use tokio::sync::watch;

use crate::network::nodes::connect;

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", "v1", kind))
}

/// Runs until something fails. The kubeconfig is the kubelet's, so it reaches only this Node's objects.
pub async fn drive(
    kubeconfig: &Path,
    groups: &[DeviceGroup],
    assigned: watch::Receiver<NodeConfig>,
) -> Result<Infallible> {
    let client = connect(kubeconfig).await?;
    let drivers: BTreeSet<&str> = groups.iter().map(DeviceGroup::driver).collect();
    let plugins = select_all(
        drivers.into_iter().map(|driver| Box::pin(plugin::serve(client.clone(), driver, groups))),
    );
    tokio::select! {
        (failed, ..) = plugins => failed,
        failed = publish(client.clone(), groups, assigned) => failed,
    }
}

/// Again whenever one is deleted, as a kubelet that starts does to all.
async fn publish(
    client: Client,
    groups: &[DeviceGroup],
    mut assigned: watch::Receiver<NodeConfig>,
) -> Result<Infallible> {
    let name = assigned.borrow().name.clone();
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource("ResourceSlice"));
    let mut events =
        pin!(watcher(api.clone(), Config::default().fields(&format!("spec.nodeName={name}"))));
    loop {
        tokio::select! {
            event = events.try_next() => {
                if !matches!(event?.context("the watch ended")?, Event::InitDone | Event::Delete(_)) {
                    continue;
                }
            }
            changed = assigned.changed() => changed?,
        }
        let marks = match &assigned.borrow_and_update().role_config {
            RoleConfig::Worker(role_config) => role_config.marks.clone(),
            RoleConfig::ControlPlane(_) => Vec::new(),
        };
        let node = Api::<Node>::all(client.clone()).get_metadata(&name).await?;
        for slice in slices(groups.iter(), &name, &node.uid().unwrap_or_default(), &marks) {
            let slice: DynamicObject = serde_json::from_value(slice)?;
            // A Node may not create one by applying it.
            match api.create(&Default::default(), &slice).await {
                Err(kube::Error::Api(refusal)) if refusal.is_already_exists() => {
                    let params = PatchParams {
                        field_manager: Some(keys::FIELD_MANAGER.to_owned()),
                        ..PatchParams::default()
                    };
                    api.patch(&slice.name_any(), &params, &Patch::Merge(&slice)).await?
                }
                created => created?,
            };
        }
    }
}
