//! Several kinds of a cluster's objects, kept together in one field of its scope.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
    runtime::watcher::{Config, Event, watcher},
};
use serde_json::{Value, json};
use stockman_api::Fault;
use stockman_planner::Scope;

use super::{allowance::Allowance, watch::watch_fault};
use crate::context::Context;

pub trait Mirror: Default {
    type Kind: Copy + Ord + Send + 'static;

    /// What a message calls these objects.
    const NAME: &str;

    fn place(scope: &mut Scope) -> &mut Option<Self>;
    fn source(kind: Self::Kind) -> (ApiResource, Config);
    fn reflect(&mut self, kind: Self::Kind, object: &Value, exists: bool);
}

/// However the watching ends, what it saw is not left behind to go stale.
struct Forget<'a, M>(&'a Context, &'a str, fn(&mut Scope) -> &mut Option<M>);

impl<M> Drop for Forget<'_, M> {
    fn drop(&mut self) {
        self.0.state.update_scope(self.1, |scope| *self.2(scope) = None);
    }
}

/// The planner sees nothing of it until every kind has been listed.
pub async fn follow<M: Mirror>(
    context: &Arc<Context>,
    namespace: &str,
    client: &Client,
    kinds: &[M::Kind],
) -> Result<(), Fault> {
    let _forget = Forget(context, namespace, M::place);
    let mut watches = Vec::new();
    for &kind in kinds {
        let (resource, config) = M::source(kind);
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        watches.push(watcher(api, config).map_ok(move |event| (kind, event)).boxed());
    }
    let mut events = stream::select_all(watches);
    let mut unlisted: BTreeSet<M::Kind> = kinds.iter().copied().collect();
    let mut listing = Some(M::default());
    let mut allowance = Allowance::new(context, namespace, M::NAME);
    while let Some((kind, event)) =
        events.try_next().await.map_err(|error| watch_fault(M::NAME, &error))?
    {
        let exists = !matches!(event, Event::Delete(_));
        match event {
            Event::Init => continue,
            Event::InitDone => {
                unlisted.remove(&kind);
                if let Some(whole) = listing.take_if(|_| unlisted.is_empty()) {
                    context.state.update_scope(namespace, |scope| *M::place(scope) = Some(whole));
                }
            }
            Event::InitApply(mut object) | Event::Apply(mut object) | Event::Delete(mut object) => {
                object.metadata.managed_fields = None;
                let object = json!(object);
                let uid = object["metadata"]["uid"].as_str().unwrap_or_default();
                if exists {
                    allowance.count(uid, || object.to_string().len())?;
                } else {
                    allowance.forget(uid);
                }
                if let Some(listing) = &mut listing {
                    listing.reflect(kind, &object, exists);
                } else {
                    context.state.update_scope(namespace, |scope| {
                        if let Some(mirror) = M::place(scope) {
                            mirror.reflect(kind, &object, exists);
                        }
                    });
                }
            }
        }
        if listing.is_none() {
            context.state.wake_planner(namespace);
        }
    }
    Ok(())
}
