//! Applies manifests to a copy of the snapshot, lets it settle, and compares.

use std::collections::BTreeSet;

use jiff::Timestamp;
use stockman_api::Object;

use super::{
    change::Change,
    compare::{add_revisions, compare},
    world::World,
};
use crate::{GLOBAL, Snapshot, Waiting, Workload};

/// `applied` holds objects as the store would hold them.
pub fn forecast(
    snapshot: &Snapshot,
    applied: Vec<Object>,
    now: Timestamp,
) -> Result<Vec<Change>, Waiting> {
    let mut namespaces: BTreeSet<String> =
        applied.iter().map(|object| object.key().namespace).collect();
    if namespaces.remove(GLOBAL) {
        namespaces.extend(snapshot.scopes.keys().filter(|name| *name != GLOBAL).cloned());
    }
    let mut world = World { snapshot: snapshot.clone(), now, made: 0 };
    world.snapshot.started = Timestamp::UNIX_EPOCH;
    world.snapshot.paused = false;
    applied.into_iter().for_each(|object| world.store(object));
    let wanted = world.snapshot.clone();

    let mut changes = Vec::new();
    for namespace in namespaces {
        let before = snapshot.scopes.get(&namespace).cloned().unwrap_or_default();
        if let (Some(true), Workload::Unreachable(cause)) =
            (before.cluster().map(|cluster| cluster.is_initialized()), &before.workload)
        {
            return Err(Waiting::ClusterUnreachable(cause.clone()));
        }
        world.settle(&namespace);
        let asked = wanted.scopes.get(&namespace).unwrap_or(&before);
        let mut in_namespace = compare(&before, asked, world.snapshot.scope(&namespace), now);
        add_revisions(&wanted, &namespace, now, &mut in_namespace);
        changes.extend(in_namespace);
    }
    changes.sort();
    Ok(changes)
}
