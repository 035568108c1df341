//! Bare metal. A machine is a claim on one of its Site's hosts, which is kept in the Site's status.

mod claim;
mod redfish;
mod scripts;
mod ssh;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures::future::join_all;
use kube::ResourceExt;
use parking_lot::Mutex;
use stockman_api::{
    Claims, Fault, FaultKind, Host, Instance, MachineId, OwnerTags, ResolvedSpec, Site,
    StoreIdentity, StringMap,
    agent::{LogChunk, LogRequest},
    native::Candidates,
};
use tokio::time::timeout;

use redfish::Redfish;
use ssh::Ssh;

use crate::{
    HostCheck, Order, Provider, Result, SiteStore,
    cloud::{
        Connect, log_chunk, provider_spec,
        tags::{self, Tagger},
    },
};

/// Noted last of all.
const ADDRESS: &str = "stockman-address";
/// BMCs are slow, and lock an account that is tried too often with a wrong password.
const ASK_EVERY: Duration = Duration::from_secs(30);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(600);
const TO_ANSWER: Duration = Duration::from_secs(4);

pub struct BareMetal {
    site: String,
    hosts: Vec<Host>,
    secret: StringMap,
    store: Arc<dyn SiteStore>,
    ssh: Ssh,
    tagger: Tagger,
    /// By host: whether it was on, and until when that stands.
    power: Mutex<BTreeMap<String, (bool, Instant)>>,
}

impl BareMetal {
    fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.iter().find(|host| host.name == name)
    }

    async fn bmc(&self, host: &Host) -> Result<Option<Redfish>> {
        let Some(bmc) = &host.bmc else { return Ok(None) };
        match &bmc.secret {
            Some(name) => Redfish::new(bmc, &self.store.secret(name).await?),
            None => Redfish::new(bmc, &self.secret),
        }
        .map(Some)
    }

    async fn claims(&self) -> Result<Claims> {
        self.store.claims(&self.site, &|_| {}).await
    }

    fn is_of(&self, tags: &StringMap, owner: &OwnerTags) -> bool {
        tags.get(tags::OWNER) == Some(&self.tagger.text(owner))
    }

    async fn claim_of(&self, owner: &OwnerTags) -> Result<Option<(String, StringMap)>> {
        Ok(self.claims().await?.into_iter().find(|(_, tags)| self.is_of(tags, owner)))
    }

    async fn host_of(&self, instance: &Instance) -> Result<&Host> {
        let found = self.claim_of(&instance.owner).await?.and_then(|(name, _)| self.host(&name));
        found.ok_or(Fault::transient("its Site no longer lists its host"))
    }

    async fn note<const N: usize>(
        &self,
        host: &str,
        owner: &OwnerTags,
        pairs: [(&str, String); N],
    ) -> Result<()> {
        self.power.lock().remove(host);
        let edit = |claims: &mut Claims| {
            if let Some(tags) = claims.get_mut(host).filter(|tags| self.is_of(tags, owner)) {
                tags.extend(pairs.iter().map(|(key, value)| ((*key).to_owned(), value.clone())));
            }
        };
        self.store.claims(&self.site, &edit).await.map(drop)
    }

    async fn forget(&self, host: &str, owner: &OwnerTags) -> Result<()> {
        let edit = |claims: &mut Claims| {
            claims.retain(|name, tags| name != host || !self.is_of(tags, owner))
        };
        self.store.claims(&self.site, &edit).await.map(drop)
    }

    fn instance(&self, host: &str, tags: &StringMap, runs: bool) -> Option<Instance> {
        let id = format!("baremetalhost:///{}/{host}/{}", self.site, tags.get(tags::MACHINE)?);
        self.tagger.instance(
            id,
            tags,
            tags.get(ADDRESS).and_then(|own| own.parse().ok()),
            Some(runs),
        )
    }

    /// Only a BMC can say that it does not.
    async fn runs(&self, name: &str) -> bool {
        let known = self.power.lock().get(name).copied();
        if let Some((runs, _)) = known.filter(|(_, until)| Instant::now() < *until) {
            return runs;
        }
        let Some(host) = self.host(name) else { return true };
        let ask = async {
            let Some(bmc) = self.bmc(host).await? else { return Ok::<_, Fault>(false) };
            bmc.is_off().await
        };
        let (runs, stands) = match timeout(TO_ANSWER, ask).await {
            Ok(Ok(true)) => (false, Duration::ZERO),
            Ok(Err(fault)) if fault.kind == FaultKind::Denied => (true, AFTER_A_REFUSAL),
            _ => (true, ASK_EVERY),
        };
        self.power.lock().insert(name.to_owned(), (runs, Instant::now() + stands));
        runs
    }

    async fn instances(&self, claims: Claims) -> Vec<Instance> {
        let each = claims.iter().map(|(name, tags)| async move {
            self.instance(name, tags, tags.contains_key(ADDRESS) && self.runs(name).await)
        });
        join_all(each).await.into_iter().flatten().collect()
    }

    /// A claim is lost if the Site's status is overwritten, and its host runs on. A free host that
    /// does not answer is passed over, since hosts are often kept off until they are claimed.
    async fn ensure_unmarked(&self, machine: &MachineId, claims: &Claims) -> Result<()> {
        let unclaimed = self.hosts.iter().filter(|host| !claims.contains_key(&host.name));
        let each = unclaimed.map(|host| async move {
            let mark = timeout(TO_ANSWER, self.ssh.run(host, scripts::MARK)).await.ok()?.ok()?;
            (self.tagger.owner(mark.trim())?.machine == *machine).then_some(host)
        });
        match join_all(each).await.into_iter().flatten().next() {
            Some(host) => Err(Fault::transient(format!(
                "host {} is marked as this Machine's, but the Site's status has lost its claim; restore the status, or take the host off the Site to give it up as it is",
                host.name
            ))),
            None => Ok(()),
        }
    }

    async fn examine(&self, host: &Host, claim: Option<&StringMap>) -> Result<String> {
        if let Some(bmc) = self.bmc(host).await?
            && bmc.is_off().await?
        {
            return Ok("off".to_owned());
        }
        let mark = claim.and_then(|tags| tags.get(tags::OWNER)).map_or("", String::as_str);
        match self.ssh.run(host, &scripts::state(mark)?).await?.trim() {
            scripts::FREE => Ok("free".to_owned()),
            scripts::OURS => Ok("in use".to_owned()),
            other => Err(Fault::transient(other)),
        }
    }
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
            power: Mutex::default(),
        })
    }

    fn has_expired(&self) -> bool {
        false
    }
}

