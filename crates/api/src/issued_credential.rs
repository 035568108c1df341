//! IssuedCredential: a kubeconfig or a console sign-in. It works only while its record exists.

use std::{collections::BTreeSet, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ClusterUid, Digest, Standing, validation::Problem};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "stockman.dev", version = "v1alpha1", kind = "IssuedCredential")]
#[kube(status = "Standing", derive = "PartialEq")]
#[kube(
    doc = "A kubeconfig or a console sign-in that works. It holds no secret, and deleting it revokes the credential."
)]
#[kube(
    printcolumn(name = "User", type_ = "string", json_path = ".spec.user"),
    printcolumn(name = "Role", type_ = "string", json_path = ".spec.role"),
    printcolumn(name = "Opens", type_ = "string", json_path = ".spec.opens"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.cluster.name"),
    printcolumn(name = "Expires", type_ = "string", json_path = ".spec.expires")
)]
#[serde(rename_all = "camelCase")]
pub struct IssuedCredentialSpec {
    pub user: String,
    pub role: AccessRole,
    pub opens: Opens,
    /// The cluster that it opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<OpenedCluster>,
    pub expires: Time,
    /// What it is checked against: for a kubeconfig the certificate of its own issuer, and for a
    /// sign-in the checksum of its token.
    #[schemars(length(max = 2048))]
    pub verifier: String,
    /// Set if it was fetched through the console or a tenants' API. It ends with what fetched it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetched_with: Option<FetchedWith>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Opens {
    Cluster,
    Store,
    Console,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OpenedCluster {
    pub namespace: String,
    pub name: String,
    pub uid: ClusterUid,
    /// The generation of the cluster's authorities at the time. It ends when they do.
    #[schemars(range(max = i32::MAX))]
    pub authority: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FetchedWith {
    /// Absent for an operator's sign-in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// The id of the tenant's token, or of the sign-in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// With OpenID Connect: the checksums of the Tenant's `members` that gave the right.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<Digest>")]
    pub memberships: BTreeSet<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AccessRole {
    View,
    Edit,
    Admin,
}

impl AccessRole {
    const ALL: [Self; 3] = [Self::View, Self::Edit, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Edit => "edit",
            Self::Admin => "admin",
        }
    }

    /// Every cluster, and the embedded store, binds these. Unlike `system:masters`, they can be unbound.
    pub fn group(self) -> &'static str {
        match self {
            Self::View => "stockman:viewers",
            Self::Edit => "stockman:editors",
            Self::Admin => "stockman:admins",
        }
    }
}

impl FromStr for AccessRole {
    type Err = Problem;

    fn from_str(name: &str) -> Result<Self, Problem> {
        let found = Self::ALL.into_iter().find(|role| role.name() == name);
        found.ok_or_else(|| Problem::unknown("role", "role", name, Self::ALL.map(Self::name)))
    }
}

impl IssuedCredential {
    /// An API server names every issuer that it trusts in each TLS handshake, which has room for
    /// about twice as many.
    pub const MOST_FOR_ONE_SERVER: usize = 1000;

    pub fn id(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Its user, as `access` names them.
    pub fn holder(&self) -> String {
        match self.spec.fetched_with.as_ref().and_then(|origin| origin.tenant.as_ref()) {
            Some(tenant) => tenants_holder(tenant, &self.spec.user),
            None => self.spec.user.clone(),
        }
    }
}

/// What a backup of the store may be too old to know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CredentialStanding {
    /// Of the tokens, kubeconfigs and sign-ins that have not been revoked.
    pub ids: BTreeSet<String>,
    /// The id of each Cluster's latest leak, by its uid.
    pub leaks: crate::StringMap,
}

/// Two tenants may each have a subject of the same name, so `access` puts the tenant in front.
pub fn tenants_holder(tenant: &str, subject: &str) -> String {
    format!("{tenant}/{subject}")
}

/// The names under which Stockman and its components call API servers.
pub mod user {
    pub const API_SERVER: &str = "kube-apiserver";
    pub const MANAGER: &str = "stockman:manager";
    pub const COMMAND_LINE: &str = "stockman:command-line";
    pub const EMERGENCY: &str = "stockman:emergency";
}
