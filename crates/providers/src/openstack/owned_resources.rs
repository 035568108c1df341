//! The servers, ports and volumes that carry owner tags, and the instances that they amount to.

use std::collections::BTreeSet;

use stockman_api::{Instance, MachineId, OwnerTags};

use super::{
    api::{Query, query},
    foreign,
    replies::{Port, Server, ServerStatus, Service, Volume},
    session::{OpenStack, provider_id},
};
use crate::{Result, cloud::tags};

/// A server's ports may lag, or be detached, so the address that it was made with is noted on it.
pub const ADDRESS: &str = "stockman-address";

#[derive(Default)]
pub struct OwnedResources {
    pub servers: Vec<Instance>,
    pub ports: Vec<(OwnerTags, Port)>,
    pub volumes: Vec<(OwnerTags, Volume)>,
}

/// Nova filters by tags, and not by metadata.
pub fn machine_tag(machine: &MachineId) -> String {
    format!("stockman-{}", machine.uid)
}

impl OwnedResources {
    /// Each server, and one more instance for each Machine of which only ports or volumes are left.
    pub fn instances(self) -> Vec<Instance> {
        let key = |owner: &OwnerTags| (owner.store.id.clone(), owner.machine.uid.clone());
        let mut instances = self.servers;
        let mut seen: BTreeSet<_> = instances.iter().map(|server| key(&server.owner)).collect();
        let of_ports = self.ports.into_iter().map(|(owner, _)| owner);
        for owner in of_ports.chain(self.volumes.into_iter().map(|(owner, _)| owner)) {
            if seen.insert(key(&owner)) {
                instances.push(tags::leaked_resources(owner));
            }
        }
        instances
    }

    pub fn retain(&mut self, wanted: impl Fn(&OwnerTags) -> bool) {
        self.servers.retain(|server| wanted(&server.owner));
        self.ports.retain(|(owner, _)| wanted(owner));
        self.volumes.retain(|(owner, _)| wanted(owner));
    }
}

impl OpenStack {
    /// `None` if the server is none of this Site's, or is a copy.
    pub(super) fn instance(&self, server: &Server) -> Option<Instance> {
        if foreign::is_copy(server) {
            return None;
        }
        let runs = match server.status {
            ServerStatus::Build => None,
            ServerStatus::Error if server.launched_at.is_none() => None,
            // One that somebody deleted, and that Nova still has, is restored by starting it.
            ServerStatus::Shutoff | ServerStatus::SoftDeleted => Some(false),
            // Of one in ERROR, or paused, nothing says that it is off.
            _ => Some(true),
        };
        let address = server.metadata.get(ADDRESS).and_then(|address| address.parse().ok());
        self.tagger.instance(provider_id(&server.id), &server.metadata, address, runs)
    }

    async fn servers(&self, by: Query) -> Result<Vec<Instance>> {
        let listed: Vec<Server> = self.api.list(by).await?;
        Ok(listed.iter().filter_map(|server| self.instance(server)).collect())
    }

    pub(super) async fn servers_of(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        self.servers(query([("tags", &machine_tag(machine))])).await
    }

    async fn ports(&self) -> Result<Vec<(OwnerTags, Port)>> {
        let fields =
            ["id", "name", "description", "tags", "device_id", "fixed_ips", "trunk_details"];
        let with_owner = |port: Port| {
            // A port cannot be made with tags, so at first its description is the only sign.
            let owner = (port.tags.iter().chain([&port.description]))
                .find_map(|sign| self.tagger.owner(sign))?;
            Some((owner, port))
        };
        let listed = self.api.list(query(fields.map(|field| ("fields", field)))).await?;
        Ok(listed.into_iter().filter_map(with_owner).collect())
    }

    async fn volumes(&self) -> Result<Vec<(OwnerTags, Volume)>> {
        if self.api.url(Service::Cinder).is_none() {
            return Ok(Vec::new());
        }
        let with_owner = |volume: Volume| {
            let owner = self.tagger.owner(volume.metadata.get(tags::OWNER)?)?;
            let is_original = !volume.is_copy() && volume.name.starts_with(&owner.machine.name);
            is_original.then_some((owner, volume))
        };
        Ok(self.api.list(Query::new()).await?.into_iter().filter_map(with_owner).collect())
    }

    pub(super) async fn all_owned_resources(&self) -> Result<OwnedResources> {
        let servers = self.servers(Query::new()).await?;
        let owned =
            OwnedResources { servers, ports: self.ports().await?, volumes: self.volumes().await? };
        self.with_soft_deleted(owned).await
    }

    /// No listing has a soft-deleted server, but its ports still name it.
    async fn with_soft_deleted(&self, mut owned: OwnedResources) -> Result<OwnedResources> {
        let named: BTreeSet<&String> =
            owned.ports.iter().filter_map(|(_, port)| port.device_id.as_ref()).collect();
        let listed: BTreeSet<_> =
            owned.servers.iter().map(|server| server.provider_id.clone()).collect();
        for id in named.into_iter().filter(|id| !listed.contains(&provider_id(id))) {
            // A server that cannot be read must not stop the listing of the others.
            if let Ok(Some(server)) = self.api.show::<Server>(id).await
                && server.status == ServerStatus::SoftDeleted
            {
                owned.servers.extend(self.instance(&server));
            }
        }
        Ok(owned)
    }

    pub(super) async fn owned_resources_of(&self, owner: &OwnerTags) -> Result<OwnedResources> {
        let servers = self.servers_of(&owner.machine).await?;
        let mut owned =
            OwnedResources { servers, ports: self.ports().await?, volumes: self.volumes().await? };
        owned.retain(|other| tags::is_same(other, owner));
        self.with_soft_deleted(owned).await
    }
}
