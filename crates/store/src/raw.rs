//! A stored object as its text, so that it is parsed once at most, and apart from the others in
//! its list. One that nests too deeply would otherwise fail them all.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::{Value, value::RawValue};
use stockman_api::{FieldError, Kind, Machine, Object, ObjectKey, ScopeKey};
use stockman_planner::Unreadable;

/// Apart from the command line's, so that `apply` never takes over the controllers' fields.
pub const FIELD_MANAGER: &str = "stockman-manager";

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Field(#[from] FieldError),
}

#[derive(Clone, Debug)]
pub struct Raw {
    /// Only the name, the namespace and the version.
    metadata: ObjectMeta,
    text: Box<RawValue>,
}

#[derive(Deserialize)]
struct Head {
    metadata: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(from)?;
        let Head { metadata } = serde_json::from_str(text.get()).map_err(D::Error::custom)?;
        let Identity { name, namespace, resource_version } = metadata;
        let metadata = ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() };
        Ok(Self { metadata, text })
    }
}

impl Raw {
    /// With its version.
    pub fn identify(&self, kind: Kind) -> (ObjectKey, u64) {
        let ObjectMeta { name, resource_version, .. } = &self.metadata;
        let (scope, name) = (ScopeKey::of(&self.metadata), name.clone().unwrap_or_default());
        let version = resource_version.as_ref().and_then(|version| version.parse().ok());
        (ObjectKey { kind, scope, name }, version.unwrap_or_default())
    }

    pub fn read<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.text.get())
    }

    pub fn unreadable(&self, error: &ParseError) -> Unreadable {
        let object: Value = self.read().unwrap_or_default();
        let find = |list: &Value, key: &str, is: Value, wanted: &str| {
            let found = list.as_array()?.iter().find(|entry| entry[key] == is)?;
            found[wanted].as_str().map(str::to_owned)
        };
        Unreadable {
            cause: stockman_api::text::bounded(error.to_string()),
            controller: find(
                &object["metadata"]["ownerReferences"],
                "controller",
                true.into(),
                "uid",
            ),
            says: find(&object["status"]["conditions"], "type", "Ready".into(), "message"),
        }
    }

    pub fn parse(&self, kind: Kind) -> Result<Object, ParseError> {
        // There are thousands of these. The slower way also names the field that is wrong.
        let quick = (kind == Kind::Machine).then(|| self.read::<Machine>());
        let mut object = match quick {
            Some(Ok(machine)) => machine.into(),
            _ => kind.parse(&self.read()?)?,
        };
        // Tracking who set each field is much of what a write costs the API server. An update with
        // one empty entry ends that, until somebody applies. Another's entries are never lost so.
        let tracked = object.meta_mut().managed_fields.take().unwrap_or_default();
        let is_own = |entry: &ManagedFieldsEntry| entry.manager.as_deref() == Some(FIELD_MANAGER);
        if kind == Kind::Machine && !tracked.is_empty() && tracked.iter().all(is_own) {
            object.meta_mut().managed_fields = Some(vec![ManagedFieldsEntry::default()]);
        }
        // A copy has no spare room in its lists, and this one is kept.
        Ok(object.clone())
    }
}

impl Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tracking_is_ended_only_while_no_one_else_owns_a_field() {
        let ends_tracking = |managers: &[&str]| {
            let entries: Vec<_> =
                managers.iter().map(|manager| json!({ "manager": manager })).collect();
            let text = json!({ "metadata": { "name": "m", "managedFields": entries }, "spec": {} });
            let raw: Raw = serde_json::from_str(&text.to_string()).unwrap();
            json!(raw.parse(Kind::Machine).unwrap())["metadata"]["managedFields"] == json!([{}])
        };
        assert!(ends_tracking(&[FIELD_MANAGER, FIELD_MANAGER]));
        assert!(!ends_tracking(&[FIELD_MANAGER, "a-hook"]));
    }
}
