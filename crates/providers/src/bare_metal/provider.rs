//! The provider's contract, over claims, SSH and Redfish.

use async_trait::async_trait;
use futures::future::join_all;
use stockman_api::{
    Claims, Fault, FaultKind, Host, Instance, MachineId, OwnerTags, ResolvedSpec, StoreIdentity,
    StringMap,
    agent::{LogChunk, LogRequest},
    native::Candidates,
};
use tokio::time::timeout;

use super::{
    scripts::{self, HostState},
    session::{ADDRESS, BareMetal, PROBE_TIMEOUT, PowerState},
};
use crate::{
    HostCheck, Order, Provider, Result,
    cloud::{log_chunk, provider_spec, tags},
};

impl BareMetal {
    async fn instances(&self, claims: Claims) -> Vec<Instance> {
        let each = claims.iter().map(|(name, claim)| async move {
            // The power of a host whose claim is unfinished makes no difference.
            let is_finished = claim.contains_key(ADDRESS);
            let power =
                if is_finished { self.power_state(name).await } else { PowerState::OnOrUnknown };
            self.instance(name, claim, power)
        });
        join_all(each).await.into_iter().flatten().collect()
    }

    /// A claim is lost if the Site's status is overwritten, and its host runs on. A free host that
    /// does not answer is passed over, since hosts are often kept off until they are claimed.
    async fn ensure_unmarked(&self, machine: &MachineId, claims: &Claims) -> Result<()> {
        let unclaimed = self.hosts.iter().filter(|host| !claims.contains_key(&host.name));
        let each = unclaimed.map(|host| async move {
            let mark =
                timeout(PROBE_TIMEOUT, self.ssh.run(host, scripts::MARK)).await.ok()?.ok()?;
            (self.tagger.owner(mark.trim())?.machine == *machine).then_some(host)
        });
        match join_all(each).await.into_iter().flatten().next() {
            Some(host) => Err(Fault::transient(format!(
                "host {} is marked as this Machine's, but the Site's status has lost its claim; restore the status, or remove the host from the Site to release it without cleaning",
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
        match self.host_state(host, mark).await? {
            HostState::Free => Ok("free".to_owned()),
            HostState::Ours => Ok("in use".to_owned()),
            HostState::Unusable(reason) => Err(Fault::transient(reason)),
        }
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
        let is_its = |tags: &StringMap| {
            tags.get(tags::MACHINE).is_some_and(|uid| uid == machine.uid.as_str())
        };
        if !claims.values().any(is_its) {
            self.ensure_unmarked(machine, &claims).await?;
        }
        claims.retain(|_, tags| is_its(tags));
        Ok(self.instances(claims).await)
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        let candidates: Candidates = provider_spec(&order.resolved_spec)?;
        self.claim(&candidates, &order).await
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        let host = self.host_of(instance).await?;
        let Some(bmc) = self.bmc(host).await? else { return Ok(()) };
        if bmc.is_off().await? {
            self.note(&host.name, &instance.owner, [tags::now(tags::BOOTED)]).await?;
        }
        bmc.switch(true).await
    }

    /// With no BMC nothing could power it on again, so it is left running without its agent.
    async fn stop(&self, instance: &Instance) -> Result<()> {
        let host = self.host_of(instance).await?;
        match self.bmc(host).await? {
            Some(bmc) => bmc.switch(false).await,
            None => {
                let script = scripts::stop(&self.tagger.text(&instance.owner))?;
                self.ssh.run(host, &script).await.map(drop)
            }
        }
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
            // A host whose claim is unfinished may never have answered, and may have no mark to change.
            if held.contains_key(ADDRESS) {
                marked?;
            }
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
        let status = &self.status().await?;
        let checks = self.hosts.iter().map(|host| async move {
            let claim = status.claims.get(&host.name);
            let used = status.uses_of(host).max_by_key(|used| used.quarantine.is_some());
            let state = match used.filter(|_| claim.is_none()) {
                Some(used) if used.quarantine.is_some() => Err(Fault::transient(format!(
                    "{used}; reinstall it, and run `stockman site free {} {}`",
                    self.site, host.name
                ))),
                Some(used) => {
                    self.examine(host, None).await.map(|state| format!("{state}, {used}"))
                }
                None => self.examine(host, claim).await,
            };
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
