//! The name of a resource's message, such as `VmwareNodePool`, which an operation stores.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::flavour::Flavour;

#[derive(Clone, Copy, PartialEq)]
pub enum ResourceKind {
    AdminCluster,
    Cluster,
    NodePool,
}

impl ResourceKind {
    const ALL: [Self; 3] = [Self::AdminCluster, Self::Cluster, Self::NodePool];

    pub const fn name(self) -> &'static str {
        match self {
            Self::AdminCluster => "AdminCluster",
            Self::Cluster => "Cluster",
            Self::NodePool => "NodePool",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MessageName {
    pub flavour: Flavour,
    pub kind: ResourceKind,
}

impl fmt::Display for MessageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.flavour.title, self.kind.name())
    }
}

impl From<MessageName> for String {
    fn from(name: MessageName) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for MessageName {
    type Error = String;

    fn try_from(stored: String) -> Result<Self, String> {
        let of_flavour = |flavour| ResourceKind::ALL.map(|kind| Self { flavour, kind });
        let mut known = Flavour::ALL.into_iter().flat_map(of_flavour);
        let found = known.find(|name| name.to_string() == stored);
        found.ok_or_else(|| format!("{stored:?} is not the name of a resource's message"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stored_name_is_read_as_its_flavour_and_kind_and_written_back_unchanged() {
        for (stored, flavour, kind) in [
            ("VmwareCluster", Flavour::VMWARE, ResourceKind::Cluster),
            ("VmwareAdminCluster", Flavour::VMWARE, ResourceKind::AdminCluster),
            ("BareMetalNodePool", Flavour::BARE_METAL, ResourceKind::NodePool),
        ] {
            let name: MessageName = serde_json::from_value(json!(stored)).unwrap();
            assert!(name == MessageName { flavour, kind }, "{stored}");
            assert_eq!(json!(name), json!(stored));
        }
        assert!(serde_json::from_value::<MessageName>(json!("Vmware")).is_err());
    }
}
