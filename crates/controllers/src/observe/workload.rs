//! A cluster's own API server: whether it answers, and its Nodes.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client, ResourceExt,
    config::Kubeconfig,
    runtime::watcher::{self, Event},
};
use stockman_api::{Machine, Power, Role, Taint};
use stockman_pki::{ClusterCredentials, Profile};
use stockman_planner::{ByName, Node, NodeHealth, NodeShape, Workload};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{Fleet, act::simulated, describe, fleet::State};

const PROBE_EVERY: Duration = Duration::from_secs(5);
/// The client's certificate is made anew with each connection, long before it could expire.
const RECONNECT_AFTER: Duration = stockman_pki::DAY;

#[derive(Default)]
pub struct Observer(Option<(String, AbortOnDropHandle<()>)>);

struct Target {
    uid: String,
    endpoint: String,
    credentials: Arc<ClusterCredentials>,
}

impl Observer {
    /// Starts or stops observing, to match the namespace as it now is.
    pub fn follow(&mut self, fleet: &Arc<Fleet>, namespace: &str) {
        let mut state = fleet.state();
        let target = target(&state, namespace);
        if target.is_some()
            && target.as_ref().map(|t| &t.uid) == self.0.as_ref().map(|(uid, _)| uid)
        {
            return;
        }
        state.cluster_clients.remove(namespace);
        let listed =
            state.snapshot.sites.keys().all(|site| state.snapshot.inventories.contains_key(site));
        let scope = state.scope(namespace);
        scope.addons_installed = false;
        scope.workload = if target.is_none() && listed {
            Workload::Unreachable("its control-plane machine is not running".to_owned())
        } else {
            Workload::NotTried
        };
        self.0 = target.map(|target| {
            let uid = target.uid.clone();
            (
                uid,
                AbortOnDropHandle::new(tokio::spawn(observe(
                    fleet.clone(),
                    namespace.to_owned(),
                    target,
                ))),
            )
        });
    }
}

/// Only while a control-plane machine runs. Before that, the host may have no route to the
/// endpoint, and would send the requests to its default gateway.
fn target(state: &State, namespace: &str) -> Option<Target> {
    let scope = state.snapshot.scopes.get(namespace)?;
    let cluster = scope.cluster()?;
    let foundation = cluster.foundation()?;
    let instances = &state.snapshot.inventories.get(&foundation.control_plane_site)?.instances;
    let serves =
        |machine: &&Machine| machine.admission().is_some_and(|a| a.role == Role::ControlPlane);
    let mut instances =
        scope.machines.values().filter(serves).filter_map(|m| instances.get(&m.uid()?)).flatten();
    instances.find(|instance| instance.power != Power::Stopped)?;
    Some(Target {
        uid: cluster.uid()?,
        endpoint: foundation.endpoint(),
        credentials: state.credentials(cluster)?,
    })
}

async fn observe(fleet: Arc<Fleet>, namespace: String, target: Target) {
    loop {
        let client = match connect(&target).await {
            Ok(client) => client,
            Err(error) => {
                return record(&fleet, &namespace, Workload::Unreachable(error.to_string()));
            }
        };
        let began = Instant::now();
        while let Err(cause) = probe(&client).await {
            record(&fleet, &namespace, Workload::Unreachable(cause));
            // Eager while the cluster is likely to be starting, and patient after that.
            sleep((began.elapsed() / 50).clamp(Duration::from_millis(50), PROBE_EVERY)).await;
        }
        fleet.state().cluster_clients.insert(namespace.clone(), client.clone());
        let answering = async {
            loop {
                sleep(PROBE_EVERY).await;
                probe(&client).await?;
            }
        };
        let Err(cause): Result<Infallible, String> = tokio::select! {
            failed = answering => failed,
            failed = follow_nodes(&fleet, &namespace, &client) => failed,
            never = simulated::keep_alive(&fleet, &namespace, &client) => Ok(never),
            () = sleep(RECONNECT_AFTER) => continue,
        };
        if probe(&client).await.is_err() {
            fleet.state().cluster_clients.remove(&namespace);
            record(&fleet, &namespace, Workload::Unreachable(cause));
        }
        sleep(Duration::from_millis(200)).await;
    }
}

