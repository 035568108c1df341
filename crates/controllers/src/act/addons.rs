//! What every cluster is given: DNS, and the bindings that its administrators and API server need.

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use stockman_api::{Fault, agent::image, keys, manifest};

use crate::{Fleet, fault};

pub async fn install(fleet: &Fleet, namespace: &str) -> Result<(), Fault> {
    let client = fleet.cluster_client(namespace)?;
    let foundation =
        fleet.state().scope(namespace).cluster().and_then(|cluster| cluster.foundation().cloned());
    let foundation = foundation.ok_or_else(|| Fault::transient("the Cluster is gone"))?;
    let text = include_str!("addons.yaml")
        .replace("$DNS_ADDRESS", &foundation.dns_service().to_string())
        .replace("$DNS_IMAGE", image::COREDNS)
        .replace("$ADMIN_GROUP", stockman_pki::ADMIN_GROUP)
        .replace("$API_SERVER_USER", stockman_pki::API_SERVER_USER);
    for object in manifest::read_yaml::<DynamicObject>(text.as_bytes()).map_err(Fault::transient)? {
        let kind = GroupVersionKind::try_from(object.types.clone().unwrap_or_default())
            .map_err(Fault::transient)?;
        let resource = ApiResource::from_gvk(&kind);
        let api: Api<DynamicObject> = match object.namespace() {
            Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        // The Corefile is the user's to edit.
        if kind.kind == "ConfigMap"
            && api.get_opt(&object.name_any()).await.map_err(fault)?.is_some()
        {
            continue;
        }
        let apply = PatchParams::apply(keys::FIELD_MANAGER).force();
        api.patch(&object.name_any(), &apply, &Patch::Apply(&object)).await.map_err(fault)?;
    }
    fleet.state().scope(namespace).addons_installed = true;
    Ok(())
}
