//! Everything that fills the snapshot.

mod catalogue;
pub mod contents;
pub mod credentials;
mod demand;
pub mod inventory;
mod mirror;
pub mod nodes;
pub mod objects;
pub mod sources;
pub mod workload;

use std::{fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all};
use kube::{
    Api, Resource,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use stockman_api::Kind;
use tokio::sync::oneshot;

use crate::Fleet;

/// Returns once the store has been listed in full.
pub async fn start(fleet: &Arc<Fleet>) {
    catalogue::read(fleet);
    fleet.keep_running("reads the catalogue", catalogue::follow);
    fleet.keep_running("follows the Sites", inventory::follow);
    let mut listings: Vec<_> =
        Kind::ALL.iter().map(|kind| objects::follow(fleet.clone(), *kind)).collect();
    listings.push(credentials::follow(fleet.clone()));
    join_all(listings).await;
}

/// Hands every event to `observe`, in the background. The receiver resolves after the first listing.
fn watch<K>(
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
        let (events, mut observe, listed) =
            (watcher::watcher(api.clone(), config.clone()), observe.clone(), listed.clone());
        async move {
            let (mut events, mut failing) = (pin!(events), false);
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
