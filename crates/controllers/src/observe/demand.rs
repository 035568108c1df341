//! A cluster's pods and all that bears on where they run. They are watched only while something autoscales.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{Event, watcher},
};
use serde_json::json;
use stockman_planner::{
    Scope,
    scheduling::{Demand, Source},
};
use tokio::time::sleep;

use super::workload::watch_config;
use crate::Fleet;

const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// However the watching ends, what it saw is not left behind to go stale.
struct Forget<'a>(&'a Fleet, &'a str);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0
            .state()
            .snapshot
            .scopes
            .get_mut(self.1)
            .into_iter()
            .for_each(|scope| scope.demand = None);
    }
}

fn sources(scope: &Scope) -> Vec<Source> {
    let has_devices = scope.cluster().is_some_and(stockman_planner::serves_devices);
    let is_needed = |source: &Source| {
        stockman_planner::autoscales(scope)
            && (has_devices || source.resource().0 != "resource.k8s.io")
    };
    Source::ALL.iter().copied().filter(is_needed).collect()
}

pub async fn follow(fleet: &Arc<Fleet>, namespace: &str, client: &Client) -> Infallible {
    let wanted = || fleet.state().snapshot.scopes.get(namespace).map(sources).unwrap_or_default();
    let mut last = String::new();
    loop {
        let watched = wanted();
        let changed = async {
            while wanted() == watched {
                sleep(LOOK_AGAIN).await;
            }
        };
        tokio::select! {
            () = changed => {}
            Err(error) = watch(fleet, namespace, client, &watched) => {
                if std::mem::replace(&mut last, error.to_string()) != last {
                    tracing::warn!("{namespace}: the autoscaler cannot watch the cluster: {last}");
                }
                sleep(4 * LOOK_AGAIN).await;
            }
        }
    }
}

async fn watch(
    fleet: &Arc<Fleet>,
    namespace: &str,
    client: &Client,
    sources: &[Source],
) -> Result<(), kube::runtime::watcher::Error> {
    let _forget = Forget(fleet, namespace);
    let events = |source: &Source| {
        let ((group, plural), source) = (source.resource(), *source);
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(group, "v1", &format!("{source:?}")),
            plural,
        );
        watcher(Api::<DynamicObject>::all_with(client.clone(), &resource), watch_config())
            .map_ok(move |event| (source, event))
            .boxed()
    };
    let mut events = stream::select_all(sources.iter().map(events));
    let (mut unlisted, mut listing): (BTreeSet<Source>, _) =
        (sources.iter().copied().collect(), Some(Demand::default()));
    while let Some((source, event)) = events.try_next().await? {
        let (mut object, exists) = match event {
            Event::InitApply(object) | Event::Apply(object) => (object, true),
            Event::Delete(object) => (object, false),
            Event::Init => continue,
            Event::InitDone => {
                unlisted.remove(&source);
                if let Some(whole) = listing.take_if(|_| unlisted.is_empty()) {
                    fleet.state().scope(namespace).demand = Some(whole);
                    fleet.wake(namespace);
                }
                continue;
            }
        };
        object.metadata.managed_fields = None;
        let object = json!(object);
        match &mut listing {
            Some(demand) => demand.see(source, &object, exists),
            None => {
                fleet
                    .state()
                    .scope(namespace)
                    .demand
                    .iter_mut()
                    .for_each(|demand| demand.see(source, &object, exists));
                fleet.wake(namespace);
            }
        }
    }
    Ok(())
}
