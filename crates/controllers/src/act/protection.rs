//! The label for which the store refuses to delete a Cluster's namespace.

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use stockman_api::{Fault, keys};
use stockman_store::request_fault;

use crate::{context::Context, observe::namespaces};

pub async fn set(context: &Context, namespace: &str, is_protected: bool) -> Result<(), Fault> {
    let labels = json!({ keys::PROTECTED_LABEL: is_protected.then_some("true") });
    let patch = Patch::Merge(json!({ "metadata": { "labels": labels } }));
    let api = Api::<Namespace>::all(context.store.clone());
    let stored =
        api.patch(namespace, &PatchParams::default(), &patch).await.map_err(request_fault)?;
    // The watch may have seen a deletion since this reply, which must not be forgotten.
    let known = context.state.unscoped().namespace(namespace);
    let state = namespaces::state_of(&stored);
    namespaces::note(
        context,
        namespace,
        stockman_planner::NamespaceState { deleted: known.deleted.or(state.deleted), ..state },
    );
    Ok(())
}
