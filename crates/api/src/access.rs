//! How a cluster's components and users prove who they are.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Period;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Certificates {
    /// Of components' certificates, which renew after two thirds of it. At least 2m.
    pub lifetime: Period,
    /// The generation of the certificate authorities. Raising it rotates them.
    #[schemars(range(min = 1))]
    pub authority: u32,
    /// The generation of the service-account and encryption keys. Raising it rotates them.
    #[schemars(range(min = 1))]
    pub keys: u32,
    /// How long kubeconfigs and service-account tokens from before a rotation go on working.
    pub overlap: Period,
}

impl Default for Certificates {
    fn default() -> Self {
        Self { lifetime: "8760h".into(), authority: 1, keys: 1, overlap: "24h".into() }
    }
}

impl Certificates {
    pub const SHORTEST: Duration = Duration::from_secs(120);
    pub const LONGEST: Duration = Duration::from_secs(8760 * 3600);

    /// Validation reports a bad value. Meanwhile certificates still have to renew.
    pub fn usable_lifetime(&self) -> Duration {
        let asked = self.lifetime.length("").map_or(Self::LONGEST, |length| length.unsigned_abs());
        asked.clamp(Self::SHORTEST, Self::LONGEST)
    }
}

/// An OpenID Connect provider whose ID tokens the API server accepts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Oidc {
    /// An https URL, which the control-plane machines can reach.
    pub issuer: String,
    /// The audience that tokens must name.
    pub client_id: String,
    /// Default: `sub`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username_claim: Option<String>,
    /// Default: no groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups_claim: Option<String>,
    /// Put before each user's and group's name. Default: `oidc:`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// The issuer's certificate authority, in PEM. Default: the machine's own roots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
}
