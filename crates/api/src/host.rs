//! A bare-metal Site's hosts.

use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;

/// Their claims have to fit in the Site's status.
pub const MAX_HOSTS: usize = 1000;

/// A server that runs Debian or Ubuntu, or can be booted from an image that installs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    pub name: String,
    /// For SSH, and for its Node.
    pub address: Ipv4Addr,
    /// Its SSH server's public key, like `ssh-ed25519 AAAA...`. No other is accepted.
    pub host_key: String,
    /// Default: root. Any other needs sudo without a password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Default: 22.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// Default: the Site's first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_type: Option<String>,
    /// Default: the Site's first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bmc: Option<Bmc>,
}

/// A host's management controller, which speaks Redfish.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bmc {
    /// The system's, like `https://192.0.2.11/redfish/v1/Systems/1`.
    pub url: String,
    /// A Secret in `stockman-system` with `username`, `password` and perhaps `ca.crt`. Default: the Site's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Accepts any certificate.
    #[serde(default, skip_serializing_if = "schema::is_default")]
    pub skip_verification: bool,
    /// The URL of an installer. If the host is off as it is claimed, it boots from this. It is
    /// turned off once it is released.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}
