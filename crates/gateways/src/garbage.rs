//! Collects what no request waits for: deleted workspaces, old operations and empty namespaces.
//!
//! This observes and acts. [`stockman_planner::garbage`] decides.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams},
};
use stockman_api::{Cluster, keys};
use stockman_planner::garbage::{self, EmptyNamespaces, TenantNamespace};

use crate::{failure::Result, gateway::Gateway, gkeonprem, model::API_LABEL, seca};

const INTERVAL: Duration = Duration::from_secs(30);

pub async fn run(gateway: Arc<Gateway>) {
    let mut empty = EmptyNamespaces::default();
    loop {
        collect(&gateway, &mut empty, Timestamp::now()).await;
        tokio::time::sleep(INTERVAL).await;
    }
}

/// A failure is logged where it arises and stops only its own item. The next round tries again.
pub async fn collect(gateway: &Gateway, empty: &mut EmptyNamespaces, now: Timestamp) {
    seca::finish_deletions(gateway).await.ok();
    gkeonprem::collect_operations(gateway, now).await.ok();
    gkeonprem::bind_kept_admin_users(gateway).await;
    if let Ok(namespaces) = observe_namespaces(gateway).await {
        *empty = empty.after(&namespaces, now);
        for namespace in empty.expired(&namespaces, now) {
            remove_namespace(gateway, namespace).await.ok();
        }
    }
}

async fn observe_namespaces(gateway: &Gateway) -> Result<Vec<TenantNamespace>> {
    let api = Api::<Namespace>::all(gateway.view.store.clone());
    let mut observed = Vec::new();
    for namespace in api.list_metadata(&ListParams::default().labels(API_LABEL)).await? {
        let Some(tenant) = namespace.labels().get(keys::TENANT_LABEL) else { continue };
        let name = namespace.name_any();
        let is_empty = gateway.view.scope(&name).is_none();
        observed.push(TenantNamespace { name, tenant: tenant.clone(), is_empty });
    }
    Ok(observed)
}

async fn remove_namespace(gateway: &Gateway, namespace: &TenantNamespace) -> Result<()> {
    let _turn = gateway.turn(&namespace.tenant).await?;
    let clusters = gateway.api::<Cluster>(&namespace.name);
    let stored = clusters.list_metadata(&ListParams::default()).await?;
    if garbage::confirms_empty(stored.items.len()) {
        let api = Api::<Namespace>::all(gateway.view.store.clone());
        api.delete(&namespace.name, &DeleteParams::default()).await?;
    }
    Ok(())
}
