//! Which virtual machine is a Machine's, and when it is safe to say that it has none.
//!
//! Prism Central cannot search descriptions, and its listings lag. So the provider remembers the
//! virtual machines that it has seen, and reads those by their uuids.

use std::{collections::BTreeSet, time::Duration};

use stockman_api::{Fault, Instance, MachineId};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    catalogue::is_reachable,
    description::{ADDRESS, UUID},
    memory::Sighting,
    session::Nutanix,
    vm::{Vm, uuid_of},
};
use crate::{
    Result,
    cloud::{http::quote, tags},
};

/// While a deleted virtual machine is remembered, its Machine's look-ups need no full listing.
const GONE_IS_REMEMBERED: Duration = Duration::from_secs(3600);

impl Nutanix {
    /// `None` if the virtual machine is none of this Site's, or is a copy.
    pub(super) fn instance(&self, vm: &Vm) -> Option<Instance> {
        let tags = vm.tags();
        let address = tags.get(ADDRESS).and_then(|address| address.parse().ok());
        let instance =
            self.tagger.instance(vm.provider_id(), &tags, address, Some(!vm.is_off()))?;
        let is_original = match tags.get(UUID) {
            Some(uuid) => uuid.parse() == Ok(vm.ext_id),
            // Its uuid is not known until it has been made.
            None => vm.source.is_none() && vm.name == instance.owner.machine.name,
        };
        is_original.then_some(instance)
    }

    /// The same, and remembers the virtual machine as its Machine's.
    pub(super) fn recognise(&self, vm: &Vm) -> Option<Instance> {
        let instance = self.instance(vm)?;
        self.remember(vm.ext_id, &instance.owner.machine, &vm.cluster.ext_id);
        Some(instance)
    }

    pub(super) fn remember(&self, uuid: Uuid, machine: &MachineId, element: &str) {
        let sighting =
            Sighting { machine: machine.clone(), element: element.to_owned(), gone_since: None };
        self.sightings.lock().insert(uuid, sighting);
    }

    pub(super) async fn instances(&self) -> Result<Vec<Instance>> {
        let vms = self.api.vms(None).await?;
        self.sightings.lock().retain(|_, sighting| {
            sighting.gone_since.is_none_or(|since| since.elapsed() < GONE_IS_REMEMBERED)
        });
        Ok(vms.iter().filter_map(|vm| self.recognise(vm)).collect())
    }

    fn remembered(&self, machine: &MachineId) -> BTreeSet<Uuid> {
        let sightings = self.sightings.lock();
        let own = sightings.iter().filter(|(_, sighting)| sighting.machine == *machine);
        own.map(|(uuid, _)| *uuid).collect()
    }

    /// Reads each virtual machine that is remembered as the Machine's. Fails if one has lost its tags.
    async fn read_remembered(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let mut found = Vec::new();
        for uuid in self.remembered(machine) {
            let Some(vm) = self.api.vm(uuid).await? else { continue };
            match self.recognise(&vm) {
                Some(instance) if instance.owner.machine == *machine => found.push(instance),
                None if has_damaged_tags(&vm, machine) => return Err(lost_its_tags(&vm)),
                // Another Machine has adopted it.
                Some(_) => {}
                None => drop(self.sightings.lock().remove(&uuid)),
            }
        }
        Ok(found)
    }

    /// The instances that are remembered or have the Machine's name. It may miss one that is renamed.
    pub(super) async fn search_by_name(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let found = self.read_remembered(machine).await?;
        if !found.is_empty() {
            return Ok(found);
        }
        for vm in self.api.vms(Some(&machine.name)).await? {
            self.recognise(&vm);
        }
        self.read_remembered(machine).await
    }

    /// Fails in place of finding none, while there is any sign that the Machine has one.
    pub(super) async fn instances_of(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let mut found = self.search_by_name(machine).await?;
        if self.remembered(machine).is_empty() {
            let vms = self.api.vms(None).await?;
            for vm in &vms {
                self.recognise(vm);
            }
            found = self.read_remembered(machine).await?;
            // With the tags gone and the manager started since, only the name is left to go by.
            let is_suspect = |vm: &&Vm| {
                vm.name == machine.name
                    && !vm.tags().contains_key(UUID)
                    && has_damaged_tags(vm, machine)
            };
            if self.remembered(machine).is_empty()
                && let Some(suspect) = vms.iter().find(is_suspect)
            {
                return Err(Fault::transient(format!(
                    "virtual machine {} has this Machine's name and lacks its owner tags; restore its description if it is this Machine's, or else rename it",
                    suspect.ext_id
                )));
            }
        }
        if found.is_empty() {
            self.ensure_not_failed_over(machine).await?;
            self.confirm_absence(machine).await?;
        }
        Ok(found)
    }

