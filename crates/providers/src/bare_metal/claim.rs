//! Claims a host and releases it. Each stage is noted in the claim before it begins, so that
//! whoever carries on after a crash knows how far the host may have been changed.

use std::time::Duration;

use stockman_api::{
    Claims, Fault, FaultKind, Host, Instance, OwnerTags, StringMap, native::Candidates,
};
use tokio::time::Instant;

use super::{
    scripts::{self, HostState},
    session::{ADDRESS, BareMetal, PowerState},
    used_hosts,
};
use crate::{
    Order, Result,
    cloud::{tags, wait},
    faults::is_lasting,
};

const STAGE: &str = "stockman-stage";
const SAY_WHY_AFTER: Duration = Duration::from_secs(15);
const NOT_ERASED: &str = "its installer did not erase it, so check its bmc.image";

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Nothing on the host has been changed.
    Untouched,
    /// It may have been turned on, and may be installing itself.
    Powered,
    /// It may carry the mark, so it has to be cleaned.
    Marked,
    Leaving,
    Cleaned,
}

impl Stage {
    /// As a Site's status stores it.
    fn as_str(self) -> &'static str {
        match self {
            Self::Untouched => "",
            Self::Powered => "powered",
            Self::Marked => "marked",
            Self::Leaving => "leaving",
            Self::Cleaned => "cleaned",
        }
    }

    fn of(claim: &StringMap) -> Self {
        let Some(stored) = claim.get(STAGE) else { return Self::Untouched };
        let known = [Self::Untouched, Self::Powered, Self::Marked, Self::Cleaned];
        // Any other stage may have changed the host, so the host is asked whose it is, and cleaned.
        known.into_iter().find(|stage| stage.as_str() == stored).unwrap_or(Self::Leaving)
    }
}

/// Asks until there is an answer, through faults that may pass, as while a host boots. A server
/// takes minutes for that, so the call soon ends and says `what` it waits for. The next carries on.
async fn wait_saying<T, F: Future<Output = Result<Option<T>>>>(
    what: &str,
    mut ask: impl FnMut() -> F,
) -> Result<T> {
    let began = Instant::now();
    wait(|| {
        let asked = ask();
        async move {
            let message = match asked.await {
                Ok(None) => what.to_owned(),
                Err(fault) if !is_lasting(&fault) => format!("{what}: {fault}"),
                other => return other,
            };
            if began.elapsed() < SAY_WHY_AFTER {
                return Ok(None);
            }
            Err(Fault::new(FaultKind::Throttled, message))
        }
    })
    .await
}

fn unusable(reason: &str) -> Fault {
    Fault::new(FaultKind::Quota, format!("{reason}; clean it, or remove it from the Site"))
}

/// Tenants read this, so it does not say whose the host was.
fn withheld(fix: &str) -> Fault {
    Fault::new(FaultKind::Quota, format!("it may hold data of its last user; {fix}"))
}

impl BareMetal {
    pub(super) async fn host_state(&self, host: &Host, mark: &str) -> Result<HostState> {
        Ok(HostState::read(&self.ssh.run(host, &scripts::state(mark)?).await?))
    }

    async fn host_state_after_boot(&self, host: &Host, mark: &str) -> Result<HostState> {
        let what = format!("it is on, and Stockman waits for it to boot at {}", host.address);
        wait_saying(&what, || async { self.host_state(host, mark).await.map(Some) }).await
    }

    async fn enter(&self, stage: Stage, host: &Host, owner: &OwnerTags) -> Result<()> {
        self.note(&host.name, owner, [(STAGE, stage.as_str().to_owned())]).await
    }

    /// Takes the host that the Machine has begun with, or else the first usable one of `candidates`.
    pub(super) async fn claim(&self, candidates: &Candidates, order: &Order) -> Result<Instance> {
        let owner = &order.owner;
        let mut first_refusal = None;
        let begun = self.claim_of(owner).await?.map(|(name, _)| name);
        for name in begun.iter().chain(&candidates.hosts) {
            let take = |claims: &mut Claims| {
                claims.entry(name.clone()).or_insert_with(|| self.tagger.pairs(owner));
            };
            let claims = self.store.claims(&self.site, &take).await?;
            let Some(claim) = claims.get(name).filter(|claim| self.is_of(claim, owner)) else {
                continue;
            };
            let Some(host) = self.host(name) else {
                self.release_claim(owner).await?;
                continue;
            };
            let joined = self.join(host, claim, order, candidates.tenant.as_deref()).await;
            let now = self.claim_of(owner).await?;
            let Err(fault) = joined else {
                let made = now.and_then(|(name, claim)| {
                    self.instance(&name, &claim, PowerState::OnOrUnknown)
                });
                return made.ok_or(Fault::transient("its claim is gone"));
            };
            let fault = Fault::new(fault.kind, format!("host {name}: {fault}"));
            // A host that may have been changed stays claimed, and the next try carries on with it.
            match now.map(|(_, claim)| Stage::of(&claim)) {
                Some(Stage::Marked) => return Err(fault),
                Some(Stage::Powered) if !is_lasting(&fault) => return Err(fault),
                _ => self.forget(name, owner).await?,
            }
            first_refusal.get_or_insert(fault);
        }
        Err(first_refusal
            .unwrap_or(Fault::transient("other machines were quicker to the free hosts")))
    }

