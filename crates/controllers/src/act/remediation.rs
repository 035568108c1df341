//! The objects with which a health check asks an outside controller to repair a Machine.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Api,
    api::{DeleteParams, DynamicObject, GroupVersionKind, PostParams},
    core::GroupVersion,
};
use serde_json::json;
use stockman_api::{Fault, Kind, MachineId};
use stockman_store::{ignore_not_found, request_fault};

use crate::context::Context;

pub async fn set(
    context: &Context,
    machine: &MachineId,
    template: &ObjectReference,
    wanted: bool,
) -> Result<(), Fault> {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let api_version = text(&template.api_version);
    let template_kind = text(&template.kind);
    let name = text(&template.name);
    let group: GroupVersion = api_version.parse().map_err(Fault::transient)?;
    let api = async |kind: &str| {
        let found = kube::discovery::pinned_kind(
            &context.store,
            &GroupVersionKind::gvk(&group.group, &group.version, kind),
        )
        .await;
        let missing = |error| {
            Fault::transient(format!(
                "the store does not serve {kind}: {}",
                stockman_store::describe(&error)
            ))
        };
        Ok::<Api<DynamicObject>, Fault>(Api::namespaced_with(
            context.store.clone(),
            &machine.namespace,
            &found.map_err(missing)?.0,
        ))
    };
    let kind = template_kind.strip_suffix("Template").unwrap_or(&template_kind);
    let requests = api(kind).await?;
    if !wanted {
        ignore_not_found(requests.delete(&machine.name, &DeleteParams::default()).await)
            .map_err(request_fault)?;
    } else if requests.get_opt(&machine.name).await.map_err(request_fault)?.is_none() {
        let template = api(&template_kind).await?.get(&name).await.map_err(request_fault)?;
        let request = json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {
                "name": machine.name,
                "annotations": {
                    "machine.openshift.io/cloned-from-name": name,
                    "machine.openshift.io/cloned-from-groupkind": format!("{template_kind}.{}", group.group),
                },
                "ownerReferences": [{
                    "apiVersion": Kind::Machine.resource().api_version, "kind": "Machine", "name": machine.name, "uid": machine.uid,
                }],
            },
            "spec": template.data["spec"]["template"]["spec"],
        });
        requests
            .create(
                &PostParams::default(),
                &serde_json::from_value(request).map_err(Fault::transient)?,
            )
            .await
            .map_err(request_fault)?;
    }
    context.state.update_scope(&machine.namespace, |scope| {
        scope.remediations.insert(machine.uid.clone(), wanted)
    });
    Ok(())
}