    /// A failover gives a virtual machine a new uuid, so it looks like a copy. Unlike a clone, it
    /// keeps the old one in its BIOS.
    async fn ensure_not_failed_over(&self, machine: &MachineId) -> Result<()> {
        for listed in self.api.vms(Some(&machine.name)).await? {
            let tags = listed.tags();
            let is_tagged = tags.get(tags::MACHINE).is_some_and(|uid| uid == machine.uid.as_str());
            let Some(former) = tags.get(UUID).filter(|_| is_tagged) else { continue };
            if let Some(vm) = self.api.vm(listed.ext_id).await?
                && vm.bios_uuid.as_ref() == Some(former)
                && self.instance(&vm).is_none()
            {
                return Err(Fault::transient(format!(
                    "its virtual machine has failed over, and is now {}; to have the Machine replaced, delete that one or clear its description",
                    vm.ext_id
                )));
            }
        }
        Ok(())
    }

    /// Prism Central has no virtual machine of a Prism Element that was unregistered from it, and
    /// what it says of one that it cannot reach is old.
    async fn confirm_absence(&self, machine: &MachineId) -> Result<()> {
        let elements: Vec<String> = {
            let sightings = self.sightings.lock();
            let own = sightings.values().filter(|sighting| sighting.machine == *machine);
            own.map(|sighting| sighting.element.clone()).collect()
        };
        let clusters = self.api.clusters().await?;
        let out_of_sight = |element: String| {
            Fault::transient(format!(
                "its virtual machine may be on Prism Element {element}, which Prism Central does not list or cannot reach; reconnect it"
            ))
        };
        for id in &elements {
            if !is_reachable(&clusters, id) {
                return Err(out_of_sight(quote(id)));
            }
        }
        // One that is merely unreachable still has its virtual machines listed, and so hides none.
        if elements.is_empty() {
            let domains = self.template.failure_domains.iter().map(|domain| &domain.cluster);
            for named in domains.chain([&self.template.cluster]).filter_map(|one| one.reference()) {
                if !clusters.iter().any(|cluster| cluster.is(named)) {
                    let fault = out_of_sight(named.to_string());
                    return Err(Fault::transient(format!(
                        "{fault}, or correct the Site's template"
                    )));
                }
            }
        }
        let mut sightings = self.sightings.lock();
        for sighting in sightings.values_mut().filter(|sighting| sighting.machine == *machine) {
            sighting.gone_since.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    /// The instance's virtual machine, or `None` if it is gone or has another owner by now.
    pub(super) async fn find(&self, instance: &Instance) -> Result<Option<Vm>> {
        let uuid = uuid_of(&instance.provider_id)
            .ok_or_else(|| tags::no_such_server(&instance.provider_id))?;
        let machine = &instance.owner.machine;
        match self.api.vm(uuid).await? {
            None => self.confirm_absence(machine).await.map(|()| None),
            Some(vm) => match self.recognise(&vm) {
                None if has_damaged_tags(&vm, machine) => Err(lost_its_tags(&vm)),
                now => Ok(now.is_some_and(|now| now.owner == instance.owner).then_some(vm)),
            },
        }
    }

    /// For the moment before a change, whose ETag then guards this decision too.
    pub(super) fn ensure_still_owned(&self, vm: &Vm, instance: &Instance) -> Result<()> {
        match self.instance(vm) {
            Some(now) if now.owner == instance.owner => Ok(()),
            _ => Err(Fault::transient("its virtual machine's owner tags have just changed")),
        }
    }
}

/// For a virtual machine that does not count as an instance: whether nobody else claims it.
fn has_damaged_tags(vm: &Vm, machine: &MachineId) -> bool {
    let tags = vm.tags();
    !tags.contains_key(tags::OWNER)
        || tags.get(tags::MACHINE).is_some_and(|uid| uid == machine.uid.as_str())
}

fn lost_its_tags(vm: &Vm) -> Fault {
    Fault::transient(format!(
        "virtual machine {} is this Machine's, and has lost its owner tags; restore its description, or delete it",
        vm.ext_id
    ))
}
