//! `plan`: what the planner would do to each Machine, found by running it in a world where every
//! step succeeds at once. A preview therefore cannot disagree with what happens.

mod compare;
mod etcd;
mod world;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockman_api::Object;

use crate::{GLOBAL, Snapshot, Waiting, Workload};
use compare::{add_revisions, compare};
use world::World;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub namespace: String,
    pub action: Action,
    /// `None` for a Machine that does not exist yet, and so has no name.
    pub machine: Option<String>,
    /// What the Machine, or its replacement, will be.
    pub machine_type: String,
    pub zone: String,
    /// The object whose `fields` cause this.
    pub cause: String,
    pub fields: Vec<String>,
    /// What has to change before it happens.
    pub held: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Update,
    Replace,
    Delete,
}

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
    (world.snapshot.started, world.snapshot.paused) = (Timestamp::UNIX_EPOCH, false);
    applied.into_iter().for_each(|object| world.store(object));
    let wanted = world.snapshot.clone();

    let mut changes = Vec::new();
    for namespace in namespaces {
        let before = snapshot.scopes.get(&namespace).cloned().unwrap_or_default();
        if let (Some(true), Workload::Unreachable(cause)) =
            (before.cluster().map(|c| c.is_initialized()), &before.workload)
        {
            return Err(Waiting::ClusterUnreachable(cause.clone()));
        }
        world.settle(&namespace);
        let asked = wanted.scopes.get(&namespace).unwrap_or(&before);
        let mut own = compare(&before, asked, world.snapshot.scope(&namespace), now);
        add_revisions(&wanted, &namespace, now, &mut own);
        changes.extend(own);
    }
    changes.sort();
    Ok(changes)
}
