//! Tags a server that OpenShift made, and the ports that it made for it.

use std::collections::BTreeSet;

use stockman_api::{OwnerTags, ProviderId};

use super::spec::is_uuid;
use super::{
    api::query,
    owned_resources::{ADDRESS, machine_tag},
    replies::{FixedIp, Port, Server},
    session::{OpenStack, server_id},
};
use crate::{Result, RunMode, cloud::tags};

fn with(present: &[String], added: String) -> BTreeSet<String> {
    present.iter().cloned().chain([added]).collect()
}

impl OpenStack {
    pub(super) async fn adopt(
        &self,
        provider_id: &ProviderId,
        owner: &OwnerTags,
        mode: RunMode,
    ) -> Result<String> {
        let absent = || tags::no_such_server(provider_id);
        let id = server_id(provider_id).filter(|id| is_uuid(id)).ok_or_else(absent)?;
        let server: Server = self.api.show(id).await?.ok_or_else(absent)?;
        let mut metadata = self.tagger.adopting(provider_id, &server.metadata, owner)?;

        let mut ports: Vec<Port> = self.api.list(query([("device_id", id)])).await?;
        ports.sort_by(|a, b| a.created_at.cmp(&b.created_at));
        let address = ports.iter().flat_map(|port| &port.fixed_ips).find_map(FixedIp::ipv4);
        let address = address.ok_or_else(absent)?;
        metadata.insert(ADDRESS.to_owned(), address.to_string());
        // Any other was attached by hand, and outlives the server.
        ports.retain(|port| port.name.starts_with(&format!("{}-", owner.machine.name)));

        if mode == RunMode::Apply {
            for port in &ports {
                self.api
                    .set_tags::<Port>(&port.id, &with(&port.tags, self.tagger.text(owner)))
                    .await?;
            }
            self.api
                .set_tags::<Server>(id, &with(&server.tags, machine_tag(&owner.machine)))
                .await?;
            // This comes last, since with it the server counts as taken over.
            self.api.add_metadata::<Server>(id, &metadata).await?;
        }
        Ok(format!("server {} at {address} with {} ports", server.name, ports.len()))
    }
}
