//! Claims a host and releases it. Each stage is noted in the claim before it begins, so that
//! whoever carries on after a crash knows how far the host may have been changed.

use stockman_api::{Fault, FaultKind, Host, Instance, OwnerTags, StringMap};

use super::{ADDRESS, BareMetal, scripts};
use crate::{
    Order, Result,
    cloud::{tags, wait},
    faults::is_lasting,
};

const STAGE: &str = "stockman-stage";
/// It may have been turned on, and may be installing itself.
const POWERED: &str = "powered";
/// It may carry the mark, so it has to be cleaned.
const MARKED: &str = "marked";
const LEAVING: &str = "leaving";
const CLEANED: &str = "cleaned";

fn stage(tags: &StringMap) -> &str {
    tags.get(STAGE).map_or("", String::as_str)
}

/// `None` for a fault that may pass.
fn patiently<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(fault) if !is_lasting(&fault) => Ok(None),
        other => other.map(Some),
    }
}

impl BareMetal {
    /// The host that it has begun with, or else the first of `candidates` that will have it.
    pub(super) async fn claim(&self, candidates: &[String], order: &Order) -> Result<Instance> {
        let (owner, mut refusal) = (&order.owner, None);
        let begun = self.claim_of(owner).await?.map(|(name, _)| name);
        for name in begun.iter().chain(candidates) {
            let take = |claims: &mut stockman_api::Claims| {
                claims.entry(name.clone()).or_insert_with(|| self.tagger.pairs(owner));
            };
            let claims = self.store.claims(&self.site, &take).await?;
            let Some(held) = claims.get(name).filter(|tags| self.is_of(tags, owner)) else {
                continue;
            };
            let Some(host) = self.host(name) else {
                self.forget(name, owner).await?;
                continue;
            };
            let Err(fault) = self.join(host, held, order).await else {
                let made = self
                    .claim_of(owner)
                    .await?
                    .and_then(|(name, tags)| self.instance(&name, &tags, true));
                return made.ok_or(Fault::transient("its claim is gone"));
            };
            let fault = Fault::new(fault.kind, format!("host {name}: {fault}"));
            let reached = self
                .claim_of(owner)
                .await?
                .map(|(_, tags)| stage(&tags).to_owned())
                .unwrap_or_default();
            if reached == MARKED || reached == POWERED && !is_lasting(&fault) {
                return Err(fault);
            }
            self.forget(name, owner).await?;
            refusal.get_or_insert(fault);
        }
        Err(refusal.unwrap_or(Fault::transient("other machines were quicker to the free hosts")))
    }

    async fn join(&self, host: &Host, held: &StringMap, order: &Order) -> Result<()> {
        if held.contains_key(ADDRESS) {
            return Ok(());
        }
        let (owner, mark) = (&order.owner, self.tagger.text(&order.owner));
        let refused = |said: &str| {
            Fault::new(
                FaultKind::Quota,
                format!("{}; clean it, or take it off the Site", said.trim()),
            )
        };
        if stage(held) != MARKED {
            let said = self.bring_up(host, held, owner).await?;
            if ![scripts::FREE, scripts::OURS].contains(&said.trim()) {
                return Err(refused(&said));
            }
            self.note(&host.name, owner, [(STAGE, MARKED.to_owned())]).await?;
        }
        let said = self.ssh.run(host, &scripts::join(&mark, &order.user_data)?).await?;
        if said.trim() != scripts::OURS {
            self.note(&host.name, owner, [(STAGE, String::new())]).await?;
            return Err(refused(&said));
        }
        self.note(
            &host.name,
            owner,
            [tags::now(tags::CREATED), (ADDRESS, host.address.to_string())],
        )
        .await
    }

    /// Returns the host's state. One that is on is never booted from an image: it may be somebody's.
    async fn bring_up(&self, host: &Host, held: &StringMap, owner: &OwnerTags) -> Result<String> {
        let state = scripts::state(&self.tagger.text(owner))?;
        let (Some(bmc), image) =
            (self.bmc(host).await?, host.bmc.as_ref().and_then(|own| own.image.as_ref()))
        else {
            return self.ssh.run(host, &state).await;
        };
        if bmc.is_off().await? {
            self.note(&host.name, owner, [(STAGE, POWERED.to_owned())]).await?;
            if image.is_some() {
                bmc.boot_from(image).await?;
            }
            bmc.switch(true).await?;
        } else if stage(held) != POWERED {
            return self.ssh.run(host, &state).await;
        }
        let said = wait(|| async { patiently(self.ssh.run(host, &state).await) }).await?;
        if image.is_some() {
            bmc.boot_from(None).await?;
        }
        Ok(said)
    }

    pub(super) async fn release_claim(&self, owner: &OwnerTags) -> Result<()> {
        let Some((name, held)) = self.claim_of(owner).await? else { return Ok(()) };
        // Taking a host off its Site is how one that will never answer again is given up.
        if let Some(host) = self.host(&name).filter(|_| !stage(&held).is_empty()) {
            self.clean(host, &held, owner).await.map_err(|fault| {
                let fix = "mend it, or take it off the Site to give it up as it is";
                Fault::new(fault.kind, format!("host {name}: {fault}; {fix}"))
            })?;
        }
        self.forget(&name, owner).await
    }

    async fn clean(&self, host: &Host, held: &StringMap, owner: &OwnerTags) -> Result<()> {
        let has_image = host.bmc.as_ref().is_some_and(|own| own.image.is_some());
        let (bmc, mark) = (self.bmc(host).await?, self.tagger.text(owner));
        if stage(held) == POWERED {
            // Whose it is was never seen, so it is left on.
            return match bmc.filter(|_| has_image) {
                Some(bmc) => bmc.boot_from(None).await,
                None => Ok(()),
            };
        }
        if stage(held) != CLEANED {
            let mut is_booting = false;
            if let Some(bmc) = &bmc
                && bmc.is_off().await.unwrap_or(false)
            {
                bmc.switch(true).await?;
                is_booting = true;
            }
            let (state, script) = (scripts::state(&mark)?, scripts::release(&mark)?);
            let said = match is_booting {
                true => wait(|| async { patiently(self.ssh.run(host, &state).await) }).await?,
                false => self.ssh.run(host, &state).await?,
            };
            match said.trim() {
                scripts::OURS | scripts::FREE => {
                    self.note(&host.name, owner, [(STAGE, LEAVING.to_owned())]).await?
                }
                _ => return Ok(()),
            }
            let is_done = |said: String| (said.trim() != scripts::REBOOTING).then_some(());
            wait(|| async { Ok(patiently(self.ssh.run(host, &script).await)?.and_then(is_done)) })
                .await?;
            self.note(&host.name, owner, [(STAGE, CLEANED.to_owned())]).await?;
        }
        match bmc.filter(|_| has_image) {
            Some(bmc) => bmc.switch(false).await,
            None => Ok(()),
        }
    }
}
