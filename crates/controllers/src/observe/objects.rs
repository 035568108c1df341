//! Stockman's own kinds, from watches.

use std::{collections::BTreeSet, sync::Arc};

use kube::{
    Api,
    runtime::watcher::{Config, Event},
};
use stockman_api::{Kind, ObjectKey};
use tokio::sync::oneshot;

use crate::{Fleet, raw::Raw};

pub fn follow(fleet: Arc<Fleet>, kind: Kind) -> oneshot::Receiver<()> {
    let api = Api::<Raw>::all_with(fleet.store.clone(), &kind.resource());
    // While listing: the objects that were held before, and that the list has not shown yet.
    let mut unlisted = BTreeSet::new();
    // Few pages are quick, and small ones take little memory.
    super::watch(api, Config::default().page_size(2_000), move |event| match event {
        Event::Init => unlisted = fleet.state().keys(kind).cloned().collect(),
        Event::InitDone => {
            std::mem::take(&mut unlisted).iter().for_each(|key| gone(&fleet, key, None));
        }
        Event::InitApply(raw) | Event::Apply(raw) => {
            unlisted.remove(&raw.identify(kind).0);
            stored(&fleet, kind, &raw);
        }
        Event::Delete(raw) => {
            let (key, version) = raw.identify(kind);
            gone(&fleet, &key, Some(version));
        }
    })
}

fn stored(fleet: &Arc<Fleet>, kind: Kind, raw: &Raw) {
    let (key, version) = raw.identify(kind);
    // Most are the manager's own writes, whose replies it has read already.
    let is_news = fleet.state().is_news(&key, version);
    let object = is_news.then(|| raw.parse(kind).map_err(|error| raw.unreadable(&error)));
    if let Some(Err(found)) = &object {
        tracing::error!("cannot read {key} in namespace {:?}: {}", key.namespace, found.cause);
    }
    let is_small_change = {
        let mut state = fleet.state();
        match object {
            Some(object) => drop(state.saw(&key, version, object)),
            None => state.advance(kind, version),
        }
        let pool = state.scope(&key.namespace).pools.get(&key.name);
        kind == Kind::NodePool && pool.is_some_and(stockman_planner::is_small_change)
    };
    if is_small_change {
        fleet.traffic.clear_way(key.clone());
    }
    announce(fleet, &key, concerns_agents(fleet, &key));
}

fn gone(fleet: &Arc<Fleet>, key: &ObjectKey, version: Option<u64>) {
    let concerned = concerns_agents(fleet, key);
    fleet.state().saw_gone(key, version);
    announce(fleet, key, concerned);
}

/// Some agent's node configuration may rest on it. Of thousands of Machines, only the real ones count.
fn concerns_agents(fleet: &Fleet, key: &ObjectKey) -> bool {
    if key.kind != Kind::Machine {
        return matches!(
            key.kind,
            Kind::Site | Kind::Cluster | Kind::NodePool | Kind::ResourceClass
        );
    }
    let state = fleet.state();
    let scope = state.snapshot.scopes.get(&key.namespace);
    let resolved_spec = scope.and_then(|scope| scope.machines.get(&key.name)?.resolved_spec());
    resolved_spec.is_some_and(|resolved_spec| !resolved_spec.simulated)
}

fn announce(fleet: &Arc<Fleet>, key: &ObjectKey, to_agents: bool) {
    if to_agents {
        fleet.node_configs.send_replace(());
    }
    if key.kind == Kind::Site {
        fleet.sites_changed.send_replace(());
        fleet.wake_all();
    } else {
        fleet.wake(&key.namespace);
    }
}
