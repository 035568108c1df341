//! A cluster's ranges for pods and Services, in both families.

use std::{borrow::Cow, fmt, ops::Deref};

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::Cidr;

/// IPv4 or IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Range(pub IpNet);

impl Range {
    pub fn is_ipv6(&self) -> bool {
        self.addr().is_ipv6()
    }

    pub fn ipv4(&self) -> Option<Cidr> {
        if let IpNet::V4(own) = self.0 { Some(Cidr(own)) } else { None }
    }

    /// The prefix length of each node's part, as a range of pods. Kubernetes splits none into more
    /// than 65,536.
    pub fn node_prefix(&self) -> u8 {
        match (self.is_ipv6(), self.prefix_len()) {
            (false, own) => (own + 4).clamp(24, 28),
            (true, own @ ..=56) => (own + 16).min(64),
            (true, own) => (own + 16).min(120),
        }
    }

    pub fn room_for_nodes(&self) -> u64 {
        1 << self.node_prefix().saturating_sub(self.prefix_len())
    }
}

impl From<Cidr> for Range {
    fn from(cidr: Cidr) -> Self {
        Self(cidr.0.into())
    }
}

impl Deref for Range {
    type Target = IpNet;

    fn deref(&self) -> &IpNet {
        &self.0
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl TryFrom<String> for Range {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let wrong = |_| {
            format!("{text:?} is not a range; write one like 10.244.0.0/16 or fd00:10:244::/56")
        };
        text.parse().map(Self).map_err(wrong)
    }
}

impl JsonSchema for Range {
    fn schema_name() -> Cow<'static, str> {
        "Range".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let rule = serde_json::json!({ "rule": "isCIDR(self)", "message": "write a range like 10.244.0.0/16" });
        json_schema!({ "type": "string", "maxLength": 43, "x-kubernetes-validations": [rule] })
    }
}

/// The first of each family, which are all that Kubernetes' own flags take.
pub fn first_of_each(ranges: &[Range]) -> Vec<Range> {
    [false, true]
        .iter()
        .filter_map(|v6| ranges.iter().find(|own| own.is_ipv6() == *v6))
        .copied()
        .collect()
}
