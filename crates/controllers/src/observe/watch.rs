//! Watches and probes of an API server.

use std::{fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use stockman_api::Fault;
use stockman_store::describe;
use tokio::sync::oneshot;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Hands every event to `observe`, in the background. The receiver resolves after the first listing.
pub fn watch_store<K>(
    api: Api<K>,
    config: watcher::Config,
    observe: impl FnMut(Event<K>) + Clone + Send + 'static,
) -> oneshot::Receiver<()>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (listed, receiver) = oneshot::channel();
    let listed = Arc::new(Mutex::new(Some(listed)));
    // After a panic it lists everything again, so no change is lost.
    stockman_tasks::supervise_essential("watches the store", move || {
        let events = watcher::watcher(api.clone(), config.clone());
        let mut observe = observe.clone();
        let listed = listed.clone();
        async move {
            let mut events = pin!(events);
            let mut failing = false;
            while let Some(event) = events.next().await {
                match event {
                    Ok(event) => {
                        let complete = matches!(event, Event::InitDone);
                        observe(event);
                        listed.lock().take_if(|_| complete).map(|listed| listed.send(()));
                        failing = false;
                    }
                    Err(error) => {
                        if !std::mem::replace(&mut failing, true) {
                            tracing::warn!("cannot watch the store: {error}");
                        }
                        tokio::time::sleep(Duration::from_millis(250)).await;
                    }
                }
            }
        }
    });
    receiver
}

/// When a cluster's endpoint moves, an idle watch falls silent and no error says so. Short ones bound that.
pub fn cluster_watch_config() -> watcher::Config {
    watcher::Config::default().timeout(8)
}

/// Asks an API server whether it is ready. The error says why it is not.
pub async fn probe(client: &Client) -> Result<(), Fault> {
    let request = http::Request::get("/readyz").body(Vec::new()).map_err(Fault::transient)?;
    match tokio::time::timeout(PROBE_TIMEOUT, client.request_text(request)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(kube::Error::Api(_))) => Err(Fault::transient("it is not ready")),
        Ok(Err(error)) => Err(Fault::transient(describe(&error))),
        Err(_) => Err(Fault::transient("the request timed out")),
    }
}
