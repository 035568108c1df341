//! Which of the resource group's virtual machines, interfaces and addresses are Machines'.
//!
//! A virtual machine is named as its Machine is, since the cloud controller finds it by its Node's
//! name. So one with a Machine's tags and another name is a copy.

use std::collections::BTreeMap;

use stockman_api::{Digest, Fault, Instance, MachineId, OwnerTags, StringMap};

use super::{
    api::Query,
    ids::{INTERFACE, Id, PUBLIC_ADDRESS, VIRTUAL_MACHINE, last_segment},
    replies::{InstanceView, Interface, Resource, VirtualMachine},
    session::Azure,
};
use crate::{Result, cloud::tags};

/// On a virtual machine: its private address, which a listing does not show.
pub const ADDRESS: &str = "stockman-address";
/// On a virtual machine: the name of the OS disk that it was made or adopted with.
pub const OS_DISK: &str = "stockman-os-disk";
/// On a virtual machine: the LUNs of the data disks that go with it, with commas between them.
pub const DATA_DISKS: &str = "stockman-data-disks";
/// On an interface or a public address: its own name, which no copy of it shares.
pub const NAME: &str = "stockman-name";

const WITH_STATUS: Query<'_> = &[("$expand", "instanceView")];

/// Azure's names have at most 80 characters, and a Machine's at most 63. With the digest in it, no
/// other Machine's part has the name, so a PUT cannot replace one.
pub fn part_name(machine: &MachineId, suffix: &str) -> String {
    format!("{}-{:.8}{suffix}", machine.name, Digest::of(machine.uid.as_str()).to_string())
}

pub fn os_disk_name(machine: &MachineId) -> String {
    part_name(machine, "_OSDisk")
}

/// What has a Machine's name.
pub enum Found {
    Nothing,
    /// With its owner, if that is another Machine of this Site.
    SomebodyElses(Option<Box<OwnerTags>>),
    Own(Box<VirtualMachine>, Box<Instance>),
}

/// A Machine's network interface or public address.
pub struct Part {
    pub id: Id,
    pub owner: OwnerTags,
    /// The name of the virtual machine that has it.
    pub user: Option<String>,
}

impl VirtualMachine {
    /// `provisioningState` does not tell: it is also `Failed` after a disk could not be attached.
    pub fn has_booted(&self) -> bool {
        self.tags.contains_key(tags::BOOTED)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.properties.provisioning_state == "Deleting"
    }
}

impl Azure {
    pub(super) fn machine_id(&self, machine: &MachineId) -> Id {
        self.id(VIRTUAL_MACHINE, &machine.name)
    }

    /// Of the interface that Stockman makes. An adopted machine's has another name.
    pub(super) fn interface_id(&self, machine: &MachineId) -> Id {
        self.id(INTERFACE, &part_name(machine, "-nic"))
    }

    /// Of the public address that Stockman makes.
    pub(super) fn address_id(&self, machine: &MachineId) -> Id {
        self.id(PUBLIC_ADDRESS, &part_name(machine, "-ip"))
    }

    pub(super) fn is_own_part(&self, part: &Resource, owner: &OwnerTags) -> bool {
        let tagged = part.tags.get(tags::OWNER).and_then(|text| self.tagger.owner(text));
        tagged.is_some_and(|tagged| tags::is_same(&tagged, owner))
    }

    /// `None` if it is none of this Site's, or a copy.
    fn instance(&self, server: &VirtualMachine, view: &InstanceView) -> Option<Instance> {
        let is_whole = server.has_booted() && !server.is_being_deleted();
        let runs = is_whole.then(|| !view.is_off());
        let address = server.tags.get(ADDRESS).and_then(|text| text.parse().ok());
        let provider_id = self.id(VIRTUAL_MACHINE, &server.name).provider_id();
        let instance = self.tagger.instance(provider_id, &server.tags, address, runs)?;
        server.name.eq_ignore_ascii_case(&instance.owner.machine.name).then_some(instance)
    }

    /// Asks by name, which is current where a listing lags.
    pub(super) async fn find(&self, machine: &MachineId) -> Result<Found> {
        let id = self.machine_id(machine);
        let Some(server) = self.api.get::<VirtualMachine>(&id, WITH_STATUS).await? else {
            return Ok(Found::Nothing);
        };
        let instance = self.instance(&server, &server.properties.instance_view);
        match instance {
            Some(instance) if instance.owner.machine == *machine => {
                return Ok(Found::Own(Box::new(server), Box::new(instance)));
            }
            Some(other) => return Ok(Found::SomebodyElses(Some(Box::new(other.owner)))),
            None => {}
        }
        let os_disk = server.properties.storage_profile.os_disk.name();
        let has_owner =
            server.tags.get(tags::OWNER).is_some_and(|tag| tag.starts_with("stockman:"));
        if !has_owner && os_disk.eq_ignore_ascii_case(&os_disk_name(machine)) {
            return Err(Fault::transient(format!(
                "virtual machine {} was made for it, but lacks the tag {}; restore its tags, or delete it",
                server.name,
                tags::OWNER
            )));
        }
        Ok(Found::SomebodyElses(None))
    }

