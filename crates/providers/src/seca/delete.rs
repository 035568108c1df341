//! Deletes an instance, and then the NIC and the disk that carry its Machine's tags. SECA deletes
//! nothing along with an instance, so whatever else was attached to it stays.

use stockman_api::{Fault, Instance, OwnerTags, Power};

use super::{
    messages::{InstanceSpec, Resource},
    owned_resources::{ADDRESS, INSTANCE, Part, has_lost_its_tags, lost_tags},
    paths::Kind,
    session::Seca,
};
use crate::{Result, cloud::tags};

impl Seca {
    /// A later copy of the store may have taken it over since it was listed.
    fn may_delete(&self, resource: &Resource, owner: &OwnerTags) -> bool {
        self.owner_of(resource).is_some_and(|tagged| {
            tags::is_same(&tagged, owner) && !tagged.store.succeeds(&owner.store)
        })
    }

    pub(super) async fn remove_if_owned(
        &self,
        kind: Kind,
        name: &str,
        owner: &OwnerTags,
    ) -> Result<()> {
        self.api.remove(kind, name, |present| Ok(self.may_delete(present, owner))).await
    }

    pub(super) async fn delete_server(&self, instance: &Instance) -> Result<()> {
        let Some(name) = self.name_in(&instance.provider_id) else { return Ok(()) };
        let may_delete = |server: &Resource| {
            if has_lost_its_tags(server) {
                return Err(lost_tags(name));
            }
            if instance.power == Power::Unfinished && server.annotation(ADDRESS).is_some() {
                let message = format!("instance {name} has come up since it was listed");
                return Err(Fault::transient(message));
            }
            Ok(self.may_delete(server, &instance.owner))
        };
        self.api.remove(Kind::Instance, name, may_delete).await
    }

    pub(super) async fn delete_parts(&self, owner: &OwnerTags) -> Result<()> {
        let mut parts = self.owned_resources_of(&owner.machine).await?.parts;
        parts.retain(|part| self.may_delete(&part.resource, owner));
        if parts.is_empty() {
            return Ok(());
        }
        let listed = self.api.list(&self.api.collection(Kind::Instance), None).await?;
        for part in &parts {
            self.ensure_unused(part, &listed).await?;
        }
        let removals =
            parts.iter().map(|part| self.remove_if_owned(part.kind, part.resource.name(), owner));
        futures::future::try_join_all(removals).await.map(drop)
    }

    /// The specification does not say that a cloud refuses to delete what is in use.
    async fn ensure_unused(&self, part: &Part, listed: &[Resource]) -> Result<()> {
        let Part { kind, resource, .. } = part;
        let workspace = &self.api.workspace;
        let in_use = |user: &str| {
            Fault::transient(format!(
                "instance {user} uses its {kind} {}; that is deleted once it is free",
                resource.name()
            ))
        };
        // The storage API may still see an instance that the compute API has lost sight of.
        if let Some(holder) = &resource.status.attached_to
            && !holder.resource.is_empty()
        {
            return Err(in_use(holder.name_in(workspace).unwrap_or(&holder.resource)));
        }
        let mut servers = listed.to_vec();
        // A list may skip an instance, and leaves out those that are being deleted.
        if let Some(name) = resource.annotation(INSTANCE).filter(|name| !name.is_empty()) {
            servers.retain(|server| server.name() != name);
            servers.extend(self.api.find(Kind::Instance, name).await?);
        }
        for server in servers {
            let spec: InstanceSpec = server.spec()?;
            let mut used = spec.references(*kind).into_iter();
            if used.any(|reference| reference.name_in(workspace) == Some(resource.name())) {
                return Err(in_use(server.name()));
            }
        }
        Ok(())
    }
}
