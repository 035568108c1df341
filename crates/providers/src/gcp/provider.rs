//! The provider's contract, in Compute Engine's calls.

use async_trait::async_trait;
use stockman_api::{
    Infrastructure, InfrastructureOwner, Instance, MachineId, OwnerTags, ProviderId, ResolvedSpec,
    StoreIdentity,
    agent::{LogChunk, LogRequest},
};

use super::{
    messages::{AttachedDisk, SerialPortOutput, State, Vm},
    parts::Parts,
    quotas,
    session::Gcp,
    survey,
};
use crate::{
    Order, Provider, Result, RunMode, Survey,
    cloud::{log_chunk, tags, wait},
};

impl Gcp {
    /// Waits while it stops. `None` if it turns out to have been deleted.
    async fn settled(&self, instance: &Instance) -> Result<Option<Vm>> {
        wait(|| async {
            let found = self.describe_again(instance).await?;
            let is_stopping = found.as_ref().is_some_and(|vm| vm.state() == State::Stopping);
            Ok((!is_stopping).then_some(found))
        })
        .await
    }
}

#[async_trait]
impl Provider for Gcp {
    /// A zone that Google says it cannot reach is left out, so that the others can take over its
    /// work. `look_up` then fails, so none of its instances passes for gone.
    async fn list(&self) -> Result<Vec<Instance>> {
        // A filter by label would hide an instance whose labels some tool has replaced.
        let listed = self.api.list_all_zones::<Vm>("instances", None).await?;
        Ok(listed.items.iter().filter_map(|vm| self.instance(vm)).collect())
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        self.search(machine).await
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        self.create_instance(&order).await
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        // A spot machine stops for a moment as Google deletes it.
        let Some(vm) = self.settled(instance).await? else { return Ok(()) };
        if vm.state() == State::Stopped {
            self.add_metadata(&vm, [tags::now(tags::BOOTED)]).await?;
        }
        self.power_on(&vm).await
    }

    async fn stop(&self, instance: &Instance) -> Result<()> {
        let found = self.settled(instance).await?;
        let Some(vm) = found.filter(|vm| vm.state() != State::Stopped) else { return Ok(()) };
        let mut query = Vec::new();
        if vm.disks.iter().any(AttachedDisk::is_local) {
            query.push(("discardLocalSsd", "false"));
        }
        self.api.act(&format!("{}/stop", self.link_to(&vm)), &query).await
    }

    /// A reset asks nothing of the guest.
    async fn reboot(&self, instance: &Instance) -> Result<()> {
        let vm = self.describe(instance).await?;
        self.api.act(&format!("{}/reset", self.link_to(&vm)), &[]).await?;
        self.add_metadata(&vm, [tags::now(tags::BOOTED)]).await
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        self.delete_instance(instance).await
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        let retagged = OwnerTags { store, ..instance.owner.clone() };
        let text = self.tagger.text(&retagged);
        let vm = match self.describe_again(instance).await? {
            Some(vm) => vm,
            // An earlier try has done it, or else this fails.
            None => {
                return self
                    .describe(&Instance { owner: retagged, ..instance.clone() })
                    .await
                    .map(drop);
            }
        };
        self.add_metadata(&vm, [(tags::OWNER, text)]).await
    }

    async fn console(&self, instance: &Instance, request: &LogRequest) -> Result<LogChunk> {
        let vm = self.describe(instance).await?;
        let output: SerialPortOutput =
            self.api.get(&format!("{}/serialPort", self.link_to(&vm))).await?;
        // Google keeps the last megabyte, and an offset counts from the first byte ever written.
        let dropped: u64 = output.start.parse().unwrap_or_default();
        let offset = request.offset.map(|offset| offset.saturating_sub(dropped));
        let chunk = log_chunk(&output.contents, &LogRequest { offset, ..request.clone() });
        Ok(LogChunk { end: chunk.end.saturating_add(dropped), ..chunk })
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
        Parts::of(self, owner).keep(wanted).await
    }

    async fn delete_infrastructure(&self, owner: &InfrastructureOwner) -> Result<()> {
        let parts = Parts::of(self, owner);
        parts.delete_balancer().await?;
        parts.delete_rules().await
    }

    async fn release_infrastructure(&self, owner: &InfrastructureOwner) -> Result<()> {
        let parts = Parts::of(self, owner);
        parts.release_balancer().await?;
        parts.release_rules().await
    }

    async fn survey(&self) -> Result<Survey> {
        survey::take(self).await
    }

    fn account(&self) -> Option<&str> {
        Some(&self.account)
    }

    async fn dry_run(&self, resolved_spec: &ResolvedSpec) -> Result<()> {
        let plan = self.plan(self.read_spec(resolved_spec)?).await?;
        quotas::ensure_room_for(&self.api, &plan).await
    }

    async fn headroom(&self) -> Result<Option<String>> {
        quotas::headroom(&self.api).await.map(Some)
    }
}
