//! The ConfigMaps and Secrets that a namespace's settings name. No others are read.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{Config, Event, watcher},
};
use stockman_api::{Digest, Source, SourceData};
use stockman_planner::SourceOutline;
use tokio_util::task::AbortOnDropHandle;

use crate::Fleet;

#[derive(Default)]
pub struct Observer(BTreeMap<Source, AbortOnDropHandle<()>>);

impl Observer {
    pub fn follow(&mut self, fleet: &Arc<Fleet>, namespace: &str) {
        let mut state = fleet.state();
        let wanted = state.scope(namespace).wanted_sources();
        self.0.retain(|source, _| wanted.contains(source));
        state.scope(namespace).sources.retain(|source, _| wanted.contains(source));
        state.sources.retain(|(place, source), _| place != namespace || wanted.contains(source));
        for source in wanted {
            let (fleet, namespace, watched) = (fleet.clone(), namespace.to_owned(), source.clone());
            let start = move || watch(fleet.clone(), namespace.clone(), watched.clone());
            let supervised = || stockman_tasks::supervise("watches a ConfigMap or a Secret", start);
            self.0.entry(source).or_insert_with(|| AbortOnDropHandle::new(supervised()));
        }
    }
}

pub fn api(fleet: &Fleet, namespace: &str, source: &Source) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", source.parts().0));
    Api::namespaced_with(fleet.store.clone(), namespace, &resource)
}

async fn watch(fleet: Arc<Fleet>, namespace: String, source: Source) {
    let only = Config::default().fields(&format!("metadata.name={}", source.parts().1));
    let (mut events, mut listed) = (pin!(watcher(api(&fleet, &namespace, &source), only)), None);
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed = None,
            Ok(Event::InitApply(object)) => listed = Some(source.data(&object.data)),
            Ok(Event::InitDone) => record(&fleet, &namespace, &source, listed.take()),
            Ok(Event::Apply(object)) => {
                record(&fleet, &namespace, &source, Some(source.data(&object.data)))
            }
            Ok(Event::Delete(_)) => record(&fleet, &namespace, &source, None),
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

fn record(fleet: &Arc<Fleet>, namespace: &str, source: &Source, data: Option<SourceData>) {
    let outline = |data: &SourceData| SourceOutline {
        digest: Digest::of_json(data),
        keys: data.keys().cloned().collect(),
    };
    let (outline, key) = (data.as_ref().map(outline), (namespace.to_owned(), source.clone()));
    let mut state = fleet.state();
    state.scope(namespace).sources.insert(source.clone(), outline);
    state.sources.remove(&key);
    state.sources.extend(data.map(|data| (key, Arc::new(data))));
    drop(state);
    fleet.node_configs.send_replace(());
    fleet.wake(namespace);
}
