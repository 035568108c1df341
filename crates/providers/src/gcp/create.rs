//! Makes a Machine's instance, or takes over one that another controller made.

use reqwest::Method;
use serde_json::json;
use stockman_api::{Fault, FaultKind, Instance, MachineId, OwnerTags, Power, ProviderId};

use super::{
    absence, links,
    messages::{Disk, State, TargetPool, Vm},
    plan::{disk_name, labelled},
    session::{Gcp, ORIGINAL, OWN_DISKS, TARGET_POOLS, listed},
    spec::Spec,
};
use crate::{
    Order, Result, RunMode,
    cloud::{tags, wait},
};

impl Gcp {
    /// An instance is named as its Machine and its Node are, as Google's cloud controller expects.
    /// A name is unique in its zone, so no repeat can make a second one.
    pub(super) async fn create_instance(&self, order: &Order) -> Result<Instance> {
        let spec = self.read_spec(&order.resolved_spec)?;
        let name = &order.owner.machine.name;
        if !links::is_name(name) {
            return Err(Fault::invalid(format!(
                "{name:?} cannot name an instance; {}",
                links::NAME_RULE
            )));
        }
        let link = format!("{}/instances/{name}", self.api.zone_link(&spec.zone));
        if self.api.find::<Vm>(&link).await?.is_none() {
            self.insert(spec.clone(), order).await?;
        }
        let (vm, instance) = wait(|| async {
            // Its operation knows why. The next try has one of its own, and so will tell.
            let vanished = || Fault::transient("the instance vanished while it was being made");
            let vm: Vm = self.api.find(&link).await?.ok_or_else(vanished)?;
            let instance = self.as_own(&vm, &order.owner)?;
            let is_settled = !matches!(vm.state(), State::Starting | State::Stopping);
            Ok((is_settled || instance.power != Power::Unfinished).then_some((vm, instance)))
        })
        .await?;
        if instance.power != Power::Unfinished {
            return Ok(instance);
        }
        match self.finish(&vm).await {
            Err(fault) if fault.kind == FaultKind::Invalid => {
                self.delete_instance(&instance).await?;
                self.delete_unused_disks(&spec, &order.owner.machine).await?;
                Err(fault)
            }
            finished => {
                finished?;
                self.as_own(&self.describe(&instance).await?, &order.owner)
            }
        }
    }

    async fn insert(&self, spec: Spec, order: &Order) -> Result<()> {
        let plan = self.plan(spec).await?;
        let body = self.request(&plan, order, self.firewall_tags(&plan, order).await?);
        let instances = format!("{}/instances", self.api.zone_link(&plan.spec.zone));
        match self.api.attempt(Method::POST, &instances, &[], Some(&body)).await? {
            Err(refusal) if !refusal.is_name_taken() => {
                self.delete_unused_disks(&plan.spec, &order.owner.machine).await?;
                Err(self.api.fault(refusal))
            }
            // If the name is taken, the instance's metadata tells whether an earlier try took it.
            _ => Ok(()),
        }
    }

    /// A creation that fails may have made its disks already, even those that outlive an instance.
    async fn delete_unused_disks(&self, spec: &Spec, machine: &MachineId) -> Result<()> {
        let disks = format!("{}/disks", self.api.zone_link(&spec.zone));
        for index in 0..spec.disks.len() {
            let link = format!("{disks}/{}", disk_name(machine, index));
            if let Some(disk) = self.api.find::<Disk>(&link).await?
                && disk.description == absence::description(machine)
                && disk.users.is_empty()
            {
                self.api.delete(&format!("{disks}/{}", disk.id)).await?;
            }
        }
        Ok(())
    }

    fn as_own(&self, vm: &Vm, owner: &OwnerTags) -> Result<Instance> {
        self.ensure_not_untagged(vm, &owner.machine)?;
        let taken = format!("zone {} has an instance named {} already", vm.zone(), vm.name);
        match self.instance(vm) {
            Some(instance) if tags::is_same(&instance.owner, owner) => Ok(instance),
            Some(former) if tags::is_namesake(&former.owner, owner) => {
                Err(Fault::transient(format!("{taken}, of an earlier Machine of that name")))
            }
            _ => Err(Fault::invalid(format!("{taken}, with another owner; rename the Machine"))),
        }
    }

    async fn finish(&self, vm: &Vm) -> Result<()> {
        let pairs = vm.pairs();
        for pool in listed(&pairs, TARGET_POOLS) {
            let link = self.target_pool_link(pool);
            if !self.is_in(&self.api.get(&link).await?, vm) {
                self.api.post(&format!("{link}/addInstance"), &self.pool_entry(vm)).await?;
            }
        }
        self.power_on(vm).await?;
        self.add_metadata(vm, [tags::now(tags::BOOTED)]).await
    }

    pub(super) async fn power_on(&self, vm: &Vm) -> Result<()> {
        let verb = match vm.state() {
            State::Stopped => "start",
            State::Suspended => "resume",
            State::Starting | State::Running => return Ok(()),
            State::Stopping => return Err(Fault::transient("the instance is still stopping")),
        };
        self.api.act(&format!("{}/{verb}", self.link_to(vm)), &[]).await
    }

    pub(super) fn link_by_name(&self, vm: &Vm) -> String {
        format!("{}/instances/{}", self.api.zone_link(vm.zone()), vm.name)
    }

    pub(super) fn is_in(&self, pool: &TargetPool, vm: &Vm) -> bool {
        let link = self.link_by_name(vm);
        pool.instances.iter().any(|member| links::relative(member) == link)
    }

    pub(super) fn pool_entry(&self, vm: &Vm) -> serde_json::Value {
        json!({ "instances": [{ "instance": links::canonical(&self.link_by_name(vm)) }] })
    }

    pub(super) async fn adopt(
        &self,
        provider_id: &ProviderId,
        owner: &OwnerTags,
        mode: RunMode,
    ) -> Result<String> {
        let absent = || tags::no_such_server(provider_id);
        let vm = self.find_vm(provider_id).await?.ok_or_else(absent)?;
        let address = vm.address().ok_or_else(absent)?;
        let present = vm.pairs();
        let mut pairs = self.tagger.adopting(provider_id, &present, owner)?;
        // On a repeat, the disks that have been attached since do not become the instance's own.
        if mode == RunMode::Apply && self.instance(&vm).is_none() {
            let doomed = vm.disks.iter().filter(|disk| disk.auto_delete && !disk.is_local());
            let names: Vec<&str> = doomed.map(|disk| links::last_segment(&disk.source)).collect();
            pairs.insert(OWN_DISKS.to_owned(), names.join(","));
            pairs.insert(ORIGINAL.to_owned(), provider_id.to_string());
            // The label comes second, since without an owner it would be a sign of lost metadata.
            self.add_metadata(&vm, pairs).await?;
        }
        let labels = labelled(&vm.labels, &owner.machine);
        if mode == RunMode::Apply && labels != vm.labels {
            let body = json!({ "labels": labels, "labelFingerprint": vm.label_fingerprint });
            self.api.post(&format!("{}/setLabels", self.link_to(&vm)), &body).await?;
        }
        Ok(format!("instance {} at {address}", vm.name))
    }
}
