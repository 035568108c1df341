//! The store's Namespaces: which are being deleted, and which are protected from that.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{Config, Event},
};
use stockman_api::keys;
use stockman_planner::NamespaceState;
use tokio::sync::oneshot;

use super::watch::watch_store;
use crate::context::Context;

pub fn follow(context: Arc<Context>) -> oneshot::Receiver<()> {
    let mut listed = BTreeMap::new();
    watch_store(Api::<Namespace>::all(context.store.clone()), Config::default(), move |event| {
        match event {
            Event::Init => {
                listed = context
                    .state
                    .unscoped()
                    .namespaces
                    .keys()
                    .map(|name| (name.clone(), Default::default()))
                    .collect()
            }
            Event::InitApply(namespace) => {
                listed.insert(namespace.name_any(), state_of(&namespace));
            }
            Event::InitDone => std::mem::take(&mut listed)
                .into_iter()
                .for_each(|(name, state)| note(&context, &name, state)),
            Event::Apply(namespace) => note(&context, &namespace.name_any(), state_of(&namespace)),
            Event::Delete(namespace) => {
                note(&context, &namespace.name_any(), NamespaceState::default())
            }
        }
    })
}

pub fn state_of(namespace: &Namespace) -> NamespaceState {
    NamespaceState {
        is_protected: namespace
            .labels()
            .get(keys::PROTECTED_LABEL)
            .is_some_and(|value| value == "true"),
        deleted: namespace.metadata.deletion_timestamp.as_ref().map(|time| time.0),
    }
}

pub fn note(context: &Context, name: &str, state: NamespaceState) {
    context.state.update_unscoped(|fleet| fleet.set_namespace(name, state));
    context.state.wake_planner(name);
}