    /// The instance's virtual machine as it is now. A provider ID holds only a name, so `None` also
    /// means that the name is somebody else's by now.
    pub(super) async fn find_again(&self, instance: &Instance) -> Result<Option<VirtualMachine>> {
        let id = self.machine_id(&instance.owner.machine).provider_id();
        if !id.as_str().eq_ignore_ascii_case(instance.provider_id.as_str()) {
            return Ok(None);
        }
        Ok(match self.find(&instance.owner.machine).await? {
            Found::Own(server, now) if now.owner.store == instance.owner.store => Some(*server),
            _ => None,
        })
    }

    pub(super) fn part_tags(&self, id: &Id, owner: &OwnerTags) -> StringMap {
        let mut pairs = self.tagger.pairs(owner);
        pairs.insert(NAME.to_owned(), id.name().to_owned());
        pairs
    }

    /// The interfaces come first, as they have to be deleted first.
    pub(super) async fn parts(&self) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for kind in [INTERFACE, PUBLIC_ADDRESS] {
            // An address has none of an interface's properties, and reads as an unused one.
            for listed in self.api.list::<Interface>(&self.all(kind), &[]).await? {
                let owner = listed.tags.get(tags::OWNER).and_then(|text| self.tagger.owner(text));
                let is_original = listed
                    .tags
                    .get(NAME)
                    .is_some_and(|name| name.eq_ignore_ascii_case(&listed.name));
                let Some(mut owner) = owner.filter(|_| is_original) else { continue };
                owner.cluster = listed.tags.get(tags::CLUSTER).cloned().unwrap_or_default();
                let user = listed.properties.virtual_machine.as_ref();
                let user = user.map(|server| last_segment(&server.id).to_owned());
                parts.push(Part { id: self.id(kind, &listed.name), owner, user });
            }
        }
        Ok(parts)
    }

    pub(super) async fn parts_of(&self, machine: &MachineId) -> Result<Vec<Part>> {
        let mut parts = self.parts().await?;
        parts.retain(|part| part.owner.machine == *machine);
        Ok(parts)
    }

    /// Every instance, and one that stands for the parts of each Machine that has no other.
    pub(super) async fn instances(&self) -> Result<Vec<Instance>> {
        let parts = self.parts().await?;
        let mut servers: Vec<VirtualMachine> =
            self.api.list(&self.all(VIRTUAL_MACHINE), &[]).await?;
        servers.retain(|server| self.instance(server, &InstanceView::default()).is_some());
        let views =
            if servers.is_empty() { BTreeMap::new() } else { self.instance_views().await? };
        let mut instances = Vec::new();
        for server in &servers {
            // One that the listing of states has yet to show counts as running.
            let view = views.get(&server.id.to_lowercase()).cloned().unwrap_or_default();
            instances.extend(self.instance(server, &view));
        }
        for part in parts.into_iter().filter(|part| part.user.is_none()) {
            if !instances.iter().any(|instance| tags::is_same(&instance.owner, &part.owner)) {
                instances.push(tags::leaked_resources(part.owner));
            }
        }
        Ok(instances)
    }

    /// By resource ID in lower case. Only the listing of the whole subscription tells of power, and
    /// it then leaves out the tags.
    async fn instance_views(&self) -> Result<BTreeMap<String, InstanceView>> {
        let everywhere = Id::collection(&self.subscription, VIRTUAL_MACHINE);
        let all: Vec<VirtualMachine> =
            self.api.list(&everywhere, &[("statusOnly", "true")]).await?;
        let entry =
            |server: VirtualMachine| (server.id.to_lowercase(), server.properties.instance_view);
        Ok(all.into_iter().map(entry).collect())
    }

    /// What is left of a Machine whose virtual machine was not found by its name. Fails while there
    /// is any sign that the virtual machine exists.
    pub(super) async fn remains(&self, machine: &MachineId) -> Result<Vec<Part>> {
        let parts = self.parts_of(machine).await?;
        for part in &parts {
            if let Some(user) = &part.user {
                return Err(Fault::transient(format!(
                    "virtual machine {user} uses its interface {}; restore that machine's tags if it is this Machine's, or else detach the interface",
                    part.id.name()
                )));
            }
        }
        let everywhere = Id::collection(&self.subscription, VIRTUAL_MACHINE);
        for server in self.api.list::<VirtualMachine>(&everywhere, &[]).await? {
            let instance = self.instance(&server, &InstanceView::default());
            if instance.is_some_and(|listed| listed.owner.machine == *machine) {
                return Err(Fault::transient(format!(
                    "Azure lists {} with its name and tags; if that was moved, move it back, and if it is a copy, remove its tags",
                    server.id
                )));
            }
        }
        Ok(parts)
    }
}
