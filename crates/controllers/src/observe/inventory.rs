//! Each Site's instances: one listing a Site.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use stockman_api::{Fault, Instance, Site};
use tokio_util::task::AbortOnDropHandle;

use crate::context::{Context, panicked};

const ON_THIS_HOST: Duration = Duration::from_secs(2);
const PER_INSTANCE: Duration = Duration::from_millis(2);
const IN_A_CLOUD: Duration = Duration::from_secs(10);

/// Each Site has a loop of its own, so that a slow cloud holds up no other. An edit starts it afresh.
pub async fn follow(context: Arc<Context>) {
    let mut changes = context.state.subscribe_to_sites();
    let mut loops = BTreeMap::new();
    loop {
        // A Site is listed once some home has claimed it.
        let claimed = |(name, site): (&String, &Site)| {
            let every = if site.capabilities().is_remote { IN_A_CLOUD } else { ON_THIS_HOST };
            site.home().map(|_| {
                ((name.clone(), site.metadata.uid.clone(), site.metadata.generation), every)
            })
        };
        let wanted: BTreeMap<_, _> =
            context.state.unscoped().sites.iter().filter_map(claimed).collect();
        loops.retain(|key, _| wanted.contains_key(key));
        for (key, every) in wanted {
            let (context, site) = (context.clone(), key.0.clone());
            loops.entry(key).or_insert_with(|| {
                let start = move || keep_listing(context.clone(), site.clone(), every);
                AbortOnDropHandle::new(stockman_tasks::supervise("lists a Site", start))
            });
        }
        changes.changed().await.ok();
    }
}

async fn keep_listing(context: Arc<Context>, site: String, every: Duration) {
    loop {
        // A panic on what a provider answers must not leave the last listing to pass for the present.
        let listed = stockman_tasks::catch(list(&context, &site)).await;
        let listing = listed.unwrap_or_else(|| Err(panicked()));
        // Thousands of instances are listed less often, so that a fleet at rest costs little.
        let size = listing.as_ref().map_or(0, |(_, instances)| instances.len());
        let pause = (PER_INSTANCE * size.try_into().unwrap_or(u32::MAX)).clamp(every, IN_A_CLOUD);
        let was_listed = listing.is_ok();
        context.state.listed(&site, listing);
        if was_listed && let Ok(provider) = context.provider(&site).await {
            context.state.saw_shared_host(&site, provider.shared_host());
        }
        tokio::time::sleep(pause).await;
    }
}

/// With the cloud account that they are in.
pub async fn list(context: &Context, site: &str) -> Result<(Option<String>, Vec<Instance>), Fault> {
    let provider = context.provider(site).await?;
    Ok((provider.account().map(str::to_owned), provider.list().await?))
}
