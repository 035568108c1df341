//! Keeps the embedded store trusting the kubeconfigs that work, as an agent does for its API server.

use std::sync::Arc;

use stockman_api::Digest;
use stockman_planner::access;

use crate::context::Context;

pub async fn follow(context: Arc<Context>) {
    let Some(store) = &context.settings.embedded else { return std::future::pending().await };
    let mut changes = context.state.subscribe_to_issued();
    loop {
        let issuers = access::issuers(&context.state.unscoped(), None);
        let enforce = async {
            store.config.enforce_issuers(&store.ca, &issuers, store.ports.api).await;
            let trusted = Some(Digest::of_json(&issuers));
            context.state.update_unscoped(|fleet| fleet.store_issuers = trusted);
            std::future::pending().await
        };
        tokio::select! {
            () = enforce => {}
            _ = changes.changed() => {}
        }
    }
}