#[async_trait]
impl Provider for BareMetal {
    fn account(&self) -> Option<&str> {
        Some("its listed hosts")
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        // Asking the BMCs takes a while, in which a claim may change, so the claims are read again.
        self.instances(self.claims().await?).await;
        Ok(self.instances(self.claims().await?).await)
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let mut claims = self.claims().await?;
        let is_its = |tags: &StringMap| tags.get(tags::MACHINE) == Some(&machine.uid);
        if !claims.values().any(is_its) {
            self.ensure_unmarked(machine, &claims).await?;
        }
        claims.retain(|_, tags| is_its(tags));
        Ok(self.instances(claims).await)
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        let order = &order;
        let spec: &Candidates = &provider_spec(&order.resolved_spec)?;
        self.claim(&spec.hosts, order).await
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        let host = self.host_of(instance).await?;
        let Some(bmc) = self.bmc(host).await? else { return Ok(()) };
        if bmc.is_off().await? {
            self.note(&host.name, &instance.owner, [tags::now(tags::BOOTED)]).await?;
        }
        bmc.switch(true).await
    }

    async fn reboot(&self, instance: &Instance) -> Result<()> {
        let host = self.host_of(instance).await?;
        if let Some(bmc) = self.bmc(host).await? {
            bmc.switch(false).await?;
            return self.start(instance).await;
        }
        self.ssh.run(host, &scripts::reboot(&self.tagger.text(&instance.owner))?).await?;
        self.note(&host.name, &instance.owner, [tags::now(tags::BOOTED)]).await
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        self.release_claim(&instance.owner).await
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        let Some((name, held)) = self.claim_of(&instance.owner).await? else { return Ok(()) };
        let next = self.tagger.text(&OwnerTags { store, ..instance.owner.clone() });
        if let Some(host) = self.host(&name) {
            let marked = self
                .ssh
                .run(host, &scripts::retag(&self.tagger.text(&instance.owner), &next)?)
                .await;
            marked
                .map(drop)
                .or_else(|fault| if held.contains_key(ADDRESS) { Err(fault) } else { Ok(()) })?;
        }
        self.note(&name, &instance.owner, [(tags::OWNER, next)]).await
    }

    async fn console(&self, instance: &Instance, request: &LogRequest) -> Result<LogChunk> {
        let log = self.ssh.run(self.host_of(instance).await?, scripts::CONSOLE).await?;
        Ok(log_chunk(&log, request))
    }

    async fn dry_run(&self, resolved_spec: &ResolvedSpec) -> Result<()> {
        provider_spec::<Candidates>(resolved_spec).map(drop)
    }

    async fn check_hosts(&self) -> Result<Vec<HostCheck>> {
        let claims = &self.claims().await?;
        let checks = self.hosts.iter().map(|host| async move {
            let state = self.examine(host, claims.get(&host.name)).await;
            HostCheck { name: host.name.clone(), state }
        });
        Ok(join_all(checks).await)
    }

    async fn headroom(&self) -> Result<Option<String>> {
        let claims = self.claims().await?;
        match self.hosts.iter().filter(|host| !claims.contains_key(&host.name)).count() {
            0 => Err(Fault::new(FaultKind::Quota, "every host is claimed; list another")),
            free => Ok(Some(format!("{free} of {} hosts are not claimed", self.hosts.len()))),
        }
    }
}
