//! The instances, NICs and disks that carry owner tags, and the machines that they amount to.
//!
//! A label holds only 63 characters, so the tags are annotations. One label repeats the Machine's
//! uid, since lists can be filtered by labels alone.

use std::collections::BTreeSet;

use stockman_api::{Digest, Fault, Instance, MachineId, OwnerTags, StringMap};

use super::{
    messages::{Document, PowerState, Resource},
    paths::Kind,
    session::Seca,
};
use crate::{Result, cloud::tags};

/// The name of the resource that was tagged. A copy has another name, and is not Stockman's.
pub const NAME: &str = "stockman-name";
/// On a NIC or a disk: the instance that it was made for.
pub const INSTANCE: &str = "stockman-instance";
/// On an instance. It is written last, so an instance without it is unfinished.
pub const ADDRESS: &str = "stockman-address";
pub const PARTS: [Kind; 2] = [Kind::Nic, Kind::Disk];

/// The name of a Machine's instance, its NIC and its disk. A PUT replaces whatever has its name,
/// and other clusters and other people share the workspace, so the name must be nobody else's.
pub fn resource_name(machine: &MachineId) -> String {
    let digest = Digest::of(machine.uid.as_str()).to_string();
    format!("{:.50}-{digest:.12}", machine.name.replace('.', "-"))
}

/// Adds the owner tags for the resource of that name, which is `instance` or one of its parts.
pub fn tag(document: &mut Document, owner_tags: &StringMap, name: &str, instance: &str) {
    let annotations = &mut document.annotations;
    annotations.extend(owner_tags.clone());
    annotations.insert(NAME.to_owned(), name.to_owned());
    annotations.insert(INSTANCE.to_owned(), instance.to_owned());
    if let Some(uid) = owner_tags.get(tags::MACHINE) {
        document.labels.insert(tags::MACHINE.to_owned(), uid.clone());
    }
}

pub fn has_lost_its_tags(instance: &Resource) -> bool {
    instance.annotation(tags::OWNER).is_none() || instance.annotation(NAME).is_none()
}

pub fn lost_tags(name: &str) -> Fault {
    Fault::transient(format!(
        "instance {name} is this Machine's by its name, but lacks the annotation {} or {NAME}; delete it, or restore its annotations: those of its NIC, and {ADDRESS} with that NIC's address",
        tags::OWNER
    ))
}

/// A NIC or a disk.
pub struct Part {
    pub kind: Kind,
    pub owner: OwnerTags,
    pub resource: Resource,
}

#[derive(Default)]
pub struct OwnedResources {
    pub servers: Vec<Instance>,
    pub parts: Vec<Part>,
    /// Machines whose parts name an instance that has lost its tags, with that instance's name.
    pub doubts: Vec<(MachineId, String)>,
}

impl OwnedResources {
    /// Each server, and one more instance for each Machine of which only parts are left.
    pub fn instances(self) -> Vec<Instance> {
        let key = |owner: &OwnerTags| (owner.store.id.clone(), owner.machine.uid.clone());
        let mut instances = self.servers;
        let mut seen: BTreeSet<_> = instances.iter().map(|server| key(&server.owner)).collect();
        for Part { owner, .. } in self.parts {
            let is_in_doubt = self.doubts.iter().any(|(machine, _)| *machine == owner.machine);
            if !is_in_doubt && seen.insert(key(&owner)) {
                instances.push(tags::leaked_resources(owner));
            }
        }
        instances
    }

    fn has_each_part(&self) -> bool {
        PARTS.iter().all(|kind| self.parts.iter().any(|part| part.kind == *kind))
    }
}

impl Seca {
    /// `None` if it is none of this Site's, or is a copy.
    pub(super) fn owner_of(&self, resource: &Resource) -> Option<OwnerTags> {
        let owner = self.tagger.owner(resource.annotation(tags::OWNER)?)?;
        let cluster = resource.annotation(tags::CLUSTER).unwrap_or_default().to_owned();
        (resource.annotation(NAME)? == resource.name()).then_some(OwnerTags { cluster, ..owner })
    }

    pub(super) fn belongs_to(&self, resource: &Resource, owner: &OwnerTags) -> bool {
        self.owner_of(resource).is_some_and(|tagged| tags::is_same(&tagged, owner))
    }

