//! Deletes a virtual machine with its own disks, and then its interface and its public address.

use serde_json::{Value, json};
use stockman_api::{Fault, Instance, OwnerTags, Power};

use super::{
    api::Condition,
    ids::Id,
    inventory::{ADDRESS, DATA_DISKS, Found, OS_DISK},
    replies::{Attachment, VirtualMachine},
    session::Azure,
};
use crate::{
    Result,
    cloud::{tags, wait},
};

/// For three minutes after Azure has refused a virtual machine, it keeps the interface for it.
const INTERFACE_IS_RESERVED: &str = "NicReservedForAnotherVm";

/// Why a virtual machine is deleted.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Retirement,
    FailedCreation,
}

/// Whether it was made together with the virtual machine, by Stockman or by OpenShift.
pub fn was_made_with(server: &VirtualMachine, disk: &Attachment) -> bool {
    let prefix = format!("{}_", server.name.to_lowercase());
    disk.was_made_empty() && disk.name().to_lowercase().starts_with(&prefix)
}

/// The PATCH after which Azure deletes the machine's own disks with it, and nothing that was
/// attached later. `None` if that is so already.
fn corrections(server: &VirtualMachine, own_interfaces: &[Id], cause: Cause) -> Option<Value> {
    let tag = |key: &str| server.tags.get(key).map_or("", String::as_str);
    let mut has_changed = false;
    let mut set = |attachment: &mut Attachment, is_deleted: bool| {
        if attachment.is_deleted_too() != is_deleted {
            attachment.set_deleted_too(is_deleted);
            has_changed = true;
        }
    };

    let mut storage = server.properties.storage_profile.clone();
    // An ephemeral disk cannot be kept, and any other can have been swapped in.
    let is_own = storage.os_disk.name().eq_ignore_ascii_case(tag(OS_DISK))
        || storage.os_disk.others.contains_key("diffDiskSettings");
    set(&mut storage.os_disk, is_own);
    let own_luns: Vec<u64> =
        tag(DATA_DISKS).split(',').filter_map(|lun| lun.parse().ok()).collect();
    for disk in &mut storage.data_disks {
        // A machine that was never finished holds no data, so none of its own disks is kept.
        let goes_along =
            !server.has_booted() || disk.lun().is_some_and(|lun| own_luns.contains(&lun));
        if !(goes_along && was_made_with(server, disk)) {
            set(disk, false);
        } else if cause == Cause::FailedCreation {
            set(disk, true);
        }
    }
    let mut network = server.properties.network_profile.clone();
    for interface in &mut network.network_interfaces {
        if !own_interfaces.iter().any(|own| own.is(&interface.id)) {
            set(&mut interface.properties, false);
        }
    }
    has_changed
        .then(|| json!({ "properties": { "storageProfile": storage, "networkProfile": network } }))
}

impl Azure {
    pub(super) async fn delete_instance(&self, instance: &Instance) -> Result<()> {
        self.delete_server(instance, Cause::Retirement).await?;
        self.delete_parts(&instance.owner).await
    }

    /// Removes what a creation that failed has made.
    pub(super) async fn delete_unfinished(&self, owner: &OwnerTags) -> Result<()> {
        if let Found::Own(server, instance) = self.find(&owner.machine).await?
            && tags::is_same(&instance.owner, owner)
            && !server.has_booted()
        {
            self.delete_server(&instance, Cause::FailedCreation).await?;
        }
        if let Found::Own(..) = self.find(&owner.machine).await? {
            return Ok(());
        }
        // Listings lag behind what was just made or deleted, so the parts are read by their names.
        // Azure itself refuses to delete one that is in use.
        for id in [self.interface_id(&owner.machine), self.address_id(&owner.machine)] {
            if self.await_resource(&id).await?.is_some_and(|part| self.is_own_part(&part, owner)) {
                self.delete_part(&id).await?;
            }
        }
        Ok(())
    }

    async fn delete_server(&self, instance: &Instance, cause: Cause) -> Result<()> {
        let Some(server) = self.find_again(instance).await? else { return Ok(()) };
        let id = self.machine_id(&instance.owner.machine);
        if !server.is_being_deleted() {
            // One that was listed as unfinished may have come up since.
            let has_come_up = instance.power == Power::Unfinished
                && server.has_booted()
                && server.tags.contains_key(ADDRESS);
            if has_come_up {
                return Ok(());
            }
            self.correct_delete_options(instance, &server, cause).await?;
            self.api.delete(&id).await?;
        }
        wait(|| async {
            match self.find_again(instance).await? {
                None => Ok(Some(())),
                Some(server) if server.is_being_deleted() => Ok(None),
                Some(_) => Err(Fault::transient("Azure still shows the virtual machine")),
            }
        })
        .await
    }

    async fn correct_delete_options(
        &self,
        instance: &Instance,
        server: &VirtualMachine,
        cause: Cause,
    ) -> Result<()> {
        let machine = &instance.owner.machine;
        let mut own: Vec<Id> =
            self.parts_of(machine).await?.into_iter().map(|part| part.id).collect();
        // A listing may lag behind an interface that was just made.
        own.push(self.interface_id(machine));
        let Some(body) = corrections(server, &own, cause) else { return Ok(()) };
        let unchanged = Condition::unchanged(server.etag.as_ref());
        let outcome = self.api.patch(&self.machine_id(machine), &body, unchanged).await;
        // On a machine that is broken every operation fails, though Azure records what it asked for.
        match self.find_again(instance).await? {
            Some(now) if corrections(&now, &own, cause).is_none() => Ok(()),
            _ => {
                outcome?;
                Err(Fault::transient("its virtual machine has changed meanwhile"))
            }
        }
    }

    /// Only those of a Machine that has no virtual machine left.
    async fn delete_parts(&self, owner: &OwnerTags) -> Result<()> {
        if let Found::Own(..) = self.find(&owner.machine).await? {
            return Ok(());
        }
        for part in self.remains(&owner.machine).await? {
            if tags::is_same(&part.owner, owner) {
                self.delete_part(&part.id).await?;
            }
        }
        Ok(())
    }

    async fn delete_part(&self, id: &Id) -> Result<()> {
        wait(|| async {
            match self.api.delete(id).await {
                Err(refusal) if refusal.code == INTERFACE_IS_RESERVED => Ok(None),
                outcome => Ok(Some(outcome?)),
            }
        })
        .await
    }
}
