//! An IPv4 address range.

use std::{borrow::Cow, fmt, ops::Deref, str::FromStr};

use ipnet::Ipv4Net;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Cidr(pub Ipv4Net);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an IPv4 range; write one like 10.244.0.0/16")]
pub struct InvalidCidr(String);

impl Cidr {
    pub fn overlaps(&self, other: &Cidr) -> bool {
        self.contains(&other.network()) || other.contains(&self.network())
    }
}

impl Deref for Cidr {
    type Target = Ipv4Net;

    fn deref(&self) -> &Ipv4Net {
        &self.0
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Cidr {
    type Err = InvalidCidr;

    fn from_str(text: &str) -> Result<Self, InvalidCidr> {
        text.parse().map(Cidr).map_err(|_| InvalidCidr(text.to_owned()))
    }
}

impl TryFrom<String> for Cidr {
    type Error = InvalidCidr;

    fn try_from(text: String) -> Result<Self, InvalidCidr> {
        text.parse()
    }
}

impl JsonSchema for Cidr {
    fn schema_name() -> Cow<'static, str> {
        "Cidr".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern = format!("^{}/(3[0-2]|[12]?[0-9])$", crate::schema::ipv4_pattern());
        json_schema!({ "type": "string", "maxLength": 18, "pattern": pattern })
    }
}
