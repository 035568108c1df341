//! Which virtual machine is a Machine's, and whether one that vCenter cannot read might be.

use std::collections::BTreeMap;

use stockman_api::{Fault, Instance, MachineId};

use super::{
    session::VSphere,
    soap::Managed,
    virtual_machine::{ADDRESS, ADOPTED_UUID, CLONED_UUID, PROPERTIES, VirtualMachine},
};
use crate::cloud::xml::leaf;
use crate::{
    Result,
    cloud::{http::quote, tags},
};

/// What a search for a Machine does about a virtual machine that could be anybody's.
#[derive(Clone, Copy, PartialEq)]
pub enum Anonymous {
    Fail,
    /// For a Machine that has never had a finished instance, and so has no data to lose.
    Ignore,
}

pub enum Uuid<'a> {
    Bios(&'a str),
    Instance(&'a str),
}

impl VSphere {
    /// `None` if the virtual machine is none of this Site's, or is a copy.
    fn instance(&self, machine: &VirtualMachine) -> Option<Instance> {
        let pairs = &machine.settings;
        let address = pairs.get(ADDRESS).and_then(|address| address.parse().ok());
        let instance =
            self.tagger.instance(machine.provider_id(), pairs, address, Some(!machine.is_off))?;
        // Somebody's copy has the tags, and in another folder it can have the name too.
        let uuid = machine.instance_uuid.as_deref().unwrap_or_default();
        let is_original = match pairs.get(tags::ADOPTED) {
            Some(id) => {
                id == instance.provider_id.as_str()
                    && pairs.get(ADOPTED_UUID).is_none_or(|adopted| adopted == uuid)
            }
            None => uuid == instance.owner.machine.uid.as_str(),
        };
        is_original.then_some(instance)
    }

    async fn all_machines(&self) -> Result<Vec<VirtualMachine>> {
        let root = self.soap.part("rootFolder")?;
        let objects = self.soap.below(&root, "VirtualMachine", &PROPERTIES).await?;
        Ok(objects.into_iter().map(VirtualMachine::from).collect())
    }

    /// Asks vCenter's index, which may lack a machine whose files cannot be read.
    pub(super) async fn indexed(&self, uuid: Uuid<'_>) -> Result<Option<VirtualMachine>> {
        let by = match uuid {
            Uuid::Bios(uuid) => leaf("uuid", uuid) + &leaf("vmSearch", true),
            Uuid::Instance(uuid) => {
                leaf("uuid", uuid) + &leaf("vmSearch", true) + &leaf("instanceUuid", true)
            }
        };
        let reply = self.soap.call("FindByUuid", &self.soap.part("searchIndex")?, &by).await?;
        let Some(found) = Managed::at(&reply, "returnval") else { return Ok(None) };
        Ok(Some(self.soap.read(&found, &PROPERTIES).await?.into()))
    }

    /// A virtual machine that has become unreadable is listed as it was last seen.
    pub(super) async fn instances(&self) -> Result<Vec<Instance>> {
        let machines = self.all_machines().await?;
        let mut last_seen = self.last_seen.lock();
        let mut now = BTreeMap::new();
        for machine in machines {
            let remembered =
                last_seen.remove(&machine.reference.id).filter(|_| machine.is_unreadable());
            if let Some(instance) = self.instance(&machine).or(remembered) {
                now.insert(machine.reference.id, instance);
            }
        }
        *last_seen = now;
        Ok(last_seen.values().cloned().collect())
    }

    fn may_be_of(&self, machine: &VirtualMachine, id: &MachineId, anonymous: Anonymous) -> bool {
        let has_its_uuid = [machine.instance_uuid.as_deref(), machine.cached_uuid.as_deref()]
            .contains(&Some(id.uid.as_str()));
        if !machine.is_unreadable() {
            let pairs = &machine.settings;
            // Reverting to a snapshot, or an edit by hand, can take the tags away.
            let lost_its_tags = has_its_uuid && !pairs.contains_key(tags::OWNER);
            // With a new instance uuid, it is the original registered again or a copy of its files.
            let has_its_files = pairs.get(tags::MACHINE).is_some_and(|uid| uid == id.uid.as_str())
                && (pairs.get(CLONED_UUID) == machine.bios_uuid.as_ref()
                    || pairs
                        .get(tags::ADOPTED)
                        .is_some_and(|adopted| adopted == machine.provider_id().as_str()));
            return lost_its_tags || has_its_files;
        }
        match self.last_seen.lock().get(&machine.reference.id) {
            Some(instance) => instance.owner.machine == *id,
            None => {
                has_its_uuid
                    || machine.is_named(&id.name)
                    || anonymous == Anonymous::Fail && machine.is_anonymous()
            }
        }
    }

    /// Fails in place of finding none, if one that is out of sight may be the Machine's.
    pub(super) async fn machines_of(
        &self,
        id: &MachineId,
        anonymous: Anonymous,
    ) -> Result<Vec<(Instance, Managed)>> {
        let if_its = |machine: &VirtualMachine| {
            let instance = self.instance(machine).filter(|found| found.owner.machine == *id)?;
            Some((instance, machine.reference.clone()))
        };
        let indexed = self.indexed(Uuid::Instance(id.uid.as_str())).await?;
        if let Some(found) = indexed.as_ref().and_then(if_its) {
            return Ok(vec![found]);
        }
        let machines = self.all_machines().await?;
        let found: Vec<_> = machines.iter().filter_map(if_its).collect();
        let suspect = indexed
            .as_ref()
            .filter(|machine| machine.is_unreadable())
            .or_else(|| machines.iter().find(|machine| self.may_be_of(machine, id, anonymous)));
        match suspect {
            Some(machine) if found.is_empty() => Err(Fault::transient(format!(
                "virtual machine {:?} may be this Machine's, but vCenter does not show its owner tags and its instance uuid; restore its datastore, host or settings, or remove it from the inventory",
                quote(&machine.name)
            ))),
            _ => Ok(found),
        }
    }

    /// Fails if a copy cannot be told from the original.
    pub(super) async fn find(&self, instance: &Instance) -> Result<Option<Managed>> {
        let mut found = self.machines_of(&instance.owner.machine, Anonymous::Fail).await?;
        found.retain(|(now, _)| {
            now.provider_id == instance.provider_id && now.owner == instance.owner
        });
        if found.len() > 1 {
            return Err(Fault::transient(format!(
                "{} virtual machines have its uuid and its tags; remove {} from each copy",
                found.len(),
                tags::OWNER
            )));
        }
        Ok(found.pop().map(|(_, machine)| machine))
    }
}
