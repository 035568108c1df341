//! A cluster's Nodes, cut down to what the planner needs.

use std::{convert::Infallible, pin::pin, sync::Arc};

use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{self, Event},
};
use stockman_api::{Fault, ProviderId, Taint, quantity, text};
use stockman_planner::{ByName, ManagedNodeFields, Node, NodeCondition, NodeHealth, Workload};

use super::{
    allowance::Allowance,
    watch::{cluster_watch_config, watch_fault},
};
use crate::context::Context;

/// A kubelet has five, and problem detectors add a few.
const MOST_CONDITIONS: usize = 64;

pub async fn follow(
    context: &Arc<Context>,
    namespace: &str,
    client: &Client,
) -> Result<Infallible, Fault> {
    let mut events =
        pin!(watcher::watcher(Api::<core::Node>::all(client.clone()), cluster_watch_config()));
    let mut listing = ByName::new();
    let mut allowance = Allowance::new(context, namespace, "Nodes");
    loop {
        let event = events.try_next().await.map_err(|error| watch_fault("Nodes", &error))?;
        let event = event.ok_or_else(|| Fault::transient("the watch of Nodes ended"))?;
        match &event {
            Event::InitApply(node) | Event::Apply(node) => {
                let size = || serde_json::to_vec(node).map_or(0, |text| text.len());
                allowance.count(&node.uid().unwrap_or_default(), size)?;
            }
            Event::Delete(node) => allowance.forget(&node.uid().unwrap_or_default()),
            Event::Init | Event::InitDone => {}
        }
        match event {
            Event::Init => listing.clear(),
            Event::InitApply(node) => listing.insert(node.name_any(), summarise(node)),
            Event::InitDone => context.state.observed(
                namespace,
                Workload::Seen(std::mem::take(&mut listing)),
                Timestamp::now(),
            ),
            Event::Apply(node) => {
                let (name, node) = (node.name_any(), summarise(node));
                edit(context, namespace, &name, |nodes| {
                    let is_news = nodes.get(&name).is_none_or(|old| says_more(&node, old));
                    nodes.insert(name.clone(), node);
                    is_news
                })
            }
            Event::Delete(node) => {
                let name = node.name_any();
                edit(context, namespace, &name, |nodes| nodes.remove(&name).is_some())
            }
        }
    }
}

/// More than that its kubelet lives. A pass that waits for a heartbeat looks again by itself.
fn says_more(new: &Node, old: &Node) -> bool {
    let are_ready = [new, old].iter().all(|node| matches!(node.health, NodeHealth::Ready { .. }));
    let (resource_version, health) = (old.resource_version.clone(), old.health.clone());
    !are_ready || *old != Node { resource_version, health, ..new.clone() }
}

/// `change` says whether it brought news.
fn edit(
    context: &Arc<Context>,
    namespace: &str,
    node: &str,
    change: impl FnOnce(&mut ByName<Node>) -> bool,
) {
    let news = context.state.update_scope(namespace, |scope| {
        let Workload::Seen(nodes) = &mut scope.workload else { return None };
        // The marks on a Node's devices follow its labels.
        change(nodes)
            .then(|| scope.classes.values().any(|class| class.spec.suitable_nodes.is_some()))
    });
    if let Some(concerns_agents) = news.flatten() {
        context.state.wake_planner(namespace);
        if concerns_agents {
            context.state.wake_agent(namespace, node);
        }
    }
}

pub fn summarise(node: core::Node) -> Node {
    let (meta, spec) = (node.metadata, node.spec.unwrap_or_default());
    let status = node.status.unwrap_or_default();
    let conditions = status.conditions.unwrap_or_default();
    let ready =
        conditions.iter().find(|condition| condition.type_ == "Ready").cloned().unwrap_or_default();
    let condition = |c: &core::NodeCondition| {
        let (type_, status) = (text::bounded(c.type_.clone()), text::bounded(c.status.clone()));
        Some(NodeCondition { since: c.last_transition_time.as_ref()?.0, type_, status })
    };
    let mut addresses = status.addresses.into_iter().flatten();
    let health =
        match (ready.status.as_str(), ready.last_transition_time, ready.last_heartbeat_time) {
            ("True", Some(since), Some(heartbeat)) => {
                NodeHealth::Ready { since: since.0, heartbeat: heartbeat.0 }
            }
            ("Unknown", ..) => NodeHealth::Unreachable,
            _ => NodeHealth::not_ready(text::bounded(ready.message.unwrap_or_default())),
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
        provider_id: spec.provider_id.map(ProviderId::from),
        has_pod_range: spec.pod_cidr.is_some(),
        address: addresses
            .find(|address| address.type_ == "InternalIP")
            .map(|address| address.address),
        conditions: conditions
            .iter()
            .filter_map(condition)
            .take(MOST_CONDITIONS)
            .collect::<Box<[_]>>()
            .into(),
        attached_volumes: status.volumes_attached.map_or(0, |volumes| volumes.len()),
        allocatable: quantity::resources(
            status.allocatable.iter().flatten().map(|(name, amount)| (name, &amount.0)),
        ),
        health,
        shape: ManagedNodeFields {
            labels: meta.labels.unwrap_or_default(),
            annotations: meta.annotations.unwrap_or_default(),
            taints: spec.taints.into_iter().flatten().map(taint).collect(),
            cordoned: spec.unschedulable.unwrap_or_default(),
        },
    }
}
