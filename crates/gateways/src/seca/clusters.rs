//! Clusters.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{
    Cidr, Cluster, Range, TenantRole, Version,
    validation::{self, Problem},
};

use super::{
    catalogue::ClusterSku,
    document::{self, Notes, Request, Verb},
    listing,
    place::{Place, Provider},
    reference::{Target, as_object},
    status, workspaces,
};
use crate::{
    failure::{Cause, Result},
    model::{Address, Stored, outside_name},
};

const SKU: Target =
    Target { field: "spec.skuRef", provider: Provider::Kubernetes, collection: "skus" };
const FIELDS: [(&str, &str); 4] = [
    ("spec.network.pods", "spec.podCidr"),
    ("spec.network.services", "spec.serviceCidr"),
    ("spec.controlPlane.allowFrom", "spec.restrictKubernetesApi"),
    ("spec.version", "spec.skuRef"),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Spec {
    sku_ref: Value,
    restrict_kubernetes_api: Option<Vec<String>>,
    pod_cidr: Option<String>,
    service_cidr: Option<String>,
}

/// Those of the place's workspace.
pub async fn all(place: &Place<'_>) -> Result<Vec<Cluster>> {
    let own = place.call.gateway.clusters(place.call.tenant()).await?.into_iter();
    let is_here = |(address, _): &(Address, Cluster)| *address == place.address(&address.name);
    Ok(own.filter(is_here).map(|(_, cluster)| cluster).collect())
}

pub async fn list(place: &Place<'_>) -> Result<Response> {
    let views = join_all(all(place).await?.iter().map(|cluster| view(place, cluster))).await;
    listing::list(place.call, place.provider, &place.resource("clusters"), views)
}

pub async fn one(place: &Place<'_>, name: &str) -> Result<Response> {
    let (call, address) = (place.call, place.address(name));
    let request = Request::begin(call, name).await?;
    let stored = call.gateway.cluster(&address).await?;
    if request.verb == Verb::Put {
        let (notes, spec) = document::parse(call)?;
        workspaces::ensure_open(place).await?;
        let write = request.check(stored.as_ref().map(Stored::stamp))?;
        let cluster =
            from_wire(place, stored.clone().unwrap_or_else(|| address.new_cluster()), notes, spec)?;
        let saved = call.save_cluster(stored.as_ref(), cluster, write).await;
        let saved = saved.map_err(|failure| failure.renamed(&FIELDS))?;
        return Ok(document::written(stored.is_none(), view(place, &saved).await));
    }
    let cluster = stored.ok_or_else(|| document::missing("cluster", name))?;
    if request.verb == Verb::Get {
        return Ok(Json(view(place, &cluster).await).into_response());
    }
    if !cluster.is_deleting() {
        request.check(Some(cluster.stamp()))?;
        call.gateway.delete(&cluster, &cluster).await?;
    }
    Ok(document::accepted())
}

fn sku(place: &Place<'_>, cluster: &Cluster) -> String {
    let version = validation::version(cluster, &place.call.offer.releases).ok();
    let version: Option<Version> = version.or(cluster.foundation().map(|own| own.version));
    let dedicated = cluster.spec.control_plane.dedicated;
    version.map_or_else(|| "unknown".to_owned(), |version| ClusterSku { version, dedicated }.name())
}

fn from_wire(place: &Place<'_>, mut cluster: Cluster, notes: Notes, spec: Spec) -> Result<Cluster> {
    let (is_new, mut sku_ref) = (cluster.metadata.uid.is_none(), as_object(spec.sku_ref));
    let name = SKU.resolve(place, &sku_ref)?;
    if is_new {
        let offered = ClusterSku::all(&place.call.offer.releases);
        let unknown =
            || Problem::unknown(SKU.field, "SKU", &name, offered.iter().map(ClusterSku::name));
        let sku = offered.iter().find(|sku| sku.name() == name).ok_or_else(unknown)?;
        (cluster.spec.version, cluster.spec.control_plane.dedicated) = (sku.minor(), sku.dedicated);
    } else {
        // After an operator's upgrade, the client's own copy still names the SKU that it ordered.
        let first = document::kept(&cluster).1["sku"].clone();
        if SKU.resolve(place, &first).as_ref() != Ok(&name) {
            if name != sku(place, &cluster) {
                return Err(document::immutable(SKU.field));
            }
            sku_ref = first;
        }
    }
    let settled = cluster.foundation().map(|own| (own.pods, own.services));
    let network = &mut cluster.spec.network;
    let ranges = [
        ("spec.podCidr", spec.pod_cidr, &mut network.pods, settled.map(|own| own.0)),
        ("spec.serviceCidr", spec.service_cidr, &mut network.services, settled.map(|own| own.1)),
    ];
    for (field, given, stored, settled) in ranges {
        let Some(given) = given.filter(|text| !text.is_empty()) else { continue };
        let range =
            given.parse::<Cidr>().map_err(|error| Cause::Invalid.at(field, error.to_string()))?;
        if is_new {
            *stored = vec![range.into()];
        } else if stored.first().and_then(Range::ipv4).or(settled) != Some(range) {
            return Err(document::immutable(field));
        }
    }
    let clients = spec.restrict_kubernetes_api.unwrap_or_default();
    if clients.len() > 100 || clients.iter().any(|client| client.len() > 45) {
        let message = "list at most 100, of at most 45 characters each";
        return Err(Cause::Invalid.at("spec.restrictKubernetesApi", message));
    }
    cluster.spec.control_plane.allow_from = clients;
    document::keep(&mut cluster, notes, json!({ "sku": sku_ref }))?;
    Ok(cluster)
}

async fn view(place: &Place<'_>, cluster: &Cluster) -> Value {
    let (mut view, references) = document::kept(cluster);
    let below = format!("clusters/{}", outside_name(cluster));
    view["metadata"] = place.metadata("cluster", &below, Some(cluster.stamp()));
    let spec = &mut view["spec"];
    spec["skuRef"] = SKU.to_wire(place, &references["sku"], &sku(place, cluster));
    let (network, clients) = (&cluster.spec.network, &cluster.spec.control_plane.allow_from);
    network.pods.iter().take(1).for_each(|range| spec["podCidr"] = json!(range));
    network.services.iter().take(1).for_each(|range| spec["serviceCidr"] = json!(range));
    if !clients.is_empty() {
        spec["restrictKubernetesApi"] = json!(clients);
    }
    view["status"] = status::of(cluster, cluster.standing());
    // It makes its holder the cluster's administrator, which a viewer must not become.
    if place.call.caller.may(TenantRole::Editor, place.workspace) {
        match place.call.kubeconfig(cluster).await {
            Ok(Some(kubeconfig)) => view["status"]["kubeConfig"] = json!(kubeconfig),
            Ok(None) => {}
            // The cluster can still be read, and its status says why it has no kubeconfig.
            Err(failure) => status::note(&mut view["status"], "NoKubeconfig", &failure.to_string()),
        }
    }
    view
}
