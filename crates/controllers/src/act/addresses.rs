//! Addresses that Stockman hands out inside a cluster: a Service's, and Nodes' ranges for pods.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;
use stockman_api::{Fault, FaultKind};
use stockman_store::{ignore_not_found, request_fault};

use crate::context::Context;

pub async fn publish(
    client: Client,
    namespace: &str,
    name: &str,
    address: Ipv4Addr,
) -> Result<(), Fault> {
    let status = json!({ "status": { "loadBalancer": { "ingress": [{ "ip": address }] } } });
    let services = Api::<Service>::namespaced(client, namespace);
    ignore_not_found(
        services.patch_status(name, &PatchParams::default(), &Patch::Merge(status)).await,
    )
    .map_err(request_fault)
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
