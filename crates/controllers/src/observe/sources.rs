//! The ConfigMaps and Secrets that a namespace's settings name. No others are read.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{Config, Event, watcher},
};
use stockman_api::Source;
use tokio_util::task::AbortOnDropHandle;

use crate::context::Context;

#[derive(Default)]
pub struct Observer(BTreeMap<Source, AbortOnDropHandle<()>>);

impl Observer {
    pub fn follow(&mut self, context: &Arc<Context>, namespace: &str) {
        let wanted = context.state.retain_wanted_sources(namespace);
        self.0.retain(|source, _| wanted.contains(source));
        for source in wanted {
            let context = context.clone();
            let namespace = namespace.to_owned();
            let watched = source.clone();
            let start = move || watch(context.clone(), namespace.clone(), watched.clone());
            let supervised = || stockman_tasks::supervise("watches a ConfigMap or a Secret", start);
            self.0.entry(source).or_insert_with(|| AbortOnDropHandle::new(supervised()));
        }
    }
}

pub fn api(context: &Context, namespace: &str, source: &Source) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", source.parts().0));
    Api::namespaced_with(context.store.clone(), namespace, &resource)
}

async fn watch(context: Arc<Context>, namespace: String, source: Source) {
    let only = Config::default().fields(&format!("metadata.name={}", source.parts().1));
    let mut events = pin!(watcher(api(&context, &namespace, &source), only));
    let mut listed = None;
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed = None,
            Ok(Event::InitApply(object)) => listed = Some(source.data(&object.data)),
            Ok(Event::InitDone) => context.state.set_source(&namespace, &source, listed.take()),
            Ok(Event::Apply(object)) => {
                context.state.set_source(&namespace, &source, Some(source.data(&object.data)))
            }
            Ok(Event::Delete(_)) => context.state.set_source(&namespace, &source, None),
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}
