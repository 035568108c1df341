//! Watches and probes of an API server.

use std::{fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use stockman_api::{Fault, text};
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

/// Says why the watch of those objects has failed, by the deepest cause.
pub fn watch_fault(objects: &str, error: &watcher::Error) -> Fault {
    let cause = match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => describe(error),
        other => other.to_string(),
    };
    Fault::transient(format!("the watch of {objects} failed: {cause}"))
}

fn unready(code: u16, said: &str) -> String {
    match code {
        401 => "it refuses the manager's credentials".to_owned(),
        403 => "it accepts the manager's credentials, but gives them no rights".to_owned(),
        _ => text::bounded(format!("it {}", stockman_agent::components::not_ready(code, said))),
    }
}

/// Asks an API server whether it is ready. The error says why it is not.
pub async fn probe(client: &Client) -> Result<(), Fault> {
    let request = http::Request::get("/readyz").body(Vec::new()).map_err(Fault::transient)?;
    match tokio::time::timeout(PROBE_TIMEOUT, client.request_text(request)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(kube::Error::Api(status))) => {
            Err(Fault::transient(unready(status.code, &status.message)))
        }
        Ok(Err(error)) => Err(Fault::transient(describe(&error))),
        Err(_) => Err(Fault::transient("the request timed out")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_api_server_that_is_not_ready_is_quoted_for_the_cause() {
        let said = "[+]ping ok\n[-]etcd failed: reason withheld\n[-]informer-sync failed: x\nreadyz check failed";
        assert_eq!(unready(500, said), "it is not ready, by its own checks of etcd, informer-sync");
        assert_eq!(unready(401, "Unauthorized"), "it refuses the manager's credentials");
        assert_eq!(unready(502, "<html>"), "it is not ready, and answers with status 502");
    }
}
