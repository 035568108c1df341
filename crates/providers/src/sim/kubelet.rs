//! A simulated kubelet: it registers its Node, keeps it Ready, and publishes its devices.
//!
//! A cluster's kubelets share the manager's client. With a certificate and a connection each, 5,000
//! of them would not fit beside their API server on a small host.

use std::{convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use stockman_agent::{dra_resource, retry};
use stockman_api::{
    Fault,
    agent::{RoleConfig, VersionedNodeConfig, WorkerConfig},
    keys, slices,
};
use tokio::{
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};

use super::node::{self, NodeFacts};
use crate::{Manager, Result};

const RETRY_PAUSE: Duration = Duration::from_secs(2);
const REQUESTS_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Kubelet {
    manager: Arc<dyn Manager>,
    /// Shared by the kubelets of a cluster.
    turns: Arc<Semaphore>,
    facts: NodeFacts,
    node_config: watch::Receiver<Option<VersionedNodeConfig>>,
    published_slices: Vec<Value>,
}

impl Kubelet {
    pub fn new(
        manager: Arc<dyn Manager>,
        turns: Arc<Semaphore>,
        facts: NodeFacts,
        node_config: watch::Receiver<Option<VersionedNodeConfig>>,
    ) -> Self {
        Self { manager, turns, facts, node_config, published_slices: Vec::new() }
    }

    pub async fn run(mut self) -> Infallible {
        let mut is_failing = false;
        loop {
            let Some((client, grace)) = self.cluster() else {
                retry::pause(RETRY_PAUSE).await;
                continue;
            };
            // The requests' state is large, and thousands of kubelets that wait need not hold it.
            match Box::pin(self.report_in_turn(client, grace)).await {
                Ok(()) => {
                    is_failing = false;
                    tokio::select! {
                        () = sleep(grace * 2 / 3) => {}
                        Ok(()) = self.node_config.changed() => {}
                    }
                }
                Err(fault) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        let machine = &self.facts.instance.owner.machine;
                        tracing::warn!("{machine}: its simulated kubelet cannot report: {fault}");
                    }
                    retry::pause(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// `None` while the cluster does not answer, which the Cluster's own status says.
    fn cluster(&self) -> Option<(Client, Duration)> {
        let namespace = &self.facts.instance.owner.machine.namespace;
        Some((
            self.manager.cluster_client(namespace).ok()?,
            self.manager.node_grace(namespace).ok()?,
        ))
    }

    async fn report_in_turn(&mut self, client: Client, grace: Duration) -> Result<()> {
        let turns = self.turns.clone();
        let _turn = turns.acquire().await;
        timeout(REQUESTS_TIMEOUT, self.report(client, grace)).await.map_err(Fault::transient)?
    }

    /// A Node that exists is kept Ready even without a configuration, as while the store is paused.
    async fn report(&mut self, client: Client, grace: Duration) -> Result<()> {
        let config = self.worker_config();
        let nodes = Api::<Node>::all(client.clone());
        let name = self.facts.name();
        let node = match (nodes.get_opt(name).await.map_err(Fault::transient)?, &config) {
            (Some(node), _) if !self.is_own(&node) => {
                return Err(Fault::transient("another server has a Node of its name"));
            }
            (Some(node), _) if self.facts.has_reported(&node) => {
                let leases = Api::<Lease>::namespaced(client.clone(), "kube-node-lease");
                let lease = Patch::Apply(node::lease(&node, grace.as_secs()));
                leases.patch(name, &apply_params(), &lease).await.map(|_| node)
            }
            (Some(_), _) => {
                let status = Patch::Merge(json!({ "status": self.facts.status() }));
                nodes.patch_status(name, &PatchParams::default(), &status).await
            }
            (None, Some(config)) => {
                let node = self.facts.new_node(&config.taints).map_err(Fault::transient)?;
                nodes.create(&PostParams::default(), &node).await
            }
            (None, None) => return Ok(()),
        };
        let node = node.map_err(Fault::transient)?;
        match config {
            Some(config) => self.publish_devices(client, &node, &config).await,
            None => Ok(()),
        }
    }

    fn is_own(&self, node: &Node) -> bool {
        let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref());
        provider_id == Some(self.facts.instance.provider_id.as_str())
    }

    /// Its devices are left out if the cluster is too old to have ResourceSlices.
    fn worker_config(&mut self) -> Option<WorkerConfig> {
        let current = self.node_config.borrow_and_update();
        let node_config = &current.as_ref()?.node_config;
        let RoleConfig::Worker(mut config) = node_config.role_config.clone() else { return None };
        if !node_config.cluster.version.has_resource_slices() {
            config.machine_type.devices.clear();
        }
        Some(config)
    }

    async fn publish_devices(
        &mut self,
        client: Client,
        node: &Node,
        config: &WorkerConfig,
    ) -> Result<()> {
        let devices = config.machine_type.devices.iter();
        let wanted =
            slices(devices, self.facts.name(), &node.uid().unwrap_or_default(), &config.marks);
        if wanted == self.published_slices {
            return Ok(());
        }
        let api = Api::<DynamicObject>::all_with(client, &dra_resource("ResourceSlice"));
        for slice in &wanted {
            let name = slice["metadata"]["name"].as_str().unwrap_or_default();
            api.patch(name, &apply_params(), &Patch::Apply(slice))
                .await
                .map_err(Fault::transient)?;
        }
        self.published_slices = wanted;
        Ok(())
    }
}

fn apply_params() -> PatchParams {
    PatchParams::apply(keys::FIELD_MANAGER).force()
}
