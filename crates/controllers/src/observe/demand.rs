//! A cluster's pods and all that bears on where they run. They are watched only while something autoscales.

use std::{convert::Infallible, sync::Arc, time::Duration};

use kube::{
    Client,
    api::{ApiResource, GroupVersionKind},
    runtime::watcher::Config,
};
use serde_json::Value;
use stockman_api::Fault;
use stockman_planner::{
    Scope,
    scheduling::{Demand, Source},
};
use tokio::time::sleep;

use super::{
    allowance,
    mirror::{self, Mirror},
    watch::cluster_watch_config,
};
use crate::context::Context;

const LOOK_AGAIN: Duration = Duration::from_millis(500);

impl Mirror for Demand {
    type Kind = Source;

    const NAME: &str = "Pods, and the objects that they are scheduled by,";

    fn place(scope: &mut Scope) -> &mut Option<Self> {
        &mut scope.demand
    }

    fn source(source: Source) -> (ApiResource, Config) {
        let (group, plural) = source.resource();
        let kind = GroupVersionKind::gvk(group, "v1", &format!("{source:?}"));
        (ApiResource::from_gvk_with_plural(&kind, plural), cluster_watch_config())
    }

    fn reflect(&mut self, source: Source, object: &Value, exists: bool) {
        self.see(source, object, exists);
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

/// Fails only if there are too many.
pub async fn follow(
    context: &Arc<Context>,
    namespace: &str,
    client: &Client,
) -> Result<Infallible, Fault> {
    let wanted = || context.state.scope(namespace).as_deref().map(sources).unwrap_or_default();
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
            Err(error) = mirror::follow::<Demand>(context, namespace, client, &watched) => {
                if allowance::is_exceeded(&error) {
                    return Err(error);
                }
                context.note_setback(namespace, "watch the cluster's pods", &error);
                if std::mem::replace(&mut last, error.to_string()) != last {
                    tracing::warn!("{namespace}: the autoscaler cannot watch the cluster: {last}");
                }
                sleep(4 * LOOK_AGAIN).await;
            }
        }
    }
}
