//! Node pools.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{Cluster, NodePool, RootVolume, Taint, keys};

use super::{
    document::{self, Notes, Request, Verb},
    listing,
    place::{Place, Provider},
    reference::{Target, as_object},
    status,
};
use crate::{
    failure::{Cause, Result},
    model::{Standing, Stored, new_pool, outside_name},
};

const fn target(field: &'static str, provider: Provider, collection: &'static str) -> Target {
    Target { field, provider, collection }
}

const SKU: Target = target("spec.nodeTemplate.skuRef", Provider::Compute, "skus");
const VOLUME: Target = target("spec.nodeTemplate.rootVolume.skuRef", Provider::Storage, "skus");
const SUBNET: Target = target("spec.nodeTemplate.subnetRef", Provider::Network, "subnets");
const GROUP: Target =
    target("spec.nodeTemplate.securityGroupRef", Provider::Network, "security-groups");
const ZONE: &str = "spec.nodeTemplate.zone";
const FIELDS: [(&str, &str); 6] = [
    ("spec.replicas", "spec.instances"),
    ("spec.machineType", SKU.field),
    ("spec.rootVolume.type", VOLUME.field),
    ("spec.subnet", SUBNET.field),
    ("spec.securityGroup", GROUP.field),
    ("spec.zones", ZONE),
];
const SMALLEST_VOLUME_GB: u32 = 20;
const MOST_NODES_SHOWN: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Spec {
    instances: u32,
    node_template: Template,
    taints: Option<Vec<NodeTaint>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Template {
    sku_ref: Value,
    subnet_ref: Value,
    zone: String,
    security_group_ref: Option<Value>,
    root_volume: Volume,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Volume {
    sku_ref: Value,
    #[serde(rename = "sizeGB")]
    size_gb: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeTaint {
    key: String,
    value: String,
    effect: String,
}

pub async fn list(place: &Place<'_>, cluster: &str) -> Result<Response> {
    let mut views = Vec::new();
    if let Some(parent) = place.call.gateway.cluster(&place.address(cluster)).await? {
        let pools = place.call.gateway.pools(&parent).await?;
        views.extend(pools.iter().map(|pool| view(place, &parent, pool)));
    }
    let resource = place.resource(&format!("clusters/{cluster}/node-pools"));
    listing::list(place.call, place.provider, &resource, views)
}

pub async fn one(place: &Place<'_>, cluster: &str, name: &str) -> Result<Response> {
    let call = place.call;
    let request = Request::begin(call, name).await?;
    let parent = call.gateway.cluster(&place.address(cluster)).await?;
    let parent = parent.ok_or_else(|| document::missing("cluster", cluster))?;
    let stored = call.gateway.pool(&parent, name).await?;
    if request.verb == Verb::Put {
        let (notes, spec) = document::parse(call)?;
        let write = request.check(stored.as_ref().map(Stored::stamp))?;
        let pool = from_wire(
            place,
            stored.clone().unwrap_or_else(|| new_pool(&parent, name)),
            notes,
            spec,
        )?;
        let saved = call.save_pool(&parent, stored.as_ref(), pool, write).await;
        let saved = saved.map_err(|failure| failure.renamed(&FIELDS))?;
        return Ok(document::written(stored.is_none(), view(place, &parent, &saved)));
    }
    let pool = stored.ok_or_else(|| document::missing("node pool", name))?;
    if request.verb == Verb::Get {
        return Ok(Json(view(place, &parent, &pool)).into_response());
    }
    if !pool.is_deleting() {
        request.check(Some(pool.stamp()))?;
        call.gateway.delete(&parent, &pool).await?;
    }
    Ok(document::accepted())
}

/// A pool's template, with the defaults of one that came through another API filled in.
#[derive(PartialEq)]
struct EffectiveTemplate {
    zone: String,
    subnet: String,
    volume_type: String,
    volume_gb: u32,
}

impl EffectiveTemplate {
    fn of(place: &Place<'_>, pool: &NodePool) -> Self {
        let (spec, site) = (&pool.spec, &place.site.spec);
        let first_type = site.volume_types.first().map(|volume| volume.name.clone());
        let volume_type = spec.root_volume.as_ref().and_then(|volume| volume.type_.clone());
        Self {
            zone: spec.zones.first().or(site.zones.first()).cloned().unwrap_or_default(),
            subnet: spec
                .subnet
                .clone()
                .or(site.subnet(None).map(|own| own.name.clone()))
                .unwrap_or_default(),
            volume_type: volume_type.or(first_type).unwrap_or_default(),
            volume_gb: spec
                .root_volume
                .as_ref()
                .map_or(SMALLEST_VOLUME_GB, |volume| volume.size_gb),
        }
    }
}

fn from_wire(place: &Place<'_>, mut pool: NodePool, notes: Notes, asked: Spec) -> Result<NodePool> {
    let Template { sku_ref, subnet_ref, zone, security_group_ref, root_volume } =
        asked.node_template;
    if !(1..=5000).contains(&asked.instances) {
        return Err(Cause::Invalid.at("spec.instances", "write a number from 1 to 5000"));
    }
    if !(SMALLEST_VOLUME_GB..=RootVolume::LARGEST_GB).contains(&root_volume.size_gb) {
        let message =
            format!("write a number from {SMALLEST_VOLUME_GB} to {}", RootVolume::LARGEST_GB);
        return Err(Cause::Invalid.at("spec.nodeTemplate.rootVolume.sizeGB", message));
    }
    let [sku, subnet, volume] = [sku_ref, subnet_ref, root_volume.sku_ref].map(as_object);
    let group = security_group_ref.map(as_object);
    let machine_type = SKU.resolve(place, &sku)?;
    let wanted = EffectiveTemplate {
        zone,
        subnet: SUBNET.resolve(place, &subnet)?,
        volume_type: VOLUME.resolve(place, &volume)?,
        volume_gb: root_volume.size_gb,
    };
    let shown = pool.metadata.uid.is_some().then(|| EffectiveTemplate::of(place, &pool));
    let spec = &mut pool.spec;
    if let Some(shown) = &shown {
        let changes = [
            (SKU.field, machine_type != spec.machine_type),
            (VOLUME.field, wanted.volume_type != shown.volume_type),
            (ZONE, wanted.zone != shown.zone),
        ];
        if let Some((field, _)) = changes.iter().find(|(_, changes)| *changes) {
            return Err(document::immutable(field));
        }
    } else {
        (spec.machine_type, spec.zones) = (machine_type, vec![wanted.zone]);
    }
    // Spelling out a default would replace the machines.
    if shown.as_ref().is_none_or(|shown| shown.subnet != wanted.subnet) {
        spec.subnet = Some(wanted.subnet);
    }
    if shown.is_none_or(|shown| shown.volume_gb != wanted.volume_gb) {
        spec.root_volume =
            Some(RootVolume { type_: Some(wanted.volume_type), size_gb: wanted.volume_gb });
    }
    spec.replicas = asked.instances;
    spec.security_group = group.as_ref().map(|group| GROUP.resolve(place, group)).transpose()?;
    spec.taints = taints(asked.taints.unwrap_or_default(), &spec.taints)?;
    let references = json!({ "sku": sku, "subnet": subnet, "volume": volume, "group": group });
    document::keep(&mut pool, notes, references)?;
    Ok(pool)
}

/// One that an operator set without a value may come back as it was shown.
fn taints(asked: Vec<NodeTaint>, stored: &[Taint]) -> Result<Vec<Taint>> {
    if asked.len() > 50 {
        return Err(Cause::Invalid.at("spec.taints", "list at most 50"));
    }
    let taint = |(index, NodeTaint { key, value, effect }): (usize, NodeTaint)| {
        let taint =
            Taint { key, value: Some(value).filter(|v| !v.is_empty()), effect, time_added: None };
        let field = if taint.value.is_none() { "value" } else { "key" };
        if (taint.value.is_none() || taint.key.len() > 63) && !stored.contains(&taint) {
            return Err(Cause::Invalid
                .at(format!("spec.taints[{index}].{field}"), "write 1 to 63 characters"));
        }
        Ok(taint)
    };
    asked.into_iter().enumerate().map(taint).collect()
}

fn view(place: &Place<'_>, cluster: &Cluster, pool: &NodePool) -> Value {
    let ((mut view, kept), template) = (document::kept(pool), EffectiveTemplate::of(place, pool));
    let below = format!("clusters/{}/node-pools/{}", outside_name(cluster), outside_name(pool));
    view["metadata"] = place.metadata("node-pool", &below, Some(pool.stamp()));
    view["spec"] = json!({
        "instances": pool.spec.replicas,
        "nodeTemplate": {
            "skuRef": SKU.to_wire(place, &kept["sku"], &pool.spec.machine_type),
            "subnetRef": SUBNET.to_wire(place, &kept["subnet"], &template.subnet),
            "zone": template.zone,
            "rootVolume": { "skuRef": VOLUME.to_wire(place, &kept["volume"], &template.volume_type), "sizeGB": template.volume_gb },
        },
    });
    if let Some(group) = &pool.spec.security_group {
        view["spec"]["nodeTemplate"]["securityGroupRef"] =
            GROUP.to_wire(place, &kept["group"], group);
    }
    if !pool.spec.taints.is_empty() {
        let show = |t: &Taint| json!({ "key": t.key, "value": t.value.as_deref().unwrap_or_default(), "effect": t.effect });
        view["spec"]["taints"] = pool.spec.taints.iter().map(show).collect();
    }
    let standing = match pool.standing() {
        Standing::Creating if !cluster.is_initialized() => Standing::Pending,
        other => other,
    };
    view["status"] = status::of(pool, standing);
    view["status"]["nodes"] = nodes(place, pool);
    view
}

fn nodes(place: &Place<'_>, pool: &NodePool) -> Value {
    let view = &place.call.gateway.view;
    let scope = pool.namespace().and_then(|namespace| view.scope(&namespace));
    let machines = scope.iter().flat_map(|scope| scope.machines.values());
    let own = machines.filter(|m| m.labels().get(keys::POOL_LABEL) == pool.metadata.name.as_ref());
    let reference = |name| json!({ "provider": Provider::Compute.id(), "resource": format!("instances/{name}") });
    own.filter_map(|machine| machine.node_name()).take(MOST_NODES_SHOWN).map(reference).collect()
}
