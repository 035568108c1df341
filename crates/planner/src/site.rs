//! A Site belongs to one home, and cannot go while anything uses it.

use kube::ResourceExt;
use stockman_api::{Kind, Site, keys, validation};

use crate::{Outcome, Verb, Waiting, facts::absence, objects::Managed, orphans, pass::Pass};

pub fn plan(pass: &mut Pass<'_>) {
    for site in pass.snapshot.sites.values() {
        let outcome = if site.is_deleting() { release(pass, site) } else { check(pass, site) };
        let mut status = site.status.clone().unwrap_or_default();
        status.observed_generation = site.metadata.generation;
        status.home.get_or_insert_with(|| pass.snapshot.home.clone());
        let reached =
            pass.inventory(&site.name_any()).ok().and_then(|inventory| inventory.account.clone());
        status.account = status.account.or(reached.filter(|_| !site.is_deleting()));
        pass.conclude(Kind::Site, site, &mut status.conditions, &outcome);
        let listed = pass.snapshot.inventories.contains_key(&site.name_any());
        if site.status.as_ref() != Some(&status) && (listed || site.home().is_none()) {
            pass.write(Verb::UpdateStatus, Site { status: Some(status), ..site.clone() });
        }
    }
}

fn check(pass: &mut Pass<'_>, site: &Site) -> Outcome {
    if !site.has_finalizer(keys::FINALIZER) {
        pass.write(Verb::Update, site.with_finalizer(keys::FINALIZER));
    }
    validation::site(site, &pass.snapshot.sites)?;
    let name = site.name_any();
    if absence::are_many(pass.inventory(&name)?) {
        return Err(Waiting::ManyMissing(name));
    }
    orphans::kept(pass, &name).map_or(Ok(()), Err)
}

fn release(pass: &mut Pass<'_>, site: &Site) -> Outcome {
    let name = site.name_any();
    for (namespace, scope) in &pass.snapshot.scopes {
        let in_use =
            |kind: Kind, user: &str| Err(Waiting::InUse(format!("{kind} {namespace}/{user}")));
        for (user, cluster) in &scope.clusters {
            if cluster.uses_site(&name) {
                return in_use(Kind::Cluster, user);
            }
        }
        for (user, machine) in &scope.machines {
            if machine.resolved_spec().is_some_and(|resolved| resolved.site == name) {
                return in_use(Kind::Machine, user);
            }
        }
        if let Some(unknown) = scope.unreadable.keys().next() {
            return in_use(unknown.kind, &unknown.name);
        }
    }
    if !site.was_never_reached()
        && let Some(instance) =
            pass.inventory(&name)?.instances.values().flatten().find(|instance| pass.owns(instance))
    {
        return Err(Waiting::InUse(format!("instance {}", instance.provider_id)));
    }
    if site.has_finalizer(keys::FINALIZER) {
        pass.write(Verb::Update, site.without_finalizer(keys::FINALIZER));
    }
    Ok(())
}
