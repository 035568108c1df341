//! The servers, ports and volumes that carry owner tags, and the instances that they amount to.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;
use stockman_api::{Instance, MachineId, OwnerTags, StringMap};

use super::{
    OpenStack, SCHEME,
    api::{Query, Service::*, items, query, text},
    foreign,
};
use crate::{Result, cloud::tags};

/// A server's ports may lag, or be detached, so the address that it was made with is noted on it.
pub const ADDRESS: &str = "stockman-address";

#[derive(Default)]
pub struct OwnedResources {
    pub servers: Vec<(Instance, Value)>,
    pub ports: Vec<(OwnerTags, Value)>,
    pub volumes: Vec<(OwnerTags, Value)>,
}

/// Nova filters by tags, and not by metadata.
pub fn machine_tag(machine: &MachineId) -> String {
    format!("stockman-{}", machine.uid)
}

impl OwnedResources {
    pub fn instances(self) -> Vec<Instance> {
        let key = |owner: &OwnerTags| (owner.store.id.clone(), owner.machine.uid.clone());
        let mut seen: BTreeSet<_> = self.servers.iter().map(|(own, _)| key(&own.owner)).collect();
        let parts = self.ports.into_iter().chain(self.volumes).map(|(owner, _)| owner);
        let remains = parts.filter(|owner| seen.insert(key(owner))).map(tags::leaked_resources);
        self.servers.into_iter().map(|(instance, _)| instance).chain(remains).collect()
    }

    pub fn retain(&mut self, wanted: impl Fn(&OwnerTags) -> bool) {
        self.servers.retain(|(instance, _)| wanted(&instance.owner));
        self.ports.retain(|(owner, _)| wanted(owner));
        self.volumes.retain(|(owner, _)| wanted(owner));
    }
}

impl OpenStack {
    pub(super) fn instance(&self, server: &Value) -> Option<Instance> {
        if foreign::is_copy(server) {
            return None;
        }
        let metadata = StringMap::deserialize(&server["metadata"]).ok()?;
        let runs = match text(server, "status") {
            "BUILD" => None,
            "ERROR" if server["OS-SRV-USG:launched_at"].is_null() => None,
            "SHUTOFF" => Some(false),
            // Of one in ERROR, or paused, nothing says that it is off.
            _ => Some(true),
        };
        let address = metadata.get(ADDRESS).and_then(|own| own.parse().ok());
        self.tagger.instance(format!("{SCHEME}{}", text(server, "id")), &metadata, address, runs)
    }

    pub(super) async fn servers(
        &self,
        machine: Option<&MachineId>,
    ) -> Result<Vec<(Instance, Value)>> {
        let by =
            machine.map_or_else(Query::new, |machine| query([("tags", &machine_tag(machine))]));
        let listed = self.find(Nova, "servers/detail", "servers", by).await?;
        Ok(listed
            .into_iter()
            .filter_map(|server| Some((self.instance(&server)?, server)))
            .collect())
    }

    /// Those of `servers`, with every tagged port and volume.
    pub(super) async fn with_parts(
        &self,
        servers: Vec<(Instance, Value)>,
    ) -> Result<OwnedResources> {
        let fields =
            ["id", "name", "description", "tags", "device_id", "fixed_ips", "trunk_details"];
        let by = fields.into_iter().map(|field| ("fields".to_owned(), field.to_owned())).collect();
        // A port cannot be made with tags, so at first its description is the only sign.
        let port = |port: Value| {
            let mut signs =
                items(&port["tags"]).chain([&port["description"]]).filter_map(Value::as_str);
            let owner = signs.find_map(|sign| self.tagger.owner(sign, ""));
            drop(signs);
            Some((owner?, port))
        };
        let ports =
            self.find(Neutron, "ports", "ports", by).await?.into_iter().filter_map(port).collect();
        let mut volumes = Vec::new();
        if self.url(Cinder).is_some() {
            // A clone, or a restored backup, inherits the metadata, and is somebody's copy.
            let volume = |own: Value| {
                let is_copy = !own["source_volid"].is_null()
                    || !own["snapshot_id"].is_null()
                    || !own["metadata"]["src_backup_id"].is_null();
                let owner = self.tagger.owner(text(&own["metadata"], tags::OWNER), "")?;
                (!is_copy && text(&own, "name").starts_with(&owner.machine.name))
                    .then_some((owner, own))
            };
            volumes.extend(
                self.find(Cinder, "volumes/detail", "volumes", Query::new())
                    .await?
                    .into_iter()
                    .filter_map(volume),
            );
        }
        Ok(OwnedResources { servers, ports, volumes })
    }

    pub(super) async fn owned_resources_of(&self, owner: &OwnerTags) -> Result<OwnedResources> {
        let mut owned_resources =
            self.with_parts(self.servers(Some(&owner.machine)).await?).await?;
        owned_resources.retain(|other| tags::is_same(other, owner));
        Ok(owned_resources)
    }
}
