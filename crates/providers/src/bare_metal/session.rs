//! A Site's hosts, the claims on them, and their power.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use kube::ResourceExt;
use parking_lot::Mutex;
use stockman_api::{Claims, Fault, FaultKind, Host, Instance, OwnerTags, Site, StringMap};
use tokio::time::{Instant, timeout};

use super::redfish::Redfish;
use crate::{
    Result, SiteStore,
    cloud::{
        Connect,
        ssh::Ssh,
        tags::{self, Tagger},
    },
};

/// The entry of a claim that is noted last of all, so that a claim with it is finished.
pub const ADDRESS: &str = "stockman-address";
/// A listing waits no longer than this for one host, so that it does not hold up the others.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// BMCs are slow, so one that says its host is on is not asked again sooner.
const POLL_INTERVAL: Duration = Duration::from_secs(30);
/// BMCs lock an account that is tried too often with a wrong password.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(600);

pub struct BareMetal {
    pub(super) site: String,
    pub(super) hosts: Vec<Host>,
    pub(super) ssh: Ssh,
    pub(super) tagger: Tagger,
    secret: StringMap,
    pub(super) store: Arc<dyn SiteStore>,
    /// By host: until when its BMC is not asked again. That a host is off is never remembered.
    may_be_on_until: Mutex<BTreeMap<String, Instant>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PowerState {
    Off,
    /// It is on, or has no BMC, or its BMC does not answer. Callers must not take the last two for
    /// `Off`, which would have the host switched.
    OnOrUnknown,
}

#[async_trait]
impl Connect for BareMetal {
    async fn connect(site: &Site, secret: &StringMap, store: &Arc<dyn SiteStore>) -> Result<Self> {
        Ok(Self {
            site: site.name_any(),
            hosts: site.spec.hosts.clone(),
            secret: secret.clone(),
            store: store.clone(),
            ssh: Ssh::new(secret)?,
            tagger: Tagger::new(site),
            may_be_on_until: Mutex::default(),
        })
    }

    fn has_expired(&self) -> bool {
        false
    }
}

impl BareMetal {
    pub(super) fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.iter().find(|host| host.name == name)
    }

    pub(super) async fn bmc(&self, host: &Host) -> Result<Option<Redfish>> {
        let Some(bmc) = &host.bmc else { return Ok(None) };
        match &bmc.secret {
            Some(name) => Redfish::new(bmc, &self.store.secret(name).await?),
            None => Redfish::new(bmc, &self.secret),
        }
        .map(Some)
    }

    pub(super) async fn claims(&self) -> Result<Claims> {
        self.store.claims(&self.site, &|_| {}).await
    }

    pub(super) fn is_of(&self, tags: &StringMap, owner: &OwnerTags) -> bool {
        tags.get(tags::OWNER) == Some(&self.tagger.text(owner))
    }

    pub(super) async fn claim_of(&self, owner: &OwnerTags) -> Result<Option<(String, StringMap)>> {
        Ok(self.claims().await?.into_iter().find(|(_, tags)| self.is_of(tags, owner)))
    }

    pub(super) async fn host_of(&self, instance: &Instance) -> Result<&Host> {
        let found = self.claim_of(&instance.owner).await?.and_then(|(name, _)| self.host(&name));
        found.ok_or(Fault::transient("its Site no longer lists its host"))
    }

    /// Adds to the claim on `host`, if it is still this owner's.
    pub(super) async fn note<const N: usize>(
        &self,
        host: &str,
        owner: &OwnerTags,
        pairs: [(&str, String); N],
    ) -> Result<()> {
        // The host may be about to be switched, so what its BMC last said no longer stands.
        self.may_be_on_until.lock().remove(host);
        let edit = |claims: &mut Claims| {
            if let Some(tags) = claims.get_mut(host).filter(|tags| self.is_of(tags, owner)) {
                tags.extend(pairs.iter().map(|(key, value)| ((*key).to_owned(), value.clone())));
            }
        };
        self.store.claims(&self.site, &edit).await.map(drop)
    }

    /// Removes the claim on `host`, if it is still this owner's.
    pub(super) async fn forget(&self, host: &str, owner: &OwnerTags) -> Result<()> {
        let edit = |claims: &mut Claims| {
            claims.retain(|name, tags| name != host || !self.is_of(tags, owner))
        };
        self.store.claims(&self.site, &edit).await.map(drop)
    }

    pub(super) async fn power_state(&self, name: &str) -> PowerState {
        let is_remembered =
            self.may_be_on_until.lock().get(name).is_some_and(|until| Instant::now() < *until);
        let Some(host) = self.host(name).filter(|_| !is_remembered) else {
            return PowerState::OnOrUnknown;
        };
        let is_off = async {
            match self.bmc(host).await? {
                Some(bmc) => bmc.is_off().await,
                None => Ok(false),
            }
        };
        let pause = match timeout(PROBE_TIMEOUT, is_off).await {
            Ok(Ok(true)) => return PowerState::Off,
            Ok(Err(fault)) if fault.kind == FaultKind::Denied => PAUSE_AFTER_REFUSAL,
            _ => POLL_INTERVAL,
        };
        self.may_be_on_until.lock().insert(name.to_owned(), Instant::now() + pause);
        PowerState::OnOrUnknown
    }

    pub(super) fn instance(
        &self,
        host: &str,
        claim: &StringMap,
        power: PowerState,
    ) -> Option<Instance> {
        let id = format!("baremetalhost:///{}/{host}/{}", self.site, claim.get(tags::MACHINE)?);
        let address = claim.get(ADDRESS).and_then(|address| address.parse().ok());
        self.tagger.instance(id.into(), claim, address, Some(power != PowerState::Off))
    }
}
