//! The methods of node pools.

use stockman_api::{Cluster, NodePool, validation};

use super::{
    clusters, effects,
    message_name::ResourceKind,
    messages::{Action, Page, Resource},
    node_settings::{self, KUBELET},
    operation::Operation,
    output,
    request::{Body, Request, missing, taken},
};
use crate::{
    failure::Result,
    model::{Address, Stored, new_pool, outside_name},
};

const KIND: &str = ResourceKind::NodePool.name();

/// A pool's place, and the pool if it exists.
struct Slot {
    cluster: Cluster,
    id: String,
    name: String,
    stored: Option<NodePool>,
}

async fn find(request: &Request, cluster: &str, id: &str) -> Result<Slot> {
    let (address, cluster) = clusters::find(request, cluster).await?;
    let stored = request.call.gateway.pool(&cluster, id).await?;
    Ok(Slot { cluster, id: id.to_owned(), name: request.flavour.pool_name(&address, id), stored })
}

fn to_wire(request: &Request, address: &Address, cluster: &Cluster, pool: &NodePool) -> Resource {
    let shown = request.flavour.pool_to_wire(cluster, pool, &request.call.offer);
    let mut resource =
        output::complete(shown, &request.flavour.pool_name(address, &outside_name(pool)), pool);
    if let Some(message) = effects::dormant(pool, &resource.settings, &[KUBELET]) {
        output::add_notice(&mut resource, "SettingsApplied", "Dormant", message);
    }
    resource
}

pub async fn list(request: &Request, cluster: &str) -> Result<Page<Resource>> {
    let (address, cluster) = clusters::find(request, cluster).await?;
    let pools = request.call.gateway.pools(&cluster).await?;
    let views = pools.iter().map(|pool| to_wire(request, &address, &cluster, pool));
    request.page(&request.collection(KIND), views.collect())
}

pub async fn get(request: &Request, cluster: &str, id: &str) -> Result<Resource> {
    let slot = find(request, cluster, id).await?;
    let pool = slot.stored.ok_or_else(|| missing(&slot.name))?;
    Ok(to_wire(request, &request.address(cluster)?, &slot.cluster, &pool))
}

pub async fn create(request: &Request, cluster: &str) -> Result<Operation> {
    let body = request.body(&request.message(KIND))?;
    let slot = find(request, cluster, &request.new_id(KIND, &body)?).await?;
    if slot.stored.is_some() { Err(taken(&slot.name)) } else { write(request, slot, body).await }
}

pub async fn update(request: &Request, cluster: &str, id: &str) -> Result<Operation> {
    let (body, slot) = (request.body(&request.message(KIND))?, find(request, cluster, id).await?);
    if slot.stored.is_none() {
        if !request.allow_missing {
            return Err(missing(&slot.name));
        }
        validation::dns_label("name", id, 63)?;
    }
    write(request, slot, body).await
}

async fn write(
    request: &Request,
    Slot { cluster, id, name, stored }: Slot,
    body: Body,
) -> Result<Operation> {
    let (call, flavour, stored) = (&request.call, request.flavour, stored.as_ref());
    let shown =
        stored.map(|own| (flavour.pool_to_wire(&cluster, own, &call.offer), output::etag_of(own)));
    let (edit, write) = request.edit(KIND, &name, body, shown)?;
    let pool = stored.cloned().unwrap_or_else(|| new_pool(&cluster, &id));
    let mut pool = flavour.pool_from_wire(&cluster, pool, edit.after.clone(), &call.offer)?;
    edit.carry_out(&mut pool, KUBELET, |pool| node_settings::apply_kubelet(pool, &edit.after))?;
    let saved = call.save_pool(&cluster, stored, pool, write).await?;
    let action = if stored.is_some() { Action::Update } else { Action::Create };
    let has_work = stored.is_none_or(|stored| !stored.has_spec_of(&saved));
    Operation::new(request, ResourceKind::NodePool, name, action)
        .awaiting(has_work.then_some(&saved))
        .begin(request)
        .await
}

pub async fn delete(request: &Request, cluster: &str, id: &str) -> Result<Operation> {
    let (gateway, address) = (&request.call.gateway, request.address(cluster)?);
    let name = request.flavour.pool_name(&address, id);
    let parent = gateway.cluster(&address).await?;
    let stored = match &parent {
        Some(cluster) => gateway.pool(cluster, id).await?,
        None => None,
    };
    match parent.as_ref().zip(stored.as_ref()) {
        None if request.allow_missing => {}
        None => return Err(missing(&name)),
        Some((cluster, pool)) => {
            request.check(request.query.text("etag"), Some(&output::etag_of(pool)))?;
            if !request.validate_only {
                gateway.delete(cluster, pool).await?;
            }
        }
    }
    Operation::new(request, ResourceKind::NodePool, name, Action::Delete)
        .awaiting(stored.as_ref())
        .begin(request)
        .await
}
