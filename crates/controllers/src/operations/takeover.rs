//! A restored store takes over the machines of the one that it is a copy of, and `down` ends them all.

use jiff::Timestamp;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use stockman_api::{Fault, Instance, Site, keys};
use stockman_planner::Snapshot;
use stockman_store::request_fault;

use crate::{act::instances::switch, context::Context, observe::inventory, reconcile::Switch};

/// A Site that refuses to retag this many instances is unlikely to retag another.
const TRIES_PER_SITE: usize = 3;

fn ensure_not_held(snapshot: &Snapshot) -> Result<(), Fault> {
    match snapshot.hold() {
        Some(hold) => Err(Fault::transient(hold)),
        None => Ok(()),
    }
}

pub async fn confirm(context: &Context) -> Result<(), Fault> {
    let snapshot = context.state.snapshot();
    if !snapshot.paused {
        return Ok(());
    }
    fence_old_store(context, &snapshot).await?;
    stockman_store::unpause(&context.store).await?;
    context.state.update_unscoped(|fleet| fleet.paused = false);
    // A paused manager writes no status, so those in the store are still the backup's.
    context.state.finish_listing(Timestamp::now());
    context.state.wake_all();
    Ok(())
}

/// Retags one instance on each Site. The old store's manager does nothing once it sees any such
/// tag, and until then it could delete every machine. The planner retags the others later.
///
/// One tag is enough, so a Site that takes none does not hold up the restore.
async fn fence_old_store(context: &Context, snapshot: &Snapshot) -> Result<(), Fault> {
    let (mut is_fenced, mut refusal) = (false, None);
    for (site, inventory) in &snapshot.inventories {
        let inherited = inventory.instances.values().flatten().filter(|instance| {
            let machine = snapshot.machine(&instance.owner.machine);
            snapshot.store.succeeds(&instance.owner.store)
                && machine.is_some_and(|machine| machine.metadata.deletion_timestamp.is_none())
        });
        let candidates: Vec<&Instance> = inherited.take(TRIES_PER_SITE).collect();
        for instance in candidates {
            match switch(context, site, instance, Switch::Adopt).await {
                Ok(()) => {
                    is_fenced = true;
                    break;
                }
                Err(fault) => refusal = Some(format!("Site {site}: {fault}")),
            }
        }
    }
    match refusal {
        Some(cause) if !is_fenced => Err(Fault::transient(format!(
            "cannot take over any instance on {cause}; the store is still paused, so run `stockman restore store` again"
        ))),
        _ => Ok(()),
    }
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
                switch(context, name, instance, Switch::Adopt).await?;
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
