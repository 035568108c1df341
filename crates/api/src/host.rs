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

/// Whom a host has served. Its user was root on it, so no cleaning makes it safe for another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostUse {
    /// The host is known by this too, so that another name does not free it.
    pub address: Ipv4Addr,
    /// Absent: the operator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// Why nobody may take the host, not even that tenant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<String>,
}

impl HostUse {
    /// Returns true if that tenant, or with `None` the operator, may take the host as it is.
    pub fn admits(&self, tenant: Option<&str>) -> bool {
        self.quarantine.is_none() && self.tenant.as_deref() == tenant
    }
}

/// For the operator alone, since it names a tenant.
impl std::fmt::Display for HostUse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.quarantine, &self.tenant) {
            (Some(cause), _) => write!(f, "in quarantine, since {cause}"),
            (None, Some(tenant)) => write!(f, "kept for tenant {tenant}"),
            (None, None) => f.write_str("kept for the operator"),
        }
    }
}

impl Host {
    /// The URL of the installer that it boots if it is off as it is claimed.
    pub fn install_image(&self) -> Option<&String> {
        self.bmc.as_ref()?.image.as_ref()
    }
}
