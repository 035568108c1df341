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
use serde::de::DeserializeOwned;
use stockman_api::Kind;
use tokio::sync::oneshot;

use crate::Fleet;

/// Returns once the store has been listed in full.
pub async fn start(fleet: &Arc<Fleet>) {
    catalogue::read(fleet);
    tokio::spawn(catalogue::follow(fleet.clone()));
    tokio::spawn(inventory::follow(fleet.clone()));
    let mut listings: Vec<_> =
        Kind::ALL.iter().map(|kind| objects::follow(fleet.clone(), *kind)).collect();
    listings.push(credentials::follow(fleet.clone()));
    join_all(listings).await;
}

/// Hands every event to `observe`, in the background. The receiver resolves after the first listing.
fn watch<K>(
    api: Api<K>,
    config: watcher::Config,
    mut observe: impl FnMut(Event<K>) + Send + 'static,
) -> oneshot::Receiver<()>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (listed, receiver) = oneshot::channel();
    let mut listed = Some(listed);
    tokio::spawn(async move {
        let (mut events, mut failing) = (pin!(watcher::watcher(api, config)), false);
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    let complete = matches!(event, Event::InitDone);
                    observe(event);
                    listed.take_if(|_| complete).map(|listed| listed.send(()));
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
    });
    receiver
}
