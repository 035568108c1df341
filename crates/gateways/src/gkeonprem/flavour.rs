//! How the VMware and the bare-metal API spell the same things.

use stockman_api::{Version, validation::Problem};

use crate::{
    failure::Result,
    model::{Address, OriginApi},
};

#[derive(Clone, Copy, PartialEq)]
pub struct Flavour {
    pub origin: OriginApi,
    /// Starts its collections' and parameters' names.
    pub prefix: &'static str,
    /// Starts its messages' names.
    pub title: &'static str,
    pub version: &'static str,
    pub pods: &'static str,
    pub services: &'static str,
    /// The field that gives the control plane's size.
    pub control_plane: &'static str,
    /// A pool's labels and taints are below this.
    pub nodes: &'static str,
    /// The field that gives a pool's size.
    pub replicas: &'static str,
    pub admin_users: &'static str,
}

impl Flavour {
    pub const VMWARE: Self = Self {
        origin: OriginApi::Vmware,
        prefix: "vmware",
        title: "Vmware",
        version: "onPremVersion",
        pods: "networkConfig.podAddressCidrBlocks",
        services: "networkConfig.serviceAddressCidrBlocks",
        control_plane: "controlPlaneNode.replicas",
        nodes: "config",
        replicas: "config.replicas",
        admin_users: "authorization.adminUsers",
    };

    pub const BARE_METAL: Self = Self {
        origin: OriginApi::BareMetal,
        prefix: "bareMetal",
        title: "BareMetal",
        version: "bareMetalVersion",
        pods: "networkConfig.islandModeCidr.podAddressCidrBlocks",
        services: "networkConfig.islandModeCidr.serviceAddressCidrBlocks",
        control_plane: "controlPlane.controlPlaneNodePoolConfig.nodePoolConfig.nodeConfigs",
        nodes: "nodePoolConfig",
        replicas: "nodePoolConfig.nodeConfigs",
        admin_users: "securityConfig.authorization.adminUsers",
    };

    pub const ALL: [Self; 2] = [Self::VMWARE, Self::BARE_METAL];

    pub fn is_vmware(self) -> bool {
        self.origin == OriginApi::Vmware
    }

    pub fn address(self, project: &str, location: &str, name: &str) -> Address {
        let [tenant, site, name] = [project, location, name].map(str::to_owned);
        Address { origin: self.origin, tenant, site, workspace: None, name }
    }

    pub fn cluster_name(self, Address { tenant, site, name, .. }: &Address) -> String {
        format!("projects/{tenant}/locations/{site}/{}Clusters/{name}", self.prefix)
    }

    pub fn pool_name(self, cluster: &Address, pool: &str) -> String {
        format!("{}/{}NodePools/{pool}", self.cluster_name(cluster), self.prefix)
    }
}

/// gcloud crashes on any other shape.
pub fn spell(version: Version) -> String {
    format!("{version}-gke.1")
}

/// The number after `-gke.` means nothing here. `running` counts even if the catalogue has lost it.
pub fn release(
    field: &str,
    given: &str,
    releases: &[Version],
    running: Option<Version>,
) -> Result<Version> {
    let wanted = match given.split_once("-gke.") {
        Some((wanted, build)) if build.parse::<u32>().is_ok() => wanted,
        _ => given,
    };
    let found = running.filter(|own| own.is_named(wanted)).or(Version::resolve(wanted, releases));
    let fix = || releases.iter().copied().map(spell).collect::<Vec<_>>().join(", ");
    Ok(found.ok_or_else(|| {
        Problem::new(field, format!("unknown version {given:?}; use one of: {}", fix()))
    })?)
}
