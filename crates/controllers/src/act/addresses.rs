//! Addresses that Stockman hands out inside a cluster: a Service's, and Nodes' ranges for pods.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, Node, Service},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;
use stockman_api::{Digest, Fault, FaultKind, keys, text};
use stockman_store::{ignore_not_found, request_fault};

use crate::context::Context;

pub async fn publish(
    client: Client,
    namespace: &str,
    name: &str,
    address: Option<Ipv4Addr>,
) -> Result<(), Fault> {
    let ingress = address.map(|address| json!([{ "ip": address }]));
    let status = json!({ "status": { "loadBalancer": { "ingress": ingress } } });
    let services = Api::<Service>::namespaced(client, namespace);
    ignore_not_found(
        services.patch_status(name, &PatchParams::default(), &Patch::Merge(status)).await,
    )
    .map_err(request_fault)
}

/// Raises an Event on a Service. The same words again only renew the Event that has them.
pub async fn warn(
    context: &Context,
    namespace: &str,
    service: (String, String),
    uid: String,
    message: String,
) -> Result<(), Fault> {
    let now = Timestamp::now();
    let name = format!("{}.{:.16}", service.1, Digest::of_json(&(&uid, &message)).to_string());
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": { "name": name },
        "involvedObject": { "apiVersion": "v1", "kind": "Service", "namespace": service.0, "name": service.1, "uid": uid },
        "type": "Warning",
        "reason": "AllocationFailed",
        "message": text::bounded(message.clone()),
        "source": { "component": keys::FIELD_MANAGER },
        "firstTimestamp": Time(now),
        "lastTimestamp": Time(now),
        "count": 1,
    });
    let events = Api::<Event>::namespaced(context.cluster_client(namespace)?, &service.0);
    let params = PatchParams::apply(keys::FIELD_MANAGER).force();
    events.patch(&name, &params, &Patch::Apply(event)).await.map_err(request_fault)?;
    context.state.update_scope(namespace, |scope| {
        let held = scope.contents.as_mut().and_then(|all| all.services.get_mut(&service));
        if let Some(held) = held.filter(|held| held.uid == uid) {
            held.warned = Some((message, now));
        }
    });
    Ok(())
}

fn ranges_of(node: &Node) -> &[String] {
    node.spec.as_ref().and_then(|spec| spec.pod_cidrs.as_deref()).unwrap_or_default()
}

/// The oldest first, so that a try which follows a lost reply gives the same Node the same range.
pub async fn assign_pod_ranges(context: &Context, namespace: &str) -> Result<(), Fault> {
    let cluster = context.cluster(namespace)?;
    let foundation = cluster.foundation().ok_or_else(|| Fault::transient("the Cluster is gone"))?;
    let api = Api::<Node>::all(context.cluster_client(namespace)?);
    let mut nodes = api.list(&ListParams::default()).await.map_err(request_fault)?.items;
    nodes.sort_by_key(ResourceExt::creation_timestamp);
    let parts = nodes.iter().flat_map(ranges_of).filter_map(|range| range.parse::<IpNet>().ok());
    let mut taken: BTreeSet<IpAddr> = parts.map(|range| range.network()).collect();
    for node in nodes.iter().filter(|node| ranges_of(node).is_empty()) {
        let full = || {
            Fault::new(
                FaultKind::NoCapacity,
                "the cluster's pod ranges have no room for another node",
            )
        };
        let free = foundation.free_pod_ranges(&taken).ok_or_else(full)?;
        taken.extend(free.iter().map(IpNet::network));
        let patch = json!({ "spec": { "podCIDR": free.first(), "podCIDRs": free } });
        ignore_not_found(
            api.patch(&node.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await,
        )
        .map_err(request_fault)?;
    }
    Ok(())
}
