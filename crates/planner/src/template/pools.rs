//! Keeps the NodePools that a cluster's revision of its template lists.

use kube::ResourceExt;
use stockman_api::{Cluster, FollowedTemplate, Kind, keys, validation};

use crate::{Outcome, Verb, Waiting, objects::Managed, pass::Pass};

/// Returns `Ok` once each is stored as the revision has it.
pub fn keep(pass: &mut Pass<'_>, cluster: &Cluster, followed: &FollowedTemplate) -> Outcome {
    let scope = pass.scope;
    let mut outcome = Ok(());
    // A pool that is made before its Cluster is taken up would outlive a deletion of that.
    if !cluster.has_finalizer(keys::FINALIZER) {
        return Err(Waiting::Preparing);
    }
    for wanted in &followed.pools {
        let stored = scope.pools.get(&wanted.name);
        if stored.is_some_and(|pool| !validation::follows_a_template(pool))
            || scope.is_unreadable(Kind::NodePool, Some(&wanted.name))
        {
            continue;
        }
        let pool = validation::pool_from(cluster, wanted, stored)?;
        match stored {
            Some(stored) if *stored == pool => continue,
            Some(stored) if stored.is_deleting() => {}
            Some(_) => pass.write(Verb::Update, pool),
            None => pass.write(Verb::Create, pool),
        }
        outcome = Err(Waiting::TakingTemplate);
    }
    for pool in scope.pools.values().filter(|pool| validation::is_dropped(pool, &followed.pools)) {
        // Its pods need the pools that take its place.
        if outcome.is_ok() && others_are_ready(pass, followed) {
            pass.delete(pool);
        }
    }
    outcome
}

fn others_are_ready(pass: &Pass<'_>, followed: &FollowedTemplate) -> bool {
    let mut staying = followed.pools.iter().filter_map(|wanted| pass.scope.pools.get(&wanted.name));
    staying.all(|pool| pool.status.as_ref().is_some_and(|status| status.provisioned))
}

/// The pools of a cluster that has no template are its own. Returns true once none is labelled.
pub fn release_all(pass: &mut Pass<'_>) -> bool {
    let labelled: Vec<_> = pass
        .scope
        .pools
        .values()
        .filter(|pool| pool.annotations().contains_key(keys::TEMPLATE_SPEC))
        .collect();
    for &pool in &labelled {
        let mut released = pool.clone();
        released.labels_mut().remove(keys::TEMPLATE_LABEL);
        released.annotations_mut().remove(keys::TEMPLATE_SPEC);
        pass.write(Verb::Update, released);
    }
    labelled.is_empty()
}
