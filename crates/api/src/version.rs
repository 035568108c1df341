//! Kubernetes releases, and how a Cluster's `version` picks one.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    pub major: u16,
    pub minor: u16,
    pub patch: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a release; write all three numbers, like 1.34.3")]
pub struct InvalidVersion(String);

impl Version {
    /// Dynamic resource allocation has been stable, and served by default, since 1.34.
    pub fn has_resource_slices(self) -> bool {
        self.minor >= 34
    }

    /// The newest release that `wanted` names: `1.34` or `1.34.3`, with or without a `v`.
    pub fn resolve(wanted: &str, releases: &[Version]) -> Option<Version> {
        releases.iter().copied().filter(|release| release.is_named(wanted)).max()
    }

    /// Like `1.34`.
    pub fn minor_name(self) -> String {
        format!("{}.{}", self.major, self.minor)
    }

    pub fn is_named(self, wanted: &str) -> bool {
        let wanted = wanted.strip_prefix('v').unwrap_or(wanted);
        wanted == self.to_string() || wanted == self.minor_name()
    }

    /// Returns true if every release that `wanted` could name is older than this one.
    pub fn is_newer_than(self, wanted: &str) -> bool {
        let newest_patch = || format!("{wanted}.{}", u16::MAX).parse();
        wanted.parse::<Version>().or_else(|_| newest_patch()).is_ok_and(|named| named < self)
    }

    /// A control plane of this version supports a kubelet of that one.
    pub fn supports_node(self, node: Version) -> bool {
        self.major == node.major
            && (self.minor.saturating_sub(3)..=self.minor).contains(&node.minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl FromStr for Version {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, InvalidVersion> {
        let numbers: Result<Vec<u16>, _> =
            text.strip_prefix('v').unwrap_or(text).split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[major, minor, patch]) => Ok(Self { major, minor, patch }),
            _ => Err(InvalidVersion(text.to_owned())),
        }
    }
}

impl TryFrom<String> for Version {
    type Error = InvalidVersion;

    fn try_from(text: String) -> Result<Self, InvalidVersion> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> String {
        version.to_string()
    }
}

impl JsonSchema for Version {
    fn schema_name() -> Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": r"^[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}$" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minor_version_picks_its_newest_patch_and_is_no_mere_prefix() {
        let releases = ["1.33.4", "1.34.3", "1.34.10"].map(|v| v.parse().unwrap());
        let pick = |wanted| Version::resolve(wanted, &releases).map(String::from);
        assert_eq!(pick("1.34").as_deref(), Some("1.34.10"));
        assert_eq!(pick("v1.34.3").as_deref(), Some("1.34.3"));
        assert_eq!(pick("1.3"), None);
        assert_eq!(pick("1.34.1"), None);
    }
}
