//! Ownership, deletion and finalizers, for any kind.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt, core::ObjectMeta};
use stockman_api::{Kind, ObjectKey, ScopeKey, StringMap};

pub trait Managed: Resource<DynamicType = ()> + Clone {
    fn uid_str(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn key(&self, kind: Kind) -> ObjectKey {
        ObjectKey { kind, scope: ScopeKey::of(self.meta()), name: self.name_any() }
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers().iter().any(|held| held == finalizer)
    }

    fn with_finalizer(&self, finalizer: &str) -> Self {
        let mut changed = self.clone();
        changed.finalizers_mut().push(finalizer.to_owned());
        changed
    }

    fn without_finalizer(&self, finalizer: &str) -> Self {
        let mut changed = self.clone();
        changed.finalizers_mut().retain(|held| held != finalizer);
        changed
    }

    fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references().iter().find(|owner| owner.controller == Some(true))
    }

    fn controller_uid(&self) -> Option<&str> {
        self.controller().map(|controller| controller.uid.as_str())
    }

    fn is_controlled_by(&self, owner: &impl Managed) -> bool {
        self.controller().is_some_and(|controller| controller.uid == owner.uid_str())
    }

    /// Metadata for a new object that this one controls.
    fn child(&self, name: String, labels: StringMap) -> ObjectMeta {
        ObjectMeta {
            name: Some(name),
            namespace: self.meta().namespace.clone(),
            labels: Some(labels),
            owner_references: Some(self.controller_owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        }
    }
}

impl<K: Resource<DynamicType = ()> + Clone> Managed for K {}

pub fn string_map<const N: usize>(pairs: [(&str, &str); N]) -> StringMap {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub fn count<T>(items: impl IntoIterator<Item = T>) -> u32 {
    items.into_iter().count().try_into().unwrap_or(u32::MAX)
}

/// The store keeps whole seconds, of a Machine's creation too.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
