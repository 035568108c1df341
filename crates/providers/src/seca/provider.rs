//! The provider's contract, in SECA's calls.

use async_trait::async_trait;
use stockman_api::{
    Fault, Infrastructure, InfrastructureOwner, Instance, MachineId, OwnerTags, ProviderId,
    ResolvedSpec, StoreIdentity,
    agent::{LogChunk, LogRequest},
};

use super::{
    messages::{Document, PowerState},
    owned_resources::lost_tags,
    paths::Kind,
    plan,
    session::Seca,
    spec::Spec,
    survey,
};
use crate::{
    Order, Provider, Result, RunMode, Survey,
    cloud::{first_zones_spec, provider_spec, tags},
};

impl Seca {
    fn server_of<'i>(&self, instance: &'i Instance) -> Result<&'i str> {
        self.name_in(&instance.provider_id).ok_or(Fault::transient("it has no instance"))
    }

    async fn note_boot(&self, instance: &Instance) -> Result<()> {
        let name = self.server_of(instance)?;
        self.annotate(Kind::Instance, name, &instance.owner, &[tags::now(tags::BOOTED)]).await
    }
}

#[async_trait]
impl Provider for Seca {
    async fn list(&self) -> Result<Vec<Instance>> {
        Ok(self.all_owned_resources().await?.instances())
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let owned = self.owned_resources_of(machine).await?;
        match owned.doubts.first() {
            Some((_, name)) if owned.servers.is_empty() => Err(lost_tags(name)),
            _ => Ok(owned.instances()),
        }
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        self.build(&order).await
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        self.switch(&instance.owner, self.server_of(instance)?, PowerState::On).await?;
        self.note_boot(instance).await
    }

    async fn stop(&self, instance: &Instance) -> Result<()> {
        let name = self.server_of(instance)?;
        if self.api.find(Kind::Instance, name).await?.is_none() {
            return self.api.confirm_workspace().await;
        }
        self.switch(&instance.owner, name, PowerState::Off).await
    }

    async fn reboot(&self, instance: &Instance) -> Result<()> {
        self.restart(&instance.owner, self.server_of(instance)?).await?;
        self.note_boot(instance).await
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        self.delete_server(instance).await?;
        self.delete_parts(&instance.owner).await
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        let owner = &instance.owner;
        let notes = [(tags::OWNER, self.tagger.text(&OwnerTags { store, ..owner.clone() }))];
        for part in self.owned_resources_of(&owner.machine).await?.parts {
            if tags::is_same(&part.owner, owner) && !part.resource.is_deleting() {
                self.annotate(part.kind, part.resource.name(), owner, &notes).await?;
            }
        }
        match self.name_in(&instance.provider_id) {
            Some(name) => self.annotate(Kind::Instance, name, owner, &notes).await,
            None => Ok(()),
        }
    }

    async fn console(&self, _: &Instance, _: &LogRequest) -> Result<LogChunk> {
        Err(Fault::invalid(
            "its agent does not answer, and SECA has no call for a console; use the cloud's own tools",
        ))
    }

    async fn take_over(
        &self,
        provider_id: &ProviderId,
        owner: &OwnerTags,
        mode: RunMode,
    ) -> Result<String> {
        self.adopt(provider_id, owner, mode).await
    }

    async fn keep_infrastructure(
        &self,
        owner: &InfrastructureOwner,
        wanted: &Infrastructure,
    ) -> Result<Option<String>> {
        if wanted.load_balancer.is_some() {
            return Err(Fault::invalid("Stockman makes no load balancer on a SECA cloud"));
        }
        let Some(rules) = &wanted.firewall else { return Ok(None) };
        let spec: Spec = first_zones_spec(wanted)?;
        let blank = Document { labels: spec.labels, ..Document::default() };
        self.keep_firewall(owner, rules, blank).await?;
        Ok(None)
    }

    async fn delete_infrastructure(&self, owner: &InfrastructureOwner) -> Result<()> {
        self.delete_firewall(owner).await
    }

    async fn release_infrastructure(&self, owner: &InfrastructureOwner) -> Result<()> {
        self.release_firewall(owner).await
    }

    async fn survey(&self) -> Result<Survey> {
        survey::of(&self.api).await
    }

    fn account(&self) -> Option<&str> {
        Some(&self.account)
    }

    async fn dry_run(&self, resolved_spec: &ResolvedSpec) -> Result<()> {
        plan::machine(&self.api, &provider_spec(resolved_spec)?).await.map(drop)
    }
}
