//! The store's record of whom each host has served. Its user is root on a host, so nothing that the
//! host itself says can stand in for this.

use std::net::Ipv4Addr;

use stockman_api::{Host, HostUse, OwnerTags, SiteStatus};

use super::session::{ADDRESS, BareMetal};
use crate::Result;

pub const MARK_CHANGED: &str = "its /etc/stockman-owner was changed, so it was not cleaned";
pub const ABANDONED: &str = "it was taken off the Site while in use, so it was not cleaned";
const TENANT_UNKNOWN: &str = "its last tenant is not on record";

impl BareMetal {
    pub(super) async fn status(&self) -> Result<SiteStatus> {
        self.store.status(&self.site, &|_| {}).await
    }

    /// Makes the host that tenant's. It must come before anything of the tenant's reaches the host.
    pub(super) async fn record_use(&self, host: &Host, tenant: Option<&str>) -> Result<()> {
        let edit = |status: &mut SiteStatus| {
            status.forget_uses(host);
            let tenant = tenant.map(str::to_owned);
            let used = HostUse { address: host.address, tenant, quarantine: None };
            status.used_hosts.insert(host.name.clone(), used);
        };
        self.store.status(&self.site, &edit).await.map(drop)
    }

    /// Ends the claim on a host that may have been used. One write does both, so no other Machine
    /// can take the host before its quarantine is stored.
    pub(super) async fn end_use(
        &self,
        name: &str,
        owner: &OwnerTags,
        quarantine: Option<&str>,
    ) -> Result<()> {
        let edit = |status: &mut SiteStatus| {
            let Some(claim) = status.claims.get(name).filter(|claim| self.is_of(claim, owner))
            else {
                return;
            };
            let listed = self.host(name).map(|host| host.address);
            let claimed = claim.get(ADDRESS).and_then(|text| text.parse().ok());
            let unrecorded = HostUse {
                address: claimed.or(listed).unwrap_or(Ipv4Addr::UNSPECIFIED),
                tenant: None,
                quarantine: Some(TENANT_UNKNOWN.to_owned()),
            };
            let used = status.used_hosts.entry(name.to_owned()).or_insert(unrecorded);
            if let Some(cause) = quarantine {
                used.quarantine = Some(cause.to_owned());
            }
            status.claims.remove(name);
        };
        self.store.status(&self.site, &edit).await.map(drop)
    }
}
