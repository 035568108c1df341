//! Stockman's own kinds, from watches.

use std::{collections::BTreeSet, sync::Arc};

use kube::{
    Api,
    runtime::watcher::{Config, Event},
};
use stockman_api::Kind;
use stockman_store::Raw;
use tokio::sync::oneshot;

use super::watch::watch_store;
use crate::context::Context;

/// Few pages are quick, and small ones take little memory.
const PAGE_SIZE: u32 = 2_000;

pub fn follow(context: Arc<Context>, kind: Kind) -> oneshot::Receiver<()> {
    let api = Api::<Raw>::all_with(context.store.clone(), &kind.resource());
    // While listing, these are the objects that were held before and that the list has not shown yet.
    let mut unlisted = BTreeSet::new();
    watch_store(api, Config::default().page_size(PAGE_SIZE), move |event| match event {
        Event::Init => unlisted = context.state.keys(kind).into_iter().collect(),
        Event::InitDone => {
            for key in std::mem::take(&mut unlisted) {
                context.state.saw_gone(&key, None);
            }
        }
        Event::InitApply(raw) | Event::Apply(raw) => {
            unlisted.remove(&raw.identify(kind).0);
            stored(&context, kind, &raw);
        }
        Event::Delete(raw) => {
            let (key, version) = raw.identify(kind);
            context.state.saw_gone(&key, Some(version));
        }
    })
}

fn stored(context: &Context, kind: Kind, raw: &Raw) {
    let (key, version) = raw.identify(kind);
    context.state.saw(&key, version, || {
        raw.parse(kind).map_err(|error| {
            let unreadable = raw.unreadable(&error);
            tracing::error!(
                "cannot read {key} in namespace {:?}: {}",
                key.scope.namespace().unwrap_or_default(),
                unreadable.cause
            );
            unreadable
        })
    });
    if kind == Kind::NodePool
        && let Some(namespace) = key.scope.namespace()
        && let Some(scope) = context.state.scope(namespace)
        && scope.pools.get(&key.name).is_some_and(stockman_planner::is_small_change)
    {
        context.traffic.give_way_briefly(key.clone());
        context.state.wake_planner(namespace);
    }
}
