//! The provider's contract, in Prism Central's calls.

use async_trait::async_trait;
use stockman_api::{
    Fault, FaultKind, Instance, MachineId, OwnerTags, ProviderId, ResolvedSpec, StoreIdentity,
    StringMap,
    agent::{LogChunk, LogRequest},
};

use super::{
    catalogue::is_reachable,
    delete::built_in_disks,
    description::{self, ADDRESS, OWN_DISKS, UUID},
    session::Nutanix,
    vm::{Action, Vm, uuid_of},
};
use crate::{
    Order, Provider, Result, RunMode, Survey,
    cloud::{http::quote, provider_spec, tags},
    faults::is_lasting,
};

impl Nutanix {
    /// The tags that make somebody's virtual machine the owner's.
    fn adoption_tags(&self, vm: &Vm, owner: &OwnerTags) -> Result<StringMap> {
        let (provider_id, present) = (vm.provider_id(), vm.tags());
        let mut all = self.tagger.adopting(&provider_id, &present, owner)?;
        let address = vm.address(None).ok_or_else(|| tags::no_such_server(&provider_id))?;
        all.insert(ADDRESS.to_owned(), address.to_string());
        all.insert(UUID.to_owned(), vm.ext_id.to_string());
        // A repeated adoption must not claim a disk that was added in between.
        if !present.contains_key(OWN_DISKS) {
            all.insert(OWN_DISKS.to_owned(), built_in_disks(vm).join(","));
        }
        Ok(all)
    }
}

#[async_trait]
impl Provider for Nutanix {
    fn account(&self) -> Option<&str> {
        Some(&self.account)
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        self.instances().await
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        self.instances_of(machine).await
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        let built = self.build(&order).await;
        if built.as_ref().is_err_and(is_lasting) {
            // Until nothing is left, the failure must not look final.
            self.delete_unfinished(&order.owner).await.map_err(|fault| match fault.kind {
                // This one fails no Machine, and is tried seldom.
                FaultKind::Denied => fault,
                _ => Fault::transient(fault),
            })?;
        }
        built
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        self.change(instance, |vm| Ok((!vm.is_on()).then_some(Action::PowerOn))).await?;
        self.tag(instance, [tags::now(tags::BOOTED)]).await
    }

    async fn stop(&self, instance: &Instance) -> Result<()> {
        let Some(vm) = self.find(instance).await? else { return Ok(()) };
        // What Prism Central says of the power is old while it cannot reach the Prism Element.
        if !is_reachable(&self.api.clusters().await?, &vm.cluster.ext_id) {
            return Err(Fault::transient(
                "Prism Central cannot reach its Prism Element; reconnect it",
            ));
        }
        self.power_off(instance).await
    }

    async fn reboot(&self, instance: &Instance) -> Result<()> {
        let (key, time) = tags::now(tags::BOOTED);
        let booted = StringMap::from([(key.to_owned(), time)]);
        let cycle = |vm: &Vm| {
            // A reboot that cannot be recorded would be repeated without end.
            description::with(&vm.description, &booted)?;
            Ok(Some(if vm.is_off() { Action::PowerOn } else { Action::PowerCycle }))
        };
        self.change(instance, cycle).await?;
        self.tag(instance, [tags::now(tags::BOOTED)]).await
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        self.delete_vm(instance).await
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        if self.find(instance).await?.is_none() {
            return Ok(());
        }
        let owner = self.tagger.text(&OwnerTags { store, ..instance.owner.clone() });
        self.tag(instance, [(tags::OWNER, owner)]).await
    }

    async fn console(&self, _: &Instance, _: &LogRequest) -> Result<LogChunk> {
        Err(Fault::invalid(
            "its agent does not answer, and Nutanix keeps no console log; open its console in Prism Central",
        ))
    }

    async fn take_over(
        &self,
        provider_id: &ProviderId,
        owner: &OwnerTags,
        mode: RunMode,
    ) -> Result<String> {
        let absent = || tags::no_such_server(provider_id);
        let vm = self.api.vm(uuid_of(provider_id).ok_or_else(absent)?).await?;
        // The planner compares provider IDs as texts, so another spelling would never match.
        let vm = vm.filter(|vm| vm.provider_id() == *provider_id).ok_or_else(absent)?;
        let mut tags = self.adoption_tags(&vm, owner)?;
        description::with(&vm.description, &tags)?;
        if mode == RunMode::Apply {
            let tag = |vm: &Vm| Ok(Some(Action::Tag(self.adoption_tags(vm, owner)?)));
            self.api.change_vm(vm.ext_id, tag).await?;
            self.remember(vm.ext_id, &owner.machine, &vm.cluster.ext_id);
        }
        let address = tags.remove(ADDRESS).unwrap_or_default();
        Ok(format!("virtual machine {} at {address}", quote(&vm.name)))
    }

    async fn survey(&self) -> Result<Survey> {
        self.api.survey().await
    }

    async fn dry_run(&self, resolved_spec: &ResolvedSpec) -> Result<()> {
        self.plan(&provider_spec(resolved_spec)?).await.map(drop)
    }
}
