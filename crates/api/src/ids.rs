//! A type for each kind of id, so that one cannot be passed, compared or looked up as another.
//!
//! Each is stored, sent and printed exactly as the string that it holds.

use std::{borrow::Cow, fmt};

use kube::core::ObjectMeta;
use ref_cast::RefCast;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, RefCast)]
        #[serde(transparent)]
        #[repr(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }

        // A derived schema would put the type's own comment into the CRDs.
        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                String::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                String::json_schema(generator)
            }
        }
    };
}

id! {
    /// A Machine's `metadata.uid`. Its instance carries it in the owner tags.
    MachineUid
}

id! {
    /// A Cluster's `metadata.uid`, by which its credentials, images and backups are kept.
    ClusterUid
}

id! {
    /// A server's id at its provider, as in the `spec.providerID` of its Machine and its Node.
    ProviderId
}

id! {
    /// Tells one store from every other. A restored copy keeps it, and has a later epoch.
    StoreId
}

id! {
    /// Tells one home directory from every other on its host.
    HomeId
}

impl MachineUid {
    pub(crate) fn of(machine: &ObjectMeta) -> &Self {
        Self::ref_cast(uid(machine))
    }
}

impl ClusterUid {
    pub(crate) fn of(cluster: &ObjectMeta) -> &Self {
        Self::ref_cast(uid(cluster))
    }
}

/// It is borrowed, since the planner asks for every Machine's in every pass. The store gives a uid to
/// all that it holds. An object that is not stored yet gets one here that no stored object has.
fn uid(meta: &ObjectMeta) -> &String {
    static NOT_STORED: String = String::new();
    meta.uid.as_ref().unwrap_or(&NOT_STORED)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_id_is_stored_printed_and_described_as_its_string() {
        let id = ProviderId::from("aws:///a/i-1");
        assert_eq!(json!(id), json!("aws:///a/i-1"));
        assert_eq!(serde_json::from_value::<ProviderId>(json!("aws:///a/i-1")).unwrap(), id);
        assert_eq!(format!("{id:.3} {id:?}"), r#"aws "aws:///a/i-1""#);
        assert_eq!(
            schemars::schema_for!(Option<ProviderId>),
            schemars::schema_for!(Option<String>)
        );
    }
}
