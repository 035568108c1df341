//! Looks after the embedded store's etcd, and notes whether any store can take a write.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use stockman_api::Fault;
use stockman_planner::{DEFAULT_ETCD_QUOTA, EtcdUpkeep, next_upkeep, write_obstacle};

use super::watch::probe;
use crate::context::{Context, EmbeddedStore};

const EVERY: Duration = Duration::from_secs(2);
/// A busy store misses one answer now and then.
const FAILURES_BEFORE_UNREADY: u32 = 2;

pub async fn follow(context: Arc<Context>) {
    let (mut upkeep, mut failures) = (EtcdUpkeep::default(), 0);
    loop {
        tokio::time::sleep(EVERY).await;
        let mut found =
            probe(&context.store).await.map_err(|cause| format!("its API server: {cause}"));
        if let Some(store) = &context.settings.embedded {
            found =
                maintain_etcd(store, &mut upkeep).await.map_err(|fault| fault.message).and(found);
        }
        failures = if found.is_ok() { 0 } else { failures + 1 };
        let trouble = found.err().filter(|_| failures >= FAILURES_BEFORE_UNREADY);
        if context.state.set_store_trouble(trouble.clone()) {
            match trouble {
                Some(cause) => tracing::warn!("the store does not work: {cause}"),
                None => tracing::info!("the store works again"),
            }
        }
    }
}

/// Takes the next step that its etcd needs, if any. An error says why it takes no write.
async fn maintain_etcd(store: &EmbeddedStore, upkeep: &mut EtcdUpkeep) -> Result<(), Fault> {
    let etcd = store.open_etcd()?;
    let member_list = etcd.member_list().await.map_err(Fault::transient)?;
    if let Some(step) = next_upkeep(&member_list, DEFAULT_ETCD_QUOTA, upkeep, Timestamp::now()) {
        match etcd.change(&member_list, step).await {
            Ok(()) => {
                tracing::info!("the store's etcd: {step:?}");
                upkeep.note(step, Timestamp::now());
            }
            Err(error) => tracing::warn!("the store's etcd: {step:?}: {error:#}"),
        }
    }
    write_obstacle(&member_list, DEFAULT_ETCD_QUOTA, upkeep).map_err(Fault::transient)
}