async fn connect(target: &Target) -> Result<Client, Box<dyn std::error::Error + Send + Sync>> {
    let ca = &target.credentials.ca;
    let user = ca.issue(&Profile::client("stockman:manager").in_group("system:masters"))?;
    let kubeconfig =
        stockman_pki::kubeconfig::new("cluster", &target.endpoint, ca.certificate(), &user);
    let kubeconfig: Kubeconfig = serde_json::from_value(kubeconfig)?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.proxy_url = None;
    config.connect_timeout = Some(Duration::from_secs(1));
    // A refused eviction is an answer, and the planner decides when to ask again.
    config.default_retry = false;
    Ok(config.try_into()?)
}

async fn probe(client: &Client) -> Result<(), String> {
    let request =
        http::Request::get("/readyz").body(Vec::new()).map_err(|error| error.to_string())?;
    match timeout(PROBE_EVERY, client.request_text(request)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(kube::Error::Api(_))) => Err("it is not ready".to_owned()),
        Ok(Err(error)) => Err(describe(&error)),
        Err(_) => Err("the request timed out".to_owned()),
    }
}

fn record(fleet: &Arc<Fleet>, namespace: &str, workload: Workload) {
    fleet.state().scope(namespace).workload = workload;
    fleet.wake(namespace);
}

async fn follow_nodes(
    fleet: &Arc<Fleet>,
    namespace: &str,
    client: &Client,
) -> Result<Infallible, String> {
    let mut events =
        pin!(watcher::watcher(Api::<core::Node>::all(client.clone()), watcher::Config::default()));
    let mut listing = ByName::new();
    loop {
        let event = events.try_next().await.map_err(|_| "the watch of Nodes failed")?;
        match event.ok_or("the watch of Nodes ended")? {
            Event::Init => listing.clear(),
            Event::InitApply(node) => drop(listing.insert(node.name_any(), summarise(node))),
            Event::InitDone => {
                record(fleet, namespace, Workload::Seen(std::mem::take(&mut listing)))
            }
            Event::Apply(node) => {
                edit(fleet, namespace, |nodes| drop(nodes.insert(node.name_any(), summarise(node))))
            }
            Event::Delete(node) => {
                edit(fleet, namespace, |nodes| drop(nodes.remove(&node.name_any())))
            }
        }
    }
}

pub fn edit(fleet: &Arc<Fleet>, namespace: &str, change: impl FnOnce(&mut ByName<Node>)) {
    if let Workload::Seen(nodes) = &mut fleet.state().scope(namespace).workload {
        change(nodes);
    }
    fleet.wake(namespace);
}

pub fn summarise(node: core::Node) -> Node {
    let (meta, spec) = (node.metadata, node.spec.unwrap_or_default());
    let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
    let ready =
        conditions.into_iter().find(|condition| condition.type_ == "Ready").unwrap_or_default();
    let health =
        match (ready.status.as_str(), ready.last_transition_time, ready.last_heartbeat_time) {
            ("True", Some(since), Some(heartbeat)) => {
                NodeHealth::Ready { since: since.0, heartbeat: heartbeat.0 }
            }
            ("Unknown", ..) => NodeHealth::Unreachable,
            _ => NodeHealth::NotReady(ready.message.unwrap_or_default()),
        };
    let taint = |t: core::Taint| Taint {
        key: t.key,
        value: t.value,
        effect: t.effect,
        time_added: t.time_added,
    };
    Node {
        uid: meta.uid.unwrap_or_default(),
        resource_version: meta.resource_version.unwrap_or_default(),
        provider_id: spec.provider_id,
        health,
        shape: NodeShape {
            labels: meta.labels.unwrap_or_default(),
            annotations: meta.annotations.unwrap_or_default(),
            taints: spec.taints.into_iter().flatten().map(taint).collect(),
            cordoned: spec.unschedulable.unwrap_or_default(),
        },
    }
}
