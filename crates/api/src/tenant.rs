//! Tenant: a customer of the SECA and GKE On-Prem APIs.

use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Digest, validation::Problem};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "stockman.dev", version = "v1alpha1", kind = "Tenant", category = "stockman")]
#[kube(status = "TenantStatus", derive = "PartialEq")]
#[kube(doc = "A SECA tenant and a GKE project: who may act for it, and how much it may have.")]
#[kube(
    printcolumn(name = "Max-Clusters", type_ = "integer", json_path = ".spec.quota.clusters"),
    printcolumn(name = "Max-Machines", type_ = "integer", json_path = ".spec.quota.machines"),
    printcolumn(name = "Issuer", type_ = "string", json_path = ".spec.oidc.issuer"),
    printcolumn(name = "Cost", type_ = "integer", json_path = ".status.cost"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct TenantSpec {
    #[serde(default)]
    pub quota: Quota,
    /// Sites that admit no tenant by default, and admit this one. A privileged pod there is root on
    /// the manager's host. A Site's own `tenants` list takes precedence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<String>,
    /// Holds it to these ClusterTemplates. Each new cluster takes one, and the tenant can neither
    /// override it nor do more to its pools than resize them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub templates: Vec<String>,
    /// Default: 200. Ten seconds' worth may come at once. A multiple of 200 also multiplies the
    /// tenant's other bounds on requests and connections.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000))]
    pub requests_per_second: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oidc: Option<TenantIssuer>,
}

/// A tenant that is over a quota keeps what it has, and cannot add to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quota {
    /// Default: 10.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX))]
    pub clusters: Option<u32>,
    /// The replicas of all pools and control planes. Default: 500.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX))]
    pub machines: Option<u32>,
    /// Default: 100.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX))]
    pub pools: Option<u32>,
    /// The size of its clusters, pools, workspaces and admin clusters in the store. Default: 32.
    #[serde(default, rename = "storeMiB", skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX))]
    pub store_mib: Option<u32>,
    /// The CPUs of its control-plane machines on the manager's host. Default: 32.
    #[serde(default, rename = "hostedCpus", skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX))]
    pub hosted_cpus: Option<u32>,
    /// The memory of those machines. Default: 65536.
    #[serde(default, rename = "hostedMemoryMiB", skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX))]
    pub hosted_memory_mib: Option<u32>,
    /// The disks of those machines, at 8 GiB each. Default: 128.
    #[serde(default, rename = "hostedDiskGiB", skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX))]
    pub hosted_disk_gib: Option<u32>,
    /// The backups of its deleted clusters. Past this, it gets no new cluster. Default: 10240.
    #[serde(default, rename = "deletedMiB", skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX))]
    pub deleted_mib: Option<u32>,
}

impl Quota {
    /// The disk of a tenant's control-plane machine on the manager's host. It holds etcd's 2 GiB, a
    /// copy while that is defragmented or backed up, its write-ahead log, and the components' logs.
    pub const HOSTED_MACHINE_DISK_GIB: u64 = 8;
}

/// An OpenID Connect provider whose tokens act for the tenant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantIssuer {
    /// An https URL, which the manager can reach.
    pub issuer: String,
    /// The audience that tokens must name.
    pub client_id: String,
    /// Default: `groups`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups_claim: Option<String>,
    /// The issuer's certificate authority, in PEM. Default: the host's own roots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// Nobody else has any right.
    #[serde(default)]
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    /// A token's `sub`. Set this or `group`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(flatten)]
    pub grant: Grant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    pub role: TenantRole,
    /// Only in these SECA workspaces. Default: in all, and in the GKE API.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workspaces: Vec<String>,
}

/// Each may do all that those before it may.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum TenantRole {
    Viewer,
    Editor,
    WorkspaceAdmin,
    RegionAdmin,
    Admin,
}

impl TenantRole {
    pub const ALL: [Self; 5] =
        [Self::Viewer, Self::Editor, Self::WorkspaceAdmin, Self::RegionAdmin, Self::Admin];

    /// Its own name, and SECA's.
    pub fn names(self) -> [&'static str; 2] {
        match self {
            Self::Viewer => ["viewer", "seca.workspace-viewer"],
            Self::Editor => ["editor", "seca.workspace-editor"],
            Self::WorkspaceAdmin => ["workspace-admin", "seca.workspace-admin"],
            Self::RegionAdmin => ["region-admin", "seca.region-admin"],
            Self::Admin => ["admin", "seca.admin"],
        }
    }
}

impl FromStr for TenantRole {
    type Err = Problem;

    fn from_str(name: &str) -> Result<Self, Problem> {
        let found = Self::ALL.into_iter().find(|role| role.names().contains(&name));
        found.ok_or_else(|| Problem::unknown("role", "role", name, Self::ALL.map(|r| r.names()[0])))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TenantStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// From `stockman token create`. A token that is not listed is revoked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<IssuedToken>,
    /// The `status.cost` of its clusters, added up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    pub id: String,
    pub subject: String,
    #[serde(flatten)]
    pub grant: Grant,
    pub expires: Time,
    /// The token's checksum, so that it neither needs the manager's key nor can be forged with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<Digest>,
}

impl TenantIssuer {
    /// Names one of the members, for as long as neither it nor the issuer changes.
    pub fn membership(&self, member: &Member) -> Digest {
        Digest::of_json(&(&self.issuer, &self.client_id, member))
    }
}

impl Tenant {
    pub fn tokens(&self) -> &[IssuedToken] {
        self.status.as_ref().map_or(&[], |status| &status.tokens)
    }
}
