//! The addresses that Services of type LoadBalancer get.

use std::{borrow::Cow, fmt, net::Ipv4Addr, ops::RangeInclusive, str::FromStr};

use ipnet::{Ipv4AddrRange, Ipv4Net};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{Cidr, schema};

/// Addresses that only this cluster's Services get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddressPool {
    pub name: String,
    /// Each is like `192.0.2.16/28`, `192.0.2.10-192.0.2.19` or `192.0.2.10`.
    #[schemars(length(min = 1, max = 64))]
    pub addresses: Vec<AddressRange>,
    /// Only a Service that names this pool, or one of its addresses, gets one.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub manual_assign: bool,
    /// Leaves out the addresses that end in .0 or .255, which some devices drop.
    #[serde(default, rename = "avoidBuggyIPs", skip_serializing_if = "schema::is_default")]
    pub avoid_buggy_ips: bool,
}

impl AddressPool {
    pub fn contains(&self, address: Ipv4Addr) -> bool {
        let is_avoided = self.avoid_buggy_ips && matches!(address.octets()[3], 0 | 255);
        !is_avoided && self.addresses.iter().any(|range| range.contains(address))
    }
}

/// It keeps its spelling, so that an object which is read and written again does not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum AddressRange {
    One(Ipv4Addr),
    Span(Ipv4Addr, Ipv4Addr),
    Cidr(Cidr),
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no IPv4 range; write one like 192.0.2.16/28 or 192.0.2.10-192.0.2.19")]
pub struct InvalidAddressRange(String);

impl AddressRange {
    pub fn bounds(self) -> RangeInclusive<Ipv4Addr> {
        match self {
            Self::One(address) => address..=address,
            Self::Span(first, last) => first..=last,
            Self::Cidr(range) => range.network()..=range.broadcast(),
        }
    }

    pub fn addresses(self) -> Ipv4AddrRange {
        let (first, last) = self.bounds().into_inner();
        Ipv4AddrRange::new(first, last)
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        self.bounds().contains(&address)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.contains(*other.bounds().start()) || other.contains(*self.bounds().start())
    }

    pub fn lies_in(self, outer: Ipv4Net) -> bool {
        outer.contains(self.bounds().start()) && outer.contains(self.bounds().end())
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(address) => address.fmt(f),
            Self::Span(first, last) => write!(f, "{first}-{last}"),
            Self::Cidr(range) => range.fmt(f),
        }
    }
}

impl FromStr for AddressRange {
    type Err = InvalidAddressRange;

    fn from_str(text: &str) -> Result<Self, InvalidAddressRange> {
        let span = || {
            let (first, last) = text.split_once('-')?;
            Some(Self::Span(first.trim().parse().ok()?, last.trim().parse().ok()?))
        };
        let plain = text.parse().map(Self::One).or_else(|_| text.parse().map(Self::Cidr));
        plain.ok().or_else(span).ok_or_else(|| InvalidAddressRange(text.to_owned()))
    }
}

impl TryFrom<String> for AddressRange {
    type Error = InvalidAddressRange;

    fn try_from(text: String) -> Result<Self, InvalidAddressRange> {
        text.parse()
    }
}

impl From<AddressRange> for String {
    fn from(range: AddressRange) -> Self {
        range.to_string()
    }
}

impl JsonSchema for AddressRange {
    fn schema_name() -> Cow<'static, str> {
        "AddressRange".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let address = schema::ipv4_pattern();
        let pattern = format!("^{address}(/(3[0-2]|[12]?[0-9])| ?- ?{address})?$");
        json_schema!({ "type": "string", "maxLength": 33, "pattern": pattern })
    }
}
