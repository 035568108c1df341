//! Where a request is aimed: a provider, a region and perhaps a workspace.

use axum::http::Method;
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::Site;

use crate::{
    call::TenantCall,
    failure::{Cause, Result},
    model::{Address, OriginApi, Stamp},
};

/// Anyone's token reads the SKUs of this tenant, as the specification's examples do.
pub const SKU_TENANT: &str = "seca";

#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    Region,
    Authorization,
    Workspace,
    Kubernetes,
    Compute,
    Storage,
    Network,
}

impl Provider {
    pub const ALL: [Self; 7] = [
        Self::Region,
        Self::Authorization,
        Self::Workspace,
        Self::Kubernetes,
        Self::Compute,
        Self::Storage,
        Self::Network,
    ];

    /// With its version.
    pub fn name(self) -> (&'static str, &'static str) {
        match self {
            Self::Region => ("seca.region", "v1"),
            Self::Authorization => ("seca.authorization", "v1"),
            Self::Workspace => ("seca.workspace", "v1"),
            Self::Kubernetes => ("seca.kubernetes", "v1beta1"),
            Self::Compute => ("seca.compute", "v1"),
            Self::Storage => ("seca.storage", "v1"),
            Self::Network => ("seca.network", "v1"),
        }
    }

    /// Like `seca.compute/v1`.
    pub fn id(self) -> String {
        format!("{}/{}", self.name().0, self.name().1)
    }

    pub fn is_global(self) -> bool {
        matches!(self, Self::Region | Self::Authorization)
    }

    /// A resource's, as far as every kind has it. SKUs have no stamp.
    pub fn metadata(
        self,
        call: &TenantCall,
        kind: &str,
        resource: &str,
        stamp: Option<Stamp>,
    ) -> Value {
        let mut metadata = json!({
            "name": resource.rsplit('/').next(),
            "provider": self.id(),
            "resource": resource,
            "verb": if call.parts.method == Method::PUT { "put" } else { "get" },
            "apiVersion": self.name().1,
            "kind": kind,
            "ref": format!("{}/{resource}", self.id()),
        });
        if self != Self::Region {
            metadata["tenant"] = json!(call.tenant());
        }
        if let Some(Stamp { version, created, modified, deleted }) = stamp {
            metadata["resourceVersion"] = json!(version);
            metadata["createdAt"] = json!(created);
            metadata["lastModifiedAt"] = json!(modified);
            deleted.into_iter().for_each(|at| metadata["deletedAt"] = json!(at));
        }
        metadata
    }
}

/// For what an operator's object stands behind.
pub fn stamp_of(object: &impl ResourceExt) -> Option<Stamp> {
    let created = object.creation_timestamp()?.0;
    Some(Stamp { version: object.meta().generation?, created, modified: created, deleted: None })
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub call: &'a TenantCall,
    pub provider: Provider,
    pub region: &'a str,
    pub site: &'a Site,
    pub workspace: Option<&'a str>,
}

impl<'a> Place<'a> {
    /// A URL that names no region means `local`, or the first that the tenant may use.
    pub fn new(call: &'a TenantCall, provider: Provider, region: Option<&'a str>) -> Result<Self> {
        let usual =
            || call.sites().map(|(name, _)| name.as_str()).min_by_key(|name| *name != "local");
        let region =
            region.or_else(usual).ok_or(Cause::Forbidden.with("this tenant may use no region"))?;
        let site = if provider == Provider::Workspace && call.parts.method != Method::PUT {
            call.site_of_records("region", region)?
        } else {
            call.site("region", region)?
        };
        Ok(Self { call, provider, region, site, workspace: None })
    }

    pub fn resource(&self, below: &str) -> String {
        let workspace = self.workspace.map_or(String::new(), |name| format!("workspaces/{name}/"));
        format!("tenants/{}/{workspace}{below}", self.call.tenant())
    }

    pub fn metadata(&self, kind: &str, below: &str, stamp: Option<Stamp>) -> Value {
        let mut metadata = self.provider.metadata(self.call, kind, &self.resource(below), stamp);
        metadata["region"] = json!(self.region);
        self.workspace.into_iter().for_each(|name| metadata["workspace"] = json!(name));
        metadata
    }

    pub fn address(&self, cluster: &str) -> Address {
        Address {
            origin: OriginApi::Seca,
            tenant: self.call.tenant().to_owned(),
            site: self.region.to_owned(),
            workspace: self.workspace.map(str::to_owned),
            name: cluster.to_owned(),
        }
    }
}
