//! Objects that Stockman manages inside a cluster. It touches none that lacks its label.

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::Value;
use stockman_api::{Fault, keys};
use stockman_store::{ignore_not_found, request_fault};

/// Its kind's API, and whether the cluster's object of that name is Stockman's, if it has one.
async fn find(
    client: &Client,
    object: &DynamicObject,
) -> Result<(Api<DynamicObject>, Option<bool>), Fault> {
    let kind = GroupVersionKind::try_from(object.types.clone().unwrap_or_default())
        .map_err(Fault::transient)?;
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let present = api.get_metadata_opt(&object.name_any()).await.map_err(request_fault)?;
    let is_ours = present.map(|present| {
        present.labels().get(keys::MANAGED_BY_LABEL).is_some_and(|by| by == keys::FIELD_MANAGER)
    });
    Ok((api, is_ours))
}

pub async fn reconcile(
    client: &Client,
    wanted: Vec<Value>,
    unwanted: Vec<Value>,
) -> Result<(), Fault> {
    let read = |value| serde_json::from_value::<DynamicObject>(value).map_err(Fault::transient);
    for object in wanted {
        let mut object = read(object)?;
        let name = object.name_any();
        let (api, is_ours) = find(client, &object).await?;
        if is_ours == Some(false) {
            return Err(Fault::invalid(format!(
                "the cluster has one named {name} that is somebody else's; delete that, or rename this"
            )));
        }
        object
            .labels_mut()
            .insert(keys::MANAGED_BY_LABEL.to_owned(), keys::FIELD_MANAGER.to_owned());
        api.patch(&name, &PatchParams::apply(keys::FIELD_MANAGER).force(), &Patch::Apply(object))
            .await
            .map_err(|error| match error {
                kube::Error::Api(status) if status.code == 422 => Fault::invalid(status.message),
                other => request_fault(other),
            })?;
    }
    for object in unwanted {
        let object = read(object)?;
        if let (api, Some(true)) = find(client, &object).await? {
            ignore_not_found(api.delete(&object.name_any(), &DeleteParams::default()).await)
                .map_err(request_fault)?;
        }
    }
    Ok(())
}