    async fn join(
        &self,
        host: &Host,
        claim: &StringMap,
        order: &Order,
        tenant: Option<&str>,
    ) -> Result<()> {
        if claim.contains_key(ADDRESS) {
            return Ok(());
        }
        let owner = &order.owner;
        let stage = Stage::of(claim);
        if stage != Stage::Marked {
            // The planner's snapshot may be old. This is read with the claim held, so it is not.
            let is_anothers = !self.status().await?.host_admits(host, tenant);
            if is_anothers {
                self.ensure_installable(host, stage).await?;
            }
            if let HostState::Unusable(reason) = self.bring_up(host, stage, owner).await? {
                return Err(if is_anothers { withheld(NOT_ERASED) } else { unusable(&reason) });
            }
            if is_anothers && self.ssh.run(host, scripts::USED).await?.trim() != scripts::UNUSED {
                return Err(withheld(NOT_ERASED));
            }
            self.record_use(host, tenant).await?;
            self.enter(Stage::Marked, host, owner).await?;
        }
        let script = scripts::join(&self.tagger.text(owner), &order.user_data)?;
        let output = self.ssh.run(host, &script).await?;
        if HostState::read(&output) != HostState::Ours {
            self.enter(Stage::Untouched, host, owner).await?;
            return Err(unusable(output.trim()));
        }
        self.note(
            &host.name,
            owner,
            [tags::now(tags::CREATED), (ADDRESS, host.address.to_string())],
        )
        .await
    }

    /// Fails unless bringing the host up will boot its installer.
    async fn ensure_installable(&self, host: &Host, stage: Stage) -> Result<()> {
        let bmc = self.bmc(host).await?.filter(|_| host.install_image().is_some());
        match bmc {
            None => Err(withheld("reinstall it, and run `stockman site free`")),
            Some(bmc) if stage == Stage::Powered || bmc.is_off().await? => Ok(()),
            Some(_) => Err(withheld("turn it off, so that it is reinstalled")),
        }
    }

    /// A host that is on is never booted from an image, since it may be somebody's.
    async fn bring_up(&self, host: &Host, stage: Stage, owner: &OwnerTags) -> Result<HostState> {
        let mark = self.tagger.text(owner);
        let Some(bmc) = self.bmc(host).await? else { return self.host_state(host, &mark).await };
        let image = host.install_image();
        if bmc.is_off().await? {
            self.enter(Stage::Powered, host, owner).await?;
            if image.is_some() {
                bmc.boot_from(image).await?;
            }
            bmc.switch(true).await?;
        } else if stage != Stage::Powered {
            return self.host_state(host, &mark).await;
        }
        let state = self.host_state_after_boot(host, &mark).await?;
        if image.is_some() {
            bmc.boot_from(None).await?;
        }
        Ok(state)
    }

    pub(super) async fn release_claim(&self, owner: &OwnerTags) -> Result<()> {
        let Some((name, claim)) = self.claim_of(owner).await? else { return Ok(()) };
        let stage = Stage::of(&claim);
        let quarantine = match self.host(&name) {
            _ if stage == Stage::Untouched => None,
            Some(host) => self.clean(host, &claim, owner).await.map_err(|fault| {
                let fix = "repair it, or remove it from the Site to release it without cleaning";
                Fault::new(fault.kind, format!("host {name}: {fault}; {fix}"))
            })?,
            // Taking a host off its Site is how one that will never answer again is given up.
            None => (stage != Stage::Cleaned).then_some(used_hosts::ABANDONED),
        };
        match stage {
            Stage::Untouched | Stage::Powered => self.forget(&name, owner).await,
            _ => self.end_use(&name, owner, quarantine).await,
        }
    }

    /// Returns why the host has to go into quarantine, if it does.
    async fn clean(
        &self,
        host: &Host,
        claim: &StringMap,
        owner: &OwnerTags,
    ) -> Result<Option<&'static str>> {
        let stage = Stage::of(claim);
        let bmc = self.bmc(host).await?;
        let installer = bmc.as_ref().filter(|_| host.install_image().is_some());
        if stage == Stage::Powered {
            // Whose it is was never seen, so it is left on.
            if let Some(bmc) = installer {
                bmc.boot_from(None).await?;
            }
            return Ok(None);
        }
        if stage != Stage::Cleaned {
            let mark = self.tagger.text(owner);
            let state = match &bmc {
                Some(bmc) if bmc.is_off().await.unwrap_or(false) => {
                    bmc.switch(true).await?;
                    self.host_state_after_boot(host, &mark).await?
                }
                _ => self.host_state(host, &mark).await?,
            };
            // It may have become somebody else's, so it is neither cleaned nor turned off.
            let was_marked = stage == Stage::Marked && claim.contains_key(ADDRESS);
            if matches!(state, HostState::Unusable(_)) || was_marked && state == HostState::Free {
                return Ok(Some(used_hosts::MARK_CHANGED));
            }
            self.enter(Stage::Leaving, host, owner).await?;
            let script = scripts::release(&mark)?;
            wait_saying("Stockman waits for it to reboot and be cleaned", || async {
                let output = self.ssh.run(host, &script).await?;
                Ok(Some(output).filter(|output| output.trim() != scripts::REBOOTING))
            })
            .await?;
            self.enter(Stage::Cleaned, host, owner).await?;
        }
        // Only a host that is off gets installed afresh by its next claim.
        if let Some(bmc) = installer {
            bmc.switch(false).await?;
        }
        Ok(None)
    }
}
