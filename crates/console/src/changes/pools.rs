//! Adding, editing and deleting a pool.

use kube::ResourceExt;
use serde::Deserialize;
use stockman_api::{Autoscaling, Cluster, NodePool, validation};
use stockman_gateways::{
    Call, Cause, Result,
    model::{new_pool, outside_name},
};

use super::{
    clusters,
    step::{Draft, Step},
};

/// What the form has. Every other field of a pool stays as it is.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolSettings {
    machine_type: String,
    /// Empty for all of the Site's.
    zones: Vec<String>,
    size: Size,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Size {
    Fixed(u32),
    Autoscaled { min: u32, max: u32 },
}

impl PoolSettings {
    fn put_into(mut self, pool: &mut NodePool) {
        let spec = &mut pool.spec;
        // The form cannot reorder them, and a new order would pass for a change.
        self.zones.sort_by_key(|zone| {
            spec.zones.iter().position(|own| own == zone).unwrap_or(usize::MAX)
        });
        (spec.machine_type, spec.zones) = (self.machine_type, self.zones);
        match self.size {
            Size::Fixed(replicas) => (spec.replicas, spec.autoscaling) = (replicas, None),
            Size::Autoscaled { min, max } => {
                let bounds = spec.autoscaling.get_or_insert(Autoscaling::between(min, max));
                (bounds.min, bounds.max) = (min, max);
            }
        }
    }
}

async fn stored(call: &Call, namespace: &str, name: &str) -> Result<(Cluster, NodePool)> {
    let cluster = clusters::stored(call, namespace).await?;
    let found = call.gateway.pools(&cluster).await?.into_iter().find(|own| own.name_any() == name);
    Ok((cluster, found.ok_or(Cause::NotFound.with("there is no such pool"))?))
}

fn saving(cluster: Cluster, before: Option<NodePool>, after: NodePool) -> Draft {
    Draft::on(&cluster, Step::SavePool(cluster.clone().into(), before.map(Box::new), after.into()))
}

pub async fn add(
    call: &Call,
    namespace: &str,
    name: &str,
    settings: PoolSettings,
) -> Result<Draft> {
    let cluster = clusters::stored(call, namespace).await?;
    validation::dns_label("name", name, 57)?;
    let pools = call.gateway.pools(&cluster).await?;
    if pools.iter().any(|own| own.name_any() == name || outside_name(own) == name) {
        return Err(Cause::AlreadyExists.at("name", "it is taken; choose another"));
    }
    let mut pool = new_pool(&cluster, name);
    settings.put_into(&mut pool);
    Ok(saving(cluster, None, pool))
}

pub async fn edit(
    call: &Call,
    namespace: &str,
    name: &str,
    settings: PoolSettings,
) -> Result<Draft> {
    let (cluster, before) = stored(call, namespace, name).await?;
    let mut after = before.clone();
    settings.put_into(&mut after);
    Ok(saving(cluster, Some(before), after))
}

pub async fn resize(call: &Call, namespace: &str, name: &str, replicas: u32) -> Result<Draft> {
    let (cluster, before) = stored(call, namespace, name).await?;
    if before.spec.autoscaling.is_some() {
        return Err(Cause::WrongState.with("the autoscaler sizes this pool"));
    }
    let mut after = before.clone();
    after.spec.replicas = replicas;
    Ok(saving(cluster, Some(before), after))
}

pub async fn delete(call: &Call, namespace: &str, name: &str) -> Result<Draft> {
    let (cluster, pool) = stored(call, namespace, name).await?;
    let draft = Draft::on(&cluster, Step::DeletePool(cluster.clone().into(), pool.into()));
    Ok(draft.noting("Each of its nodes is drained first."))
}
