//! Which virtual machine is a Machine's, and whether one that vCenter cannot read might be.

use std::collections::BTreeMap;

use stockman_api::{Fault, Instance, MachineId, StringMap};

use super::{
    ADDRESS, POWER, VSphere,
    soap::{Managed, Object},
};
use crate::{
    Result,
    cloud::{
        http::quote,
        tags,
        xml::{Paths, leaf},
    },
};

pub const SETTINGS: &str = "config.extraConfig";
/// vCenter gives each copy a new one, even a copy of the files that keeps its BIOS uuid.
pub const INSTANCE_UUID: &str = "config.instanceUuid";
/// The setting that holds an adopted machine's instance uuid. A clone's is its Machine's uid.
pub const ADOPTED_UUID: &str = "stockman-instance-uuid";
/// The setting that holds a clone's BIOS uuid. vCenter's own copies of the clone get another.
pub const BIOS_UUID: &str = "stockman-uuid";
/// vCenter may still have this when it cannot read the machine's files.
const CACHED_UUID: &str = "summary.config.instanceUuid";
const CONNECTION: &str = "runtime.connectionState";
pub const PROPERTIES: [&str; 7] =
    ["name", "config.uuid", INSTANCE_UUID, CACHED_UUID, SETTINGS, POWER, CONNECTION];

pub fn settings_of(machine: &Object) -> StringMap {
    let options = machine.all(SETTINGS, "OptionValue");
    options.iter().map(|option| (option.text("key"), option.text("value"))).collect()
}

/// Its datastore or its host is out of vCenter's reach, or it is still being cloned.
fn is_unreadable(machine: &Object) -> bool {
    machine.text("config.uuid").is_empty() || machine.text(CONNECTION) != "connected"
}

/// vCenter may rename a machine that it cannot read to the path of its files, with `/` escaped.
fn is_named(machine: &Object, name: &str) -> bool {
    let shown = machine.text("name").to_lowercase().replace("%2f", "/");
    shown.split('/').any(|part| part.trim_end_matches(".vmx") == name)
}

/// Nothing is left that says whose it is.
fn is_anonymous(machine: &Object) -> bool {
    machine.text(CACHED_UUID).is_empty() && machine.text("name").starts_with("Unknown")
}

/// What a search for a Machine does about a virtual machine that could be anybody's.
#[derive(Clone, Copy, PartialEq)]
pub enum Anonymous {
    Fail,
    /// For a Machine that has never had a finished instance, and so has no data to lose.
    Ignore,
}

impl VSphere {
    fn instance(&self, machine: &Object) -> Option<Instance> {
        let pairs = settings_of(machine);
        let instance = self.tagger.instance(
            format!("vsphere://{}", machine.text("config.uuid")),
            &pairs,
            pairs.get(ADDRESS).and_then(|address| address.parse().ok()),
            Some(machine.text(POWER) != "poweredOff"),
        )?;
        // Somebody's copy has the tags, and in another folder it can have the name too.
        let uuid = machine.text(INSTANCE_UUID);
        let is_original = match pairs.get(tags::ADOPTED) {
            Some(id) => {
                *id == instance.provider_id
                    && pairs.get(ADOPTED_UUID).is_none_or(|adopted| *adopted == uuid)
            }
            None => uuid == instance.owner.machine.uid,
        };
        is_original.then_some(instance)
    }

    async fn all_machines(&self) -> Result<Vec<Object>> {
        self.soap.below(&self.soap.part("rootFolder")?, "VirtualMachine", &PROPERTIES).await
    }

    /// One that has become unreadable is listed as it was last seen.
    pub(super) async fn instances(&self) -> Result<Vec<Instance>> {
        let machines = self.all_machines().await?;
        let (mut last_seen, mut now) = (self.last_seen.lock(), BTreeMap::new());
        for machine in machines {
            let remembered = last_seen.remove(&machine.id.1).filter(|_| is_unreadable(&machine));
            if let Some(instance) = self.instance(&machine).or(remembered) {
                now.insert(machine.id.1, instance);
            }
        }
        *last_seen = now;
        Ok(last_seen.values().cloned().collect())
    }

    fn may_be_of(&self, machine: &Object, id: &MachineId, anonymous: Anonymous) -> bool {
        let has_its_uuid =
            [INSTANCE_UUID, CACHED_UUID].iter().any(|property| machine.text(property) == id.uid);
        if !is_unreadable(machine) {
            let (pairs, uuid) = (settings_of(machine), machine.text("config.uuid"));
            // Reverting to a snapshot, or an edit by hand, can take the tags away.
            let lost_its_tags = has_its_uuid && !pairs.contains_key(tags::OWNER);
            // With a new instance uuid, it is the original registered again or a copy of its files.
            let has_its_files = pairs.get(tags::MACHINE) == Some(&id.uid)
                && (pairs.get(BIOS_UUID) == Some(&uuid)
                    || pairs.get(tags::ADOPTED) == Some(&format!("vsphere://{uuid}")));
            return lost_its_tags || has_its_files;
        }
        let last_seen = self.last_seen.lock();
        match last_seen.get(&machine.id.1) {
            Some(instance) => instance.owner.machine == *id,
            None => {
                has_its_uuid
                    || is_named(machine, &id.name)
                    || anonymous == Anonymous::Fail && is_anonymous(machine)
            }
        }
    }

    /// Fails in place of finding none, if one that is out of sight may be the Machine's.
    pub(super) async fn machines_of(
        &self,
        id: &MachineId,
        anonymous: Anonymous,
    ) -> Result<Vec<(Instance, Managed)>> {
        let if_its = |machine: &Object| {
            let instance = self.instance(machine).filter(|found| found.owner.machine == *id)?;
            Some((instance, machine.id.clone()))
        };
        let by =
            leaf("uuid", &id.uid) + "<vmSearch>true</vmSearch><instanceUuid>true</instanceUuid>";
        let reply = self.soap.call("FindByUuid", &self.soap.part("searchIndex")?, &by).await?;
        let indexed = match Managed::at(&reply, "returnval") {
            Some(indexed) => Some(self.soap.read(&indexed, &PROPERTIES).await?),
            None => None,
        };
        if let Some(found) = indexed.as_ref().and_then(if_its) {
            return Ok(vec![found]);
        }
        let machines = self.all_machines().await?;
        let found: Vec<_> = machines.iter().filter_map(if_its).collect();
        let suspect = indexed
            .iter()
            .find(|machine| is_unreadable(machine))
            .or_else(|| machines.iter().find(|machine| self.may_be_of(machine, id, anonymous)));
        match suspect {
            Some(machine) if found.is_empty() => Err(Fault::transient(format!(
                "virtual machine {:?} may be this Machine's, but vCenter does not show its owner tags and its instance uuid; restore its datastore, host or settings, or remove it from the inventory",
                quote(&machine.text("name"))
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
