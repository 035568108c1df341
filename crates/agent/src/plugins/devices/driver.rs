//! Runs a plugin for each driver, and keeps the Node's ResourceSlices published.

use std::{collections::BTreeSet, convert::Infallible, path::PathBuf, pin::pin};

use futures::{TryStreamExt, future::select_all};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
    runtime::watcher::{Config, Event, watcher},
};
use stockman_api::{
    DeviceGroup,
    agent::{NodeConfig, RoleConfig},
    keys, slices,
};
use tokio::sync::watch;

use super::plugin::{self, dra_resource};
use crate::{
    background::JobInputs,
    error::{Error, Result},
    kube_client,
    obstacles::{Obstacles, PATIENCE},
};

/// Runs until something fails. `groups` must not be empty. The kubeconfig is the kubelet's, so it
/// reaches only this Node's objects.
pub async fn serve(
    inputs: JobInputs,
    kubeconfig: PathBuf,
    groups: Vec<DeviceGroup>,
) -> Result<Infallible> {
    let client = kube_client::connect(&kubeconfig).await?;
    let drivers: BTreeSet<&str> = groups.iter().map(DeviceGroup::driver).collect();
    let mut plugins = Vec::new();
    for driver in drivers {
        plugins.push(Box::pin(plugin::serve(
            &inputs.layout,
            &inputs.obstacles,
            client.clone(),
            driver,
            &groups,
        )));
    }
    tokio::select! {
        (failed, ..) = select_all(plugins) => failed,
        failed = keep_published(client.clone(), &groups, inputs.node_config.clone(), &inputs.obstacles) => failed,
    }
}

/// Publishes the slices again whenever one is deleted, as a kubelet that starts does to all.
async fn keep_published(
    client: Client,
    groups: &[DeviceGroup],
    mut node_config: watch::Receiver<NodeConfig>,
    obstacles: &Obstacles,
) -> Result<Infallible> {
    const SLICES: &str = "ResourceSlices";
    obstacles.note_awaited(
        SLICES,
        "its devices are not published as ResourceSlices".to_owned(),
        2 * PATIENCE,
    );
    let name = node_config.borrow().name.clone();
    let api = Api::<DynamicObject>::all_with(client.clone(), &dra_resource("ResourceSlice"));
    let of_this_node = Config::default().fields(&format!("spec.nodeName={name}"));
    let mut events = pin!(watcher(api.clone(), of_this_node));
    loop {
        tokio::select! {
            event = events.try_next() => {
                let event = event?.ok_or(Error::WatchEnded(SLICES))?;
                if !matches!(event, Event::InitDone | Event::Delete(_)) {
                    continue;
                }
            }
            changed = node_config.changed() => changed?,
        }
        let marks = match &node_config.borrow_and_update().role_config {
            RoleConfig::Worker(role_config) => role_config.marks.clone(),
            RoleConfig::ControlPlane(_) => Vec::new(),
        };
        let node = Api::<Node>::all(client.clone()).get_metadata(&name).await?;
        for slice in slices(groups.iter(), &name, &node.uid().unwrap_or_default(), &marks) {
            create_or_patch(&api, &serde_json::from_value(slice)?).await?;
        }
        obstacles.clear(SLICES);
    }
}

/// A Node may not create a slice by applying it.
async fn create_or_patch(api: &Api<DynamicObject>, slice: &DynamicObject) -> Result<DynamicObject> {
    match api.create(&Default::default(), slice).await {
        Err(kube::Error::Api(refusal)) if refusal.is_already_exists() => {
            let field_manager = Some(keys::FIELD_MANAGER.to_owned());
            let params = PatchParams { field_manager, ..PatchParams::default() };
            Ok(api.patch(&slice.name_any(), &params, &Patch::Merge(slice)).await?)
        }
        created => Ok(created?),
    }
}
