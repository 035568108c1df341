//! A restored store takes over the machines of the one that it is a copy of, and `down` ends them all.

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use stockman_api::{Fault, Instance, Site, keys};
use stockman_planner::Snapshot;
use stockman_store::request_fault;

use crate::{context::Context, observe::inventory};

fn ensure_not_held(snapshot: &Snapshot) -> Result<(), Fault> {
    match snapshot.hold() {
        Some(hold) => Err(Fault::transient(hold)),
        None => Ok(()),
    }
}

pub async fn confirm(context: &Context) -> Result<(), Fault> {
    stockman_store::unpause(&context.store).await?;
    context.state.update_unscoped(|fleet| fleet.paused = false);
    context.state.wake_all();
    Ok(())
}

/// Fails if any Site that may have some cannot be listed.
pub async fn own_instances(context: &Context) -> Result<Vec<Instance>, Fault> {
    let fleet = context.state.unscoped();
    ensure_not_held(&fleet)?;
    let mut instances = Vec::new();
    for (name, site) in fleet.sites.iter() {
        if site.home().is_some() && !site.was_never_reached() {
            let unseen = |fault| Fault::transient(format!("cannot reach Site {name}: {fault}"));
            let (_, listed) = inventory::list(context, name).await.map_err(unseen)?;
            instances.extend(listed);
        }
    }
    instances.retain(|instance| instance.owner.store.id == context.identity.id);
    Ok(instances)
}

/// Brings instances of an earlier epoch into this one, and names on their Site those that have no
/// Machine. The planner then destroys them.
pub async fn claim_all_instances(context: &Context) -> Result<(), Fault> {
    let snapshot = context.state.snapshot();
    ensure_not_held(&snapshot)?;
    for (name, inventory) in &snapshot.inventories {
        let mut unclaimed = Vec::new();
        let instances = inventory.instances.values().flatten();
        for instance in instances.filter(|found| found.owner.store.id == snapshot.store.id) {
            if snapshot.store.succeeds(&instance.owner.store) {
                let provider = context.provider(name).await?;
                provider.retag(instance, snapshot.store.clone()).await?;
            }
            if snapshot.machine(&instance.owner.machine).is_none() {
                unclaimed.push(instance.owner.machine.uid.as_str());
            }
        }
        if !unclaimed.is_empty() {
            let annotations = json!({ keys::DISCARD_INSTANCES: unclaimed.join(",") });
            let patch = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
            let sites = Api::<Site>::all(context.store.clone());
            sites.patch(name, &PatchParams::default(), &patch).await.map_err(request_fault)?;
        }
    }
    Ok(())
}
