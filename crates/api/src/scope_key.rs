//! Where an object lives, which is also what one loop of the manager plans.

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

/// On the wire it is the namespace's name, and as in Kubernetes an empty one means no namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum ScopeKey {
    /// What lives in no namespace: Sites, tenants, backups, and instances without a Machine.
    Global,
    Namespace(String),
}

impl ScopeKey {
    pub fn of(meta: &ObjectMeta) -> Self {
        meta.namespace.clone().map_or(Self::Global, Self::from)
    }

    pub fn namespaced(namespace: &str) -> Self {
        Self::Namespace(namespace.to_owned())
    }

    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Global => None,
            Self::Namespace(namespace) => Some(namespace),
        }
    }
}

impl From<String> for ScopeKey {
    fn from(wire: String) -> Self {
        if wire.is_empty() { Self::Global } else { Self::Namespace(wire) }
    }
}

impl From<ScopeKey> for String {
    fn from(scope: ScopeKey) -> Self {
        match scope {
            ScopeKey::Global => String::new(),
            ScopeKey::Namespace(namespace) => namespace,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_global_scope_is_an_empty_namespace_on_the_wire() {
        for (scope, wire) in [(ScopeKey::Global, ""), (ScopeKey::namespaced("shop"), "shop")] {
            assert_eq!(json!(scope), json!(wire));
            assert_eq!(serde_json::from_value::<ScopeKey>(json!(wire)).unwrap(), scope);
        }
    }
}
