//! Ends a provider's call that takes too long.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use stockman_api::{
    Fault, Infrastructure, InfrastructureOwner, Instance, MachineId, OwnerTags, ProviderId,
    ResolvedSpec, SharedHost, StoreIdentity,
    agent::{LogChunk, LogRequest},
};

use crate::{
    HostCheck, Order, Provider, Result, RunMode, Survey, VolumeStore, survey::UserEnvironment,
};

/// A Machine runs one task at a time, so a call that hangs would hold it for ever. The next call
/// takes up what this one left unfinished.
const LONGEST_CALL: Duration = Duration::from_secs(600);

pub struct TimeLimited(pub Arc<dyn Provider>);

pub async fn limited<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(LONGEST_CALL, call)
        .await
        .map_err(|_| Fault::transient("the cloud takes too long"))?
}

// A method that was not passed on would silently fall back to the trait's default.
#[deny(clippy::missing_trait_methods)]
#[async_trait]
impl Provider for TimeLimited {
    async fn list(&self) -> Result<Vec<Instance>> {
        limited(self.0.list()).await
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        limited(self.0.look_up(machine)).await
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        limited(self.0.create(order)).await
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        limited(self.0.start(instance)).await
    }

    async fn stop(&self, instance: &Instance) -> Result<()> {
        limited(self.0.stop(instance)).await
    }

    async fn reboot(&self, instance: &Instance) -> Result<()> {
        limited(self.0.reboot(instance)).await
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        limited(self.0.delete(instance)).await
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        limited(self.0.retag(instance, store)).await
    }

    async fn release(&self, instance: &Instance) -> Result<()> {
        limited(self.0.release(instance)).await
    }

    async fn console(&self, instance: &Instance, request: &LogRequest) -> Result<LogChunk> {
        limited(self.0.console(instance, request)).await
    }

    async fn take_over(
        &self,
        provider_id: &ProviderId,
        owner: &OwnerTags,
        mode: RunMode,
    ) -> Result<String> {
        limited(self.0.take_over(provider_id, owner, mode)).await
    }

    async fn keep_infrastructure(
        &self,
        owner: &InfrastructureOwner,
        wanted: &Infrastructure,
    ) -> Result<Option<String>> {
        limited(self.0.keep_infrastructure(owner, wanted)).await
    }

    async fn delete_infrastructure(&self, owner: &InfrastructureOwner) -> Result<()> {
        limited(self.0.delete_infrastructure(owner)).await
    }

    async fn release_infrastructure(&self, owner: &InfrastructureOwner) -> Result<()> {
        limited(self.0.release_infrastructure(owner)).await
    }

    async fn survey(&self) -> Result<Survey> {
        limited(self.0.survey()).await
    }

    async fn survey_within(&self, environment: &UserEnvironment) -> Result<Survey> {
        limited(self.0.survey_within(environment)).await
    }

    fn shared_host(&self) -> Option<SharedHost> {
        self.0.shared_host()
    }

    fn account(&self) -> Option<&str> {
        self.0.account()
    }

    fn volumes(&self) -> Option<Arc<dyn VolumeStore>> {
        self.0.volumes()
    }

    async fn dry_run(&self, resolved_spec: &ResolvedSpec) -> Result<()> {
        limited(self.0.dry_run(resolved_spec)).await
    }

    async fn headroom(&self) -> Result<Option<String>> {
        limited(self.0.headroom()).await
    }

    async fn check_hosts(&self) -> Result<Vec<HostCheck>> {
        limited(self.0.check_hosts()).await
    }
}
