//! Finishes what no request waits for: workspaces' deletion, old operations and empty namespaces.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams},
};
use stockman_api::{Cluster, keys};

use crate::{Gateway, failure::Result, gkeonprem, model::API_LABEL, seca};

const EVERY: Duration = Duration::from_secs(30);
/// A namespace takes a while to go, and a cluster of the same name cannot be made meanwhile.
const KEEP_EMPTY: Duration = Duration::from_secs(600);

pub async fn run(gateway: Arc<Gateway>) {
    let mut empty_since = BTreeMap::new();
    loop {
        // A failure is logged where it arises, and the next round tries again.
        seca::finish_deletions(&gateway).await.ok();
        gkeonprem::settle_operations(&gateway).await.ok();
        remove_namespaces(&gateway, &mut empty_since).await.ok();
        tokio::time::sleep(EVERY).await;
    }
}

async fn remove_namespaces(
    gateway: &Gateway,
    empty_since: &mut BTreeMap<String, Instant>,
) -> Result<()> {
    let store = &gateway.view.store;
    let (namespaces, before) = (Api::<Namespace>::all(store.clone()), std::mem::take(empty_since));
    for namespace in namespaces.list_metadata(&ListParams::default().labels(API_LABEL)).await? {
        let name = namespace.name_any();
        let Some(tenant) = namespace.labels().get(keys::TENANT_LABEL) else { continue };
        if gateway.view.scope(&name).is_some() {
            continue;
        }
        let since = before.get(&name).copied().unwrap_or_else(Instant::now);
        empty_since.insert(name.clone(), since);
        if since.elapsed() > KEEP_EMPTY {
            let _turn = gateway.turn(tenant).await?;
            let clusters = Api::<Cluster>::namespaced(store.clone(), &name);
            if clusters.list_metadata(&ListParams::default()).await?.items.is_empty() {
                namespaces.delete(&name, &DeleteParams::default()).await?;
            }
        }
    }
    Ok(())
}