    pub(super) fn instance(&self, server: &Resource) -> Option<Instance> {
        self.owner_of(server)?;
        let address = server.annotation(ADDRESS).and_then(|text| text.parse().ok());
        // An instance that has been finished holds data, whatever its state is now. Starting one
        // that is being deleted would only fail.
        let is_off = server.status.power_state == PowerState::Off && !server.is_deleting();
        let provider_id = self.provider_id(server.name());
        self.tagger.instance(provider_id, &server.document.annotations, address, Some(!is_off))
    }

    /// `named` is looked up directly, which is current and finds what is being deleted.
    async fn search(
        &self,
        kind: Kind,
        labels: Option<&str>,
        named: Option<&str>,
    ) -> Result<Vec<Resource>> {
        let mut found = self.api.list(&self.api.collection(kind), labels).await?;
        if let Some(name) = named {
            found.retain(|listed| listed.name() != name);
            found.extend(self.api.find(kind, name).await?);
        }
        Ok(found)
    }

    /// Those of one Machine, or of all.
    async fn collect(
        &self,
        machine: Option<&MachineId>,
        labels: Option<&str>,
    ) -> Result<OwnedResources> {
        let named = machine.map(resource_name);
        let is_wanted = |owner: &OwnerTags| machine.is_none_or(|id| *id == owner.machine);
        let mut owned = OwnedResources::default();
        let mut servers = self.search(Kind::Instance, labels, named.as_deref()).await?;
        for kind in PARTS {
            for resource in self.search(kind, labels, named.as_deref()).await? {
                if let Some(owner) = self.owner_of(&resource).filter(is_wanted) {
                    owned.parts.push(Part { kind, owner, resource });
                }
            }
        }
        let mut expected: BTreeSet<(MachineId, String)> = BTreeSet::new();
        for Part { owner, resource, .. } in &owned.parts {
            if let Some(name) = resource.annotation(INSTANCE) {
                expected.insert((owner.machine.clone(), name.to_owned()));
            }
        }
        expected.extend(machine.cloned().zip(named.clone()));
        for (machine, name) in expected {
            let was_seen = servers.iter().any(|server| server.name() == name);
            // A list can skip an instance, and that must not make its parts look left over.
            if !was_seen && named.as_ref() != Some(&name) {
                servers.extend(self.api.find(Kind::Instance, &name).await?);
            }
            if servers.iter().any(|server| server.name() == name && has_lost_its_tags(server)) {
                owned.doubts.push((machine, name));
            }
        }
        owned.servers = servers.iter().filter_map(|server| self.instance(server)).collect();
        owned.servers.retain(|server| is_wanted(&server.owner));
        if owned.servers.is_empty() {
            self.api.confirm_workspace().await?;
        }
        Ok(owned)
    }

    pub(super) async fn all_owned_resources(&self) -> Result<OwnedResources> {
        self.collect(None, None).await
    }

    /// Whichever store owns them.
    pub(super) async fn owned_resources_of(&self, machine: &MachineId) -> Result<OwnedResources> {
        let labels = format!("{}={}", tags::MACHINE, machine.uid);
        let labelled = self.collect(Some(machine), Some(&labels)).await?;
        if labelled.has_each_part() {
            return Ok(labelled);
        }
        // An adopted server's parts have names of their own, and someone may have removed a label.
        self.collect(Some(machine), None).await
    }

    /// Changes annotations, as long as the resource is that owner's.
    pub(super) async fn annotate(
        &self,
        kind: Kind,
        name: &str,
        owner: &OwnerTags,
        notes: &[(&str, String)],
    ) -> Result<()> {
        let change = |present: &Resource| {
            let mut document = present.document.clone();
            let notes = notes.iter().map(|(key, value)| ((*key).to_owned(), value.clone()));
            document.annotations.extend(notes);
            // A write whose reply was lost may have changed the owner already.
            if document != present.document && !self.belongs_to(present, owner) {
                return Err(no_longer_owned(kind, name));
            }
            Ok(document)
        };
        self.api.edit(kind, name, change).await
    }
}

pub fn no_longer_owned(kind: Kind, name: &str) -> Fault {
    Fault::transient(format!("{kind} {name} is no longer this Machine's, by its annotations"))
}
